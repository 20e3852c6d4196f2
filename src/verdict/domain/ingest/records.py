"""The records that enter a store, what importers yield, and the summary of an import."""

from collections.abc import Callable
from datetime import datetime
from enum import StrEnum

from msgspec import Struct, field

from verdict.domain.runs.model import AgentRunBundle
from verdict.domain.scores.model import Judgment
from verdict.domain.scores.score import MAX_NAMES, Score
from verdict.domain.traces.checks import TraceChecks
from verdict.domain.traces.model import SpanRecord, Trace
from verdict.domain.values import new_id, utc_now

Record = Trace | Judgment | SpanRecord | AgentRunBundle | Score

_MAX_REPORTED_SKIPS = 20


class RowIdentity(Struct, frozen=True):
    """Identifies a table's row, so that importing it again with other options updates the same call.

    `key` is a hash of the cells as written. `former_ids` are IDs that version 0.1.0 may have given the row. `mapped`
    are the fields that the user assigned to columns.
    """

    key: int
    # Rows without a time of their own are other calls when they are imported for another day.
    is_dated: bool = True
    former_ids: tuple[str, ...] = ()
    mapped: frozenset[str] = frozenset()
    has_own_id: bool = False
    # Version 0.1.0 made IDs in a zone that it did not record. For a row without an ID, these are
    # its time read as UTC, and the ID that the row would have got had it been read as another time.
    clock_time: datetime | None = None
    id_at: Callable[[datetime], str] | None = None


class CheckedTrace(Struct, frozen=True):
    """A trace that is ready to store. It is merged into a stored one with its ID, unless it `replaces` that."""

    trace: Trace
    checks: TraceChecks
    replaces: bool = False
    row: RowIdentity | None = None

    @property
    def tenant_id(self) -> str | None:
        return self.trace.tenant_id


Prepared = CheckedTrace | Judgment | SpanRecord | AgentRunBundle | Score


class Outcome(StrEnum):
    """What a write did with one record. All but the first double as reasons for a skip."""

    STORED = "stored"
    ALREADY_STORED = "already_stored"
    UNKNOWN_TRACE = "unknown_trace"
    UNKNOWN_TURN = "unknown_turn"
    NOT_A_FLAG = "wrong_kind:flag"
    NOT_A_NUMBER = "wrong_kind:number"
    NOT_A_CATEGORY = "wrong_kind:category"
    TOO_MANY_NAMES = "too_many_names"

    @property
    def reason(self) -> str:
        return self.partition(":")[0]


def refusal(outcome: Outcome, record: Prepared) -> str | None:
    """Why the store refused a record, or None if it did not."""
    if outcome is Outcome.UNKNOWN_TRACE:
        return "its trace is not in this tenant's store; import the traces first"
    if outcome is Outcome.UNKNOWN_TURN:
        return "an event names a turn that this run does not have"
    if isinstance(record, Score) and (kind := outcome.partition(":")[2]):
        return (
            f"this value is a {record.kind}, and the score {record.name!r} is a {kind}. "
            "Use another name, or see verdict score define --kind"
        )
    if isinstance(record, Score) and outcome is Outcome.TOO_MANY_NAMES:
        return f"{record.name!r} is a new name, and a tenant may have at most {MAX_NAMES} names of scores"
    return None


class Entry(Struct, frozen=True):
    """The records made from one row, span or file of a source. They are kept or skipped together."""

    location: str
    records: tuple[Record, ...]
    # False for a score that came inside a call's record, which a summary leaves out.
    counted: bool = True
    row: RowIdentity | None = None


class Skip(Struct, frozen=True):
    """A part of a source that was not imported.

    `reason` is a stable code. A `detail` marks a fault worth showing, and never quotes conversation text.
    """

    location: str
    reason: str
    detail: str | None = None


class Note(Struct, frozen=True):
    """Something that the user should know about the source as a whole."""

    text: str


# An importer is a generator of these.
ImportItem = Entry | Skip | Note


class Import(Struct, frozen=True):
    """One run of an import. `source` is the kind of thing that it read, such as `file` or `langfuse`."""

    import_id: str
    source: str
    started_at: datetime = field(default_factory=utc_now)

    @classmethod
    def of(cls, source: str) -> "Import":
        return cls(new_id()[:12], source)


class ImportRow(Struct, frozen=True):
    """An import, with counts of what it added that is still stored, and the times of its first and last call."""

    import_id: str
    source: str
    started_at: datetime
    undone_at: datetime | None
    traces: int
    runs: int
    turns: int
    spans: int
    judgments: int
    oldest: datetime | None
    newest: datetime | None
    scores: int = 0

    @property
    def is_empty(self) -> bool:
        return not (self.traces or self.runs or self.turns or self.spans or self.judgments or self.scores)


class Recomputed(Struct):
    """How many traces were read, and how many of them got other checks or another cost."""

    traces: int = 0
    checks_changed: int = 0
    costs_changed: int = 0


class ImportSummary(Struct):
    """What an import stored and skipped. `import_id` is None until something has been written."""

    seen: int = 0
    stored: int = 0
    skipped: int = 0
    skip_reasons: dict[str, int] = {}
    problems: list[Skip] = []
    notes: list[str] = []
    import_id: str | None = None
    # How many of `stored` are scores.
    scores: int = 0

    @property
    def progress(self) -> str:
        return f"{self.stored:,} stored, {self.skipped:,} skipped"

    def count_stored(self) -> None:
        self.seen += 1
        self.stored += 1

    def count_skip(self, skip: Skip) -> None:
        self.seen += 1
        self.skipped += 1
        self.skip_reasons[skip.reason] = self.skip_reasons.get(skip.reason, 0) + 1
        if skip.detail and len(self.problems) < _MAX_REPORTED_SKIPS:
            self.problems.append(skip)

    def add(self, other: "ImportSummary") -> None:
        self.seen += other.seen
        self.stored += other.stored
        self.scores += other.scores
        self.skipped += other.skipped
        for reason, count in other.skip_reasons.items():
            self.skip_reasons[reason] = self.skip_reasons.get(reason, 0) + count
        self.problems = [*self.problems, *other.problems][:_MAX_REPORTED_SKIPS]
        self.notes += other.notes
        self.import_id = self.import_id or other.import_id
