"""Shipping a spool to a collector. A file is deleted only when each of its records has been accepted."""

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
    """Uploads a spool's files in batches. `pause` waits for some seconds, and `notify` tells the operator something."""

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
        self._state = spool.load_state()
        self._batch_bytes = _BATCH_BYTES
        self._batches_left = 0
        self.rejected_records = 0

    def keep_shipping(self, poll_seconds: float) -> None:
        """Ships for ever. A failure is reported once, however long it lasts."""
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

    def take_over(self) -> None:
        """Goes on from where the spool's last shipper stopped."""
        self._state = self._spool.load_state()

    def ship(self) -> bool:
        """Ships what is waiting. Returns whether it stopped at `max_batches`, and raises VerdictError on failure."""
        state, self._batches_left = self._state, self._max_batches
        try:
            waiting = [
                each for each in self._spool.spool_files() if each.state is not SpoolFileState.REJECTED
            ]
            state.cursors = {each.name: _cursor(state.cursors, each) for each in waiting}
            for file in in_shipping_order(waiting):
                with suppress(FileNotFoundError):  # somebody took it away
                    self._ship_file(self._spool.seal_if_abandoned(file))
            state.last_error = None
        except (VerdictError, OSError) as error:
            state.last_error = str(error)
            raise VerdictError(state.last_error) from error
        finally:
            self._spool.save_state(state)
        return not self._batches_left

    def _ship_file(self, file: SpoolFile) -> None:
        cursor = self._state.cursors[file.name]
        # What is appended meanwhile waits, or a busy producer would take the whole round in tiny batches.
        while cursor.settled < file.size and (
            # A batch that had no answer goes again as it was, so that its receipt is found.
            chunk := self._spool.read(file, cursor.settled, cursor.sent - cursor.settled or self._batch_bytes)
        ):
            if not self._batches_left:
                return
            self._batches_left -= 1
            self._ship_chunk(file, cursor, chunk)
        if file.state is SpoolFileState.SEALED:
            self._retire(file, cursor)

    def _ship_chunk(self, file: SpoolFile, cursor: SpoolPosition, chunk: SpoolChunk) -> None:
        cursor.sent = chunk.end
        self._spool.save_state(self._state)
        if chunk.body is None:
            self._reject(file, cursor, ["a line is too long to send"])
        elif chunk.body.strip():
            batch_id = stable_id(file.name, cursor.settled, digest(chunk.body))
            batch = SpoolBatch(batch_id, file.producer_id, chunk.body)
            try:
                self._count(file, cursor, self._send(batch))
            except BatchTooLargeError as error:  # a proxy's limit is below the collector's
                if len(batch.lines()) > 1:
                    self._batch_bytes, cursor.sent = len(batch.body) // 2, cursor.settled
                    return
                self._reject(file, cursor, [str(error)])
        cursor.settled = chunk.end

    def _send(self, batch: SpoolBatch) -> Receipt:
        for attempt in range(1, self._max_attempts):
            try:
                return self._uploader.send(batch)
            except RetryableError as error:
                self._pause(min(error.wait_seconds or 0, _BACKOFF.longest) + _BACKOFF.jittered(attempt))
        return self._uploader.send(batch)

    def _count(self, file: SpoolFile, cursor: SpoolPosition, receipt: Receipt) -> None:
        causes = [f"{each.detail} ({each.error})" for each in receipt.results if each.status == "rejected"]
        self._state.accepted_records += len(receipt.results) - len(causes)
        self._state.last_receipt_at = utc_now()
        if causes:
            self._reject(file, cursor, causes)

    def _reject(self, file: SpoolFile, cursor: SpoolPosition, causes: list[str]) -> None:
        cursor.has_rejects = True
        self._state.rejected_records += len(causes)
        self.rejected_records += len(causes)
        self._notify(f"Rejected records in {file.name}: {len(causes)}. The first: {causes[0]}")

    def _retire(self, file: SpoolFile, cursor: SpoolPosition) -> None:
        if cursor.has_rejects or self._spool.torn_bytes(file):
            self._spool.quarantine(file)
            self._state.quarantined_segments += 1
            cause = "has rejected records" if cursor.has_rejects else "ends in half a line"
            self._notify(f"{file.name} {cause}. The rest is stored, and the file is kept as .rejected")
        else:
            self._spool.delete(file)
            self._state.deleted_segments += 1
        del self._state.cursors[file.name]


def spool_status(spool: Spool) -> SpoolStatus:
    """Reads a spool's status. It changes nothing, so it is safe beside a running shipper."""
    state, files = spool.load_state(), spool.spool_files()
    states = Counter(each.state for each in files)
    torn = {each: spool.torn_bytes(each) for each in files}
    pending = sum(
        max(0, each.size - torn[each] - _cursor(state.cursors, each).settled)
        for each in files
        if each.state is not SpoolFileState.REJECTED
    )
    conditions = {
        "failing": state.last_error,
        "rejected": states[SpoolFileState.REJECTED],
        "pending": pending,
    }
    return SpoolStatus(
        **{name: getattr(state, name) for name in ShipperCounters.__struct_fields__},
        status=next((name for name, holds in conditions.items() if holds), "idle"),
        backlog_bytes=sum(each.size for each in files),
        pending_bytes=pending,
        open_segments=states[SpoolFileState.OPEN],
        sealed_segments=states[SpoolFileState.SEALED],
        incomplete_segments=sum(map(bool, torn.values())),
        rejected_segments=states[SpoolFileState.REJECTED],
        last_append_at=max((each.modified_at for each in files if each.modified_at), default=None),
    )


def unsent(spool: Spool, files: list[SpoolFile]) -> list[SpoolFile]:
    """The files that still have a line without a receipt. Lines that came after they were listed do not count."""
    cursors = spool.load_state().cursors
    left = {each.name: each for each in spool.spool_files() if each.state is not SpoolFileState.REJECTED}
    return [
        each
        for each in files
        if (now := left.get(each.name))
        and (settled := _cursor(cursors, now).settled) < each.size
        and settled < now.size - spool.torn_bytes(now)
    ]


def _cursor(cursors: dict[str, SpoolPosition], file: SpoolFile) -> SpoolPosition:
    """A file's upload position. A file that has shrunk, as after a loss of power, starts again."""
    cursor = cursors.get(file.name)
    return cursor if cursor and cursor.sent <= file.size else SpoolPosition()
