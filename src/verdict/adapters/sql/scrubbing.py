"""Removing what is left of deleted text from a SQLite store's files.

`secure_delete` zeroes a deleted row. But its words stay in the search index and its old pages in the log, and
a row that once moved between pages leaves a stray copy, which only rewriting the file removes.
"""

import asyncio
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from verdict.adapters.sql.database import Database
from verdict.adapters.sql.sqlite import SqliteDatabase
from verdict.domain.retention import Scrub

# Writers wait while the file is rewritten, so a larger one is rewritten only on request.
QUICKLY_COMPACTED_BYTES = 256 * 2**20

_MERGE_PAGES = 500
_LOCK_SECONDS = 30
# A checkpoint holds up writers while it waits for readers, so it waits briefly and tries again.
_CHECKPOINT_MILLISECONDS = 200
_CHECKPOINT_ATTEMPTS = 10


class FileScrubber:
    def __init__(self, database: Database) -> None:
        self._path = database.path if isinstance(database, SqliteDatabase) else None

    async def scrub(self, compact: bool) -> Scrub:
        return await asyncio.to_thread(_scrub, self._path, compact) if self._path else Scrub.NOT_A_FILE


def _scrub(path: Path, compact: bool) -> Scrub:
    try:
        compact = path.stat().st_size <= QUICKLY_COMPACTED_BYTES or compact
        with closing(sqlite3.connect(path, timeout=_LOCK_SECONDS, isolation_level=None)) as connection:
            connection.executescript("PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL")
            _merge_search_index(connection)
            if compact:
                connection.execute("VACUUM")
            if not _empty_log(connection):
                return Scrub.STORE_BUSY
    except (OSError, sqlite3.OperationalError):  # locked, full or gone, and the deletion itself stands
        return Scrub.STORE_BUSY
    return Scrub.DONE if compact else Scrub.NEEDS_COMPACTING


def _merge_search_index(connection: sqlite3.Connection) -> None:
    """A deleted word goes when all segments are merged into one. A negative size starts that, in steps."""
    pages = -_MERGE_PAGES
    while True:
        changes, started = connection.total_changes, time.monotonic()
        connection.execute("INSERT INTO message_words (message_words, rank) VALUES ('merge', ?)", (pages,))
        if connection.total_changes - changes < 2:
            return
        pages = _MERGE_PAGES
        time.sleep((time.monotonic() - started) / 2)


def _empty_log(connection: sqlite3.Connection) -> bool:
    connection.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_MILLISECONDS}")
    for _ in range(_CHECKPOINT_ATTEMPTS):
        busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if not busy:
            return True
        time.sleep(_CHECKPOINT_MILLISECONDS / 1000)
    return False
