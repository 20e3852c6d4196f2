"""Reading traces and spans: lists, counts, searches and facets. Text is read only for the rows returned.

A search normally starts from the messages that contain its words. For a common word it is quicker to take the traces
that meet the rest of the filter, and test each of them.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from itertools import product
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from verdict.adapters.sql.aggregates.sums import CALL_SUMS, TOTAL_SUMS, usage_sums
from verdict.adapters.sql.clusters.labels import registry_labels
from verdict.adapters.sql.database import Database, Row, Transaction, fetch_value
from verdict.adapters.sql.prompts.finding import find_if_named, find_versions, reading
from verdict.adapters.sql.scores.counts import count_scored
from verdict.adapters.sql.scores.filters import check_filter
from verdict.adapters.sql.scores.table import CALL_COLUMNS
from verdict.adapters.sql.traces.filters import (
    ROLLED_UP,
    Sql,
    condition,
    field_sql,
    lists_with,
    messages_holding,
    messages_with_words,
    rollup_condition,
    score_values,
    series_named,
)
from verdict.adapters.sql.traces.messages import list_sizes, load_links, load_messages
from verdict.adapters.sql.traces.requests import RequestReads
from verdict.adapters.sql.traces.rows import (
    SELECT_SPANS,
    SPAN,
    StoredTrace,
    select_traces,
    traces_at,
    with_text,
)
from verdict.domain.aggregates import UsageSums
from verdict.domain.paging import Cursor, Page, batched
from verdict.domain.ports.traces import PREVIEW_CHARACTERS, ObservedSource, ObservedSources, TraceRow
from verdict.domain.traces.facets import COUNTED_MATCHES, LABEL_FIELDS, STATE_FIELDS, FacetCounts
from verdict.domain.traces.filters import ROWS_FIELD, SCORE_PREFIX, TAG_PREFIX, Filter, Term
from verdict.domain.traces.messages import message_text
from verdict.domain.traces.model import SOURCE_TAG, RegistryLabel, SpanRecord, Trace, labelled
from verdict.domain.values import from_micros, to_micros

# A text is common if more lists of messages than this have its words. No more traces than this are tested.
MANY = 10_000

_FACET_FIELDS = (*STATE_FIELDS, *LABEL_FIELDS)
_ROLLED_UP = [field for field in LABEL_FIELDS if field in ROLLED_UP]

# Limited, since whoever sends a record may name any source.
_LARGEST = "GROUP BY 1 ORDER BY 2 DESC, 3 LIMIT 50"
_RUN_SOURCES = f"""
    SELECT s.source_kind, COUNT(*), MIN(r.started_at), MAX(r.started_at) FROM agent_runs r
    JOIN source_sessions s ON s.tenant_id = r.tenant_id AND s.source_session_id = r.source_session_id
    WHERE r.tenant_id = ? {_LARGEST}
"""
# Each of these reads one end of a primary key.
_OUTER_TENANTS = " UNION ".join(
    f"SELECT {end}(tenant_id) FROM {table}"
    for table in ("traces", "spans", "agent_runs", "service_states")
    for end in ("MIN", "MAX")
)

_BATCH = 200
# Each call of a conversation repeats its history, so a batch of them can be far larger than the store.
_BATCH_BYTES = 8 * 2**20
_COUNTED = "COUNT(*) FROM traces t"
_SUMMED = f"{CALL_SUMS} FROM traces t"


class _Split(Struct, frozen=True):
    """A filter's search texts that are too `common` to start from, and the `rest` of it."""

    common: list[str]
    rest: Filter


class SqlTraceRepository(RequestReads):
    """Implements `TraceRepository`."""

    async def page(self, tenant_id: str, where: Filter, size: int, after: Cursor | None) -> Page[TraceRow]:
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where)
            rows = await _newest_rows(tx, tenant_id, where, size + 1, after)
            shown = await traces_at(tx, tenant_id, rows[:size], "ORDER BY +t.started_at DESC, t.id DESC")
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
        if (scored := await count_scored(self._database, tenant_id, where)) is not None:
            return scored
        async with reading(self._database, tenant_id, where) as tx:
            return await _total(tx, _COUNTED, condition(tx.dialect, tenant_id, where))

    async def quick_count(self, tenant_id: str, where: Filter) -> int | None:
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where)
            if rolled_up := rollup_condition(tenant_id, where):
                return await _total(tx, "SUM(t.calls) FROM daily_totals t", rolled_up)
            if sums := await _hourly_usage(tx, tenant_id, where):
                return sums.calls
            matching = await _quick_condition(tx, tenant_id, where)
            return await _total(tx, _COUNTED, matching) if matching else None

    async def quick_usage(self, tenant_id: str, where: Filter) -> UsageSums | None:
        async with reading(self._database, tenant_id, where) as tx:
            if matching := rollup_condition(tenant_id, where):
                return await _usage(tx, f"{TOTAL_SUMS} FROM daily_totals t", matching)
            if sums := await _hourly_usage(tx, tenant_id, where):
                return sums
            matching = await _quick_condition(tx, tenant_id, where)
            return await _usage(tx, _SUMMED, matching) if matching else None

    async def facet_counts(self, tenant_id: str, where: Filter, matches: int | None) -> FacetCounts:
        """Each count is exact or absent, and the cost does not grow with the number of matches."""
        await find_if_named(self._database, tenant_id, where)
        async with self._database.read() as tx:
            are_few = matches is not None and matches <= COUNTED_MATCHES
            if are_few and (found := await _from_traces(tx, tenant_id, where)) is not None:
                return found
            if matching := rollup_condition(tenant_id, where):
                return await _from_rollups(tx, matching)
            everything = await _from_rollups(tx, Sql("t.tenant_id = ?", (tenant_id,)))
        return {field: dict.fromkeys(everything[field]) for field in _ROLLED_UP}

    async def by_id(self, tenant_id: str, trace_ids: Sequence[str]) -> dict[str, Trace]:
        async with self._database.read() as tx:
            found = await select_traces(tx, "t.trace_id IN ? AND t.tenant_id = ?", list(trace_ids), tenant_id)
            return {trace.trace_id: trace for trace in await with_text(tx, tenant_id, found)}

    async def stream(self, tenant_id: str, where: Filter) -> AsyncIterator[list[Trace]]:
        await find_versions(self._database, tenant_id)
        async for tx, rows in matching_rows(self._database, tenant_id, where):
            found = await traces_at(tx, tenant_id, rows, "ORDER BY t.id")
            for batch in await _small_batches(tx, tenant_id, found):
                yield await with_text(tx, tenant_id, batch)

    async def spans_of(self, tenant_id: str, trace: Trace, limit: int) -> list[SpanRecord]:
        async with self._database.read() as tx:
            parent = await tx.fetch(f"{SELECT_SPANS} AND span_id = ?", tenant_id, trace.parent_span_id)
            oldest = f"{SELECT_SPANS} AND trace_id = ? ORDER BY +started_at LIMIT ?"
            linked = await tx.fetch(oldest, tenant_id, trace.trace_id, limit)
        spans = {span.span_id: span for span in map(SPAN.record, (*parent, *linked))}
        return sorted(spans.values(), key=lambda span: span.started_at)

    async def stream_spans(self, tenant_id: str) -> AsyncIterator[list[SpanRecord]]:
        async with self._database.read() as tx:
            async for rows in tx.stream(f"{SELECT_SPANS} ORDER BY started_at, span_id", tenant_id):
                yield [SPAN.record(row) for row in rows]

    async def sources(self, tenant_id: str) -> ObservedSources:
        source = field_sql(self._database.dialect, TAG_PREFIX + SOURCE_TAG)
        # The range on `id` keeps SQLite in the table's own order.
        traces = f"""
            SELECT {source.text}, COUNT(*), MIN(t.started_at), MAX(t.started_at) FROM traces t
            WHERE t.tenant_id = ? AND t.id >= 0 {_LARGEST}
        """
        async with self._database.read() as tx:
            return ObservedSources(
                _sources(await tx.fetch(traces, *source.params, tenant_id)),
                _sources(await tx.fetch(_RUN_SOURCES, tenant_id)),
            )

    async def has_several_tenants(self) -> bool:
        async with self._database.read() as tx:
            return sum(tenant_id is not None for (tenant_id,) in await tx.fetch(_OUTER_TENANTS)) > 1


async def matching_rows(
    database: Database, tenant_id: str, where: Filter
) -> AsyncIterator[tuple[Transaction, list[int]]]:
    """The row numbers of the matching traces in ascending batches, all from one snapshot."""
    matching = condition(database.dialect, tenant_id, where)
    async with reading(database, tenant_id, where) as tx:
        await check_filter(tx, tenant_id, where)
        async for rows in tx.stream(
            f"SELECT t.id FROM traces t WHERE {matching.text} ORDER BY t.id", *matching.params
        ):
            for batch in batched([row_id for (row_id,) in rows], _BATCH):
                yield tx, batch


async def _hourly_usage(tx: Transaction, tenant_id: str, where: Filter) -> UsageSums | None:
    """None if no stored hour can say. A list must not wait for hours to be added up, so it takes those that are."""
    # The SDK loads this module, and must not load numpy.
    from verdict.adapters.sql.aggregates.hours import StoredHours, sources

    found = await sources(tx, tenant_id, where)
    if found == [where]:
        return None
    parts = []
    for source in found:
        if isinstance(source, StoredHours):
            parts += [sums for _, sums in await asyncio.to_thread(source.usage, ())]
        else:
            parts.append(await _usage(tx, _SUMMED, condition(tx.dialect, tenant_id, source)))
    return UsageSums.of(parts)


async def _quick_condition(tx: Transaction, tenant_id: str, where: Filter) -> Sql | None:
    """A quicker equivalent of `condition`, or None if the filter has a common word and little else."""
    split = await _split(tx, tenant_id, where, MANY)
    rest = condition(tx.dialect, tenant_id, split.rest)
    others = tuple(term for term in split.rest.terms if not term.field.startswith(SCORE_PREFIX))
    if others != split.rest.terms:
        tested = condition(tx.dialect, tenant_id, replace(split.rest, terms=others))
        if await tx.fetch(
            f"SELECT 1 FROM traces t WHERE {tested.text} LIMIT 1 OFFSET ?", *tested.params, MANY
        ):
            return None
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


async def _newest_rows(
    tx: Transaction, tenant_id: str, where: Filter, count: int, after: Cursor | None
) -> list[int]:
    # Passing the newest calls soon fills a page, unless the score is rare.
    split = await _split(tx, tenant_id, where, MANY // 10)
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
    where = replace(where, terms=split.rest.terms)
    async for period in _periods(tx, tenant_id, where, count, after):
        found += [row for row, _, _ in await _newest(tx, tenant_id, period, count - len(found), after)]
        if len(found) == count:
            break
    return found


async def _periods(
    tx: Transaction, tenant_id: str, where: Filter, wanted: int, after: Cursor | None = None
) -> AsyncIterator[Filter]:
    """Newest first. Without them, a filter for an old release would pass every newer call."""
    if where.searches or all(term.field in ("workload", "started_at") for term in where.terms):
        yield where
        return
    from verdict.adapters.sql.aggregates.hours import periods

    older = where & Filter((Term("started_at", "<=", (after.key,)),)) if after else where
    async for period in periods(tx, tenant_id, older, "DESC", wanted):
        yield where if period is older else period


async def _newest(
    tx: Transaction, tenant_id: str, where: Filter, count: int, after: Cursor | None
) -> Sequence[Row]:
    matching = condition(tx.dialect, tenant_id, where)
    # The plus hides the time index, so that a search starts from its hits instead of passing every trace.
    time = (
        "+t.started_at"
        if where.searches or any(each.field == ROWS_FIELD for each in where.terms)
        else "t.started_at"
    )
    older = Sql(f"AND ({time}, t.id) < (?, ?)", (after.key, after.row)) if after else Sql("")
    return await tx.fetch(
        f"SELECT t.id, t.content_id, t.started_at FROM traces t WHERE {matching.text} {older.text} "
        f"ORDER BY {time} DESC, t.id DESC LIMIT ?",
        *(*matching.params, *older.params, count),
    )


async def _split(tx: Transaction, tenant_id: str, where: Filter, most_scores: int) -> _Split:
    common = []
    for text in where.searches:
        lists = lists_with(tenant_id, messages_with_words(tx.dialect, tenant_id, text), MANY + 1)
        ((count,),) = await tx.fetch(f"SELECT COUNT(*) FROM ({lists.text}) lists", *lists.params)
        if count > MANY:
            common.append(text)
    return _Split(
        common,
        Filter(
            tuple([await _from_scores(tx, tenant_id, term, most_scores) or term for term in where.terms]),
            tuple(text for text in where.searches if text not in common),
        ),
    )


async def _from_scores(tx: Transaction, tenant_id: str, term: Term, most: int) -> Term | None:
    """A term about a score that at most `most` targets have, as the rows of those calls."""
    if not term.field.startswith(SCORE_PREFIX) or term.operator == "!=" or None in term.values:
        return None
    series = series_named(tenant_id, term)
    keys = [key for (key,) in await tx.fetch(series.text, *series.params)]
    found: list[Row] = []
    # A key at a time, since with a list of them SQLite would not look the values up in the index.
    for key, values in product(keys, score_values(term)):
        matching = f"FROM scores o WHERE o.tenant_id = ? AND o.series = ? AND {values.text}"
        params = tenant_id, key, *values.params
        if await tx.fetch(f"SELECT 1 {matching} LIMIT 1 OFFSET ?", *params, most):
            return None
        found += await tx.fetch(f"SELECT o.target, o.target_id {matching}", *params)
    rows: list[Row] = []
    for target, column in CALL_COLUMNS.items():
        query = f"SELECT id FROM traces WHERE {column} IN ? AND tenant_id = ? LIMIT ?"
        rows += await tx.fetch(query, [each for kind, each in found if kind == target], tenant_id, MANY + 1)
    return Term(ROWS_FIELD, "=", tuple(row for (row,) in rows)) if len(rows) <= MANY else None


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


async def _from_traces(tx: Transaction, tenant_id: str, where: Filter) -> FacetCounts | None:
    columns = Sql.join(", ", [field_sql(tx.dialect, field) for field in _FACET_FIELDS])
    rows: list[Row] = []
    async for period in _periods(tx, tenant_id, where, 0):
        if not (matching := await _quick_condition(tx, tenant_id, period)):
            return None
        rows += await tx.fetch(
            f"SELECT {columns.text} FROM traces t WHERE {matching.text}", *columns.params, *matching.params
        )
    return {field: Counter(row[at] for row in rows) for at, field in enumerate(_FACET_FIELDS)}


async def _from_rollups(tx: Transaction, matching: Sql) -> FacetCounts:
    columns = ", ".join(ROLLED_UP[field] for field in _ROLLED_UP)
    rows = await tx.fetch(
        f"SELECT SUM(t.calls), SUM(t.ended_calls), SUM(t.failed_calls), {columns} "
        f"FROM daily_totals t WHERE {matching.text} GROUP BY {columns}",
        *matching.params,
    )
    counts: dict[str, Counter[Any]] = {field: Counter() for field in ("provider_error", *_ROLLED_UP)}
    for calls, ended, failed, *labels in rows:
        counts["provider_error"].update({1: int(failed), 0: int(ended - failed), None: int(calls - ended)})
        for field, label in zip(_ROLLED_UP, labels, strict=True):
            counts[field][label] += int(calls)
    return counts


def _sources(rows: Sequence[Row]) -> list[ObservedSource]:
    return [
        ObservedSource(name, count, from_micros(first), from_micros(last))
        for name, count, first, last in rows
    ]


async def _small_batches(
    tx: Transaction, tenant_id: str, traces: list[StoredTrace]
) -> list[list[StoredTrace]]:
    sizes = await list_sizes(tx, tenant_id, filter(None, (each.pointers.content_id for each in traces)))
    return batched(traces, _BATCH_BYTES, lambda each: sizes.get(each.pointers.content_id or 0, 0))


async def _total(tx: Transaction, counted: str, matching: Sql) -> int:
    return int(await fetch_value(tx, f"SELECT {counted} WHERE {matching.text}", *matching.params) or 0)


async def _usage(tx: Transaction, summed: str, matching: Sql) -> UsageSums:
    return usage_sums((await tx.fetch(f"SELECT {summed} WHERE {matching.text}", *matching.params))[0])


def _row(stored: StoredTrace, messages: dict[int, Any], label: RegistryLabel | None) -> TraceRow:
    question, answer = (
        None if at is None else _preview(messages[at])
        for at in (stored.pointers.question_id, stored.pointers.answer_id)
    )
    return TraceRow(labelled(stored.facts.trace, label), stored.facts.checks, question, answer)


def _preview(message: Any) -> str:
    match message:
        case {"tool_calls": list(calls), **rest} if not rest:
            names = ", ".join(f"{call.get('name')}(…)" for call in calls if isinstance(call, dict))
            return names[:PREVIEW_CHARACTERS]
    return message_text(message)[:PREVIEW_CHARACTERS]
