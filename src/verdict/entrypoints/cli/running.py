"""Running a use case against a store, from a synchronous command."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from verdict.entrypoints.wiring.store import Store, store_at

T = TypeVar("T")


def with_store(url: str, job: Callable[[Store], Awaitable[T]], *, create: bool = False) -> T:
    """Only commands that bring data `create` a store, so a mistyped path is an error and not an empty answer."""

    async def run() -> T:
        store = store_at(url, create=create)
        try:
            await store.open()
            return await job(store)
        finally:
            await store.close()

    return asyncio.run(run())


def check_store(url: str) -> None:
    """For servers: a store that cannot be used should stop the command, and not fail each request."""
    with_store(url, lambda store: store.open(), create=True)
