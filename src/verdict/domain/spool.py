"""A spool is a folder of segments: files of records that wait on an application's host for their store."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from verdict.domain.errors import VerdictError

MAX_RECORD_BYTES = 16 * 2**20
MAX_SPOOL_BYTES = 128 * 2**20
# Only a sealed segment can be deleted, so small ones let many processes share a spool without filling it.
SEAL_AT_BYTES = 2**20


class SpoolFullError(VerdictError):
    pass


class SpoolWriteError(VerdictError):
    pass


class SegmentState(StrEnum):
    """The values are the files' suffixes."""

    OPEN = "open"
    SEALED = "jsonl"
    REJECTED = "rejected"


class Segment(Struct, frozen=True):
    producer_id: str
    number: int
    state: SegmentState = SegmentState.OPEN
    size: int = 0
    modified_at: datetime | None = None

    @property
    def name(self) -> str:
        """What stays the same while its state changes."""
        return f"verdict-agent-{self.producer_id}-{self.number:06}"


class Stretch(Struct, frozen=True):
    """Whole lines of a segment, up to the byte `end`. `body` is None for one line that is too long to send."""

    end: int
    body: bytes | None


class Cursor(Struct):
    """How far a segment has receipts. `sent` is ahead of `settled` while a batch awaits its own."""

    settled: int = 0
    sent: int = 0
    has_rejects: bool = False


class Tally(Struct, rename="camel"):
    """What all the shippers of a spool have done so far."""

    accepted_records: int = 0
    rejected_records: int = 0
    quarantined_segments: int = 0
    deleted_segments: int = 0
    last_receipt_at: datetime | None = None
    last_error: str | None = None


class Ledger(Tally):
    """Losing it costs only time: what is sent again is not stored again."""

    cursors: dict[str, Cursor] = {}


class SpoolStatus(Tally, kw_only=True):
    status: str
    backlog_bytes: int
    pending_bytes: int
    open_segments: int
    sealed_segments: int
    incomplete_segments: int
    rejected_segments: int
    last_append_at: datetime | None


def in_shipping_order(segments: list[Segment]) -> list[Segment]:
    """Each producer's in the order written, with the producers taking turns."""
    first: dict[str, int] = {}
    for segment in segments:
        first[segment.producer_id] = min(segment.number, first.get(segment.producer_id, segment.number))
    return sorted(segments, key=lambda each: (each.number - first[each.producer_id], each.producer_id))
