"""Manual spans."""

from collections.abc import AsyncIterator, Sequence

from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.rows import RowCodec, upsert_sql
from verdict.adapters.sql.trace_rows import rows_by_trace_id
from verdict.domain.records import Outcome
from verdict.domain.span import SpanRecord, unlinked
from verdict.domain.trace import Trace
from verdict.domain.updates import updated_span

SPAN = RowCodec(SpanRecord)
_UPSERT = upsert_sql("spans", (*SPAN.columns, "import_id"), key=("tenant_id", "span_id"), keep=("import_id",))
_SELECT = f"SELECT {SPAN.select('s')} FROM spans s WHERE tenant_id = ?"


async def save_spans(
    tx: Transaction, tenant_id: str, spans: Sequence[SpanRecord], import_id: str | None = None
) -> list[Outcome]:
    rows = await tx.fetch(f"{_SELECT} AND span_id IN ?", tenant_id, [span.span_id for span in spans])
    known = {span.span_id: span for span in map(SPAN.record, rows)}
    latest = dict(known)
    for span in spans:
        latest[span.span_id] = updated_span(latest.get(span.span_id), span)
    traces = await rows_by_trace_id(
        tx, tenant_id, [span.trace_id for span in latest.values() if span.trace_id]
    )
    latest = {
        span_id: unlinked(span, "trace_not_found") if span.trace_id and span.trace_id not in traces else span
        for span_id, span in latest.items()
    }
    await tx.execute_many(_UPSERT, [(*SPAN.row(span), import_id) for span in latest.values()])
    return [
        Outcome.ALREADY_STORED if known.get(span.span_id) == latest[span.span_id] else Outcome.STORED
        for span in spans
    ]


class SqlSpanReads:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def of_trace(self, tenant_id: str, trace: Trace, limit: int) -> list[SpanRecord]:
        async with self._database.read() as tx:
            parent = await tx.fetch(f"{_SELECT} AND span_id = ?", tenant_id, trace.parent_span_id)
            linked = await tx.fetch(
                f"{_SELECT} AND trace_id = ? ORDER BY +started_at LIMIT ?", tenant_id, trace.trace_id, limit
            )
        spans = {span.span_id: span for span in map(SPAN.record, (*parent, *linked))}
        return sorted(spans.values(), key=lambda span: span.started_at)

    async def stream(self, tenant_id: str) -> AsyncIterator[list[SpanRecord]]:
        async with self._database.read() as tx:
            async for rows in tx.stream(f"{_SELECT} ORDER BY started_at, span_id", tenant_id):
                yield [SPAN.record(row) for row in rows]
