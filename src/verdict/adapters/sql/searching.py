"""Searches for common words.

A filter's condition starts from the messages that hold its words, and so costs what they number. Where they are
many, it is quicker to take the traces that meet the rest of the filter, and test each for the words.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from verdict.adapters.sql.conditions import Sql, condition, lists_with, messages_holding, messages_with_words
from verdict.adapters.sql.database import Row, Transaction
from verdict.adapters.sql.messages import load_links
from verdict.domain.filters import Filter
from verdict.domain.paging import Cursor

# A text is common if more lists of messages than this have its words. No more traces than this are tested.
MANY = 10_000


class _Split(Struct, frozen=True):
    common: list[str]
    rest: Filter


async def quick_condition(tx: Transaction, tenant_id: str, where: Filter) -> Sql | None:
    """Selects what `condition` does. None if the filter has a common text, and little else to narrow it."""
    split = await _split(tx, tenant_id, where)
    rest = condition(tx.dialect, tenant_id, split.rest)
    if not split.common:
        return rest
    candidates = await tx.fetch(
        f"SELECT t.id, t.content_id FROM traces t WHERE {rest.text} LIMIT ?", *rest.params, MANY + 1
    )
    if len(candidates) > MANY:
        return None
    return Sql(
        "t.tenant_id = ? AND t.id IN ?", (tenant_id, await _holding(tx, tenant_id, candidates, split.common))
    )


async def newest_rows(
    tx: Transaction, tenant_id: str, where: Filter, count: int, after: Cursor | None
) -> list[int]:
    split = await _split(tx, tenant_id, where)
    found: list[int] = []
    tested = 0
    while split.common and tested < MANY:
        wanted = min(max(count, 2 * tested), MANY - tested)
        candidates = await _newest(tx, tenant_id, split.rest, wanted, after)
        found += await _holding(tx, tenant_id, candidates, split.common)
        if len(found) >= count or len(candidates) < wanted:
            return found[:count]
        tested += wanted
        row, _, started_at = candidates[-1]
        after = Cursor(started_at, row)
    return found + [row for row, _, _ in await _newest(tx, tenant_id, where, count - len(found), after)]


async def _newest(
    tx: Transaction, tenant_id: str, where: Filter, count: int, after: Cursor | None
) -> Sequence[Row]:
    matching = condition(tx.dialect, tenant_id, where)
    # The plus hides the time index, so that a search starts from its hits instead of passing every trace.
    time = "+t.started_at" if where.searches else "t.started_at"
    older = Sql(f"AND ({time}, t.id) < (?, ?)", (after.key, after.row)) if after else Sql("")
    return await tx.fetch(
        f"SELECT t.id, t.content_id, t.started_at FROM traces t WHERE {matching.text} {older.text} "
        f"ORDER BY {time} DESC, t.id DESC LIMIT ?",
        *(*matching.params, *older.params, count),
    )


async def _split(tx: Transaction, tenant_id: str, where: Filter) -> _Split:
    common = []
    for text in where.searches:
        lists = lists_with(tenant_id, messages_with_words(tx.dialect, tenant_id, text), MANY + 1)
        ((count,),) = await tx.fetch(f"SELECT COUNT(*) FROM ({lists.text}) lists", *lists.params)
        if count > MANY:
            common.append(text)
    return _Split(
        common, replace(where, searches=tuple(text for text in where.searches if text not in common))
    )


async def _holding(tx: Transaction, tenant_id: str, traces: Sequence[Row], texts: list[str]) -> list[int]:
    """Given each trace's `id` and `content_id`, the rows of those that hold every text."""
    links = await load_links(tx, tenant_id, (trace[1] for trace in traces if trace[1]))
    message_ids = list({message_id for _, message_id in links.values()})
    for text in texts:
        found = messages_holding(tx.dialect, tenant_id, text, message_ids)
        hits = {message_id for (message_id,) in await tx.fetch(found.text, *found.params)}
        lists: set[int] = set()
        # A link is numbered after its parent.
        for link_id, (parent_id, message_id) in sorted(links.items()):
            if message_id in hits or parent_id in lists:
                lists.add(link_id)
        traces = [trace for trace in traces if trace[1] in lists]
    return [trace[0] for trace in traces]
