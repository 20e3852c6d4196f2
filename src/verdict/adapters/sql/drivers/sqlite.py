"""The SQLite driver: one writer and a few readers over a write-ahead log."""

import asyncio
import os
import re
import sqlite3
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import aiosqlite
import msgspec

from verdict.adapters.sql.database import STREAM_ROWS, Dialect, Row, Step, Transaction
from verdict.adapters.sql.drivers import sqlite_indexes
from verdict.adapters.sql.drivers.sqlite_blocking import BlockingConnection
from verdict.adapters.sql.migrate import migrate, pending
from verdict.adapters.sql.traces.messages import deflated, inflated
from verdict.adapters.sql.urls import MEMORY_URL
from verdict.domain.errors import InputError, StoreRefusedError, StoreUnavailableError

T = TypeVar("T")

SQLITE = Dialect(
    name="sqlite",
    schema_words={"json": "TEXT", "bytes": "BLOB", "clustered": "WITHOUT ROWID"},
    list_tables="SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite_%'",
    json_text="(SELECT value FROM json_each({column}) WHERE key = ?)",
    json_members="json_each(?)",
    matches="{column} REGEXP ?",
    # The plus keeps the planner from walking the whole tenant by its digests.
    own_messages="id IN ? AND +tenant_id = ?",
    messages_with_words=sqlite_indexes.MESSAGES_WITH_WORDS,
    # Passing a thousand of a word's messages costs less than looking up one.
    among_messages="id BETWEEN ? AND ? AND +id IN ?",
    stored_body=deflated,
)

_READERS = 4
_OLDEST_VERSION = (3, 37)
# SQLite's own wait for a lock blocks the thread, and sleeps through the gaps between another writer's commits.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05
_WRITER_PRAGMAS = (
    "journal_mode = WAL",
    # With the log, a commit survives a crash of the process, though not a loss of power.
    "synchronous = NORMAL",
    "foreign_keys = ON",
    "secure_delete = ON",
    "cache_size = -16384",
    "wal_autocheckpoint = 8000",
    # The log grows behind a long read. This cuts it back to just over its usual size afterwards.
    f"journal_size_limit = {36 * 2**20}",
)
_PASSING_FAULTS = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_PROTOCOL,
}


class _WaitSignal:
    """SQLite keeps no queue for its lock, so a writer that waits touches the log's index for the holder to see."""

    def __init__(self, store: Path | None) -> None:
        self._file = f"{os.path.realpath(store)}-shm" if store else ""

    def send(self) -> None:
        with suppress(OSError):
            os.utime(self._file)

    def last_sent(self) -> int:
        try:
            return os.stat(self._file).st_mtime_ns  # noqa: PTH116 (every write asks)
        except OSError:
            return 0


class SqliteTransaction:
    """Implements `Transaction` over a SQLite connection."""

    dialect = SQLITE

    def __init__(
        self, connection: aiosqlite.Connection | BlockingConnection, busy_seconds: float, signal: _WaitSignal
    ) -> None:
        self.connection = connection
        self._signal = signal
        self._busy_seconds = busy_seconds

    async def fetch(self, sql: str, *params: Any) -> Sequence[Row]:
        return list(await self._when_free(self.connection.execute_fetchall, sql, params))

    async def execute(self, sql: str, *params: Any) -> None:
        await self.fetch(sql, *params)

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        if rows:
            await self.connection.executemany(sql, rows)

    async def stream(self, sql: str, *params: Any) -> AsyncIterator[Sequence[Row]]:
        cursor: Any = await self._when_free(self.connection.execute, sql, params)
        try:
            while rows := list(await cursor.fetchmany(STREAM_ROWS)):
                yield rows
        finally:
            await cursor.close()

    async def next_ids(self, count: int) -> Sequence[int]:
        if not count:
            return ()
        # Without OR ROLLBACK it takes a savepoint, which makes the search index write out a small segment.
        ((last,),) = await self.fetch("UPDATE OR ROLLBACK row_ids SET last = last + ? RETURNING last", count)
        return range(last - count + 1, last + 1)

    async def index_words(self, tenant_id: str, texts: Iterable[tuple[int, str]]) -> None:
        await sqlite_indexes.index_words(self, list(texts))

    async def unindex_words(self, tenant_id: str, texts: Iterable[tuple[int, str]]) -> None:
        await sqlite_indexes.unindex_words(self, texts)

    async def _when_free(self, run: Callable[..., Awaitable[T]], sql: str, params: Sequence[Any]) -> T:
        # Only the pauses count, so that a process that is short of CPU does not blame the store.
        waited = 0.0
        while True:
            try:
                return await run(*_native(sql, params))
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or waited >= self._busy_seconds:
                    raise
            self._signal.send()
            pause = min(max(waited / 16, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            waited += pause
            await asyncio.sleep(pause)


class SqliteDatabase:
    """Implements `Database`.

    `path` None is a store in memory. A write waits up to `busy_seconds` for another process's.

    With `blocking`, statements hold up the event loop, which suits only a loop that has no other work.
    """

    dialect = SQLITE

    def __init__(
        self,
        path: Path | None,
        *,
        create: bool = True,
        busy_seconds: float = 30,
        blocking: bool = False,
        durable: bool = False,
    ) -> None:
        self.path = path and path.expanduser().absolute()
        self.location = str(path or MEMORY_URL)
        self.url = str(self.path or MEMORY_URL)
        self._create = create
        self._blocking = blocking
        self._pragmas = (*_WRITER_PRAGMAS, *(["synchronous = FULL"] if durable else []))
        self._busy_seconds = busy_seconds
        self._writer: SqliteTransaction | None = None
        self._idle_readers: list[SqliteTransaction] = []
        self._opening = asyncio.Lock()
        self._writing = asyncio.Lock()
        self._reading = asyncio.Semaphore(_READERS)
        self._signal = _WaitSignal(self.path)
        self._signal_seen = self._queued_writers = 0

    async def open(self) -> None:
        await self._opened()

    @asynccontextmanager
    async def read(self) -> AsyncIterator[Transaction]:
        writer = await self._opened()
        if self.path is None:
            async with self._writing, self._transaction(writer, "BEGIN"):
                yield writer
            return
        async with self._reading:
            reader = self._idle_readers.pop() if self._idle_readers else await self._connect()
            try:
                async with self._transaction(reader, "BEGIN"):
                    yield reader
            finally:
                if self._writer:
                    self._idle_readers.append(reader)
                else:
                    await reader.connection.close()

    @asynccontextmanager
    async def write(
        self, tenant_id: str, lock: str = "records", before: Step[None] | None = None
    ) -> AsyncIterator[Transaction]:
        if before:
            async with self.read() as tx:
                await before(tx)
        self._queued_writers += 1
        try:
            async with self._writing:
                # SQLite would go on committing to a file that was deleted, where nobody could read it.
                if self._writer and self.path and not os.path.exists(self.path):  # noqa: PTH110 (never raises)
                    await self._disconnect()
                writer = await self._opened()
                async with self._transaction(writer, "BEGIN IMMEDIATE"):
                    self._signal_seen = self._signal.last_sent()
                    yield writer
        finally:
            self._queued_writers -= 1

    async def has_waiting_writer(self, tx: Transaction) -> bool:
        return self._queued_writers > 1 or self._signal.last_sent() != self._signal_seen

    async def close(self) -> None:
        async with self._writing:
            await self._disconnect()

    async def _disconnect(self) -> None:
        connections = [*self._idle_readers, *([self._writer] if self._writer else [])]
        self._writer, self._idle_readers = None, []
        for each in connections:
            await each.connection.close()

    async def _opened(self) -> SqliteTransaction:
        async with self._opening:
            if self._writer is None:
                _check_version()
                self._check_path()
                writer = await self._connect()
                try:
                    await self._prepare(writer)
                except BaseException:
                    await writer.connection.close()
                    raise
                self._writer = writer
            return self._writer

    def _check_path(self) -> None:
        if self.path is None or self.path.is_file():
            return
        if self.path.is_dir():
            raise InputError(f"{self.location} is a folder. Name a file, such as {self.path / 'verdict.db'}")
        if not self._create:
            raise InputError(f"There is no store at {self.location}. Import something, or check --storage")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreUnavailableError(f"Cannot create {self.location}: {error.strerror}") from error

    async def _prepare(self, writer: SqliteTransaction) -> None:
        async with self._transaction(writer, "BEGIN"):
            steps = await pending(writer, self.location)
        with self._explained():
            for pragma in self._pragmas:
                await writer.execute(f"PRAGMA {pragma}")
        if steps:
            async with self._transaction(writer, "BEGIN IMMEDIATE"):
                await migrate(writer, self.location)
                await sqlite_indexes.describe_indexes(writer)

    async def _connect(self) -> SqliteTransaction:
        database = str(self.path or ":memory:")
        with self._explained():
            connection = BlockingConnection(database) if self._blocking else await _threaded(database)
            await connection.create_function("regexp", 2, _matches, deterministic=True)
            await connection.create_function("has_words", 2, sqlite_indexes.has_words, deterministic=True)
        return SqliteTransaction(connection, self._busy_seconds, self._signal)

    @asynccontextmanager
    async def _transaction(self, tx: SqliteTransaction, begin: str) -> AsyncIterator[None]:
        with self._explained():
            try:
                await tx.execute(begin)
                yield
                await tx.connection.commit()
            except BaseException:
                await tx.connection.rollback()
                raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = _code(error)
            if code == sqlite3.SQLITE_NOTADB:
                message = (
                    f"{self.location} is not a Verdict store, nor any SQLite file. It was left untouched."
                )
                raise StoreRefusedError(message) from error
            if code in _PASSING_FAULTS:
                raise StoreUnavailableError(f"The store {self.location} is unavailable: {error}") from error
            raise


def _check_version() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_VERSION:
        found, needed = (".".join(map(str, each)) for each in (sqlite3.sqlite_version_info, _OLDEST_VERSION))
        raise StoreRefusedError(
            f"This Python has SQLite {found}, and Verdict needs {needed} or later. "
            "Use a newer build of Python, or PostgreSQL"
        )


def _threaded(database: str) -> aiosqlite.Connection:
    """Its thread is a daemon, like its maker: a host that never closes the dashboard must still be able to exit."""
    made: list[aiosqlite.Connection] = []
    maker = threading.Thread(
        target=lambda: made.append(aiosqlite.connect(database, timeout=0, isolation_level=None)), daemon=True
    )
    maker.start()
    maker.join()
    return made[0]


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _native(sql: str, params: Sequence[Any]) -> tuple[str, list[Any]]:
    values = [msgspec.json.encode(each).decode() if isinstance(each, list) else each for each in params]
    return sql.replace("IN ?", "IN (SELECT value FROM json_each(?))"), values


def _matches(pattern: str, body: str | bytes) -> bool:
    return re.search(pattern, inflated(body), re.IGNORECASE) is not None
