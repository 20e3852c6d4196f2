"""One replay from start to end, for the command line and for `verdict.replay`. Both may name code and files."""

import asyncio
import os
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from verdict.adapters.importers.json_lines import UNDECODED, text_of
from verdict.adapters.judges.files import load_rubric
from verdict.adapters.prices import PriceTable
from verdict.adapters.user_code import load_function, source_version
from verdict.app.replay.planning import ReplayPlan
from verdict.app.scores.scorers import Scorer
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.replay.model import Replay, ReplaySettings, Side
from verdict.domain.scores.planning import JudgeSettings, RunLimits
from verdict.domain.values import Progress, quietly, stable_id
from verdict.entrypoints.defaults import from_flags
from verdict.entrypoints.replays import PricesOr, UserCode, pairwise_judge, read_dataset, replay_setup
from verdict.entrypoints.services import Services

Function = str | Callable[[Any], object]


class LocalReplay:
    """The replay that the flags of `verdict replay`, or the arguments of `verdict.replay`, ask for."""

    def __init__(self, flags: dict[str, Any]) -> None:
        """Reads the files and imports the functions that the flags name."""
        sides, targets = _sides(flags)
        chosen = flags | {"pairwise": None} | _named_judge(flags) | sides
        self.settings = from_flags(
            ReplaySettings, chosen, limits=from_flags(RunLimits, flags | {"limit": None})
        )
        dataset = self.settings.dataset
        self.file = Path(dataset) if dataset and _names_a_file(dataset) else None
        self._code = _user_code(targets, flags["scorers"])
        self._prices = PricesOr.of(
            flags.get("prices") or PriceTable(), flags["input_price"], flags["output_price"]
        )
        self._table = from_flags(TableOptions, flags)
        self._evaluator, self._pairwise = flags["evaluator"], flags["pairwise"]

    async def run(
        self,
        services: Services,
        tenant_id: str,
        approve: Callable[[ReplayPlan], bool],
        progress: Progress = quietly,
    ) -> Replay | None:
        """Returns None if the plan is not approved."""
        settings = await self._with_judges(services, tenant_id)
        calls = await asyncio.to_thread(read_dataset, self.file, self._table) if self.file else None
        setup = replay_setup(settings, self._prices, self._code, calls)
        plan = await services.replays.plan(tenant_id, setup)
        return await services.replays.run(tenant_id, setup, plan, progress) if approve(plan) else None

    async def _with_judges(self, services: Services, tenant_id: str) -> ReplaySettings:
        settings = self.settings
        judge = settings.judge or settings.pairwise
        if self._evaluator:
            judge = (await services.judge_results.kept_as(tenant_id, self._evaluator)).judge
            settings = replace(settings, judge=judge)
        if not self._pairwise:
            return settings
        if judge is None:
            raise InputError(
                "A pairwise judge needs a model: give --judge-provider and --judge-model, or --evaluator"
            )
        return replace(settings, pairwise=pairwise_judge(judge))


def _sides(flags: dict[str, Any]) -> tuple[dict[str, Side], dict[str | None, Function | None]]:
    """The original and the candidate, and their target functions by name."""
    targets: dict[str | None, Function | None] = {}
    sides = {}
    for side, prefix in (("original", "original_"), ("candidate", "")):
        name = _function_name(target := flags[f"{prefix}target"])
        # Two lambdas have one name.
        name = f"{name} ({side})" if name and targets.get(name, target) != target else name
        targets[name] = target
        sides[side] = Side(
            flags[f"{prefix}model"],
            flags[f"{prefix}provider"],
            flags[f"{side}_base_url"] or flags["base_url"],
            _prompt(flags[f"{prefix}system_prompt"]),
            flags.get(f"{prefix}edit_prompt", ()),
            name,
        )
    return sides, targets


def _named_judge(flags: dict[str, Any]) -> dict[str, JudgeSettings]:
    """The judge that the flags describe, under the field of ReplaySettings that it fills."""
    if flags["judge_provider"] and not flags["evaluator"]:
        rubric: dict[str, Any] = {"rubric": load_rubric(flags["rubric"])} if flags["rubric"] else {}
        judge = JudgeSettings(
            flags["judge_provider"], flags["judge_models"], base_url=flags["judge_base_url"], **rubric
        )
        return {"pairwise" if flags["pairwise"] and not rubric else "judge": judge}
    if any(flags[name] for name in ("judge_provider", "judge_models", "judge_base_url", "rubric")):
        raise InputError(
            "Name a judge with --judge-provider and --judge-model, or else a kept one with --evaluator"
        )
    return {}


def _function_name(function: Function | None) -> str | None:
    if function is None or isinstance(function, str):
        return function
    return f"{function.__module__}:{getattr(function, '__name__', type(function).__name__)}"


def _user_code(targets: dict[str | None, Function | None], scorers: Sequence[Function]) -> UserCode:
    """`targets` are by their names. A function that is named by text is imported."""

    def loaded(function: Function) -> Callable[[Any], object]:
        return load_function(function) if isinstance(function, str) else function

    functions = {name: loaded(each) for name, each in targets.items() if name and each}
    scoring = [Scorer(str(_function_name(each)), loaded(each)) for each in scorers]
    if len({each.name for each in scoring}) < len({each.function for each in scoring}):
        raise InputError("Two scorers have the same name, so their scores could not be told apart")
    return UserCode(functions, scoring, stable_id(*map(source_version, functions)))


def _prompt(given: str | PathLike[str] | None) -> str | None:
    if given is None or isinstance(given, str):
        return given
    with text_of(Path(given).open("rb")) as file:
        text = file.read().removeprefix("\ufeff").replace("\r\n", "\n").rstrip("\n")
    if UNDECODED in text or "\0" in text:
        raise InputError(f"{given} is not text in UTF-8")
    return text


def _names_a_file(dataset: str) -> bool:
    suffixes = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".gz")
    is_path = "/" in dataset or os.sep in dataset or dataset.lower().endswith(suffixes)
    return is_path or Path(dataset[:255]).is_file()
