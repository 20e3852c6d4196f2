"""Synchronous access to a store, for trusted code."""

from verdict.domain.errors import StoreUnavailableError
from verdict.entrypoints.sdk.storage import (
    BufferedStorage,
    InMemoryStorage,
    PostgresStorage,
    SQLiteStorage,
    Storage,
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
