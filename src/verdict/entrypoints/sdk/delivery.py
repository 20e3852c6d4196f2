"""The way from the queue to the store: direct, or through the overflow spool while the store is failing."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Generic

from verdict.adapters.spool.overflow import Overflow
from verdict.domain.errors import InputError, StoreUnavailableError, VerdictError
from verdict.domain.ingest.records import Prepared, refusal
from verdict.domain.retry import Backoff
from verdict.domain.scores.score import Score
from verdict.entrypoints.sdk.metrics import CaptureCounters, cause_of, log
from verdict.entrypoints.sdk.worker import R, wait_for_event

RETRIES = Backoff(0.05, 2)
# How long a commit may take while calls wait for it, and while none does.
_PROMPT_SECONDS = 4.0
_PATIENT_SECONDS = 20.0
# How often to look for what a process that has ended left behind.
_SWEEP_SECONDS = 60.0


class BatchDelivery(Generic[R]):
    """Sends records to the store, or to the overflow spool while the store is failing.

    Its coroutines run on the worker. Other threads only read its state.
    """

    def __init__(
        self,
        store: R,
        commit: Callable[[R, Sequence[Prepared]], Awaitable[object]],
        name: str,
        metrics: CaptureCounters,
        overflow: Overflow | None,
    ) -> None:
        self.failing_since = math.inf
        self.failures = self.commits = 0
        # This process's records in the overflow. Until they are stored, later ones follow them there, to keep order.
        self.spooled = 0
        self.is_behind = False
        self.is_paused = False
        self._store = store
        self._commit = commit
        self._name = name
        self._metrics = metrics
        self._overflow = overflow
        self._can_set_aside = overflow is not None
        self._turn = asyncio.Lock()
        self._wakeup = asyncio.Event()
        self._catching_up: asyncio.Task[None] | None = None
        self._swept_at = time.monotonic()
        self._dropped_before = 0
        self._reported = (0, 0)

    @property
    def is_failing(self) -> bool:
        return self.failing_since < math.inf

    async def send(self, records: Sequence[Prepared]) -> None:
        """Stores or spools the records. Raises StoreUnavailableError if neither worked."""
        async with self._turn:
            if not self.spooled:
                try:
                    await self._write(records, is_awaited=self._can_set_aside)
                    self._recovered()
                    return
                except StoreUnavailableError as error:
                    self.failed(error)
            if not await self._set_aside(records):
                raise StoreUnavailableError("The store is failing, and no spool takes its records")

    def catch_up(self, at_once: bool = False) -> None:
        """Starts to store what waits in the overflow, if anything may."""
        if time.monotonic() - self._swept_at > _SWEEP_SECONDS:
            self.is_behind, self._swept_at = True, time.monotonic()
        if self._overflow is None:
            self.is_behind = False
        elif self.is_behind and not self.is_paused and (not self._catching_up or self._catching_up.done()):
            self._catching_up = asyncio.create_task(self._empty(self._overflow))
        elif at_once:
            self._wakeup.set()

    async def let_go(self) -> None:
        """Closes every file and connection. Catching up resumes by itself."""
        self.is_paused = True
        try:
            if self._catching_up:
                self._catching_up.cancel()
                await asyncio.wait([self._catching_up])
            await self._store.close()
        finally:
            self.is_paused = False
            if self._overflow:
                await self._overflow.seal()

    def failed(self, error: Exception) -> None:
        self.failures += 1
        self._metrics.count_failure()
        if not self.is_failing:
            self.failing_since, self._dropped_before = time.monotonic(), self._metrics.dropped
            log.warning(
                "Verdict could not write to %s (%s), and will try again. Meanwhile records wait in %s.",
                self._name,
                cause_of(error),
                self._overflow.folder if self._overflow else "memory",
            )

    def report_at_exit(self) -> None:
        cost = self.spooled, self._metrics.dropped - self._dropped_before
        if self.is_failing and cost != self._reported:
            self._reported = cost
            log.warning(
                "Verdict is stopping while %s is failing. Records that wait on disk for its next start: %d. Lost: %d.",
                self._name,
                *cost,
            )

    def _recovered(self) -> None:
        if self.is_failing:
            self._metrics.warn_afresh()
            log.warning(
                "Verdict is writing to %s again after %.0f s. Records stored from disk: %d. Lost: %d.",
                self._name,
                time.monotonic() - self.failing_since,
                self.spooled,
                self._metrics.dropped - self._dropped_before,
            )
        self._can_set_aside = self._overflow is not None
        self.failing_since, self.spooled, self._reported = math.inf, 0, (0, 0)

    async def _write(self, records: Sequence[Prepared], is_awaited: bool = False) -> None:
        try:
            async with asyncio.timeout(_PROMPT_SECONDS if is_awaited else None):
                await self._open()  # a migration may take any time
                async with asyncio.timeout(None if is_awaited else _PATIENT_SECONDS):
                    outcomes = await self._commit(self._store, records)
        except TimeoutError:
            raise StoreUnavailableError("It did not answer in time") from None
        self.commits += 1
        # A spool gives no outcomes.
        for record, outcome in zip(records, outcomes if isinstance(outcomes, list) else (), strict=False):
            if isinstance(record, Score) and (why := refusal(outcome, record)):
                self._metrics.rejected(InputError(why))

    async def _open(self) -> None:
        """Opens the store. Records are kept even if it is refused or its URL is wrong, since that can be put right."""
        try:
            if self._overflow:
                await self._store.open()
        except VerdictError as error:
            raise StoreUnavailableError(str(error)) from error

    async def _set_aside(self, records: Sequence[Prepared]) -> bool:
        if self._overflow is None:
            return False
        try:
            await self._overflow.append(records)
        except VerdictError as error:
            self._metrics.failed("set records aside on disk, and keeps them in memory", error)
            self._can_set_aside = False
            return False
        self._can_set_aside = True
        if not self.spooled:
            await self._overflow.seal()  # it is what the store is tried with
        self.spooled += len(records)
        self.is_behind = True
        self.catch_up()
        return True

    async def _empty(self, overflow: Overflow) -> None:
        attempts = 0
        while True:
            try:
                if await self._has_emptied(overflow):
                    return
            except StoreUnavailableError as error:
                self.failed(error)
            except Exception as error:
                self.failures += self.is_failing
                self._metrics.failed("store the records that waited on disk", error)
            attempts += 1
            await wait_for_event(self._wakeup, RETRIES.after(attempts))

    async def _has_emptied(self, overflow: Overflow) -> bool:
        commits = self.commits
        while await overflow.deliver(self._write_between_calls) > 1:
            pass
        # New records are held back only for the last stretch.
        async with self._turn:
            if self.spooled:
                if overflow.holds_own(sealed=True) and self.commits == commits:
                    return False  # another process is trying the store with them
                await overflow.seal()
                await overflow.deliver(partial(self._write, is_awaited=True))
                if overflow.holds_own():
                    return False
            if self.spooled or self.commits > commits:
                self._recovered()
            self.is_behind = False
            return True

    async def _write_between_calls(self, records: Sequence[Prepared]) -> None:
        await self._write(records)
        # SQLite's statements never yield the loop, and it takes several turns to serve a call.
        await asyncio.sleep(0.001)
