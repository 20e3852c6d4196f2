"""What enters a store, and the account that every import gives of it."""

from enum import StrEnum

from msgspec import Struct

from verdict.domain.agent_run import AgentRunBundle
from verdict.domain.checks import TraceChecks
from verdict.domain.judgment import Judgment
from verdict.domain.span import SpanRecord
from verdict.domain.trace import Trace

Record = Trace | Judgment | SpanRecord | AgentRunBundle

MAX_REPORTED_SKIPS = 20


class CheckedTrace(Struct, frozen=True):
    trace: Trace
    checks: TraceChecks

    @property
    def tenant_id(self) -> str | None:
        return self.trace.tenant_id


Prepared = CheckedTrace | Judgment | SpanRecord | AgentRunBundle


class Outcome(StrEnum):
    """What a write did with one record. All but the first double as reasons for a skip."""

    STORED = "stored"
    ALREADY_STORED = "already_stored"
    UNKNOWN_TRACE = "unknown_trace"
    UNKNOWN_TURN = "unknown_turn"


class Entry(Struct, frozen=True):
    """The records made from one row, span or file of a source. They are kept or skipped together."""

    location: str
    records: tuple[Record, ...]
    # False for records that only accompany the counted ones, such as the agent runs around imported calls.
    counted: bool = True


class Skip(Struct, frozen=True):
    """`reason` is a stable code. A `detail` marks a fault worth showing, and never quotes conversation text."""

    location: str
    reason: str
    detail: str | None = None


class Note(Struct, frozen=True):
    """Something that the user should know about the source as a whole."""

    text: str


# An importer is a generator of these.
ImportItem = Entry | Skip | Note


class ImportSummary(Struct):
    seen: int = 0
    stored: int = 0
    skipped: int = 0
    skip_reasons: dict[str, int] = {}
    problems: list[Skip] = []
    notes: list[str] = []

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
        if skip.detail and len(self.problems) < MAX_REPORTED_SKIPS:
            self.problems.append(skip)

    def add(self, other: "ImportSummary") -> None:
        self.seen += other.seen
        self.stored += other.stored
        self.skipped += other.skipped
        for reason, count in other.skip_reasons.items():
            self.skip_reasons[reason] = self.skip_reasons.get(reason, 0) + count
        self.problems = [*self.problems, *other.problems][:MAX_REPORTED_SKIPS]
        self.notes += other.notes
