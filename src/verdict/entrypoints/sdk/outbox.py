"""The queue between an application and its store. Records leave it in order, committed or counted as dropped."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Generic

from msgspec import Struct

from verdict.domain.errors import InputError, StoreUnavailableError, VerdictError
from verdict.domain.records import Prepared
from verdict.entrypoints.sdk import process
from verdict.entrypoints.sdk.metrics import Counters
from verdict.entrypoints.sdk.worker import R, Worker

# The longest that a call of the application waits for its record.
WAIT_SECONDS = 5.0
# How long a store may fail before a flush without a timeout gives up on it.
_OUTAGE_SECONDS = 30.0
_GLANCE_SECONDS = 0.05
_LONGEST_BACKOFF_SECONDS = 2.0
_LAST_ATTEMPTS = 2


class Buffering(Struct, frozen=True):
    enabled: bool = False
    max_queue: int = 10_000
    flush_interval: float = 0.5
    batch_size: int = 100

    def __post_init__(self) -> None:
        if not (self.max_queue >= 1 and self.batch_size >= 1 and self.flush_interval > 0):
            raise InputError("max_queue, flush_interval and batch_size must all be above zero")


class Parcel(Struct):
    """Records that are committed together. `prepare` runs once, on the worker. `source` names them in warnings."""

    size: int = 0
    source: str = ""
    prepare: Callable[[], Sequence[Prepared]] | None = None
    on_lost: Callable[[], None] | None = None
    on_left: Callable[[], object] | None = None
    prepared: Sequence[Prepared] = ()


class Outbox(Generic[R]):
    """`commit` raises StoreUnavailableError if it is worth trying again; the records wait meanwhile."""

    def __init__(
        self, worker: Worker[R], commit: Callable[[R, Sequence[Prepared]], Awaitable[object]], name: str
    ) -> None:
        self.worker = worker
        self.buffering = Buffering()
        self.metrics = Counters()
        self.closed = False
        self._commit = commit
        self._name = name
        self._may_linger = not process.may_end_abruptly()
        self._start_empty()
        process.watch(self)

    def _start_empty(self) -> None:
        self._queue: deque[Parcel] = deque()
        self._bell = asyncio.Event()
        self._serving: asyncio.Task[None] | None = None
        self._failing_since = math.inf
        self._leaving = False
        self._batches = self._failures = 0

    @property
    def must_wait(self) -> bool:
        """Whether a writer should wait for the commit. Even a buffered one does when the queue is filling up."""
        buffering = self.buffering
        return not (buffering.enabled and self._may_linger) or len(self._queue) >= buffering.max_queue

    def status(self) -> dict[str, Any]:
        return {
            "enabled": self.buffering.enabled,
            "pending": sum(parcel.size for parcel in self._queue.copy()),
            "capacity": self.buffering.max_queue,
            "store_failing": self._is_failing,
        }

    def put(self, parcel: Parcel) -> bool:
        """Never waits. Returns whether the parcel was accepted."""
        if self.closed:
            self._drop(parcel, VerdictError("This storage is closed"))
            return False
        # Healthy writers slow down at max_queue. Twice that stops those that cannot wait.
        if len(self._queue) >= self.buffering.max_queue * (1 if self._is_failing else 2):
            self._drop(parcel, VerdictError("The queue is full"))
            return False
        self._queue.append(parcel)
        if self._serving is None or len(self._queue) == self.buffering.batch_size:
            self.hurry()
        return True

    def hurry(self) -> None:
        self.worker.call(self._ring)

    def flush(self, timeout: float | None = None, outage: float = _OUTAGE_SECONDS) -> bool:
        """Waits until all that was put before has left the queue.

        False on a timeout, or if a store that has been failing for `outage` seconds fails once more.
        """
        if not self._queue or self.closed:
            return True
        if self.worker.is_current_thread:
            return False
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        left, failures = threading.Lock(), self._failures
        left.acquire()
        self._mark(left.release)
        while not left.acquire(timeout=max(0, min(_GLANCE_SECONDS, deadline - time.monotonic()))):
            now = time.monotonic()
            if now >= deadline or (self._failures > failures and now - self._failing_since >= outage):
                return False
        return True

    def settle(self) -> None:
        """The bounded wait of an application's call. Once it has been in vain, calls stop waiting."""
        if not (self._is_failing or self.worker.is_current_thread or self.flush(WAIT_SECONDS, outage=0)):
            self._note_stall()

    async def asettle(self) -> None:
        if not self._queue or self.closed or self._is_failing:
            return
        loop = asyncio.get_running_loop()
        left = loop.create_future()

        def tell() -> None:
            with suppress(RuntimeError):  # the application's loop has closed
                loop.call_soon_threadsafe(left.set_result, None)

        self._mark(tell)
        deadline = time.monotonic() + WAIT_SECONDS
        while not (await asyncio.wait([left], timeout=_GLANCE_SECONDS))[0]:
            if time.monotonic() >= deadline or self._is_failing:
                self._note_stall()
                break

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._empty_out()
        self.worker.stop()
        process.forget(self)
        while self._queue:
            parcel = self._queue.popleft()
            self._drop(parcel, VerdictError("The store did not answer before it was closed"))
            if parcel.on_left:
                parcel.on_left()

    def before_exit(self) -> None:
        self._may_linger = False
        self._empty_out()

    def before_fork(self) -> None:
        self.settle()
        self.worker.before_fork()

    def after_fork_in_parent(self) -> None:
        self.worker.after_fork_in_parent()

    def after_fork_in_child(self) -> None:
        # Forked workers tend to end by os._exit or a signal, when no handler could empty a buffer.
        self._may_linger = False
        self.worker.after_fork_in_child()
        self.metrics.reset()
        self._start_empty()

    def _empty_out(self) -> None:
        """Waits for as long as the store keeps answering."""
        self._leaving = True
        if self._queue and not self.worker.is_current_thread:
            left = threading.Event()
            self._mark(left.set)
            seen = self._batches
            while not left.wait(3 * WAIT_SECONDS) and seen != self._batches:
                seen = self._batches

    def _mark(self, on_left: Callable[[], object]) -> None:
        self._queue.append(Parcel(on_left=on_left))
        self.hurry()

    @property
    def _is_failing(self) -> bool:
        return self._failing_since < math.inf

    def _note_stall(self) -> None:
        if self._queue and not self._is_failing:
            self._failing_since = time.monotonic()
            self.metrics.failed(f"wait for {self._name}", TimeoutError())

    def _drop(self, parcel: Parcel, error: Exception) -> None:
        size, parcel.size, parcel.prepared = parcel.size, 0, ()
        if size:
            self.metrics.failed(f"keep a record from {parcel.source} in {self._name}", error, dropped=size)
            if parcel.on_lost:
                parcel.on_lost()

    # The rest runs on the worker.

    def _ring(self) -> None:
        if self._serving is None:
            self._serving = asyncio.create_task(self._serve())
        self._bell.set()

    async def _rest(self, seconds: float) -> None:
        alarm = asyncio.get_running_loop().call_later(seconds, self._bell.set)
        await self._bell.wait()
        self._bell.clear()
        alarm.cancel()

    async def _serve(self) -> None:
        while True:
            await self._rest(self.buffering.flush_interval)
            due = len(self._queue)
            while due:
                # Parcels stay in the queue until they are done, so that an empty queue means nothing is owed.
                batch = [self._queue[at] for at in range(min(due, self.buffering.batch_size))]
                await self._write(batch)
                due -= len(batch)
                for parcel in batch:
                    self._queue.popleft()
                    if parcel.on_left:
                        parcel.on_left()
                self._batches += 1
                self._failing_since = math.inf
                if due:
                    await asyncio.sleep(0)
            if len(self._queue) >= self.buffering.batch_size:
                self._bell.set()

    async def _write(self, batch: list[Parcel]) -> None:
        for parcel in batch:
            self._prepare(parcel)
        batch = [parcel for parcel in batch if parcel.prepared]
        try:
            if batch:
                await self._commit_patiently([record for parcel in batch for record in parcel.prepared])
        except StoreUnavailableError as error:
            # The process is leaving, and each later batch would wait just as long in vain.
            for parcel in self._queue.copy():
                self._drop(parcel, error)
        except Exception as error:
            if len(batch) == 1:
                return self._drop(batch[0], error)
            for parcel in batch:
                await self._write([parcel])

    def _prepare(self, parcel: Parcel) -> None:
        prepare, parcel.prepare = parcel.prepare, None
        try:
            if prepare and parcel.size:
                parcel.prepared = prepare()
        except Exception as error:
            self._drop(parcel, error)

    async def _commit_patiently(self, records: list[Prepared]) -> None:
        backoff, last_attempts = _GLANCE_SECONDS, _LAST_ATTEMPTS
        while True:
            try:
                await self._commit(self.worker.resource, records)
                return
            except StoreUnavailableError as error:
                self.metrics.failed(f"write to {self._name}, and will try again", error)
                self._failing_since = min(self._failing_since, time.monotonic())
                self._failures += 1
                last_attempts -= self._leaving
                if not last_attempts:
                    raise
            await self._rest(_GLANCE_SECONDS if self._leaving else backoff)
            backoff = min(2 * backoff, _LONGEST_BACKOFF_SECONDS)
