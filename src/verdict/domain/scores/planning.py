"""Planning a judge run: its settings, its sample, its cost, and the record of what it did.

A trace's ID fixes its sample position between 0 and 1, and the uniform sample at rate r is every trace below r. So
all workers agree on it, a larger sample holds every smaller one, and any prefix is itself uniform. A top-up is a
trace judged beyond that sample, to give a small cluster enough verdicts.
"""

import json
import math
import re
import threading
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import force_setattr, replace

from verdict.domain.errors import InputError
from verdict.domain.ports.judge import CompletionRequest
from verdict.domain.scores.calibration import AGREEMENT_THRESHOLD, MINIMUM_EXAMPLES
from verdict.domain.scores.judging import DEFAULT_RUBRIC, DEFAULT_RUBRICS, Rubric
from verdict.domain.scores.model import FAKE_PROVIDER, JUDGE_PROVIDERS, Evaluator, JudgedUnit
from verdict.domain.traces.filters import Filter, parse_filter, where
from verdict.domain.traces.model import Trace
from verdict.domain.values import (
    DAY_MICROS,
    HOUR_MICROS,
    amount,
    count,
    known_total,
    new_id,
    plus,
    sample_position,
    to_micros,
    utc_now,
)

# Room for the verdicts of a usual rubric.
ANSWER_TOKENS = 1024

_ROOM_PER_DIMENSION = 80
_THINKING_TOKENS = 7168
# Models that do not think unless asked to. Any other may, so a new model needs no entry.
_ANSWERS_AT_ONCE = re.compile(
    r"gpt-(3|4)|claude-(2|3|instant|(haiku|sonnet|opus)-4)|gemini-(1|2\.0)|gemma-?[123]|llama-?[234]|qwen-?2|mixtral"
)
_THINKING_VARIANT = re.compile(r"think|reason|\br1\b|nemotron")
# Their makers warn that a low temperature makes them loop.
_KEEPS_ITS_TEMPERATURE = re.compile(r"gemini-([3-9]|[a-z-]+-latest)|deepseek-r1|qwen-?3|qwq")

FULL_SAMPLE = 1.0

_JUDGEABLE = where("judge_eligible", "=", 1)
# The field of a term that holds the present, and the time since which a unit must be quiet. It cannot be typed.
QUIET_FIELD = "quiet"


_BYTES_PER_TOKEN = 4
_TOKENS_PER_DIMENSION = 60
_LIKELY_THINKING_TOKENS = 1000

# A worker that has been silent for this long is taken for dead, and others may have its traces.
LEASE = timedelta(seconds=20)
# A trace whose request the provider has rejected this often is left alone.
MOST_REJECTIONS = 3


def default_max_tokens(model: str, dimensions: int) -> int:
    """A judge's token limit. Thinking counts against it, so a model that may think gets more."""
    return max(ANSWER_TOKENS, dimensions * _ROOM_PER_DIMENSION) + thinking_room(model)


def thinking_room(model: str) -> int:
    return _THINKING_TOKENS * _may_think(model)


def default_temperature(model: str) -> float | None:
    """A judge's temperature, or None to leave it to the provider."""
    return None if _KEEPS_ITS_TEMPERATURE.search(model.lower()) else 0.0


def in_uniform_sample(trace_id: str, rate: float) -> bool:
    return sample_position(trace_id) < rate


def uniform_sample(rate: float) -> Filter:
    """The traces that an evaluator with this sampling rate is due to judge."""
    return _JUDGEABLE & where("sample_position", "<", rate)


class Stratum(Struct, frozen=True):
    """One cluster in one window: how many judgeable traces it has, and the first of them by position."""

    cluster_id: str
    size: int
    first_trace_ids: list[str]


class JudgeSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A judge as plain data that can be saved. Its key comes only from the environment.

    Several models make an ensemble. The key is sent to `base_url`, so only an operator may set that.
    """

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
    unit: JudgedUnit = JudgedUnit.CALL

    def __post_init__(self) -> None:
        if self.rubric == DEFAULT_RUBRIC:
            force_setattr(self, "rubric", DEFAULT_RUBRICS[self.unit])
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
        """The judge's name for people, such as: support (resolved, policy) by openai gpt-4o-mini."""
        dimensions = ", ".join(each.name for each in self.rubric.dimensions)
        if self.unit is not JudgedUnit.CALL:
            dimensions += f" of each {self.unit.noun}"
        return " ".join((f"{self.rubric.name} ({dimensions}) by {self.provider}", *sorted(self.models)))

    def for_models(self, provider: str, models: Sequence[str]) -> "JudgeSettings":
        """The same questions for these models, without the old provider's address or the old models' prices."""
        if provider != self.provider:
            return JudgeSettings(provider, tuple(models), self.rubric, unit=self.unit)
        if not models or sorted(models) == sorted(self.models):
            return self
        return replace(self, models=tuple(models), input_price=None, output_price=None)

    def is_revision_of(self, other: "JudgeSettings") -> bool:
        """Whether both have the same models, unit and rubric name, and share at least one dimension."""
        mine, theirs = ({each.name for each in judge.rubric.dimensions} for judge in (self, other))
        one, two = (
            (each.provider, sorted(each.models), each.rubric.name, each.unit) for each in (self, other)
        )
        return one == two and not mine.isdisjoint(theirs)


class Sampling(Struct, frozen=True, forbid_unknown_fields=True):
    """Which traces a run judges.

    `stratified` tops up the uniform sample to a target for each cluster in each of two windows. The windows count
    back from `as_of`, which is by default the time of the newest trace.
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
    # How long a conversation, or a run that has not ended, must be silent before it is judged.
    quiet_minutes: float = 30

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
            quiet_minutes=(0, 1_000_000),
        )

    def matching(self) -> Filter:
        scope = parse_filter(self.where).for_application()
        return scope & where("started_at", "<=", to_micros(self.as_of)) if self.as_of else scope

    def scope(self, unit: JudgedUnit = JudgedUnit.CALL) -> Filter:
        """What may be judged at all."""
        scope, now = self.matching() & _JUDGEABLE, to_micros(self.as_of or utc_now())
        if unit is JudgedUnit.CALL:
            return scope
        return scope & where(QUIET_FIELD, "<=", now, now - round(self.quiet_minutes * HOUR_MICROS / 60))

    def windows(self, as_of: datetime) -> dict[str, Filter]:
        now = to_micros(as_of)
        baseline_end = now - round(self.baseline_lag_hours * HOUR_MICROS)
        return {
            "current": _period(now - round(self.current_hours * HOUR_MICROS), now),
            "baseline": _period(baseline_end - round(self.baseline_days * DAY_MICROS), baseline_end),
        }


class RunLimits(Struct, frozen=True, forbid_unknown_fields=True):
    """How many traces a run may judge, at what cost and how fast."""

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
    """The file of examples that a judge is tested on before a run, and what it takes to pass."""

    path: str
    minimum_examples: int = MINIMUM_EXAMPLES
    agreement_threshold: float = AGREEMENT_THRESHOLD

    def __post_init__(self) -> None:
        _check_ranges(self, minimum_examples=(1, 1_000_000), agreement_threshold=(0, 1))


class PipelineConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """Everything that a pipeline run needs to know. Without a judge, it only assigns traces to clusters.

    `registry_mode` decides on that step: `auto` runs it if a cluster version is active, and `active` fails if none
    is.
    """

    judge: JudgeSettings | None = None
    sampling: Sampling = field(default_factory=Sampling)
    limits: RunLimits = field(default_factory=RunLimits)
    sentinel: SentinelSettings | None = None
    capture_judge_telemetry: bool = False
    retry_rejected: bool = False
    registry_mode: Literal["auto", "active", "off"] = "auto"
    registry_model_path: str | None = None


class KeptEvaluator(Struct, frozen=True):
    """An evaluator with the settings of its latest run."""

    fingerprint: str
    config: PipelineConfig

    @property
    def judge(self) -> JudgeSettings:
        assert self.config.judge
        return self.config.judge


def kept_filter(kept: Iterable[KeptEvaluator], fingerprint: str) -> str:
    """The filter of an evaluator's latest run. Nothing outside it is waiting to be judged."""
    return next((each.config.sampling.where for each in kept if each.fingerprint == fingerprint), "")


class Estimate(Struct, frozen=True):
    """What judging will use.

    `cost_usd` is the likely cost and `most_usd` the ceiling. Both are None for a model without a price.
    """

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    most_usd: float | None = 0.0

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            known_total([self.cost_usd, other.cost_usd]),
            known_total([self.most_usd, other.most_usd]),
        )


def likely_call(provider: str, request: CompletionRequest, dimensions: int) -> Trace:
    """The tokens that a request will probably use, as a trace that can be priced."""
    return likely_answer(provider, request, dimensions * _TOKENS_PER_DIMENSION)


def likely_answer(provider: str, request: CompletionRequest, answer_tokens: int) -> Trace:
    output = min(request.max_tokens, answer_tokens + _LIKELY_THINKING_TOKENS * _may_think(request.model))
    return _call(provider, request, _request_bytes(request) // _BYTES_PER_TOKEN, output)


def dearest_call(provider: str, request: CompletionRequest) -> Trace:
    """The most tokens that a request can use: no token is shorter than a byte, and `max_tokens` caps the reply."""
    return _call(provider, request, _request_bytes(request), request.max_tokens)


class Budget:
    """A run's spending limit. A call starts only if its worst case fits beside what is spent or reserved."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._committed = 0.0
        self._worst_overrun = 1.0
        self._lock = threading.Lock()

    def reserve(self, ceiling: float) -> float | None:
        """Sets aside money for one call and returns the amount, or None if it does not fit."""
        with self._lock:
            amount = ceiling * self._worst_overrun
            if self._committed + amount > self._limit:
                return None
            self._committed += amount
            return amount

    def settle(self, reserved: float, cost: float | None) -> None:
        """Replaces a reservation with the real cost. A call of unknown cost keeps the whole reservation."""
        if cost is None:
            return
        with self._lock:
            self._committed += cost - reserved
            # A server may bill for tokens that were never sent, such as a hidden prompt.
            if cost > reserved > 0:
                self._worst_overrun *= cost / reserved


class RunStatus(StrEnum):
    """Whether a judge run is going on, or why it ended."""

    RUNNING = "running"
    COMPLETED = "completed"
    BUDGET_REACHED = "budget_reached"
    UNHEALTHY = "unhealthy"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


class Backlog(Struct, frozen=True):
    """How many traces of a sample an evaluator has judged, has still to judge, and has given up on."""

    judged: int
    pending: int
    given_up: int


class ThinStratum(Struct, frozen=True):
    """A cluster that has too few traces in a window for its rate there to say much."""

    cluster_id: str
    window: str
    size: int


class RunPreview(Struct, frozen=True):
    """What a run would judge and cost. Of the `planned` traces, `top_ups` are outside the uniform sample."""

    evaluator: Evaluator
    sample_rate: float
    previous_sample_rate: float
    uniform_sample: Backlog
    planned: int
    top_ups: int
    over_limit: int
    sentinel_examples: int
    thin_strata: list[ThinStratum]
    estimate: Estimate
    # Why the judge cannot be called, such as a missing key.
    obstacle: str | None = None
    # The conversations or runs of the sample that have not gone quiet.
    still_active: int = 0
    questions: dict[str, str] = {}


class JudgeRun(Struct, kw_only=True):
    """The progress and outcome of one run. Tokens and cost are as reported, and leave out the `uncosted_calls`."""

    run_id: str = field(default_factory=new_id)
    evaluator_fingerprint: str
    sample_rate: float
    status: RunStatus = RunStatus.RUNNING
    # Why it stopped early, or else the latest thing that went wrong.
    reason: str | None = None
    started_at: datetime = field(default_factory=utc_now)
    updated_at: datetime = field(default_factory=utc_now)
    planned: int = 0
    judged: int = 0
    top_ups: int = 0
    # Of those judged: replies without one readable verdict.
    unreadable: int = 0
    errors: int = 0
    judged_elsewhere: int = 0
    calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    uncosted_calls: int = 0
    unit: JudgedUnit = JudgedUnit.CALL

    def count_calls(self, calls: Sequence[Trace]) -> None:
        for call in calls:
            self.calls += 1
            self.input_tokens = plus(self.input_tokens, call.input_tokens)
            self.output_tokens = plus(self.output_tokens, call.output_tokens)
            self.cost_usd = plus(self.cost_usd, call.cost_usd)
            self.uncosted_calls += call.cost_usd is None and not call.error

    @property
    def every_call_failed(self) -> bool:
        return self.judged == self.unreadable and self.errors + self.unreadable > 0

    @property
    def summary(self) -> str:
        parts = [f"{self.judged:,} of {count(self.planned, self.unit.noun)} judged"]
        extras = {
            "without a readable verdict": self.unreadable,
            "failed": self.errors,
            "taken by other workers": self.judged_elsewhere,
        }
        parts += [f"{number:,} {what}" for what, number in extras.items() if number]
        if self.cost_usd is not None:
            parts.append(f"{amount(self.cost_usd, 'usd')} spent")
        if self.uncosted_calls:
            parts.append(f"{count(self.uncosted_calls, 'call')} of unknown cost")
        return ", ".join(parts)


def _may_think(model: str) -> bool:
    return not _ANSWERS_AT_ONCE.search(model.lower()) or bool(_THINKING_VARIANT.search(model.lower()))


def _period(after: int, until: int) -> Filter:
    return where("started_at", ">", after) & where("started_at", "<=", until)


def _check_ranges(settings: Struct, **ranges: tuple[float, float]) -> None:
    for name, (lowest, highest) in ranges.items():
        value = getattr(settings, name)
        if value is not None and not lowest <= value <= highest:
            allowed = f"at least {lowest:,}" if highest == math.inf else f"between {lowest:,} and {highest:,}"
            raise InputError(f"{name} must be {allowed}, not {value}")


def _request_bytes(request: CompletionRequest) -> int:
    shapes = request.tools, request.response_format, *(each.get("tool_calls") for each in request.messages)
    texts = (
        *map(json.dumps, (request.schema, *filter(None, shapes))),
        *(message["content"] or "" for message in request.messages),
    )
    return sum(len(text.encode()) for text in texts)


def _call(provider: str, request: CompletionRequest, input_tokens: int, output_tokens: int) -> Trace:
    return Trace(
        provider=provider, request_model=request.model, input_tokens=input_tokens, output_tokens=output_tokens
    )
