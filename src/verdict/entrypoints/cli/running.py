"""Running a use case against a store, from a synchronous command."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from verdict.entrypoints.services import Services, open_store

T = TypeVar("T")


def with_services(url: str, job: Callable[[Services], Awaitable[T]], *, create: bool = False) -> T:
    """Only commands that bring data `create` a store, so a mistyped path is an error and not an empty answer."""

    async def run() -> T:
        services = open_store(url, create=create)
        try:
            await services.open()
            return await job(services)
        finally:
            await services.close()

    return asyncio.run(run())


def check_store(url: str) -> None:
    """For servers: a store that cannot be used should stop the command, and not fail each request."""
    with_services(url, lambda services: services.open(), create=True)
