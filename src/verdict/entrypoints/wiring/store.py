"""From a storage URL to a store."""

from pathlib import Path

from verdict.adapters.sql.database import Database as Store
from verdict.domain.errors import InputError

__all__ = ["Store", "store_at"]


def store_at(
    url: str, *, create: bool = True, busy_seconds: float = 30, min_pool: int = 1, max_pool: int = 8
) -> Store:
    """Nothing is opened before the first use. Without `create`, a missing SQLite file is an error."""
    scheme, is_url, rest = url.partition("://")
    if is_url and scheme in ("postgres", "postgresql"):
        from verdict.adapters.sql.postgres import PostgresDatabase

        return PostgresDatabase(url, min_pool=min_pool, max_pool=max_pool, busy_seconds=busy_seconds)

    from verdict.adapters.sql.sqlite import SqliteDatabase

    if url in ("memory://", "sqlite:///:memory:", ":memory:"):
        return SqliteDatabase(None)
    path = url if not is_url else rest[1:] if scheme == "sqlite" and rest.startswith("/") else ""
    if not path:
        raise InputError("Storage must be a path, sqlite:///PATH, postgresql://… or memory://")
    return SqliteDatabase(Path(path), create=create, busy_seconds=busy_seconds)
