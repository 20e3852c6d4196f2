"""The thread that ships an application's spool to a server. Processes that share the spool take turns."""

import encodings.idna  # noqa: F401  The first connection would import it, perhaps while another thread forks.
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from verdict.adapters.spool.directory import SpoolDirectory
from verdict.adapters.spool.outgoing import OutgoingSpools
from verdict.adapters.spool.uploader import HttpUploader
from verdict.app.ingest.shipper import Shipper, unsent
from verdict.domain.errors import InputError, VerdictError
from verdict.domain.ingest.spool import SpoolBusyError, SpoolFileState
from verdict.domain.retry import Backoff, RetryableError
from verdict.entrypoints.sdk.metrics import CaptureCounters, cause_of, log
from verdict.entrypoints.sdk.worker import start_thread

_POLL_SECONDS = 1.0
_GLANCE_SECONDS = 0.02
# How often to clear away files that were sent, and to look for the folders of other keys.
_SWEEP_SECONDS = 60.0
_REQUEST_SECONDS = 60.0
_RETRIES = Backoff(0.5, 30)
# While somebody waits.
_QUICK_RETRIES = Backoff(0.1, 2)
_BATCHES_PER_TURN = 64

_shipping = threading.local()
# Else an application that logs at INFO would get a line for each batch.
logging.getLogger("httpx").addFilter(lambda _: not hasattr(_shipping, "is_ours"))


class BackgroundShipper:
    """Ships until it is stopped. Other threads only call `start`, `wait` and `stop`, and read its state."""

    def __init__(
        self,
        spools: OutgoingSpools,
        connect: Callable[[float], HttpUploader],
        max_bytes: int,
        metrics: CaptureCounters,
    ) -> None:
        self.failing_since = math.inf
        # Held while the HTTP client loads, so that a fork cannot copy a half-done import.
        self.loading = threading.Lock()
        self._spools = spools
        self._connect = connect
        self._max_bytes = max_bytes
        self._metrics = metrics
        self._directories = {spools.own: SpoolDirectory(spools.own)}
        self._shippers: dict[Path, Shipper] = {}
        self._starts = itertools.count()
        self._is_stopped = self._is_refused = False
        self._failures = 0
        self._swept_at = -math.inf
        self._wakeup = threading.Event()
        self._awaited_until = -math.inf
        # When the last pass that left nothing behind began.
        self._shipped_at = -math.inf

    def start(self) -> None:
        if not next(self._starts):
            try:
                start_thread(self._run, "verdict-shipper")
            except RuntimeError:  # the interpreter is exiting
                self._is_stopped = True

    def stop(self) -> None:
        """Lets the thread end. A request that is under way is left to finish."""
        self._is_stopped = True
        self._wakeup.set()

    def disown(self) -> None:
        for directory in self._directories.values():
            directory.disown()

    def wait(self, seconds: float, outage: float, stall: float = math.inf) -> bool:
        """Waits until all that is in the spool now has a receipt.

        False after `seconds`, after `stall` seconds without a receipt, if the server refuses, or if one that has
        been failing for `outage` seconds fails once more.
        """
        self.start()
        failures, receipts = self._failures, None
        asked_at = moved_at = time.monotonic()
        self._awaited_until = asked_at + _POLL_SECONDS
        self._wakeup.set()
        while self._shipped_at <= asked_at:
            now = time.monotonic()
            self._awaited_until = now + _POLL_SECONDS
            if stall < math.inf and (latest := self._last_receipts()) != receipts:
                receipts, moved_at = latest, now
            is_in_vain = self._failures > failures and (
                self._is_refused or now - self.failing_since >= outage
            )
            if is_in_vain or self._is_stopped or now - asked_at >= seconds or now - moved_at >= stall:
                return False
            time.sleep(_GLANCE_SECONDS / 4)
        return True

    def has_backlog(self) -> bool:
        with suppress(OSError):
            return any(unsent(each, each.spool_files()) for each in list(self._directories.values()))
        return False

    def _last_receipts(self) -> object:
        with suppress(OSError):
            return [each.load_state().last_receipt_at for each in list(self._directories.values())]
        return None

    # The rest runs on the thread.

    def _run(self) -> None:
        _shipping.is_ours = True
        uploader, attempts = None, 0
        while not self._is_stopped:
            self._wakeup.clear()
            started = time.monotonic()
            try:
                with self.loading:
                    uploader = uploader or self._connect(_REQUEST_SECONDS)
                self._ship_all(uploader)
            except Exception as error:
                attempts += 1
                self._wakeup.wait(self._failed(error, attempts))
            else:
                self._recovered()
                attempts, self._shipped_at = 0, -math.inf if self._is_stopped else started
                self._wakeup.wait(_POLL_SECONDS)
        if uploader:
            uploader.close()

    def _ship_all(self, uploader: HttpUploader) -> None:
        is_sweep = time.monotonic() - self._swept_at > _SWEEP_SECONDS
        self._spools.own.mkdir(0o700, parents=True, exist_ok=True)
        for folder in list(self._directories):
            self._ship(folder, uploader, is_sweep)
        if is_sweep:
            self._swept_at = time.monotonic()
            try:
                for folder in self._inherited(uploader):
                    self._directories[folder] = SpoolDirectory(folder)
                    self._ship(folder, uploader, is_sweep)
            except VerdictError:
                self._swept_at = -math.inf
                raise

    def _inherited(self, uploader: HttpUploader) -> list[Path]:
        """The other folders that were meant for this key's tenant.

        A key that the server never had names no tenant, so its records follow the application that wrote them.
        """
        found = []
        for folder, key_digest, is_this_application in self._spools.others():
            other = SpoolDirectory(folder)
            has_same_key = key_digest == self._spools.key_digest
            if folder in self._directories or not (has_same_key or unsent(other, other.spool_files())):
                continue
            tenant = "same" if has_same_key else uploader.owner_of(key_digest).tenant
            if tenant == "same" or (tenant == "unknown" and is_this_application):
                found.append(folder)
        return found

    def _ship(self, folder: Path, uploader: HttpUploader, is_sweep: bool) -> None:
        """Ships what the folder holds now, or sees another process do it."""
        if not folder.is_dir():
            return
        spool = self._directories[folder]
        if folder not in self._shippers:
            self._shippers[folder] = Shipper(
                spool,
                uploader,
                max_attempts=1,
                max_batches=_BATCHES_PER_TURN,
                pause=time.sleep,
                notify=lambda text: self._metrics.failed("deliver some records", InputError(text)),
            )
        owed = spool.spool_files()
        has_litter = is_sweep or any(each.state is SpoolFileState.SEALED for each in owed)
        while ((owed := unsent(spool, owed)) or has_litter) and not self._is_stopped:
            has_litter = False
            try:
                with spool.claimed():
                    self._take_turn(self._shippers[folder])
            except SpoolBusyError:
                if owed:
                    time.sleep(_GLANCE_SECONDS if self._is_awaited else _POLL_SECONDS / 4)

    def _take_turn(self, shipper: Shipper) -> None:
        shipper.take_over()
        shipper.rejected_records = 0
        try:
            shipper.ship()
        finally:
            self._metrics.count_dropped(shipper.rejected_records)
            self._spools.trim_rejected(self._max_bytes // 8)

    @property
    def _is_awaited(self) -> bool:
        return time.monotonic() < self._awaited_until

    def _failed(self, error: Exception, attempts: int) -> float:
        """Notes a failure, and returns how long to wait."""
        cause = error.__cause__ if type(error) is VerdictError and error.__cause__ else error
        was_refused, self._is_refused = self._is_refused, not isinstance(cause, RetryableError)
        if self.failing_since == math.inf or (self._is_refused and not was_refused):
            self.failing_since = min(self.failing_since, time.monotonic())
            log.warning(
                "Verdict could not deliver records (%s), and will try again. Meanwhile they wait in %s.",
                error if isinstance(error, VerdictError | OSError) else cause_of(error),
                self._spools.own,
            )
        self._metrics.count_failure()
        self._failures += 1
        asked = min(getattr(cause, "wait_seconds", None) or 0, _RETRIES.longest)
        return asked + (_QUICK_RETRIES if self._is_awaited else _RETRIES).jittered(attempts)

    def _recovered(self) -> None:
        if self.failing_since < math.inf and not self._is_stopped:
            self._metrics.warn_afresh()
            log.warning("Verdict is delivering again after %.0f s.", time.monotonic() - self.failing_since)
            self.failing_since, self._is_refused = math.inf, False
