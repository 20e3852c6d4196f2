"""The queue between an application and its store. Records leave it in order: stored, spooled or dropped."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Generic

import msgspec
from msgspec import Struct

from verdict.adapters.spool.overflow import Overflow
from verdict.domain.errors import InputError, StoreUnavailableError, VerdictError
from verdict.domain.ingest.records import Prepared
from verdict.entrypoints.sdk import process
from verdict.entrypoints.sdk.delivery import RETRIES, BatchDelivery
from verdict.entrypoints.sdk.metrics import CaptureCounters
from verdict.entrypoints.sdk.worker import R, Worker, wait_for_event

# The longest that a call of the application waits for its record.
WAIT_SECONDS = 5.0
# How long a store may fail before a flush without a timeout gives up on it.
OUTAGE_SECONDS = 30.0
_GLANCE_SECONDS = 0.05
_LAST_ATTEMPTS = 2
# Writers slow down at the first size. The second stops those that cannot wait.
_SLOW_DOWN_BYTES = 16 * 2**20
_MAX_QUEUE_BYTES = 128 * 2**20
_BATCH_BYTES = 4 * 2**20
_WEIGHER = msgspec.msgpack.Encoder(enc_hook=lambda _: None)


class Buffering(Struct, frozen=True):
    """How the queue holds and batches records."""

    enabled: bool = False
    max_queue: int = 10_000
    flush_interval: float = 0.5
    batch_size: int = 100

    def __post_init__(self) -> None:
        if not (self.max_queue >= 1 and self.batch_size >= 1 and self.flush_interval > 0):
            raise InputError("max_queue, flush_interval and batch_size must all be above zero")


class WriteBatch(Struct):
    """Records that are committed together. `prepare` runs once, on the worker. `source` names them in warnings."""

    size: int = 0
    source: str = ""
    prepare: Callable[[], Sequence[Prepared]] | None = None
    on_lost: Callable[[], None] | None = None
    on_left: Callable[[], object] | None = None
    prepared: Sequence[Prepared] = ()
    weight: int = 0


class Outbox(Generic[R]):
    """Queues records, and writes them to the store on a background worker.

    `commit` raises StoreUnavailableError if it is worth trying again. The records wait meanwhile in the
    overflow spool, and in memory if there is none or it is full.
    """

    def __init__(
        self,
        worker: Worker[R],
        commit: Callable[[R, Sequence[Prepared]], Awaitable[object]],
        name: str,
        build_overflow: Callable[[], Overflow] | None = None,
    ) -> None:
        self.worker = worker
        self.buffering = Buffering()
        self.metrics = CaptureCounters()
        self.closed = False
        self._commit = commit
        self._name = name
        self._build_overflow = build_overflow
        self._may_linger = not process.may_end_abruptly()
        self._start_empty()
        process.register(self)

    def _start_empty(self) -> None:
        overflow = self._build_overflow() if self._build_overflow else None
        self._delivery = BatchDelivery(self.worker.resource, self._commit, self._name, self.metrics, overflow)
        self._queue: deque[WriteBatch] = deque()
        self._wakeup = asyncio.Event()
        self._serving: asyncio.Task[None] | None = None
        # While the queue does not move, nobody waits for it.
        self._is_stuck = False
        self._leaving = False
        self._batches = 0
        # Two totals, so that the worker shares no lock with the application.
        self._bytes_in = self._bytes_out = 0

    @property
    def must_wait(self) -> bool:
        """Whether a writer should wait for its record. Even a buffered one does when the queue is filling up."""
        return (
            not (self.buffering.enabled and self._may_linger)
            or len(self._queue) >= self.buffering.max_queue
            or self._bytes_in - self._bytes_out >= _SLOW_DOWN_BYTES
        )

    def status(self) -> dict[str, Any]:
        return {
            "enabled": self.buffering.enabled,
            "pending": sum(entry.size for entry in self._queue.copy()) + self._delivery.spooled,
            "capacity": self.buffering.max_queue,
            "store_failing": self._delivery.is_failing,
        }

    def put(self, entry: WriteBatch, records: Sequence[object] = ()) -> bool:
        """Queues an entry without waiting, and returns whether it was accepted. `records` are its unprepared ones."""
        if self.closed:
            self._drop(entry, VerdictError("This storage is closed"))
            return False
        # Healthy writers slow down at max_queue. Twice that stops those that cannot wait.
        is_full = len(self._queue) >= self.buffering.max_queue * (1 if self._is_stuck else 2)
        if is_full or self._bytes_in - self._bytes_out >= _MAX_QUEUE_BYTES:
            self._drop(entry, VerdictError("The queue is full"))
            return False
        if self._queue:  # the usual call finds it empty, and is spared the weighing
            entry.weight = _weight(records or entry.prepared)
            self._bytes_in += entry.weight
        self._queue.append(entry)
        if self._serving is None or len(self._queue) == self.buffering.batch_size:
            self.hurry()
        return True

    def resume(self) -> None:
        """Stores, in the background, what earlier processes left in the overflow."""
        if self._build_overflow:
            self._delivery.is_behind = True
            self.hurry()

    def hurry(self) -> None:
        self.worker.call(self._ring)

    def flush(self, timeout: float | None = None, outage: float = OUTAGE_SECONDS) -> bool:
        """Waits until all that was put before is in the store.

        False on a timeout, or if a store that has been failing for `outage` seconds fails once more.
        """
        delivery = self._delivery
        if self.closed or not (self._queue or delivery.is_behind):
            return True
        deadline, failures = time.monotonic() + (math.inf if timeout is None else timeout), delivery.failures

        def is_in_vain() -> bool:
            return delivery.failures > failures and time.monotonic() - delivery.failing_since >= outage

        return self._wait_for_queue(deadline, is_in_vain) and self._wait_for_overflow(deadline, is_in_vain)

    def settle(self) -> None:
        """Waits, for a bounded time, until a call's record is committed or spooled."""
        if not self._queue or self.closed or self._is_stuck or self.worker.is_current_thread:
            return
        if not self._wait_for_queue(time.monotonic() + WAIT_SECONDS, lambda: self._is_stuck):
            self._note_stall()

    async def asettle(self) -> None:
        if not self._queue or self.closed or self._is_stuck:
            return
        loop = asyncio.get_running_loop()
        left = loop.create_future()

        def tell() -> None:
            with suppress(RuntimeError):  # the application's loop has closed
                loop.call_soon_threadsafe(left.set_result, None)

        self._mark(tell)
        deadline = time.monotonic() + WAIT_SECONDS
        while not (await asyncio.wait([left], timeout=_GLANCE_SECONDS))[0]:
            if time.monotonic() >= deadline or self._is_stuck:
                self._note_stall()
                break

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._empty_out()
        self._let_go()
        self.worker.stop()
        process.unregister(self)
        while self._queue:
            entry = self._queue.popleft()
            self._drop(entry, VerdictError("The store did not answer before it was closed"))
            if entry.on_left:
                entry.on_left()
        self._delivery.report_at_exit()

    def before_exit(self) -> None:
        self._may_linger = False
        self._empty_out()
        self._delivery.report_at_exit()

    def before_signal(self) -> None:
        self.settle()

    def before_fork(self) -> None:
        self.settle()
        self.worker.before_fork(self._delivery.let_go)

    def after_fork_in_parent(self) -> None:
        self.worker.after_fork_in_parent()

    def after_fork_in_child(self) -> None:
        # Forked workers tend to end by os._exit or a signal, when no handler could empty a buffer.
        self._may_linger = False
        self.worker.after_fork_in_child()
        self.metrics.reset()
        self._start_empty()

    def _empty_out(self) -> None:
        """Waits for the queue to empty, for as long as the store keeps answering."""
        self._leaving = True
        delivery = self._delivery
        if self.worker.is_current_thread:
            return
        seen = None
        while self._queue and seen != self._batches:
            seen = self._batches
            if self._wait_for_queue(time.monotonic() + 3 * WAIT_SECONDS, lambda: False):
                break
        seen, failures = None, delivery.failures
        while delivery.is_behind and seen != delivery.commits and failures == delivery.failures:
            seen, seconds = delivery.commits, WAIT_SECONDS * (1 if delivery.is_failing else 3)
            self._wait_for_overflow(time.monotonic() + seconds, lambda: delivery.failures > failures)

    def _let_go(self) -> None:
        if self._delivery.spooled and not self.worker.is_current_thread:
            # Otherwise the spool's file is closed with the process.
            with suppress(VerdictError, RuntimeError, TimeoutError):
                self.worker.start(lambda _: self._delivery.let_go()).result(WAIT_SECONDS)

    def _wait_for_queue(self, deadline: float, is_in_vain: Callable[[], bool]) -> bool:
        if self.worker.is_current_thread:
            return False
        left = threading.Lock()
        left.acquire()
        self._mark(left.release)
        while not left.acquire(timeout=max(0, min(_GLANCE_SECONDS, deadline - time.monotonic()))):
            if time.monotonic() >= deadline or is_in_vain():
                return False
        return True

    def _wait_for_overflow(self, deadline: float, is_in_vain: Callable[[], bool]) -> bool:
        if self._delivery.is_behind:
            self.worker.call(lambda: self._delivery.catch_up(at_once=True))
        while self._delivery.is_behind:
            if time.monotonic() >= deadline or is_in_vain():
                return False
            time.sleep(_GLANCE_SECONDS / 10)
        return True

    def _mark(self, on_left: Callable[[], object]) -> None:
        self._queue.append(WriteBatch(on_left=on_left))
        self.hurry()

    def _note_stall(self) -> None:
        if self._queue and not self._is_stuck:
            self._is_stuck = True
            self._delivery.failed(TimeoutError())

    def _drop(self, entry: WriteBatch, error: Exception) -> None:
        size, entry.size, entry.prepared = entry.size, 0, ()
        if size:
            self.metrics.failed(f"keep a record from {entry.source} in {self._name}", error, dropped=size)
            if entry.on_lost:
                entry.on_lost()

    # The rest runs on the worker.

    def _ring(self) -> None:
        if self._serving is None:
            self._serving = asyncio.create_task(self._serve())
        self._wakeup.set()

    async def _serve(self) -> None:
        while True:
            await wait_for_event(self._wakeup, self.buffering.flush_interval)
            self._delivery.catch_up()
            due = len(self._queue)
            while due:
                # Entries stay in the queue until they are done, so that an empty queue means nothing is owed.
                batch = self._next_batch(min(due, self.buffering.batch_size))
                await self._write(batch)
                due -= len(batch)
                self._batches += 1
                self._is_stuck = False
                for entry in batch:
                    self._queue.popleft()
                    self._bytes_out += entry.weight
                    if entry.on_left:
                        entry.on_left()
                if due:
                    await asyncio.sleep(0)
            if len(self._queue) >= self.buffering.batch_size:
                self._wakeup.set()

    def _next_batch(self, most: int) -> list[WriteBatch]:
        batch: list[WriteBatch] = []
        weight = 0
        while len(batch) < most and weight < _BATCH_BYTES:
            batch.append(self._queue[len(batch)])
            weight += batch[-1].weight
        return batch

    async def _write(self, batch: list[WriteBatch]) -> None:
        for entry in batch:
            self._prepare(entry)
        batch = [entry for entry in batch if entry.prepared]
        try:
            if batch:
                await self._send_patiently([record for entry in batch for record in entry.prepared])
        except StoreUnavailableError as error:
            # The process is leaving, and each later batch would wait just as long in vain.
            for entry in self._queue.copy():
                self._drop(entry, error)
        except Exception as error:
            if len(batch) == 1:
                return self._drop(batch[0], error)
            for entry in batch:
                await self._write([entry])

    def _prepare(self, entry: WriteBatch) -> None:
        prepare, entry.prepare = entry.prepare, None
        try:
            if prepare and entry.size:
                entry.prepared = prepare()
        except Exception as error:
            self._drop(entry, error)

    async def _send_patiently(self, records: list[Prepared]) -> None:
        attempts, last_attempts = 0, _LAST_ATTEMPTS
        while True:
            try:
                return await self._delivery.send(records)
            except StoreUnavailableError:
                self._is_stuck = True
                last_attempts -= self._leaving
                if not last_attempts:
                    raise
            attempts += 1
            await wait_for_event(self._wakeup, _GLANCE_SECONDS if self._leaving else RETRIES.after(attempts))


def _weight(records: Sequence[object]) -> int:
    """Estimates the memory that the records hold."""
    try:
        return len(_WEIGHER.encode(records))
    except Exception:  # a lone surrogate, a huge number or a cycle
        try:
            return len(repr(records))
        except Exception:
            return _BATCH_BYTES
