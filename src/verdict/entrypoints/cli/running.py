"""Running a use case against a store, from a synchronous command.

`verdict --help` loads this module, so asyncio and the store are imported on first use.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from verdict.entrypoints.services import Services

T = TypeVar("T")


def with_services(
    url: str, job: Callable[[Services], Awaitable[T]], *, create: bool = False, blocking: bool = False
) -> T:
    """Opens the store, runs the job and closes the store.

    Only commands that bring data `create` a store, so a mistyped path is an error and not an empty answer.
    `blocking` spares SQLite its threads, for a job that does one thing at a time.
    """

    import asyncio

    from verdict.entrypoints.services import open_store

    def wake() -> None:
        # A Ctrl-C that arrives just as the loop goes to sleep is only seen when it next wakes.
        asyncio.get_running_loop().call_later(1, wake)

    async def run() -> T:
        wake()
        services = open_store(url, create=create, blocking=blocking)
        try:
            await services.open()
            return await job(services)
        finally:
            await services.close()

    return asyncio.run(run())


def check_store(url: str) -> None:
    """Opens the store once, so that a server with an unusable store stops now instead of failing each request."""
    with_services(url, lambda services: services.open(), create=True)
