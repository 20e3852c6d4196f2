"""Judgments, which an evaluator gives to a trace, and labels, which a person gives."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from verdict.domain.errors import InputError
from verdict.domain.scores.score import IMPORTED_SOURCE, Target, judge_source
from verdict.domain.values import Verdict, new_id, stable_id, utc_now

_IMPORTED_EVALUATOR = "imported"
IMPORTED_FINGERPRINT = stable_id(_IMPORTED_EVALUATOR, 1) + stable_id(_IMPORTED_EVALUATOR, 2)
FAKE_PROVIDER = "fake"
# Each provider's name in settings, and its title.
HOSTED_PROVIDERS = {"anthropic": "Anthropic", "openai": "OpenAI", "google": "Google"}
JUDGE_PROVIDERS = (*HOSTED_PROVIDERS, FAKE_PROVIDER)
_SHORTEST_PREFIX = 6
# Where an evaluator's configuration names its unit, unless that is the call.
UNIT_KEY = "judged_unit"

MAX_NOTE_CHARACTERS = 4000

DECIDED = (Verdict.PASS, Verdict.FAIL)


class JudgedUnit(StrEnum):
    """What a judge reads and scores at once."""

    CALL = "call"
    CONVERSATION = "conversation"
    RUN = "run"

    @property
    def target(self) -> Target:
        return {"call": Target.CALL, "conversation": Target.SESSION, "run": Target.RUN}[self]

    @property
    def noun(self) -> str:
        return {"call": "trace", "run": "agent run"}.get(self, self.value)


class JudgmentStatus(StrEnum):
    COMPLETED = "completed"
    ERROR = "error"


class DimensionScore(Struct, frozen=True):
    """A judge's verdict on one dimension of a rubric."""

    name: str
    verdict: Verdict
    reasoning: str = ""
    judge_model: str = ""


class Judgment(Struct, frozen=True):
    """The record of one call to a judge. The verdicts that count are stored as scores.

    For an agent run `trace_id` is the run's ID. For a conversation it is its first stored call, or else its first run.
    """

    judgment_id: str = field(default_factory=new_id)
    trace_id: str = ""
    created_at: datetime = field(default_factory=utc_now)
    dimensions: list[DimensionScore] = []
    status: JudgmentStatus = JudgmentStatus.COMPLETED
    error: str | None = None
    position_swap_consistent: bool | None = None
    rubric_name: str = ""
    rubric_version: str = ""
    judge_models: list[str] = []
    evaluator_provider: str = ""
    evaluator_config: dict[str, Any] = {}
    evaluator_fingerprint: str = ""
    expected_dimensions: list[str] = []
    tenant_id: str | None = None
    # Judged to top up a small cluster, so outside the uniform sample that overall rates rest on.
    top_up: bool = False
    # What the judge's own calls used.
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None

    @property
    def unit(self) -> JudgedUnit:
        return next(
            (each for each in JudgedUnit if each == self.evaluator_config.get(UNIT_KEY)), JudgedUnit.CALL
        )

    @property
    def pass_count(self) -> int:
        return sum(score.verdict == Verdict.PASS for score in self.dimensions)

    @property
    def fail_count(self) -> int:
        return sum(score.verdict == Verdict.FAIL for score in self.dimensions)

    @property
    def pass_rate(self) -> float | None:
        decided = self.pass_count + self.fail_count
        return self.pass_count / decided if decided else None

    @property
    def evaluator_identity_complete(self) -> bool:
        return all(
            (
                self.rubric_name,
                self.rubric_version,
                self.judge_models,
                self.evaluator_provider,
                self.evaluator_fingerprint,
                self.expected_dimensions,
            )
        )


class Evaluator(Struct, frozen=True):
    """A judge with one exact rubric and configuration. Results of different evaluators are never pooled."""

    fingerprint: str
    name: str
    provider: str
    models: tuple[str, ...]
    dimensions: tuple[str, ...]
    unit: JudgedUnit = JudgedUnit.CALL

    @property
    def call_dimensions(self) -> tuple[str, ...]:
        """Those that are the metrics `judge.NAME`. Verdicts on conversations and runs are tested as scores."""
        return self.dimensions if self.unit is JudgedUnit.CALL else ()

    @property
    def label(self) -> str:
        judges = [model for model in self.models if model != self.name]
        label = f"{self.name} by {', '.join(judges)}" if judges else self.name
        return f"{label} (synthetic: no model gave these verdicts)" if self.synthetic else label

    @property
    def synthetic(self) -> bool:
        return FAKE_PROVIDER in self.provider.split("+")


def imported_judgment(trace_id: str, verdicts: Mapping[str, Verdict], at: datetime) -> Judgment:
    """A judgment made of scores that came with imported data. All such scores share one evaluator."""
    return Judgment(
        judgment_id=stable_id(_IMPORTED_EVALUATOR, trace_id, *sorted(verdicts)),
        trace_id=trace_id,
        created_at=at,
        dimensions=[DimensionScore(name, verdict) for name, verdict in verdicts.items()],
        rubric_name=_IMPORTED_EVALUATOR,
        rubric_version="1",
        judge_models=[_IMPORTED_EVALUATOR],
        evaluator_provider=_IMPORTED_EVALUATOR,
        evaluator_fingerprint=IMPORTED_FINGERPRINT,
        expected_dimensions=list(verdicts),
    )


def of_trace(judgment: Judgment, trace_id: str) -> Judgment:
    """An imported judgment, moved to the stored call that its table row turned out to be."""
    names = sorted(score.name for score in judgment.dimensions)
    return replace(judgment, trace_id=trace_id, judgment_id=stable_id(_IMPORTED_EVALUATOR, trace_id, *names))


def is_named(wanted: str, name: str, fingerprint: str) -> bool:
    return wanted in (name, fingerprint) or (
        len(wanted) >= _SHORTEST_PREFIX and fingerprint.startswith(wanted)
    )


def find_evaluator(known: Sequence[Evaluator], wanted: str) -> Evaluator:
    """The one evaluator with this name, fingerprint or start of a fingerprint."""
    matches = [each for each in known if is_named(wanted, each.name, each.fingerprint)]
    if len(matches) == 1:
        return matches[0]
    choices = _choices(matches or known)
    if matches:
        raise InputError(f"Several evaluators match {wanted!r}. Give one fingerprint: {choices}")
    raise InputError(f"No evaluator matches {wanted!r}. Stored evaluators: {choices or 'none'}")


def choose_evaluator(known: Sequence[Evaluator], wanted: str | None) -> Evaluator:
    """Like `find_evaluator`, but the name may be left out if there is only one."""
    if wanted:
        return find_evaluator(known, wanted)
    if not known:
        raise InputError("Nothing is judged yet. Run verdict pipeline first")
    if len(known) > 1:
        raise InputError(f"There are several evaluators. Name one: {_choices(known)}")
    return known[0]


def standing_verdicts(judgments: Iterable[Judgment]) -> dict[tuple[str, str], tuple[str, Judgment]]:
    """The verdicts that count for one trace, by evaluator and dimension, each with the judgment that gave it.

    The latest verdict wins. A failed attempt counts, as `error`, only where no attempt succeeded.
    """
    standing: dict[tuple[str, str], tuple[str, Judgment]] = {}
    for each in sorted(judgments, key=lambda each: (each.created_at, each.judgment_id)):
        if each.status == JudgmentStatus.ERROR:
            for name in each.expected_dimensions:
                standing.setdefault((each.evaluator_fingerprint, name), (each.status.value, each))
        else:
            for score in each.dimensions:
                standing[each.evaluator_fingerprint, score.name] = score.verdict.value, each
    return standing


def source_of(fingerprint: str) -> str:
    """The source of the scores that an evaluator's verdicts are."""
    return IMPORTED_SOURCE if fingerprint == IMPORTED_FINGERPRINT else judge_source(fingerprint)


def evaluator_of(judgment: Judgment, known: Evaluator | None) -> Evaluator:
    """The evaluator that gave a judgment, with every dimension that it has been seen to score."""
    names = (*judgment.expected_dimensions, *(score.name for score in judgment.dimensions))
    return Evaluator(
        judgment.evaluator_fingerprint,
        judgment.rubric_name,
        judgment.evaluator_provider,
        tuple(judgment.judge_models),
        tuple(dict.fromkeys((*(known.dimensions if known else ()), *names))),
        judgment.unit,
    )


class Label(Struct, frozen=True):
    """A person's verdict on one dimension of one trace. It is stored beside judgments, and replaces none.

    Where several people have labelled the same thing, the latest label counts.
    """

    trace_id: str
    dimension: str
    verdict: Verdict
    labelled_by: str
    note: str = ""
    labelled_at: datetime = field(default_factory=utc_now)
    # The evaluator whose question it answers. It counts for every other that words the question alike.
    evaluator_fingerprint: str = ""


class LabelledVerdict(Struct, frozen=True):
    """A label with the judge's verdict on the same thing: pass, fail, unclear, error, or None if unjudged."""

    label: Label
    judged: str | None
    # Equal for traces that are not independent, such as those of one conversation.
    unit: int
    row: int = 0
    cluster_id: str | None = None
    # Drawn at random from the uniform sample.
    is_random: bool = False

    @property
    def both_decided(self) -> bool:
        return self.label.verdict in DECIDED and self.judged in DECIDED

    @property
    def outcome(self) -> tuple[bool, bool]:
        """Whether the person, and whether the judge, said PASS."""
        return self.label.verdict == Verdict.PASS, self.judged == Verdict.PASS


def _choices(evaluators: Sequence[Evaluator]) -> str:
    return "; ".join(f"{each.fingerprint[:12]} ({each.label})" for each in evaluators)
