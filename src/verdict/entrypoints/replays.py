"""Makes a replay's settings ready to run: its models, prices, judges, file and functions."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from verdict.adapters.importers.datasets import DatasetReader, dataset_calls
from verdict.adapters.judges.target import TargetProvider
from verdict.adapters.prices import PriceTable
from verdict.adapters.schemas import fits_schema
from verdict.app.demo.assistant import DemoAssistant
from verdict.app.replay.calling import PAIRWISE_RUBRIC, ReplaySetup
from verdict.app.scores.calling import PricedJudge
from verdict.app.scores.scorers import Scorer
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.ports.judge import LLMProvider
from verdict.domain.ports.prices import Prices
from verdict.domain.replay.model import DEMO_PROVIDER, Probe, ReplaySettings
from verdict.domain.replay.routes import TARGET_PROVIDER, Route
from verdict.domain.scores.model import JudgedUnit
from verdict.domain.scores.planning import JudgeSettings
from verdict.domain.traces.model import Trace
from verdict.entrypoints.judges import judge_prices, make_judge, replay_provider


class UserCode(Struct, frozen=True):
    """The functions that a replay may call. Only the command line and Python can give any."""

    targets: Mapping[str, Callable[[Any], object]] = {}
    scorers: Sequence[Scorer] = ()
    version: str = ""


class PricesOr(Struct, frozen=True):
    """Known prices, and one price for every model that has none."""

    known: Prices
    other: Prices

    @classmethod
    def of(cls, known: Prices, input_price: float | None, output_price: float | None) -> Prices:
        # The judge's settings already check the two.
        given = JudgeSettings("fake", input_price=input_price, output_price=output_price)
        return known if input_price is None else cls(known, judge_prices(given))

    def cost_usd(self, trace: Trace) -> float | None:
        cost = self.known.cost_usd(trace)
        return self.other.cost_usd(trace) if cost is None else cost

    def is_own(self, trace: Trace) -> bool:
        return self.known.is_own(trace) or self.known.cost_usd(trace) is None


def replay_setup(
    settings: ReplaySettings,
    prices: Prices | None = None,
    code: UserCode | None = None,
    calls: Sequence[Trace] | None = None,
) -> ReplaySetup:
    """Call it on the event loop that the replay will run on."""
    loop, code, prices = asyncio.get_running_loop(), code or UserCode(), prices or PriceTable()

    # Both sides share a provider's adapter, and so its rate limit.
    @cache
    def hosted(provider: str, base_url: str | None) -> LLMProvider:
        return replay_provider(provider, base_url, settings.timeout_seconds, settings.max_retries)

    def provider_for(route: Route) -> LLMProvider:
        if route.provider == TARGET_PROVIDER:
            return TargetProvider(code.targets[route.model], loop)
        return DemoAssistant() if route.provider == DEMO_PROVIDER else hosted(route.provider, route.base_url)

    def grader(judge: JudgeSettings) -> PricedJudge:
        return PricedJudge(make_judge(judge), PricesOr(judge_prices(judge), prices))

    judge, pairwise = (grader(each) if each else None for each in (settings.judge, settings.pairwise))
    fallback = "openai" if os.environ.get("OPENAI_BASE_URL") else None
    return ReplaySetup(
        settings,
        provider_for,
        prices,
        fits_schema,
        judge,
        pairwise,
        code.scorers,
        calls,
        code.version,
        fallback,
    )


def probe_setup(prices: Prices, probe: Probe) -> ReplaySetup:
    return replay_setup(probe.settings, PricesOr.of(prices, probe.input_price, probe.output_price))


def pairwise_judge(judge: JudgeSettings) -> JudgeSettings:
    """The same models, asked which of two answers is better."""
    return replace(judge, rubric=PAIRWISE_RUBRIC, unit=JudgedUnit.CALL)


def read_dataset(path: Path, table: TableOptions | None = None) -> list[Trace]:
    return dataset_calls(DatasetReader(table or TableOptions()).read_path(path), str(path))


def read_upload(content: bytes, name: str) -> list[Trace]:
    return dataset_calls(DatasetReader(TableOptions()).read_bytes(content, name), name)
