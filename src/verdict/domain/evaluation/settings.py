"""A judge and a pipeline run as plain data, which can be saved as JSON. Keys come only from the environment."""

import math
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from verdict.domain.errors import InputError
from verdict.domain.evaluation.health import AGREEMENT_THRESHOLD, MINIMUM_EXAMPLES
from verdict.domain.evaluation.rubric import DEFAULT_RUBRIC, Rubric
from verdict.domain.evaluation.sampling import FULL_SAMPLE, JUDGEABLE
from verdict.domain.filters import Filter, parse_filter, where
from verdict.domain.judgment import FAKE_PROVIDER, JUDGE_PROVIDERS
from verdict.domain.times import DAY_MICROS, to_micros

_HOUR_MICROS = DAY_MICROS // 24


class JudgeSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """Several models make an ensemble. The provider's key is sent to `base_url`, so only an operator may set it."""

    provider: str
    models: tuple[str, ...] = ()
    rubric: Rubric = DEFAULT_RUBRIC
    base_url: str | None = None
    # None: what suits the model.
    temperature: float | None = None
    max_tokens: int | None = None
    skip_context_dependent_when_missing: bool = False
    structured_output: bool = True
    timeout_seconds: float = 60.0
    max_retries: int = 4
    # US dollars for a million tokens, where the bundled prices do not know the model.
    input_price: float | None = None
    output_price: float | None = None

    def __post_init__(self) -> None:
        if self.provider not in JUDGE_PROVIDERS:
            raise InputError(f"The judge's provider is one of {', '.join(JUDGE_PROVIDERS)}")
        if self.provider != FAKE_PROVIDER and not (self.models and all(self.models)):
            raise InputError(f"A judge on {self.provider} needs a model: give --judge-model")
        if (self.input_price is None) != (self.output_price is None):
            raise InputError("Give both the input price and the output price, or neither")
        if self.base_url and not self.base_url.startswith(("http://", "https://")):
            raise InputError("The judge's base URL must start with http:// or https://")
        _check_ranges(
            self,
            temperature=(0, 2),
            max_tokens=(1, 128_000),
            timeout_seconds=(0.01, 3600),
            max_retries=(0, 20),
            input_price=(0, 1_000_000),
            output_price=(0, 1_000_000),
        )

    @property
    def name(self) -> str:
        """Such as: support (resolved, policy) by openai gpt-4o-mini."""
        dimensions = ", ".join(each.name for each in self.rubric.dimensions)
        return " ".join((f"{self.rubric.name} ({dimensions}) by {self.provider}", *sorted(self.models)))

    def is_revision_of(self, other: "JudgeSettings") -> bool:
        """The same models, with a rubric of the same name that keeps at least one dimension."""
        mine, theirs = ({each.name for each in judge.rubric.dimensions} for judge in (self, other))
        same = (self.provider, sorted(self.models), self.rubric.name) == (
            other.provider,
            sorted(other.models),
            other.rubric.name,
        )
        return same and not mine.isdisjoint(theirs)


class Sampling(Struct, frozen=True, forbid_unknown_fields=True):
    """`stratified` adds to the uniform sample, up to a target for each cluster in each of two windows.

    The windows count back from `as_of`, which is by default the time of the newest trace.
    """

    strategy: Literal["stratified", "uniform"] = "stratified"
    sample_rate: float = FULL_SAMPLE
    target_per_cluster: int = 40
    min_sample_size: int = 30
    current_hours: float = 24
    baseline_days: float = 7
    baseline_lag_hours: float = 24
    as_of: datetime | None = None
    where: str = ""

    def __post_init__(self) -> None:
        parse_filter(self.where)
        _check_ranges(
            self,
            sample_rate=(0, 1),
            target_per_cluster=(0, 1_000_000),
            min_sample_size=(0, 1_000_000),
            current_hours=(0, 1_000_000),
            baseline_days=(0, 36_500),
            baseline_lag_hours=(0, 1_000_000),
        )

    def scope(self) -> Filter:
        """The traces that may be judged at all."""
        scope = parse_filter(self.where).for_application() & JUDGEABLE
        return scope & where("started_at", "<=", to_micros(self.as_of)) if self.as_of else scope

    def windows(self, as_of: datetime) -> dict[str, Filter]:
        now = to_micros(as_of)
        baseline_end = now - round(self.baseline_lag_hours * _HOUR_MICROS)
        return {
            "current": _period(now - round(self.current_hours * _HOUR_MICROS), now),
            "baseline": _period(baseline_end - round(self.baseline_days * DAY_MICROS), baseline_end),
        }


class RunLimits(Struct, frozen=True, forbid_unknown_fields=True):
    limit: int = 10_000
    max_cost: float | None = None
    concurrency: int = 32
    requests_per_minute: float | None = None

    def __post_init__(self) -> None:
        _check_ranges(
            self,
            limit=(1, 1_000_000),
            max_cost=(0, math.inf),
            concurrency=(1, 256),
            requests_per_minute=(0.1, math.inf),
        )


class SentinelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    path: str
    minimum_examples: int = MINIMUM_EXAMPLES
    agreement_threshold: float = AGREEMENT_THRESHOLD

    def __post_init__(self) -> None:
        _check_ranges(self, minimum_examples=(1, 1_000_000), agreement_threshold=(0, 1))


class PipelineConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """Without a judge, a run only prepares clusters. `auto` does that if a version is active; `active` insists."""

    judge: JudgeSettings | None = None
    sampling: Sampling = field(default_factory=Sampling)
    limits: RunLimits = field(default_factory=RunLimits)
    sentinel: SentinelSettings | None = None
    capture_judge_telemetry: bool = False
    retry_rejected: bool = False
    registry_mode: Literal["auto", "active", "off"] = "auto"
    registry_model_path: str | None = None


def _period(after: int, until: int) -> Filter:
    return where("started_at", ">", after) & where("started_at", "<=", until)


def _check_ranges(settings: Struct, **ranges: tuple[float, float]) -> None:
    for name, (lowest, highest) in ranges.items():
        value = getattr(settings, name)
        if value is not None and not lowest <= value <= highest:
            allowed = f"at least {lowest:,}" if highest == math.inf else f"between {lowest:,} and {highest:,}"
            raise InputError(f"{name} must be {allowed}, not {value}")
