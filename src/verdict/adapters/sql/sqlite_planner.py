"""Fixed statistics for SQLite's planner, so that a query has the same plan in every store.

Left alone, it takes `tenant_id = ?` to select ten rows, and walks a whole tenant in place of using an index.
"""

from verdict.adapters.sql.database import Transaction

# What SQLite assumes of a recursive query. With fewer, it scans a whole table into a Bloom filter to join the two.
_ROWS = 2**20
_ROWS_PER_KEY = 10
# Judged by its real width, reading traces in order loses to hopping there from an index, which is 5 times slower.
_ROW_SIZES = {"traces": " sz=60"}


async def describe_indexes(tx: Transaction) -> None:
    await tx.execute("ANALYZE sqlite_master")
    indexes = await tx.fetch(
        """
        SELECT t.name, CASE WHEN t.wr AND i.origin = 'pk' THEN t.name ELSE i.name END, i."unique",
            (SELECT COUNT(*) FROM pragma_index_info(i.name))
        FROM pragma_table_list t, pragma_index_list(t.name) i
        WHERE t.type = 'table' AND (SELECT name FROM pragma_index_info(i.name) WHERE seqno = 0) = 'tenant_id'
        """
    )
    await tx.execute("DELETE FROM sqlite_stat1")
    await tx.execute_many(
        "INSERT INTO sqlite_stat1 VALUES (?, ?, ?)",
        [
            (table, index, _statistic(columns, unique) + _ROW_SIZES.get(index, ""))
            for table, index, unique, columns in indexes
        ],
    )
    await tx.execute("ANALYZE sqlite_master")


def _statistic(columns: int, unique: bool) -> str:
    """The table's rows, then the rows that each further column of the index leaves."""
    left = [_ROWS, *[_ROWS_PER_KEY] * (columns - 1)]
    if unique:
        left[-1] = 1
    return " ".join(map(str, [_ROWS, *left]))
