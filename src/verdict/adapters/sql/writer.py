"""Commits a mixed batch of records in one transaction."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.judgments import save_judgments
from verdict.adapters.sql.run_writes import save_runs
from verdict.adapters.sql.spans import save_spans
from verdict.adapters.sql.trace_writes import save_traces
from verdict.domain.agent_run import AgentRunBundle
from verdict.domain.judgment import Judgment
from verdict.domain.records import CheckedTrace, Outcome, Prepared
from verdict.domain.span import SpanRecord

# Traces come first, since the others refer to them.
_SAVERS: dict[type, Callable[[Transaction, str, Sequence[Any]], Awaitable[list[Outcome]]]] = {
    CheckedTrace: save_traces,
    Judgment: save_judgments,
    SpanRecord: save_spans,
    AgentRunBundle: save_runs,
}


class SqlRecordWriter:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def write(self, tenant_id: str, records: Sequence[Prepared]) -> list[Outcome]:
        async with self._database.write(tenant_id) as tx:
            return await save_records(tx, tenant_id, records)


async def save_records(tx: Transaction, tenant_id: str, records: Sequence[Prepared]) -> list[Outcome]:
    """For a write that must commit together with rows of its own, such as a receipt."""
    outcomes = {}
    for kind, save in _SAVERS.items():
        if same := [record for record in records if type(record) is kind]:
            outcomes[kind] = iter(await save(tx, tenant_id, same))
    return [next(outcomes[type(record)]) for record in records]
