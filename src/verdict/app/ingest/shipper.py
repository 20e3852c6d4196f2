"""Shipping a spool to a collector. A segment is deleted only when each of its records has been accepted."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from verdict.domain.errors import VerdictError
from verdict.domain.ingest.spool import (
    BatchTooLargeError,
    Receipt,
    ShipperCounters,
    SpoolBatch,
    SpoolChunk,
    SpoolFile,
    SpoolFileState,
    SpoolPosition,
    SpoolStatus,
    digest,
    in_shipping_order,
)
from verdict.domain.ports.io import Spool, Uploader
from verdict.domain.retry import Backoff, RetryableError
from verdict.domain.values import stable_id, utc_now

# Far below a collector's limit, so that a batch is answered well within a request's timeout.
_BATCH_BYTES = 4 * 2**20
_BACKOFF = Backoff(0.5, 30)


class Shipper:
    """`pause` waits for some seconds, and `notify` tells the operator something."""

    def __init__(
        self,
        spool: Spool,
        uploader: Uploader,
        *,
        max_attempts: int,
        max_batches: int,
        pause: Callable[[float], object],
        notify: Callable[[str], None],
    ) -> None:
        self._spool = spool
        self._uploader = uploader
        self._max_attempts = max_attempts
        self._max_batches = max_batches
        self._pause = pause
        self._notify = notify
        self._ledger = spool.load_ledger()
        self._batch_bytes = _BATCH_BYTES
        self._batches_left = 0
        self.rejected_records = 0

    def keep_shipping(self, poll_seconds: float) -> None:
        """Never returns. A failure is told once, however long it lasts."""
        failures, told = 0, ""
        while True:
            try:
                has_more = self.ship()
            except VerdictError as error:
                if str(error) != told:
                    self._notify(f"{error}. The records stay in the spool, and will be sent again.")
                failures, told = failures + 1, str(error)
                self._pause(max(poll_seconds, _BACKOFF.jittered(failures)))
                continue
            if failures:
                self._notify("Shipping has resumed.")
            failures, told = 0, ""
            if not has_more:
                self._pause(poll_seconds)

    def ship(self) -> bool:
        """One round. Returns whether it ended at `max_batches`, and raises VerdictError if it failed."""
        ledger, self._batches_left = self._ledger, self._max_batches
        try:
            waiting = [each for each in self._spool.segments() if each.state is not SpoolFileState.REJECTED]
            ledger.cursors = {each.name: _cursor(ledger.cursors, each) for each in waiting}
            for segment in in_shipping_order(waiting):
                with suppress(FileNotFoundError):  # somebody took it away
                    self._ship_segment(self._spool.seal_if_abandoned(segment))
            ledger.last_error = None
        except (VerdictError, OSError) as error:
            ledger.last_error = str(error)
            raise VerdictError(ledger.last_error) from error
        finally:
            self._spool.save_ledger(ledger)
        return not self._batches_left

    def _ship_segment(self, segment: SpoolFile) -> None:
        cursor = self._ledger.cursors[segment.name]
        # A batch that had no answer goes again as it was, so that its receipt is found.
        while stretch := self._spool.read(
            segment, cursor.settled, cursor.sent - cursor.settled or self._batch_bytes
        ):
            if not self._batches_left:
                return
            self._batches_left -= 1
            self._ship_stretch(segment, cursor, stretch)
        if segment.state is SpoolFileState.SEALED:
            self._retire(segment, cursor)

    def _ship_stretch(self, segment: SpoolFile, cursor: SpoolPosition, stretch: SpoolChunk) -> None:
        cursor.sent = stretch.end
        self._spool.save_ledger(self._ledger)
        if stretch.body is None:
            self._reject(segment, cursor, ["a line is too long to send"])
        elif stretch.body.strip():
            batch_id = stable_id(segment.name, cursor.settled, digest(stretch.body))
            batch = SpoolBatch(batch_id, segment.producer_id, stretch.body)
            try:
                self._count(segment, cursor, self._send(batch))
            except BatchTooLargeError as error:  # a proxy's limit is below the collector's
                if len(batch.lines()) > 1:
                    self._batch_bytes, cursor.sent = len(batch.body) // 2, cursor.settled
                    return
                self._reject(segment, cursor, [str(error)])
        cursor.settled = stretch.end

    def _send(self, batch: SpoolBatch) -> Receipt:
        for attempt in range(1, self._max_attempts):
            try:
                return self._uploader.send(batch)
            except RetryableError as error:
                self._pause(min(error.wait_seconds or 0, _BACKOFF.longest) + _BACKOFF.jittered(attempt))
        return self._uploader.send(batch)

    def _count(self, segment: SpoolFile, cursor: SpoolPosition, receipt: Receipt) -> None:
        causes = [f"{each.detail} ({each.error})" for each in receipt.results if each.status == "rejected"]
        self._ledger.accepted_records += len(receipt.results) - len(causes)
        self._ledger.last_receipt_at = utc_now()
        if causes:
            self._reject(segment, cursor, causes)

    def _reject(self, segment: SpoolFile, cursor: SpoolPosition, causes: list[str]) -> None:
        cursor.has_rejects = True
        self._ledger.rejected_records += len(causes)
        self.rejected_records += len(causes)
        self._notify(f"Rejected records in {segment.name}: {len(causes)}. The first: {causes[0]}")

    def _retire(self, segment: SpoolFile, cursor: SpoolPosition) -> None:
        if cursor.has_rejects or self._spool.torn_bytes(segment):
            self._spool.quarantine(segment)
            self._ledger.quarantined_segments += 1
            cause = "has rejected records" if cursor.has_rejects else "ends in half a line"
            self._notify(f"{segment.name} {cause}. The rest is stored, and the file is kept as .rejected")
        else:
            self._spool.delete(segment)
            self._ledger.deleted_segments += 1
        del self._ledger.cursors[segment.name]


def spool_status(spool: Spool) -> SpoolStatus:
    """Changes nothing, so it is safe beside a shipper."""
    ledger, segments = spool.load_ledger(), spool.segments()
    states = Counter(each.state for each in segments)
    torn = {each: spool.torn_bytes(each) for each in segments}
    pending = sum(
        max(0, each.size - torn[each] - _cursor(ledger.cursors, each).settled)
        for each in segments
        if each.state is not SpoolFileState.REJECTED
    )
    conditions = {
        "failing": ledger.last_error,
        "rejected": states[SpoolFileState.REJECTED],
        "pending": pending,
    }
    return SpoolStatus(
        **{name: getattr(ledger, name) for name in ShipperCounters.__struct_fields__},
        status=next((name for name, holds in conditions.items() if holds), "idle"),
        backlog_bytes=sum(each.size for each in segments),
        pending_bytes=pending,
        open_segments=states[SpoolFileState.OPEN],
        sealed_segments=states[SpoolFileState.SEALED],
        incomplete_segments=sum(map(bool, torn.values())),
        rejected_segments=states[SpoolFileState.REJECTED],
        last_append_at=max((each.modified_at for each in segments if each.modified_at), default=None),
    )


def _cursor(cursors: dict[str, SpoolPosition], segment: SpoolFile) -> SpoolPosition:
    """A segment that has shrunk, as after a loss of power, starts again."""
    cursor = cursors.get(segment.name)
    return cursor if cursor and cursor.sent <= segment.size else SpoolPosition()
