"""Builds a judge, its prices and the analysis of chat exports from settings. None of them needs a store."""

from collections.abc import Callable

from verdict.adapters.importers.chats import read_chat_export
from verdict.adapters.judges.files import load_sentinel_set
from verdict.adapters.judges.providers import (
    AnthropicAdapter,
    FakeProvider,
    GoogleAdapter,
    OpenAIAdapter,
    pass_everything,
)
from verdict.adapters.prices import PriceTable
from verdict.adapters.toml_files import load_redactor
from verdict.app.drift.inspect import JUDGED_PER_WINDOW, UPLOAD_LIMITS, InputLimits, Inspect, InspectJudge
from verdict.app.scores.calling import PricedJudge
from verdict.app.scores.judge import BaseJudge, Judge, JudgeEnsemble
from verdict.app.scores.pipeline import JudgeSetup
from verdict.domain.ports.embedder import Embedder
from verdict.domain.ports.judge import LLMProvider
from verdict.domain.ports.prices import Prices
from verdict.domain.redaction import Redactor
from verdict.domain.scores.model import FAKE_PROVIDER
from verdict.domain.scores.planning import JudgeSettings, PipelineConfig, RunLimits

_ADAPTERS: dict[str, Callable[..., LLMProvider]] = {
    "anthropic": AnthropicAdapter,
    "google": GoogleAdapter,
    "openai": OpenAIAdapter,
}


def make_judge(settings: JudgeSettings) -> BaseJudge:
    """Builds a judge. Nothing is imported or contacted, and no key is needed, before its first call."""
    provider = _provider(settings)
    judges = [
        Judge(
            provider,
            model,
            settings.rubric,
            settings.temperature,
            settings.max_tokens,
            settings.skip_context_dependent_when_missing,
            settings.unit,
        )
        for model in settings.models or ("fake-judge",)
    ]
    return judges[0] if len(judges) == 1 else JudgeEnsemble(judges)


def judge_prices(settings: JudgeSettings, known: Prices | None = None) -> Prices:
    """The judge's own prices come before the `known` ones."""
    if settings.input_price is not None and settings.output_price is not None:
        return PriceTable({"*": {"input": settings.input_price, "output": settings.output_price}})
    if settings.provider == FAKE_PROVIDER:
        return PriceTable({"*": {"input": 0, "output": 0}})
    return known or PriceTable()


def priced_judge(settings: JudgeSettings, prices: Prices | None = None) -> PricedJudge:
    return PricedJudge(make_judge(settings), judge_prices(settings, prices))


def judge_setup(config: PipelineConfig, prices: Prices) -> JudgeSetup | None:
    if not config.judge:
        return None
    name, examples = load_sentinel_set(config.sentinel.path) if config.sentinel else ("", [])
    return JudgeSetup(make_judge(config.judge), judge_prices(config.judge, prices), name, examples)


def make_inspect(
    limits: InputLimits = UPLOAD_LIMITS,
    redactor: Redactor | None = None,
    embedder: Embedder | None = None,
    judging: InspectJudge | None = None,
) -> Inspect:
    return Inspect(read_chat_export, limits, redactor or load_redactor(), embedder, judging)


def inspect_judge(
    settings: JudgeSettings,
    limits: RunLimits | None = None,
    per_window: int = JUDGED_PER_WINDOW,
    prices: Prices | None = None,
) -> InspectJudge:
    return InspectJudge(
        make_judge(settings), judge_prices(settings, prices), limits or RunLimits(), per_window
    )


def replay_provider(name: str, base_url: str | None, timeout: float, max_retries: int) -> LLMProvider:
    if base_url and name != "openai":
        # Their SDKs add the version themselves, and one URL may serve both sides.
        base_url = base_url.rstrip("/").removesuffix("/v1")
    return _ADAPTERS[name](max_retries=max_retries, base_url=base_url, timeout=timeout, purpose="A replay")


def _provider(settings: JudgeSettings) -> LLMProvider:
    if settings.provider == FAKE_PROVIDER:
        return FakeProvider(pass_everything)
    return _ADAPTERS[settings.provider](
        max_retries=settings.max_retries,
        base_url=settings.base_url,
        timeout=settings.timeout_seconds,
        structured_output=settings.structured_output,
    )
