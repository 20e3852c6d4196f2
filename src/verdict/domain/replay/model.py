"""Datasets, what a replay is asked to try, and what it found. These field names are stored, and are public JSON."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal
from urllib.parse import urlsplit

from msgspec import Struct, field
from msgspec.structs import replace

from verdict.domain.drift.model import Cell, Difference, Untested
from verdict.domain.errors import InputError
from verdict.domain.scores.model import HOSTED_PROVIDERS, JudgedUnit
from verdict.domain.scores.planning import Estimate, JudgeSettings, RunLimits, RunStatus
from verdict.domain.traces.model import OUTCOME_TAG, REFUSAL_TAG, USAGE_TAG, ToolCall, Trace
from verdict.domain.values import count, new_id, utc_now

DEFAULT_CALLS = 200
MAX_CALLS = 10_000
DEFAULT_MARGIN = 0.05
# The scripted stand-in for the demo's assistant. It answers for both sides, and calls nothing.
DEMO_PROVIDER = "demo"
PROVIDERS = (*HOSTED_PROVIDERS, DEMO_PROVIDER)

SideName = Literal["original", "candidate"]
SIDES: tuple[SideName, SideName] = ("original", "candidate")
Result = Literal["regression", "no_regression", "inconclusive"]

# Why a call is left out, and the words that follow "3 calls".
LEFT_OUT = {
    "no_content": "with no stored prompt",
    "image": "with an image, audio or a file",
    "too_long": "too long",
    "not_chat": "for embeddings",
    "incomplete": "with part of the conversation missing",
    "hosted_tool": "with a tool that the provider runs",
    "no_model": "with no model recorded (give --original-model)",
    "unknown_provider": "to a provider that Verdict cannot call (give --base-url or --original-provider)",
    "rejected": "that both sides rejected",
}

_OF_THE_ANSWER = (REFUSAL_TAG, OUTCOME_TAG, USAGE_TAG)
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,57}")


def checked_name(kind: str, name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(f"A {kind}'s name is up to 58 letters, digits, dots, dashes and underscores")
    return name


def checked_limit(limit: int | None) -> int | None:
    if limit is not None and not 1 <= limit <= MAX_CALLS:
        raise InputError(f"The limit must be from 1 to {MAX_CALLS:,} calls")
    return limit


def left_out_text(left_out: dict[str, int]) -> str:
    return ", ".join(f"{count(calls, 'call')} {LEFT_OUT[reason]}" for reason, calls in left_out.items())


class Dataset(Struct, frozen=True):
    """A named, fixed set of calls. `where` is the filter for the traffic that it stands for, if there is one."""

    name: str
    source: str
    calls: int
    left_out: dict[str, int] = {}
    where: str | None = None
    dataset_id: str = field(default_factory=new_id)
    created_at: datetime = field(default_factory=utc_now)


class Side(Struct, frozen=True, forbid_unknown_fields=True):
    """What one side changes in each recorded call. Keys are sent to `base_url`, so only an operator may set that.

    `prompt_edits` are pairs of a text in the system prompt and its replacement. `target` names the user's function.
    """

    model: str | None = None
    provider: str | None = None
    base_url: str | None = None
    system_prompt: str | None = None
    prompt_edits: tuple[tuple[str, str], ...] = ()
    target: str | None = None

    def __post_init__(self) -> None:
        if self.provider not in (None, *PROVIDERS):
            raise InputError(f"The provider is one of {', '.join(PROVIDERS)}")
        if self.model is not None and not (0 < len(self.model) <= 256 and self.model.isprintable()):
            raise InputError("A model's name is 1 to 256 characters on one line")
        if self.target and (self.model or self.provider):
            raise InputError("A target calls its own model. Give a target, or a model and provider")
        if self.system_prompt is not None and not self.system_prompt.strip():
            raise InputError("The system prompt is empty")
        if not all(old for old, _ in self.prompt_edits):
            raise InputError("An edit of the prompt needs the text to replace")
        if self.base_url and not re.match(r"https?://[^@/\[]+(/|$)|https?://\[[\da-fA-F:]+\]", self.base_url):
            raise InputError("A base URL starts with http:// or https://, and holds no password")

    @property
    def server(self) -> str | None:
        return self.base_url and urlsplit(self.base_url).netloc


class ReplaySettings(Struct, frozen=True, forbid_unknown_fields=True):
    """Which calls to replay, on what, and how to compare the answers.

    `judge` grades each answer, and `pairwise` says which of two is better. `margin` is the largest loss in a rate
    that `no_regression` may overlook.
    """

    candidate: Side
    original: Side = field(default_factory=Side)
    dataset: str | None = None
    where: str | None = None
    limit: int | None = None
    margin: float = DEFAULT_MARGIN
    judge: JudgeSettings | None = None
    pairwise: JudgeSettings | None = None
    limits: RunLimits = field(default_factory=RunLimits)
    monthly_calls: int | None = None
    timeout_seconds: float = 120
    max_retries: int = 4

    def __post_init__(self) -> None:
        checked_limit(self.limit)
        if self.dataset is not None and self.where is not None:
            raise InputError("Give a dataset or a filter, not both")
        if self.dataset is None and self.where is None and self.limit is None:
            raise InputError("Say which calls to replay, with --dataset NAME or --where FILTER")
        if self.candidate == Side(base_url=self.original.base_url):
            raise InputError(
                "Name the candidate, with --model, --provider, --system-prompt, --edit-prompt or --target"
            )
        if not 0 < self.margin <= 0.5:
            raise InputError("The margin is a difference of rates up to 0.5, such as 0.05 for five points")
        if self.judge and self.judge.unit is not JudgedUnit.CALL:
            raise InputError(
                f"A replay answers single calls, and this evaluator judges each {self.judge.unit.noun}"
            )
        if not (0 < self.timeout_seconds <= 3600 and 0 <= self.max_retries <= 20):
            raise InputError("The timeout is up to 3,600 seconds, and the retries from 0 to 20")
        if self.monthly_calls is not None and not 0 < self.monthly_calls <= 10**12:
            raise InputError("The calls in a month must be from 1 to a trillion")

    @property
    def is_demo(self) -> bool:
        return DEMO_PROVIDER in (self.original.provider, self.candidate.provider)


class Answer(Struct, frozen=True, omit_defaults=True):
    """What one side answered, redacted.

    `rejected` says why the provider would not take the request. `verdicts` are each judge's, by its fingerprint.
    `scores` has all that judges and scorers said, by metric.
    """

    provider: str | None = None
    model: str | None = None
    text: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str | None = None
    error: str | None = None
    rejected: Literal["too_long", "rejected"] | None = None
    latency_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    invalid_tool_call: bool | None = None
    follows_schema: bool | None = None
    unsent: tuple[str, ...] = ()
    verdicts: dict[str, dict[str, bool | None]] = {}
    scores: dict[str, Any] = {}

    def as_trace(self, call: Trace) -> Trace:
        """The recorded call as if it had got this answer."""
        return replace(
            call,
            provider=self.provider,
            request_model=self.model,
            response_model=None,
            response_redacted=self.text,
            tool_calls=self.tool_calls,
            finish_reason=self.finish_reason,
            error=self.error,
            latency_ms=self.latency_ms,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cost_usd=self.cost_usd,
            cached_input_tokens=None,
            cache_write_input_tokens=None,
            reasoning_output_tokens=None,
            time_to_first_token_ms=None,
            tags={name: value for name, value in call.tags.items() if name not in _OF_THE_ANSWER},
        )


class Pair(Struct):
    """A recorded call, and the two answers that it has had so far."""

    position: int
    call: Trace
    original: Answer | None = None
    candidate: Answer | None = None

    def answer(self, side: SideName) -> Answer | None:
        return self.original if side == "original" else self.candidate

    @property
    def left_out(self) -> str | None:
        """Why the pair is not compared, if it is not. A call that only the candidate rejects counts as its error."""
        if self.original and self.original.rejected == "too_long":
            return "too_long"
        return (
            self.original.rejected if self.original and self.candidate and self.candidate.rejected else None
        )

    @property
    def is_compared(self) -> bool:
        return bool(self.original and self.candidate and not self.left_out)


def answered(pairs: Iterable[Pair]) -> list[tuple[Trace, Answer, Answer]]:
    """Each call that both sides answered without an error, with the original's answer and the candidate's."""
    return [
        (each.call, each.original, each.candidate)
        for each in pairs
        if each.original and each.candidate and not (each.original.error or each.candidate.error)
    ]


class MonthlyCost(Struct, frozen=True):
    """Each side's mean cost, times the calls of 30 days. A side without a known price is None."""

    calls: int
    original_usd: float | None
    candidate_usd: float | None


class Replay(Struct, kw_only=True):
    """One replay. Its cells have the original as `reference` and the candidate as `current`.

    `reason` says why it is inconclusive or stopped, and `pairs_needed` how many pairs would settle it.
    `cost_usd` is what was spent, without the `uncosted_calls`.
    """

    replay_id: str = field(default_factory=new_id)
    result: Result = "inconclusive"
    summary: str = ""
    status: RunStatus = RunStatus.RUNNING
    reason: str | None = None
    source: str
    original: str
    candidate: str
    pairs: int = 0
    pairs_needed: int | None = None
    left_out: dict[str, int] = {}
    margin: float = DEFAULT_MARGIN
    cells: list[Cell] = []
    untested: list[Untested] = []
    differences: list[Difference] = []
    warnings: list[str] = []
    monthly_cost: MonthlyCost | None = None
    cost_usd: float = 0.0
    uncosted_calls: int = 0
    lower_is_better: list[str] = []
    probe: str | None = None
    started_at: datetime = field(default_factory=utc_now)
    updated_at: datetime = field(default_factory=utc_now)

    def __repr__(self) -> str:
        # What pytest shows when an assertion fails.
        return f"<Replay {self.result}: {self.summary}>"


class ReplayPreview(Struct, frozen=True):
    """What a replay would send and cost. `answered` counts the answers kept from a run that did not finish."""

    source: str
    original: str
    candidate: str
    pairs: int
    answered: int
    left_out: dict[str, int]
    estimate: Estimate
    warnings: list[str]


class ReplayStarted(Struct, frozen=True):
    """The result of a replay's job."""

    replay_id: str


class Probe(Struct, frozen=True, forbid_unknown_fields=True):
    """A dataset that the schedule sends to one model, to compare with the answers that it first gave."""

    name: str
    dataset: str
    model: Side
    judge: JudgeSettings | None = None
    limits: RunLimits = field(default_factory=RunLimits)
    input_price: float | None = None
    output_price: float | None = None

    def __post_init__(self) -> None:
        checked_name("probe", self.name)
        if self.model.target or not self.model.model:
            raise InputError("A probe needs a model: give --model")

    @property
    def settings(self) -> ReplaySettings:
        return ReplaySettings(self.model, self.model, self.dataset, judge=self.judge, limits=self.limits)
