"""A score: what someone thinks of a call, a request, an agent run or a session."""

import math
from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import StrEnum

import msgspec
from msgspec import Struct, field

from verdict.domain.errors import InputError
from verdict.domain.traces.model import AGENT_RUN_TAG, Trace
from verdict.domain.values import LOCAL_TENANT, checked_id, parse_time, utc_now

MAX_NAMES = 100
MAX_NAME_CHARACTERS = 100
MAX_CATEGORY_CHARACTERS = 64
MAX_COMMENT_CHARACTERS = 4000
MAX_NUMBER = 1e15
MAX_SCORES_PER_REQUEST = 10_000
# How long a score waits for its target.
WAITING_TIME = timedelta(days=30)

APP_SOURCE = "app"
IMPORTED_SOURCE = "imported"
JUDGE_SOURCE_PREFIX = "judge:"
LABEL_SOURCE_PREFIX = "label:"
LABEL_RATER = "label"
RUN_RATER = "run"
# The feedback and outcomes that a run recorded in its own turns. `:KIND` and `/NUMBER` may follow.
RUN_SOURCE = f"verdict:{RUN_RATER}"
FINGERPRINT_CHARACTERS = 12
SPAN_PREFIX = "source-span:"
OTEL_SOURCE = "otel"
# With a response's key in hex, the source of a score that is for that response unless its span proves to be a call.
OF_RESPONSE_SOURCE = f"{OTEL_SOURCE}/response_"

ScoreValue = bool | float | str


class Target(StrEnum):
    """What can be scored, narrowest first. The values are the names of Score's fields."""

    CALL = "trace_id"
    REQUEST = "request_id"
    RUN = "run_id"
    SESSION = "session_id"


class Kind(StrEnum):
    FLAG = "flag"
    NUMBER = "number"
    CATEGORY = "category"

    def value_of(self, number: float | None, category: str | None) -> ScoreValue:
        """A value from the two columns that it is stored in."""
        if number is None:
            return category or ""
        if self is Kind.FLAG:
            return bool(number)
        return int(number) if number == int(number) else number


class Score(Struct, frozen=True):
    """One value for one target. A newer score with the same target, name and source replaces it."""

    name: str
    value: bool | int | float | str
    trace_id: str | None = None
    request_id: str | None = None
    run_id: str | None = None
    session_id: str | None = None
    source: str = APP_SOURCE
    comment: str | None = None
    created_at: datetime = field(default_factory=utc_now)
    tenant_id: str | None = None

    @property
    def target(self) -> tuple[Target, str]:
        return next((each, named) for each in Target if (named := getattr(self, each)) is not None)

    @property
    def kind(self) -> Kind:
        if isinstance(self.value, bool):
            return Kind.FLAG
        return Kind.CATEGORY if isinstance(self.value, str) else Kind.NUMBER

    @property
    def is_copy(self) -> bool:
        """Whether it repeats a call's judgment or label."""
        return self.trace_id is not None and self.source.startswith(
            (JUDGE_SOURCE_PREFIX, LABEL_SOURCE_PREFIX)
        )

    @property
    def is_of_run(self) -> bool:
        """Whether it repeats an event of its run."""
        return self.source == RUN_SOURCE or self.source.startswith((f"{RUN_SOURCE}:", f"{RUN_SOURCE}/"))

    @property
    def series(self) -> str:
        """The key of the scores that it may be pooled with. Each judge, labels and runs' events stand apart."""
        if self.source.startswith(JUDGE_SOURCE_PREFIX):
            return f"{self.name}@{self.source.removeprefix(JUDGE_SOURCE_PREFIX)}"
        if self.source.startswith(LABEL_SOURCE_PREFIX):
            return f"{self.name}@{LABEL_RATER}"
        if self.is_of_run:
            return f"{self.name}@{self.source.partition('/')[0].partition(':')[2]}"
        return self.name


class Series(Struct, frozen=True):
    """The scores of one name that are counted together. Unless it is defined, the first of them sets the kind."""

    key: str
    name: str
    kind: Kind | None
    lower_is_better: bool = False

    @property
    def rater(self) -> str:
        """The start of a judge's fingerprint, `label`, `run`, or nothing for all other sources together."""
        return self.key[len(self.name) + 1 :]

    @property
    def is_of_runs(self) -> bool:
        return self.rater.partition(":")[0] == RUN_RATER

    def admits(self, score: Score) -> bool:
        # In a table, and from LangSmith, 1 and 0 may be either.
        is_either = score.source.partition("/")[0] in (IMPORTED_SOURCE, "langsmith") and score.value in (0, 1)
        return score.kind == self.kind or (is_either and self.kind != Kind.CATEGORY)


class SeriesPart(Series, frozen=True):
    """The scores of a series but for `evaluator`'s verdicts on calls, or with `verdicts` only those.

    Verdicts include the undecided, which are in no series. Top-ups oversample small clusters, and bias any other rate.
    """

    evaluator: str = ""
    verdicts: bool = False
    top_ups: bool = False


def span_target(span_id: str, request_id: str | None = None) -> str:
    """What stands for a call's ID while all that is known is the ID that another tool gave to a span."""
    return f"{SPAN_PREFIX}{span_id} {request_id or ''}".strip()


def judge_source(fingerprint: str) -> str:
    return JUDGE_SOURCE_PREFIX + fingerprint[:FINGERPRINT_CHARACTERS]


def targets_of(traces: Iterable[Trace]) -> set[tuple[Target, str]]:
    """The calls, and the requests, runs and sessions that they are part of."""
    return {
        (target, target_id)
        for trace in traces
        for target, target_id in zip(
            Target,
            (trace.trace_id, trace.request_id, trace.tags.get(AGENT_RUN_TAG), trace.session_id),
            strict=True,
        )
        if target_id
    }


def checked_name(name: object, what: str = "A score's name") -> str:
    if not _is_short(name, MAX_NAME_CHARACTERS):
        raise InputError(f"{what} must be text of 1 to {MAX_NAME_CHARACTERS} characters on one line")
    return str(name)


def check_score(score: Score) -> None:
    """Raises InputError, which never quotes a value or a comment."""
    checked_name(score.name)
    checked_name(score.source, "A score's source")
    if "@" in score.name and score.series == score.name:
        raise InputError("A score's name cannot hold @")
    targets = [each for each in Target if getattr(score, each) is not None]
    if len(targets) != 1:
        raise InputError(f"A score needs exactly one of {', '.join(Target)}, and this has {len(targets)}")
    checked_id(targets[0], getattr(score, targets[0]))
    if isinstance(score.value, str):
        if not _is_short(score.value, MAX_CATEGORY_CHARACTERS):
            raise InputError(
                f"A category must have 1 to {MAX_CATEGORY_CHARACTERS} characters on one line. "
                "Put longer text in the comment"
            )
    elif not isinstance(score.value, int | float):
        raise InputError("A score's value must be true or false, a number, or a short category")
    elif abs(score.value) > MAX_NUMBER or math.isnan(score.value):
        raise InputError(
            f"A score's number must lie between -{MAX_NUMBER:g} and {MAX_NUMBER:g}, and not be NaN"
        )
    if not isinstance(score.comment, str | None):
        raise InputError("A score's comment must be text")


def _is_short(text: object, most: int) -> bool:
    if not isinstance(text, str) or not text.strip() or len(text) > most:
        return False
    return not any(char < " " or "\ud800" <= char <= "\udfff" for char in text)


def score_from(fields: object) -> Score:
    """A score from its JSON object, in which null and an empty ID mean not given. Raises InputError."""
    if not isinstance(fields, dict):
        raise InputError("A score must be a JSON object")
    given = {
        name: each for name, each in fields.items() if each is not None and (each != "" or name == "value")
    }
    for target in Target:
        if type(given.get(target)) is int:
            given[target] = str(given[target])
    if isinstance(given.get("created_at"), str):
        given["created_at"] = parse_time(given["created_at"][:40])
    try:
        score = msgspec.convert(given, Score)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"Invalid score: {error}") from None
    check_score(score)
    return score


def exported(score: Score) -> dict[str, object]:
    """Its JSON object, with the one ID that it has."""
    target, target_id = score.target
    given: dict[str, object] = {"name": score.name, "value": score.value, target.value: target_id}
    given |= {"source": score.source, "comment": score.comment, "created_at": score.created_at}
    return given if score.tenant_id in (None, LOCAL_TENANT) else given | {"tenant_id": score.tenant_id}
