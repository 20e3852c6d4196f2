"""Lists, counts and whole traces. Text is read only for the rows that are returned."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from verdict.adapters.sql.clusters.labels import registry_labels
from verdict.adapters.sql.conditions import Sql, condition
from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.facets import facet_counts
from verdict.adapters.sql.messages import list_sizes, load_messages
from verdict.adapters.sql.rollup_filters import rollup_condition
from verdict.adapters.sql.searching import newest_rows, quick_condition
from verdict.adapters.sql.trace_rows import StoredTrace, select_traces, with_text
from verdict.domain.facets import Counts
from verdict.domain.filters import Filter
from verdict.domain.messages import message_text
from verdict.domain.paging import Cursor, Page
from verdict.domain.ports.traces import PREVIEW_CHARACTERS, TraceRow
from verdict.domain.times import to_micros
from verdict.domain.trace import RegistryLabel, Trace, labelled

_BATCH = 200
# Each call of a conversation repeats its history, so a batch of them can be far larger than the store.
_BATCH_BYTES = 8 * 2**20
_COUNTED = "COUNT(*) FROM traces t"


class SqlTraceReads:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def page(self, tenant_id: str, where: Filter, size: int, after: Cursor | None) -> Page[TraceRow]:
        async with self._database.read() as tx:
            rows = await newest_rows(tx, tenant_id, where, size + 1, after)
            shown = await select_traces(
                tx,
                "t.tenant_id = ? AND t.id IN ? ORDER BY +t.started_at DESC, t.id DESC",
                tenant_id,
                rows[:size],
            )
            previewed = [
                at for each in shown for at in (each.pointers.question_id, each.pointers.answer_id) if at
            ]
            messages = await load_messages(tx, tenant_id, previewed)
            labels = await registry_labels(tx, tenant_id, [each.id for each in shown])
        return Page(
            items=[_row(each, messages, labels.get(each.id)) for each in shown],
            cursors=[Cursor(to_micros(each.facts.trace.started_at), each.id) for each in shown],
            has_more=len(rows) > size,
        )

    async def count(self, tenant_id: str, where: Filter) -> int:
        if (quick := await self.quick_count(tenant_id, where)) is not None:
            return quick
        async with self._database.read() as tx:
            return await _total(tx, _COUNTED, condition(tx.dialect, tenant_id, where))

    async def quick_count(self, tenant_id: str, where: Filter) -> int | None:
        async with self._database.read() as tx:
            if rolled_up := rollup_condition(tenant_id, where):
                return await _total(tx, "SUM(t.calls) FROM daily_totals t", rolled_up)
            matching = await quick_condition(tx, tenant_id, where)
            return await _total(tx, _COUNTED, matching) if matching else None

    async def facet_counts(self, tenant_id: str, where: Filter, matches: int | None) -> Counts:
        return await facet_counts(self._database, tenant_id, where, matches)

    async def by_id(self, tenant_id: str, trace_ids: Sequence[str]) -> dict[str, Trace]:
        async with self._database.read() as tx:
            found = await select_traces(tx, "t.trace_id IN ? AND t.tenant_id = ?", list(trace_ids), tenant_id)
            return {trace.trace_id: trace for trace in await with_text(tx, tenant_id, found)}

    async def stream(self, tenant_id: str, where: Filter) -> AsyncIterator[list[Trace]]:
        async for tx, rows in matching_rows(self._database, tenant_id, where):
            found = await select_traces(tx, "t.tenant_id = ? AND t.id IN ? ORDER BY t.id", tenant_id, rows)
            sizes = await list_sizes(
                tx, tenant_id, filter(None, (each.pointers.content_id for each in found))
            )
            for batch in _small_batches(found, sizes):
                yield await with_text(tx, tenant_id, batch)


async def matching_rows(
    database: Database, tenant_id: str, where: Filter
) -> AsyncIterator[tuple[Transaction, list[int]]]:
    """The row numbers of the matching traces in ascending batches, all from one snapshot."""
    matching = condition(database.dialect, tenant_id, where)
    async with database.read() as tx:
        async for rows in tx.stream(
            f"SELECT t.id FROM traces t WHERE {matching.text} ORDER BY t.id", *matching.params
        ):
            for start in range(0, len(rows), _BATCH):
                yield tx, [row_id for (row_id,) in rows[start : start + _BATCH]]


def _small_batches(traces: list[StoredTrace], sizes: dict[int, int]) -> list[list[StoredTrace]]:
    batches: list[list[StoredTrace]] = []
    room = -1
    for each in traces:
        size = sizes.get(each.pointers.content_id or 0, 0)
        if size > room:
            batches.append([])
            room = _BATCH_BYTES
        batches[-1].append(each)
        room -= size
    return batches


async def _total(tx: Transaction, counted: str, matching: Sql) -> int:
    ((total,),) = await tx.fetch(f"SELECT {counted} WHERE {matching.text}", *matching.params)
    return int(total or 0)


def _row(stored: StoredTrace, messages: dict[int, Any], label: RegistryLabel | None) -> TraceRow:
    question, answer = (
        None if at is None else _preview(messages[at])
        for at in (stored.pointers.question_id, stored.pointers.answer_id)
    )
    return TraceRow(labelled(stored.facts.trace, label), stored.facts.checks, question, answer)


def _preview(message: Any) -> str:
    match message:
        case {"tool_calls": list(calls), **rest} if not rest:
            return ", ".join(f"{call.get('name')}(…)" for call in calls if isinstance(call, dict))[
                :PREVIEW_CHARACTERS
            ]
    return message_text(message)[:PREVIEW_CHARACTERS]
