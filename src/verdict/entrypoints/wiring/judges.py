"""From settings to a judge and its prices."""

from collections.abc import Callable
from pkgutil import resolve_name

from verdict.adapters.judges.files import load_rubric, load_sentinel_set
from verdict.adapters.judges.providers import FakeProvider, pass_everything
from verdict.app.scores.judge import BaseJudge, Judge, JudgeEnsemble
from verdict.domain.ports.judge import LLMProvider
from verdict.domain.ports.prices import Prices
from verdict.domain.scores.model import FAKE_PROVIDER, HOSTED_PROVIDERS
from verdict.domain.scores.planning import JudgeSettings
from verdict.entrypoints.wiring.prices import build_prices

__all__ = ["build_judge", "build_judge_prices", "load_rubric", "load_sentinel_set"]


def build_judge(settings: JudgeSettings) -> BaseJudge:
    """Nothing is imported or contacted, and no key is needed, before the first call."""
    provider = _provider(settings)
    judges = [
        Judge(
            provider,
            model,
            settings.rubric,
            settings.temperature,
            settings.max_tokens,
            settings.skip_context_dependent_when_missing,
        )
        for model in settings.models or ("fake-judge",)
    ]
    return judges[0] if len(judges) == 1 else JudgeEnsemble(judges)


def build_judge_prices(settings: JudgeSettings) -> Prices:
    if settings.input_price is not None and settings.output_price is not None:
        return build_prices({"*": {"input": settings.input_price, "output": settings.output_price}})
    return build_prices({"*": {"input": 0, "output": 0}} if settings.provider == FAKE_PROVIDER else None)


def _provider(settings: JudgeSettings) -> LLMProvider:
    if settings.provider == FAKE_PROVIDER:
        return FakeProvider(pass_everything)
    adapter: Callable[..., LLMProvider] = resolve_name(
        f"verdict.adapters.judges.{settings.provider}:{HOSTED_PROVIDERS[settings.provider]}Adapter"
    )
    return adapter(
        max_retries=settings.max_retries,
        base_url=settings.base_url,
        timeout=settings.timeout_seconds,
        structured_output=settings.structured_output,
    )
