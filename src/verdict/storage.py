"""Synchronous access to a store, for trusted code."""

from verdict.domain.errors import StoreUnavailableError
from verdict.entrypoints.sdk.storage import Storage
from verdict.entrypoints.sdk.stores import (
    BufferedStorage,
    InMemoryStorage,
    PostgresStorage,
    SQLiteStorage,
    open_storage,
)

__all__ = [
    "BufferedStorage",
    "InMemoryStorage",
    "PostgresStorage",
    "SQLiteStorage",
    "Storage",
    "StoreUnavailableError",
    "open_storage",
]
