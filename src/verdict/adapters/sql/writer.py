"""Commits a mixed batch of records in one transaction."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial

from msgspec.structs import replace

from verdict.adapters.prices import PriceTable
from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.imports import note_import
from verdict.adapters.sql.judgments import save_judgments
from verdict.adapters.sql.run_writes import save_runs
from verdict.adapters.sql.spans import save_spans
from verdict.adapters.sql.trace_rows import select_traces
from verdict.adapters.sql.trace_writes import rederived, replace_facts, save_traces, stored_ids_of_rows
from verdict.domain.agent_run import AgentRunBundle
from verdict.domain.judgment import Judgment, of_trace
from verdict.domain.ports.records import Prices
from verdict.domain.records import CheckedTrace, Import, Outcome, Prepared
from verdict.domain.span import SpanRecord
from verdict.domain.trace import Trace

_LIST_PRICES = PriceTable()
_RECOMPUTED_AT_ONCE = 100


class SqlRecordWriter:
    """`prices` are for a call that can only be priced once it is merged. `origin` marks the records that are new."""

    def __init__(
        self, database: Database, prices: Prices = _LIST_PRICES, origin: Import | None = None
    ) -> None:
        self._database = database
        self._prices = prices
        self._origin = origin

    async def write(self, tenant_id: str, records: Sequence[Prepared]) -> list[Outcome]:
        async with self._database.write(tenant_id) as tx:
            return await save_records(tx, tenant_id, records, self._prices, self._origin)

    async def recompute(
        self, tenant_id: str, derive: Callable[[Trace], CheckedTrace]
    ) -> AsyncIterator[list[tuple[CheckedTrace, CheckedTrace]]]:
        after = -1
        while True:
            async with self._database.read() as tx:
                following = "t.tenant_id = ? AND t.id > ? ORDER BY t.id LIMIT ?"
                traces = await select_traces(tx, following, tenant_id, after, _RECOMPUTED_AT_ONCE)
                pairs = await rederived(tx, tenant_id, traces, derive)
            if not pairs:
                return
            if stale := [old.id for old, new in pairs if new != old]:
                # Read again under the lock, since another writer may have changed or deleted them.
                async with self._database.write(tenant_id) as tx:
                    current = await select_traces(tx, "t.tenant_id = ? AND t.id IN ?", tenant_id, stale)
                    await replace_facts(tx, tenant_id, await rederived(tx, tenant_id, current, derive))
            yield [(old.facts, new.facts) for old, new in pairs]
            after = traces[-1].id


async def save_records(
    tx: Transaction,
    tenant_id: str,
    records: Sequence[Prepared],
    prices: Prices = _LIST_PRICES,
    origin: Import | None = None,
) -> list[Outcome]:
    """For a write that must commit together with rows of its own, such as a receipt."""
    if origin:
        await note_import(tx, tenant_id, origin)
    records = await _under_stored_ids(tx, tenant_id, records)
    # Traces come first, since the others refer to them.
    savers: dict[type, Callable[..., Awaitable[list[Outcome]]]] = {
        CheckedTrace: partial(save_traces, prices=prices),
        Judgment: save_judgments,
        SpanRecord: save_spans,
        AgentRunBundle: save_runs,
    }
    outcomes = {}
    for kind, save in savers.items():
        if same := [record for record in records if type(record) is kind]:
            outcomes[kind] = iter(await save(tx, tenant_id, same, import_id=origin and origin.import_id))
    return [next(outcomes[type(record)]) for record in records]


async def _under_stored_ids(tx: Transaction, tenant_id: str, records: Sequence[Prepared]) -> list[Prepared]:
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
        return record

    return list(map(renamed, records))
