"""What a shipper and a collector agree on: a batch of lines, and the receipt that answers it."""

import hashlib
import re
from datetime import timedelta
from typing import Literal

from msgspec import Struct

from verdict.domain.errors import InputError

INGEST_PATH = "/v1/ingest"
BATCH_HEADER = "X-Verdict-Batch-Id"
PRODUCER_HEADER = "X-Verdict-Producer-Id"

MAX_BATCH_BYTES = 32 * 2**20
MAX_BATCH_LINES = 500
RECEIPT_LIFETIME = timedelta(days=30)

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}")


class BatchTooLargeError(InputError):
    pass


class BatchConflictError(InputError):
    pass


class Batch(Struct, frozen=True):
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
        """One for each record."""
        return [line for line in self.body.split(b"\n") if line.strip()]


class RecordResult(Struct, frozen=True, rename="camel"):
    """`error` is a stable code, and `detail` explains it without quoting the record."""

    index: int
    record_digest: str
    status: Literal["accepted", "rejected"] = "accepted"
    error: str | None = None
    detail: str | None = None


class Receipt(Struct, frozen=True, rename="camel", tag_field="schema", tag="verdict-ingest-ack-v1"):
    batch_id: str
    accepted: int
    rejected: int
    results: list[RecordResult]

    def answers(self, batch: Batch) -> bool:
        digests = [result.record_digest for result in self.results]
        return self.batch_id == batch.batch_id and digests == list(map(digest, batch.lines()))


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
