"""A plain SQLite connection for a thread that serves nothing but its store, such as the SDK's."""

import sqlite3
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeVar

from verdict.adapters.sql.database import Row

T = TypeVar("T")


def to_the_end(work: Awaitable[T]) -> T:
    """Runs work that awaits only a blocking connection, and so needs no event loop."""
    steps = work.__await__()
    try:
        next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
    steps.close()
    raise RuntimeError("Work on a blocking connection waited for something else")


class BlockingCursor:
    """The methods of an aiosqlite cursor that the driver uses."""

    def __init__(self, cursor: sqlite3.Cursor) -> None:
        self._cursor = cursor

    async def fetchmany(self, size: int) -> Iterable[Row]:
        return self._cursor.fetchmany(size)

    async def close(self) -> None:
        self._cursor.close()


class BlockingConnection:
    """The methods of an aiosqlite connection that the driver uses, run on the caller's own thread.

    A hand-off to another thread costs more than most statements, and aiosqlite's thread would also write
    each of them, with its values, into the application's debug log.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    @classmethod
    def to(cls, database: str) -> "BlockingConnection":
        return cls(sqlite3.connect(database, timeout=0, isolation_level=None, check_same_thread=False))

    async def execute(self, sql: str, params: Sequence[Any]) -> BlockingCursor:
        return BlockingCursor(self._connection.execute(sql, params))

    async def execute_fetchall(self, sql: str, params: Sequence[Any]) -> Iterable[Row]:
        return self._connection.execute(sql, params).fetchall()

    async def executemany(self, sql: str, rows: Sequence[Row]) -> None:
        self._connection.executemany(sql, rows)

    async def create_function(
        self, name: str, arity: int, function: Callable[..., Any], deterministic: bool = False
    ) -> None:
        self._connection.create_function(name, arity, function, deterministic=deterministic)

    async def commit(self) -> None:
        self._connection.commit()

    async def rollback(self) -> None:
        self._connection.rollback()

    async def close(self) -> None:
        self._connection.close()
