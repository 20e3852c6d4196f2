"""Copying a whole SQLite store into PostgreSQL. The tables are read from the schema, so none can be forgotten."""

from collections.abc import Callable
from graphlib import TopologicalSorter

from msgspec import Struct

from verdict.adapters.sql.database import Database, Transaction, fetch_column, fetch_value
from verdict.adapters.sql.drivers.postgres import PostgresTransaction
from verdict.adapters.sql.migrate import MIGRATIONS_TABLE
from verdict.adapters.sql.traces.messages import index_stored_messages, inflated
from verdict.domain.errors import InputError, VerdictError

# Each database has these in a form of its own. SQLite keeps its search index in tables named after it.
_NOT_COPIED = (MIGRATIONS_TABLE, "row_ids", "message_words")


class Transfer(Struct, frozen=True):
    """The result of a copy. `source_changed` means that the source was written to after the copy's snapshot."""

    rows: dict[str, int]
    source_changed: bool


class _Extent(Struct, frozen=True):
    rows: dict[str, int]
    last_row_id: int


async def transfer(source: Database, target: Database, on_progress: Callable[[str, int], None]) -> Transfer:
    """Copies one snapshot of the source in one transaction, so after any failure the target is still empty."""
    await source.open()
    async with target.write("", "transfer") as new, source.read() as old:
        assert isinstance(new, PostgresTransaction)
        tables = await _tables_in_order(old)
        await new.execute(f"LOCK TABLE {', '.join(tables)} IN EXCLUSIVE MODE")
        for table in tables:
            if await new.fetch(f"SELECT 1 FROM {table} LIMIT 1"):
                raise InputError(f"{target.location} already has rows in {table}. Name an empty database")
        extent = await _extent(old, tables)
        for table in tables:
            await _copy_table(old, new, table, on_progress)
        await _rebuild_search_index(old, new, on_progress)
        await new.execute("SELECT setval('row_ids', ?, false)", extent.last_row_id + 1)
        await _verify(new, {**extent.rows, "message_words": extent.rows["messages"]})
    async with source.read() as old:
        return Transfer(extent.rows, source_changed=await _extent(old, tables) != extent)


async def _tables_in_order(old: Transaction) -> list[str]:
    """The tables, each after those that it refers to."""
    names = await fetch_column(old, "SELECT name FROM sqlite_master WHERE type = 'table'")
    parents = {
        name: await fetch_column(old, 'SELECT "table" FROM pragma_foreign_key_list(?)', name)
        for name in sorted(names)
        if not name.startswith((*_NOT_COPIED, "sqlite_"))
    }
    return list(TopologicalSorter(parents).static_order())


async def _extent(old: Transaction, tables: list[str]) -> _Extent:
    ((last_row_id,),) = await old.fetch("SELECT last FROM row_ids")
    return _Extent({table: await _count(old, table) for table in tables}, last_row_id)


async def _copy_table(
    old: Transaction, new: PostgresTransaction, table: str, on_progress: Callable[[str, int], None]
) -> None:
    columns = await fetch_column(old, "SELECT name FROM pragma_table_info(?)", table)
    copied = 0
    async for rows in old.stream(f"SELECT {', '.join(columns)} FROM {table}"):
        if table in ("messages", "spans"):  # their only blobs are compressed texts
            rows = [[inflated(each) if isinstance(each, bytes) else each for each in row] for row in rows]
        await new.connection.copy_records_to_table(table, records=rows, columns=columns)
        copied += len(rows)
        on_progress(table, copied)
    # Without statistics, checking the foreign keys of later tables could scan this one for each row.
    if copied:
        await new.execute(f"ANALYZE {table}")


async def _rebuild_search_index(
    old: Transaction, new: Transaction, on_progress: Callable[[str, int], None]
) -> None:
    indexed = 0
    async for rows in old.stream("SELECT tenant_id, id, role, body FROM messages"):
        await index_stored_messages(new, rows)
        indexed += len(rows)
        on_progress("the search index", indexed)
    await new.execute("ANALYZE message_words")


async def _verify(new: Transaction, expected: dict[str, int]) -> None:
    for table, rows in expected.items():
        if (found := await _count(new, table)) != rows:
            raise VerdictError(f"{table} should have {rows:,} rows and has {found:,}. Nothing was kept")


async def _count(tx: Transaction, table: str) -> int:
    return int(await fetch_value(tx, f"SELECT COUNT(*) FROM {table}"))
