"""A store as the role `read` has it."""

from contextlib import AbstractAsyncContextManager

from verdict.adapters.sql.database import Database, Step, Transaction
from verdict.domain.access import ForbiddenError


class ReadOnlyDatabase:
    """Implements `Database`. Every change goes through `write`, so no use case built over this can make one."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.writable = database
        self.dialect, self.location, self.url = database.dialect, database.location, database.url

    async def open(self) -> None:
        await self._database.open()

    def read(self) -> AbstractAsyncContextManager[Transaction]:
        return self._database.read()

    def write(
        self, tenant_id: str, lock: str = "records", before: Step[None] | None = None
    ) -> AbstractAsyncContextManager[Transaction]:
        raise ForbiddenError("read", "admin")

    async def has_waiting_writer(self, tx: Transaction) -> bool:
        return False

    async def close(self) -> None:
        """Leaves the store open for its other users."""


def writable(database: Database) -> Database:
    """The store, able to write even for `read`. Only for bringing derived data up to date."""
    return database.writable if isinstance(database, ReadOnlyDatabase) else database
