"""Where a store's records wait on this machine during an outage."""

import os
from collections.abc import Callable
from functools import partial

from verdict.adapters.spool.overflow import Overflow, overflow_folder
from verdict.entrypoints.wiring import sdk
from verdict.entrypoints.wiring.store import Store, is_postgres, sqlite_path

__all__ = ["Overflow", "overflow_builder", "store_overflow"]


def overflow_builder(url: str) -> Callable[[], Overflow] | None:
    """The folder is chosen now, and each process builds a writer of its own. A store in memory has none."""
    if is_postgres(url):
        from verdict.adapters.sql.drivers.postgres_url import identity

        return partial(Overflow, overflow_folder(identity(url)))
    path = sqlite_path(url)
    return partial(Overflow, overflow_folder(os.path.realpath(path.expanduser()))) if path else None


async def store_overflow(store: Store, url: str) -> None:
    """Stores what this user's applications left waiting, so that a deletion reaches it too."""
    if build := overflow_builder(url):
        await store.open()
        await build().deliver(partial(sdk.commit, store))
