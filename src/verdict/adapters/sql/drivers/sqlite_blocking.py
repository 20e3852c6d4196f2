"""A plain SQLite connection for the SDK, whose event loop serves nothing but its store."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from verdict.adapters.sql.database import Row


class BlockingCursor:
    """The methods of an aiosqlite cursor that the driver uses."""

    def __init__(self, cursor: sqlite3.Cursor) -> None:
        self._cursor = cursor

    async def fetchmany(self, size: int) -> Iterable[Row]:
        return self._cursor.fetchmany(size)

    async def close(self) -> None:
        self._cursor.close()


class BlockingConnection:
    """The methods of an aiosqlite connection that the driver uses, run on the loop's own thread.

    A hand-off to another thread costs more than most statements, and aiosqlite's thread would also write
    each of them, with its values, into the application's debug log.
    """

    def __init__(self, database: str) -> None:
        self._connection = sqlite3.connect(database, timeout=0, isolation_level=None, check_same_thread=False)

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
