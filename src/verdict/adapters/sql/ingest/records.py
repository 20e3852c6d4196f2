"""Writing records of any kind."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from verdict.adapters.sql.database import Transaction
from verdict.adapters.sql.imports import note_import
from verdict.adapters.sql.runs.writes import save_runs
from verdict.adapters.sql.scores.spans import save_span_scores
from verdict.adapters.sql.scores.writes import save_judgments
from verdict.adapters.sql.traces.rows import Texts
from verdict.adapters.sql.traces.writes import save_spans, save_traces, stored_ids_of_rows
from verdict.domain.ingest.records import CheckedTrace, Import, Outcome, Prepared
from verdict.domain.ports.prices import Prices
from verdict.domain.runs.model import AgentRunBundle
from verdict.domain.scores.model import Judgment, of_trace
from verdict.domain.scores.score import Score
from verdict.domain.traces.model import SpanRecord

# Traces come first, since the others refer to them.
SAVING_ORDER = (CheckedTrace, Judgment, SpanRecord, AgentRunBundle, Score)


class RecordWriter(msgspec.Struct, frozen=True):
    """Writes records in the caller's transaction, so that they commit with its own rows, such as a receipt."""

    tx: Transaction
    tenant_id: str
    texts: Texts
    prices: Prices
    origin: Import | None = None

    @property
    def import_id(self) -> str | None:
        return self.origin.import_id if self.origin else None

    async def save(self, records: Sequence[Prepared]) -> list[Outcome]:
        if self.origin:
            await note_import(self.tx, self.tenant_id, self.origin)
        savers: dict[type, Callable[..., Awaitable[list[Outcome]]]] = {
            CheckedTrace: partial(save_traces, prices=self.prices, texts=self.texts),
            Judgment: save_judgments,
            SpanRecord: partial(save_spans, texts=self.texts),
            AgentRunBundle: save_runs,
            Score: save_span_scores,
        }
        outcomes: dict[type, Iterator[Outcome]] = {}
        for kind in SAVING_ORDER:
            if same := [record for record in records if type(record) is kind]:
                outcomes[kind] = iter(
                    await savers[kind](self.tx, self.tenant_id, same, import_id=self.import_id)
                )
        return [next(outcomes[type(record)]) for record in records]


async def under_stored_ids(tx: Transaction, tenant_id: str, records: Sequence[Prepared]) -> list[Prepared]:
    """A table's rows and their scores, under the IDs that their calls already have."""
    traces = [record for record in records if isinstance(record, CheckedTrace)]
    stored_ids = await stored_ids_of_rows(tx, tenant_id, traces)
    moved = {
        old: new for each, new in zip(traces, stored_ids, strict=True) if (old := each.trace.trace_id) != new
    }

    def renamed(record: Prepared) -> Prepared:
        if isinstance(record, CheckedTrace) and record.trace.trace_id in moved:
            return replace(record, trace=replace(record.trace, trace_id=moved[record.trace.trace_id]))
        if isinstance(record, Judgment) and record.trace_id in moved:
            return of_trace(record, moved[record.trace_id])
        if isinstance(record, Score) and record.trace_id in moved:
            return replace(record, trace_id=moved[record.trace_id])
        return record

    return list(map(renamed, records))
