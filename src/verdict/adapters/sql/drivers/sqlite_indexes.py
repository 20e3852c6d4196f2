"""SQLite's search index, and the fixed statistics that give a query the same plan in every store."""

from collections.abc import Iterable

from verdict.adapters.sql.database import Transaction
from verdict.domain.traces.search import indexed_text, spaced_words

# What SQLite assumes of a recursive query. With fewer, it scans a whole table into a Bloom filter to join the two.
_ROWS = 2**20
_ROWS_PER_KEY = 10
# Judged by its real width, reading traces in order loses to hopping there from an index, which is 5 times slower.
_ROW_SIZES = {"traces": " sz=60"}

# Each commit to the search index writes a segment, which is slow. So the words of small commits wait in a plain
# table, which searches read too, and enter the index many at a time.
# These two bound the waiting text that a search has to read.
MOST_WAITING = 64
SMALL_COMMIT_CHARACTERS = 16_000

# Message numbers are unique across tenants, and the caller joins them to one tenant's rows.
MESSAGES_WITH_WORDS = """
    WITH asked (tenant_id, query) AS (VALUES (?, ?))
    SELECT id FROM (
        SELECT rowid AS id FROM message_words WHERE message_words MATCH (SELECT query FROM asked)
        UNION ALL
        SELECT id FROM message_words_waiting WHERE has_words(words, (SELECT query FROM asked))
    ) WHERE TRUE
"""

_INDEX = "INSERT INTO message_words (rowid, words) VALUES (?, ?)"


async def describe_indexes(tx: Transaction) -> None:
    """Gives SQLite's planner fixed statistics.

    Left alone, it assumes that `tenant_id = ?` selects ten rows, and walks a whole tenant in place of using an index.
    """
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


def has_words(words: str, query: str) -> bool:
    return all(f" {word} " in words for word in query.split(" "))


async def index_words(tx: Transaction, texts: list[tuple[int, str]]) -> None:
    if sum(len(text) for _, text in texts) > SMALL_COMMIT_CHARACTERS:
        await tx.execute_many(_INDEX, [(number, indexed_text(text)) for number, text in texts])
    elif texts:
        rows = [(number, f" {spaced_words(text)} ") for number, text in texts]
        await tx.execute_many("INSERT INTO message_words_waiting VALUES (?, ?)", rows)
        ((waiting,),) = await tx.fetch("SELECT COUNT(*) FROM message_words_waiting")
        if waiting > MOST_WAITING:
            due = await tx.fetch("DELETE FROM message_words_waiting RETURNING id, words")
            await tx.execute_many(_INDEX, due)


async def unindex_words(tx: Transaction, texts: Iterable[tuple[int, str]]) -> None:
    indexed = dict(texts)
    for (number,) in await tx.fetch(
        "DELETE FROM message_words_waiting WHERE id IN ? RETURNING id", list(indexed)
    ):
        del indexed[number]
    await tx.execute_many(
        "INSERT INTO message_words (message_words, rowid, words) VALUES ('delete', ?, ?)",
        [(number, indexed_text(text)) for number, text in indexed.items()],
    )


def _statistic(columns: int, unique: bool) -> str:
    """The table's rows, then the rows that each further column of the index leaves."""
    left = [_ROWS, *[_ROWS_PER_KEY] * (columns - 1)]
    if unique:
        left[-1] = 1
    return " ".join(map(str, [_ROWS, *left]))
