"""A background thread with an event loop of its own, so that synchronous code can use a store."""

import asyncio
import contextvars
import selectors
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from verdict.domain.errors import StoreUnavailableError

T = TypeVar("T")

_PATIENCE_SECONDS = 10


class Closable(Protocol):
    """A resource that a worker can close and use again."""

    async def open(self) -> None: ...

    async def close(self) -> None:
        """Lets go of files and connections. The next use opens them again."""


R = TypeVar("R", bound=Closable)

# What a forked child inherited. Finalizing it would act on descriptors that the parent still uses.
_inherited: list[object] = []


class _SameThread(ThreadPoolExecutor):
    """An executor that runs work at once. Real ones refuse work at exit, when the last records are written."""

    def submit(self, call: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        try:
            future.set_result(call(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    """Waits until the event is set or the time is up, and then clears it."""
    alarm = asyncio.get_running_loop().call_later(seconds, event.set)
    try:
        await event.wait()
    finally:
        event.clear()
        alarm.cancel()


class Worker(Generic[R]):
    """A thread that owns one resource, which only it may use. A `volatile` resource loses its data when closed."""

    def __init__(self, build: Callable[[], R], *, volatile: bool = False) -> None:
        self._build = build
        self._volatile = volatile
        self._stopped = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread_id: int | None = None
        self._ended = threading.Event()
        self._lock = threading.RLock()
        self._forked = threading.Event()
        self.resource = build()

    @property
    def is_current_thread(self) -> bool:
        return threading.get_native_id() == self._thread_id

    def call(self, callback: Callable[[], object]) -> None:
        """Schedules a callback on the thread, in an empty context, without waiting or raising."""
        with suppress(StoreUnavailableError, RuntimeError):  # stopped, or the interpreter is exiting
            self._running_loop().call_soon_threadsafe(callback, context=contextvars.Context())

    def start(self, job: Callable[[R], Awaitable[T]]) -> Future[T]:
        async def attempt() -> T:
            return await job(self.resource)

        loop = self._running_loop()
        return asyncio.run_coroutine_threadsafe(attempt(), loop)

    def run(self, job: Callable[[R], Awaitable[T]]) -> T:
        future = self.start(job)
        # gevent takes an endless wait for another thread for a deadlock.
        while not future.done():
            wait([future], timeout=0.05)
        return future.result()

    def stop(self) -> None:
        with self._lock:
            loop, was_stopped, self._stopped = self._loop, self._stopped, True
        if loop and not was_stopped:
            loop.call_soon_threadsafe(loop.stop)
            self._ended.wait(_PATIENCE_SECONDS)

    def before_fork(self, let_go: Callable[[], Awaitable[None]]) -> None:
        """Parks the thread with nothing open: a child must inherit no connection, lock or half-done import."""
        self._lock.acquire()
        parked, forked = threading.Event(), threading.Event()
        self._forked = forked

        async def park(_: R) -> None:
            try:
                if not self._volatile and not forked.is_set():
                    await let_go()
            finally:
                parked.set()
            forked.wait(_PATIENCE_SECONDS)

        if self._loop and not self._stopped and not self.is_current_thread:
            self.start(park)
            parked.wait(_PATIENCE_SECONDS)

    def after_fork_in_parent(self) -> None:
        self._forked.set()
        self._lock.release()

    def after_fork_in_child(self) -> None:
        _inherited.append((self._loop, self.resource))
        self._loop = self._thread_id = None
        self._ended = threading.Event()
        self._lock = threading.RLock()
        self.resource = self._build()

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._stopped:
                raise StoreUnavailableError("This storage is closed")
            if self._loop is None:
                self._loop = _start_loop(self._serve)
            return self._loop

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        self._thread_id = threading.get_native_id()
        try:
            loop.run_forever()
            loop.run_until_complete(self._wind_down())
            loop.close()
        finally:
            self._thread_id = None
            self._ended.set()

    async def _wind_down(self) -> None:
        unfinished = asyncio.all_tasks() - {asyncio.current_task()}
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        with suppress(StoreUnavailableError):
            await self.resource.close()


def _start_loop(serve: Callable[[asyncio.AbstractEventLoop], None]) -> asyncio.AbstractEventLoop:
    """Starts an event loop on a thread of the operating system, even under gevent.

    gevent would make it a greenlet, so that the application's thread would seem to run an event loop. Django,
    for one, would then refuse every query.
    """
    monkey = sys.modules.get("gevent.monkey")
    selector = monkey.get_original("selectors", "DefaultSelector") if monkey else selectors.DefaultSelector
    loop = asyncio.SelectorEventLoop(selector())
    loop.set_debug(False)
    loop.set_default_executor(_SameThread())
    start_thread(lambda: serve(loop), "verdict")
    return loop


def start_thread(work: Callable[[], None], name: str) -> None:
    """Starts a thread of the operating system, even under gevent, which the process does not wait for."""
    if monkey := sys.modules.get("gevent.monkey"):
        monkey.get_original("_thread", "start_new_thread")(work, ())
    else:
        threading.Thread(target=work, name=name, daemon=True).start()
