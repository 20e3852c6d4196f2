from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Protocol

from verdict.domain.receipts import Batch, Receipt
from verdict.domain.records import Outcome, Prepared
from verdict.domain.spool import Ledger, Segment, Stretch


class Spool(Protocol):
    def segments(self) -> list[Segment]: ...

    def read(self, segment: Segment, start: int, max_bytes: int) -> Stretch | None:
        """A batch's worth of whole lines, and at least one. None if no whole line follows `start`."""

    def torn_bytes(self, segment: Segment) -> int:
        """The length of a last line that has no end."""

    def seal_if_abandoned(self, segment: Segment) -> Segment: ...

    def quarantine(self, segment: Segment) -> None: ...

    def delete(self, segment: Segment) -> None: ...

    def load_ledger(self) -> Ledger: ...

    def save_ledger(self, ledger: Ledger) -> None: ...


class Uploader(Protocol):
    def send(self, batch: Batch) -> Receipt:
        """Raises RetryableError, BatchTooLargeError, or VerdictError for any other refusal."""


class Receipts(Protocol):
    async def find(self, tenant_id: str, batch_id: str) -> Receipt | None: ...

    async def commit(
        self,
        tenant_id: str,
        batch: Batch,
        records: Sequence[Prepared],
        write_receipt: Callable[[list[Outcome]], Receipt],
        now: datetime,
    ) -> Receipt:
        """Stores the records with their receipt. If the ID has a receipt, returns that and stores nothing."""
