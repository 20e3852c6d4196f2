"""From a storage URL to a database."""

from pathlib import Path

from verdict.adapters.sql.database import Database
from verdict.domain.errors import InputError

MEMORY_URL = "memory://"


def database_at(
    url: str,
    *,
    create: bool = True,
    busy_seconds: float = 30,
    blocking: bool = False,
    durable: bool = False,
    min_pool: int = 1,
    max_pool: int = 8,
) -> Database:
    """Nothing is opened before the first use. Without `create`, a missing SQLite file is an error.

    `blocking` is for an event loop that has no other work than this store's. With `durable`, a commit to
    SQLite survives a loss of power, as one to PostgreSQL always does.
    """
    if is_postgres(url):
        from verdict.adapters.sql.drivers.postgres import PostgresDatabase

        return PostgresDatabase(url, min_pool=min_pool, max_pool=max_pool, busy_seconds=busy_seconds)

    from verdict.adapters.sql.drivers.sqlite import SqliteDatabase

    return SqliteDatabase(
        sqlite_path(url), create=create, busy_seconds=busy_seconds, blocking=blocking, durable=durable
    )


def is_postgres(url: str) -> bool:
    return url.startswith(("postgres://", "postgresql://"))


def sqlite_path(url: str) -> Path | None:
    """The file that a SQLite URL names, or None for a store in memory."""
    if url in (MEMORY_URL, "sqlite:///:memory:", ":memory:"):
        return None
    scheme, is_url, rest = url.partition("://")
    path = url if not is_url else rest[1:] if scheme == "sqlite" and rest.startswith("/") else ""
    if not path:
        raise InputError("Storage must be a path, sqlite:///PATH, postgresql://… or memory://")
    return Path(path)
