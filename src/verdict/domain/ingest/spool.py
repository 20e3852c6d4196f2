"""A spool is a folder of records that wait on an application's host. These are its files, batches and receipts."""

import hashlib
import re
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from verdict.domain.errors import InputError, VerdictError

MAX_RECORD_BYTES = 16 * 2**20
MAX_SPOOL_BYTES = 128 * 2**20
# Only a sealed file can be deleted, so small ones let many processes share a spool without filling it.
SEAL_AT_BYTES = 2**20

INGEST_PATH = "/v1/ingest"
KEY_OWNER_PATH = f"{INGEST_PATH}/keys"
BATCH_HEADER = "X-Verdict-Batch-Id"
PRODUCER_HEADER = "X-Verdict-Producer-Id"

MAX_BATCH_BYTES = 32 * 2**20
MAX_BATCH_LINES = 500
RECEIPT_LIFETIME = timedelta(days=30)

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}")


class SpoolFullError(VerdictError):
    """The spool has reached its size limit."""


class SpoolBusyError(VerdictError):
    """Another shipper is working on the spool."""


class SpoolWriteError(VerdictError):
    """A record could not be written to the spool."""


class SpoolFileState(StrEnum):
    """Whether a file is still written to, complete, or set aside. The values are the files' suffixes."""

    OPEN = "open"
    SEALED = "jsonl"
    REJECTED = "rejected"


class SpoolFile(Struct, frozen=True):
    """One file of a spool, which one producer appends records to. The spool's status calls it a segment."""

    producer_id: str
    number: int
    state: SpoolFileState = SpoolFileState.OPEN
    size: int = 0
    modified_at: datetime | None = None

    @property
    def name(self) -> str:
        """The file's name without the suffix, which changes with its state."""
        return f"verdict-agent-{self.producer_id}-{self.number:06}"


class SpoolChunk(Struct, frozen=True):
    """Whole lines of a file, up to the byte `end`. `body` is None for one line that is too long to send."""

    end: int
    body: bytes | None


class SpoolPosition(Struct):
    """How far a file has been uploaded, in bytes. `sent` is ahead of `settled` while a receipt is awaited."""

    settled: int = 0
    sent: int = 0
    has_rejects: bool = False


class ShipperCounters(Struct, rename="camel"):
    """What all the shippers of a spool have done so far."""

    accepted_records: int = 0
    rejected_records: int = 0
    quarantined_segments: int = 0
    deleted_segments: int = 0
    last_receipt_at: datetime | None = None
    last_error: str | None = None


class ShipperState(ShipperCounters):
    """How far each spool file has been uploaded.

    Safe to delete: the collector ignores records that it already has.
    """

    cursors: dict[str, SpoolPosition] = {}


class SpoolStatus(ShipperCounters, kw_only=True):
    """What is in a spool, and how shipping it is going."""

    status: str
    backlog_bytes: int
    pending_bytes: int
    open_segments: int
    sealed_segments: int
    incomplete_segments: int
    rejected_segments: int
    last_append_at: datetime | None


def in_shipping_order(files: list[SpoolFile]) -> list[SpoolFile]:
    """Each producer's files in the order written, with the producers taking turns."""
    first: dict[str, int] = {}
    for file in files:
        first[file.producer_id] = min(file.number, first.get(file.producer_id, file.number))
    return sorted(files, key=lambda each: (each.number - first[each.producer_id], each.producer_id))


class BatchTooLargeError(InputError):
    """A batch has more lines or bytes than the collector takes."""


class BatchConflictError(InputError):
    """A batch ID was used again for different records."""


class SpoolBatch(Struct, frozen=True):
    """Lines of a spool file that are uploaded in one request."""

    batch_id: str
    producer_id: str
    body: bytes

    def __post_init__(self) -> None:
        for header, value in ((BATCH_HEADER, self.batch_id), (PRODUCER_HEADER, self.producer_id)):
            if not NAME.fullmatch(value):
                raise InputError(f"{header} must be 1 to 128 letters, digits or any of . _ : -")
        if self.body.count(b"\n", 0, -1) >= MAX_BATCH_LINES:
            raise BatchTooLargeError(f"A batch may have at most {MAX_BATCH_LINES} lines")

    def lines(self) -> list[bytes]:
        return [line for line in self.body.split(b"\n") if line.strip()]


class RecordResult(Struct, frozen=True, rename="camel"):
    """What became of one line of a batch. `error` is a stable code, and `detail` never quotes the record."""

    index: int
    record_digest: str
    status: Literal["accepted", "rejected"] = "accepted"
    error: str | None = None
    detail: str | None = None


class Receipt(Struct, frozen=True, rename="camel", tag_field="schema", tag="verdict-ingest-ack-v1"):
    """The collector's answer to a batch, with a result for each line."""

    batch_id: str
    accepted: int
    rejected: int
    results: list[RecordResult]

    def answers(self, batch: SpoolBatch) -> bool:
        digests = [result.record_digest for result in self.results]
        return self.batch_id == batch.batch_id and digests == list(map(digest, batch.lines()))


class KeyOwner(Struct, frozen=True):
    """Whether a key, revoked or not, is of the asker's tenant, of another, or one that the server never had."""

    tenant: Literal["same", "other", "unknown"]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
