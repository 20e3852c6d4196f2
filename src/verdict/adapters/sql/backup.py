"""Copying a SQLite store, to a file while it is in use or into PostgreSQL."""

import os
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from verdict.adapters.sql.migrate import MIGRATIONS_TABLE
from verdict.adapters.sql.urls import database_at, is_postgres, sqlite_path
from verdict.domain.errors import InputError, StoreRefusedError, VerdictError

if TYPE_CHECKING:
    from verdict.adapters.sql.transfer import Transfer

_BUSY_SECONDS = 30


async def migrate_store(
    source_url: str, target_url: str, on_progress: Callable[[str, int], None]
) -> "Transfer":
    if not _file_of(source_url) or not is_postgres(target_url):
        raise InputError("FROM must be a SQLite file, and TO a PostgreSQL URL")
    from verdict.adapters.sql.transfer import transfer  # needs the postgres extra

    async with AsyncExitStack() as stack:
        source, target = database_at(source_url, create=False), database_at(target_url)
        stack.push_async_callback(source.close)
        stack.push_async_callback(target.close)
        return await transfer(source, target, on_progress)


def back_up_store(url: str, destination: Path, *, overwrite: bool) -> int:
    """Copies a store, even one in use, and returns its number of traces.

    The copy appears whole and checked, or not at all.
    The store is not migrated first, so this also serves before an upgrade.
    """
    if not (source := _file_of(url)):
        raise InputError("Only a SQLite file can be backed up here. For PostgreSQL, use pg_dump")
    _check_paths(source, destination, overwrite)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".verdict-backup-", dir=destination.parent) as folder:
        draft = Path(folder, "copy")
        draft.touch(0o600)
        try:
            _copy(source, draft)
            traces = _verify(draft)
        except sqlite3.DatabaseError as error:
            kind = StoreRefusedError if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB else VerdictError
            raise kind(f"Could not back up {source}: {error}") from error
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(destination)
    return traces


def _check_paths(source: Path, destination: Path, overwrite: bool) -> None:
    if not source.is_file():
        raise InputError(f"There is no store at {source}. Check --storage")
    if destination.resolve() in (Path(f"{source.resolve()}{suffix}") for suffix in ("", "-wal", "-shm")):
        raise InputError(f"{destination} is a file of the store itself")
    if destination.exists() and not overwrite:
        raise InputError(f"{destination} exists. Name another file, or pass --overwrite")
    # SQLite would apply that log to the copy.
    if Path(f"{destination}-wal").exists():
        raise InputError(f"{destination} is in use, or has a log beside it. Name another file")


def _copy(source: Path, draft: Path) -> None:
    with closing(sqlite3.connect(source, timeout=_BUSY_SECONDS, isolation_level=None)) as connection:
        if not connection.execute(
            "SELECT 1 FROM sqlite_master WHERE name = ?", (MIGRATIONS_TABLE,)
        ).fetchall():
            raise StoreRefusedError(f"{source} is not a Verdict store")
        # One snapshot, which blocks no writer, and without the free pages where deleted text could linger.
        connection.execute("VACUUM INTO ?", (str(draft.absolute()),))


def _verify(draft: Path) -> int:
    with closing(sqlite3.connect(draft)) as connection:
        (finding,) = connection.execute("PRAGMA quick_check(1)").fetchone()
        if finding != "ok":
            raise VerdictError(f"The copy is damaged, and was not kept: {finding}")
        return int(connection.execute("SELECT COUNT(*) FROM traces").fetchone()[0])


def _file_of(url: str) -> Path | None:
    path = None if is_postgres(url) else sqlite_path(url)
    return path and path.expanduser()
