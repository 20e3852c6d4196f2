"""SQLite's search index.

Each commit that adds to it writes a segment, which costs a single call as much as the rest of its trace. So the
words of a small commit wait in a plain table, which searches read too, and enter the index many at a time.
"""

from collections.abc import Iterable

from verdict.adapters.sql.database import Transaction
from verdict.domain.search import indexed_text, spaced_words

# Together they bound the text that a search has to read.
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
