"""One function run in other processes, since threads of one process share a single core."""

import asyncio
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import Any, Generic, TypeVar

from verdict.domain.errors import StoreUnavailableError

T = TypeVar("T")

# Set once in each worker, so that the function keeps its caches from call to call.
_function: Callable[..., Any]


def collect_garbage_rarely() -> None:
    """For Verdict's own processes. A batch is thousands of short-lived objects, which the collector keeps walking."""
    gc.set_threshold(50_000)


class Workers(Generic[T]):
    """Up to `count` processes, started as they are needed. The function and its values must pickle."""

    def __init__(self, function: Callable[..., T], count: int) -> None:
        self._function = function
        self._count = count
        self._pool: ProcessPoolExecutor | None = None

    async def run(self, *args: object) -> T:
        pool = self._pool = self._pool or ProcessPoolExecutor(
            self._count, multiprocessing.get_context("spawn"), _start, (self._function,)
        )
        try:
            return await asyncio.wrap_future(pool.submit(_call, *args))
        except BrokenProcessPool:
            if self._pool is pool:
                self._pool = None
            raise StoreUnavailableError("A worker process was killed, and will be replaced") from None

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            await asyncio.to_thread(pool.shutdown, cancel_futures=True)


def _start(function: Callable[..., Any]) -> None:
    global _function
    _function = function
    collect_garbage_rarely()
    # Ctrl-C reaches the whole group, and the parent has requests to finish.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(*args: object) -> Any:
    return _function(*args)
