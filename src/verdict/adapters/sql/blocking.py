"""A SQLite connection for an event loop that serves nothing but its store."""

import sqlite3
from collections.abc import Callable, Generator
from typing import Any, Self

import aiosqlite


class BlockingConnection(aiosqlite.Connection):
    """Runs each statement on the loop's own thread.

    A hand-off to another thread costs more than most statements, and aiosqlite's thread would also write
    each of them, with its values, into the application's debug log.
    """

    def __await__(self) -> Generator[Any, None, Self]:
        return self._connect().__await__()

    async def _connect(self) -> Self:
        self._connection = self._connector()
        return self

    async def _execute(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs)

    def stop(self) -> None:
        """There is no thread to stop."""

    @classmethod
    def to(cls, database: str, **options: Any) -> Self:
        return cls(lambda: sqlite3.connect(database, check_same_thread=False, **options), iter_chunk_size=64)
