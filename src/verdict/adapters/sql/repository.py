"""The base of the repositories."""

from collections.abc import Sequence
from typing import Any

from verdict.adapters.sql.database import Database, Row


class SqlRepository:
    """Reads and writes one subject's tables."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def _fetch(self, sql: str, *params: Any) -> Sequence[Row]:
        """Runs a query that needs no snapshot in common with another."""
        async with self._database.read() as tx:
            return await tx.fetch(sql, *params)
