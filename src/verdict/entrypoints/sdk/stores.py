"""The kinds of storage that an application can open."""

import os
import weakref
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from verdict.domain.errors import InputError, StoreUnavailableError
from verdict.domain.records import Prepared
from verdict.entrypoints.defaults import DEFAULT_STORAGE, MEMORY, STORAGE_VARIABLE
from verdict.entrypoints.sdk.outbox import Buffering, Outbox, Parcel
from verdict.entrypoints.sdk.storage import Storage
from verdict.entrypoints.sdk.worker import Worker
from verdict.entrypoints.wiring import sdk
from verdict.entrypoints.wiring.overflow import overflow_builder
from verdict.entrypoints.wiring.store import is_postgres, sqlite_path, store_at

# Shorter than a call's bounded wait, so that a locked store is reported as locked.
_BUSY_SECONDS = 3


def _release(outbox: Outbox[Any]) -> None:
    """Ends the worker of a storage that was dropped unclosed. The worker cannot wait for itself."""
    if not outbox.worker.is_current_thread:
        outbox.close()


class _DirectStorage(Storage):
    """With `connect`, a store that cannot be opened raises now, and otherwise at its first use."""

    def __init__(self, url: str, connect: bool, **pool: Any) -> None:
        build = partial(store_at, url, busy_seconds=_BUSY_SECONDS, blocking=True, **pool)
        worker = Worker(build, volatile=url == MEMORY)
        super().__init__(Outbox(worker, sdk.commit, type(self).__name__, overflow_builder(url)))
        weakref.finalize(self, _release, self._outbox).atexit = False
        try:
            if connect:
                self._run(lambda store: store.open())
        except BaseException:
            self.close()
            raise


class SQLiteStorage(_DirectStorage):
    def __init__(self, path: str | PathLike[str], *, connect: bool = True) -> None:
        # Absolute, so that it names the same file after the application changes its directory.
        file = sqlite_path(str(path))
        super().__init__(MEMORY if file is None else f"sqlite:///{file.expanduser().absolute()}", connect)


class InMemoryStorage(_DirectStorage):
    """Holds its records until it is closed. A forked child starts with an empty one."""

    def __init__(self) -> None:
        super().__init__(MEMORY, connect=False)


class PostgresStorage(_DirectStorage):
    def __init__(self, dsn: str, *, min_pool: int = 1, max_pool: int = 8, connect: bool = True) -> None:
        if not is_postgres(dsn):
            raise InputError("A PostgreSQL URL starts with postgresql://")
        super().__init__(dsn, connect, min_pool=min_pool, max_pool=max_pool)


class BufferedStorage(Storage):
    """Inserts return before their commit, and are written in batches. Closing it closes `inner`."""

    def __init__(
        self, inner: Storage, *, max_queue: int = 10_000, flush_interval: float = 0.5, batch_size: int = 100
    ) -> None:
        if not isinstance(inner, Storage):
            raise InputError("BufferedStorage wraps a SQLiteStorage, PostgresStorage or InMemoryStorage")
        super().__init__(inner._outbox)
        self._inner = inner  # dropping it would close the outbox
        self._outbox.buffering = Buffering(True, max_queue, flush_interval, batch_size)

    def _commit(self, record: Prepared) -> None:
        if not self._outbox.put(Parcel(1, "the application", prepared=[record])):
            raise StoreUnavailableError(
                "This storage is closed, or its store is failing and its queue is full"
            )
        if self._outbox.must_wait:
            self._outbox.settle()


def open_storage(url: str | PathLike[str] | None = None, *, connect: bool = True) -> Storage:
    """Opens what a command's `--storage` would: `url`, else VERDICT_STORAGE, else the default file."""
    place = str(url or os.environ.get(STORAGE_VARIABLE) or DEFAULT_STORAGE)
    return (PostgresStorage if is_postgres(place) else SQLiteStorage)(place, connect=connect)


def storage_at(place: object) -> Storage:
    """Connects to nothing, so that a store in trouble cannot stop an application from starting."""
    match place:
        case None:
            return open_storage(connect=False)
        case Storage():
            return place
        case str() if is_postgres(place):
            return PostgresStorage(place, connect=False)
        case str() if place == MEMORY:
            return InMemoryStorage()
        case str() if place.startswith("sqlite:///"):
            return SQLiteStorage(place, connect=False)
        case Path():
            return SQLiteStorage(place, connect=False)
    raise InputError(
        "storage must be sqlite:///PATH, postgresql://…, memory:// or an object from verdict.storage"
    )
