"""What is remembered of other tools' spans, so that their relatives can arrive later."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

import msgspec

from verdict.adapters.sql.database import RowCodec, Transaction, to_json, upsert_sql
from verdict.adapters.sql.ingest.records import RecordWriter
from verdict.adapters.sql.runs.repository import load_runs
from verdict.adapters.sql.scores.spans import adopt_span_scores
from verdict.adapters.sql.traces.filters import Sql
from verdict.adapters.sql.traces.rows import (
    SELECT_SPANS,
    SPAN,
    StoredTrace,
    rows_by_trace_id,
    select_traces,
    with_text,
)
from verdict.adapters.sql.traces.writes import remove_traces
from verdict.domain.ingest.spans.duplicates import REACH, slot, slots_of_lookalikes
from verdict.domain.ingest.spans.merge import SpanChanges
from verdict.domain.ingest.spans.model import PATIENCE, Bookmark, PendingContent, SpanNode, span_id_of
from verdict.domain.runs.model import AgentRunBundle
from verdict.domain.traces.model import SpanRecord, Trace
from verdict.domain.traces.retention import Deleted
from verdict.domain.values import to_micros

_EXPIRING = ("source_spans", "source_parcels")
_WAITING = "SELECT t.span FROM source_spans t WHERE t.received_at IS NOT NULL"
_NODE = RowCodec(SpanNode, without=("trace_id",))
_SELECT_NODES = f"""
    SELECT {_NODE.select("s")}, (SELECT trace_id FROM traces t WHERE t.tenant_id = s.tenant_id AND t.id = s.trace_row)
    FROM source_spans s WHERE s.tenant_id = ? AND
"""
_UPSERT_NODE = upsert_sql(
    "source_spans",
    ("tenant_id", *_NODE.columns, "slot", "trace_row", "received_at", "import_id"),
    key=("tenant_id", "span"),
    keep=("import_id",),
)
_UPSERT_PENDING = upsert_sql(
    "source_parcels",
    ("tenant_id", "span", "mark", "received_at", "parcel", "request", "import_id"),
    key=("tenant_id", "span", "mark"),
    keep=("import_id",),
)
_UPSERT_BOOKMARK = upsert_sql(
    "source_bookmarks", ("tenant_id", "reading", "place"), key=("tenant_id", "reading")
)


def waiting_before(tenant_id: str, cutoff: int) -> Sql:
    """The spans that are no calls, and the spans of waiting text, that are older than the cutoff."""
    return Sql(
        f"{_WAITING} AND t.tenant_id = ? AND t.started_at < ? "
        "UNION SELECT span FROM source_parcels WHERE tenant_id = ? AND received_at < ?",
        (tenant_id, cutoff) * 2,
    )


def waiting_of(whose: Sql) -> Sql:
    """Selects the waiting spans that meet `whose`, a condition on the tenant, the session and the user."""
    return Sql(f"{_WAITING} AND {whose.text}", whose.params)


async def forget_waiting(tx: Transaction, tenant_id: str, spans: list[int]) -> Deleted:
    """Deletes waiting spans and their text. The spans of calls are deleted with their traces instead."""
    for table in _EXPIRING:
        await tx.execute(
            f"DELETE FROM {table} WHERE tenant_id = ? AND span IN ? AND received_at IS NOT NULL",
            tenant_id,
            spans,
        )
    return Deleted()


class SqlSpanTransaction:
    """Implements `SpanTransaction`."""

    def __init__(self, writer: RecordWriter) -> None:
        self._writer, self._tx, self._tenant_id = writer, writer.tx, writer.tenant_id

    async def nodes(self, spans: Collection[int]) -> list[SpanNode]:
        return await self._select("span", spans)

    async def below(self, spans: Collection[int]) -> list[SpanNode]:
        return [*await self._select("parent", spans), *await self._select("head", spans)]

    async def possible_duplicates(self, calls: Sequence[SpanNode]) -> list[SpanNode]:
        if not calls:
            return []
        first, last = min(node.started_at for node in calls), max(node.last_seen_at for node in calls)
        start, end = to_micros(first), to_micros(last)
        reach = to_micros(first - REACH), to_micros(last + REACH)
        overlapping = "AND s.started_at <= ? AND COALESCE(s.ended_at, s.started_at) >= ?"
        responses = {node.response for node in calls if node.response}
        found = await self._select(
            "response", responses, f"AND s.started_at >= ? {overlapping}", reach[0], end, start
        )
        streams = {node.stream for node in calls if node.stream}
        found += await self._select("stream", streams, "AND s.started_at BETWEEN ? AND ?", *reach)
        slots: dict[int | None, set[int]] = defaultdict(set)
        for node in calls:
            slots[node.producer].update(slots_of_lookalikes(node))
        # Two ranges of the index step over the producer's own calls, which are usually all that there are.
        for producer, wanted in slots.items():
            for side in "<>":
                others = f"AND s.producer {side} ? {overlapping}"
                found += await self._select("slot", wanted, others, producer, end, start)
        return found

    async def parts_of(self, trace_ids: Collection[str]) -> list[SpanNode]:
        return await self._select("trace_row", (await self._rows(trace_ids)).values())

    async def pending(self, spans: Collection[int]) -> list[PendingContent]:
        rows = await self._tx.fetch(
            "SELECT parcel FROM source_parcels WHERE tenant_id = ? AND span IN ?",
            self._tenant_id,
            list(spans),
        )
        return [msgspec.json.decode(content, type=PendingContent) for (content,) in rows]

    async def traces(self, trace_ids: Collection[str]) -> dict[str, Trace]:
        if not trace_ids:
            return {}
        whole = await with_text(self._tx, self._tenant_id, await self._stored(trace_ids))
        return {trace.trace_id: trace for trace in whole}

    async def records(self, span_ids: Collection[str]) -> dict[str, SpanRecord]:
        rows = await self._tx.fetch(f"{SELECT_SPANS} AND span_id IN ?", self._tenant_id, list(span_ids))
        return {span.span_id: span for span in map(SPAN.record, rows)}

    async def runs(self, run_ids: Collection[str]) -> dict[str, AgentRunBundle]:
        found = await load_runs(self._tx, self._tenant_id, list(run_ids)) if run_ids else []
        return {each.bundle.run.run_id: each.bundle for each in found}

    async def save(self, changes: SpanChanges, now: datetime) -> None:
        tx, tenant_id, received_at = self._tx, self._tenant_id, to_micros(now)
        import_id = self._writer.import_id
        await tx.execute_many(
            "DELETE FROM agent_events WHERE tenant_id = ? AND run_id = ? AND event_id = ?",
            [
                (tenant_id, run_id, each)
                for run_id, events in changes.dropped_events.items()
                for each in events
            ],
        )
        await self._writer.save([*changes.traces, *changes.spans, *changes.runs])
        await tx.execute_many(
            "UPDATE spans SET parent_span_id = ?, parent_name = ?, session_id = COALESCE(?, session_id), "
            "user_id_hash = ? WHERE tenant_id = ? AND span_id = ?",
            [
                (
                    span.parent_span_id,
                    span.parent_name,
                    span.session_id,
                    span.user_id_hash,
                    tenant_id,
                    span.span_id,
                )
                for span in changes.placed
            ],
        )
        await adopt_span_scores(tx, tenant_id, changes.nodes, changes.dropped_traces)
        rows = await self._rows({node.trace_id for node in changes.nodes if node.trace_id})
        await tx.execute_many(
            _UPSERT_NODE,
            [
                (tenant_id, *_NODE.row(node), slot(node))
                + ((rows[node.trace_id], None) if node.trace_id else (None, received_at))
                + (import_id,)
                for node in changes.nodes
            ],
        )
        # Only now that their spans belong to other traces, which would otherwise be deleted with them.
        if changes.dropped_traces:
            await remove_traces(tx, tenant_id, await self._stored(changes.dropped_traces))
        if changes.delivered:
            delivered = "DELETE FROM source_parcels WHERE tenant_id = ? AND span IN ?"
            await tx.execute(delivered, tenant_id, changes.delivered)
        await tx.execute_many(
            _UPSERT_PENDING,
            [
                (tenant_id, each.span, each.mark, received_at, to_json(each), each.request, import_id)
                for each in changes.pending
            ],
        )
        await self._drop_bare_spans(to_micros(now - PATIENCE))
        for table in _EXPIRING:
            expired = f"DELETE FROM {table} WHERE tenant_id = ? AND received_at < ?"
            await tx.execute(expired, tenant_id, to_micros(now - PATIENCE))

    async def _drop_bare_spans(self, cutoff: int) -> None:
        """Deletes the spans that waited in vain for a call, such as those of health checks."""
        bare = await self._tx.fetch(
            "SELECT span FROM source_spans s WHERE tenant_id = ? AND received_at < ? AND kind = 'step' "
            "AND agent IS NULL AND NOT EXISTS "
            "(SELECT 1 FROM traces t WHERE t.tenant_id = s.tenant_id AND t.request_id = s.request_id)",
            *(self._tenant_id, cutoff),
        )
        await self._tx.execute_many(
            "DELETE FROM spans WHERE tenant_id = ? AND span_id = ?",
            [(self._tenant_id, span_id_of(span)) for (span,) in bare],
        )

    async def keep(self, bookmark: Bookmark) -> None:
        key = self._tenant_id, bookmark.reading
        if bookmark.place is None:
            await self._tx.execute("DELETE FROM source_bookmarks WHERE tenant_id = ? AND reading = ?", *key)
        else:
            await self._tx.execute(_UPSERT_BOOKMARK, *key, bookmark.place)

    async def _select(
        self, column: str, keys: Collection[int], more: str = "", *params: Any
    ) -> list[SpanNode]:
        if not keys:
            return []
        rows = await self._tx.fetch(
            f"{_SELECT_NODES} s.{column} IN ? {more}", self._tenant_id, list(keys), *params
        )
        return [_NODE.record(row, trace_id=row[-1]) for row in rows]

    async def _rows(self, trace_ids: Collection[str]) -> dict[str, int]:
        return await rows_by_trace_id(self._tx, self._tenant_id, list(trace_ids))

    async def _stored(self, trace_ids: Collection[str]) -> list[StoredTrace]:
        return await select_traces(
            self._tx, "t.trace_id IN ? AND t.tenant_id = ?", list(trace_ids), self._tenant_id
        )
