"""Cohorts' facts, streamed from the narrow columns straight into arrays."""

import asyncio
from collections.abc import Sequence

import msgspec
import numpy as np

from verdict.adapters.sql.conditions import Sql, condition, field_sql
from verdict.adapters.sql.database import STREAM_ROWS, Database, Row
from verdict.domain.cohorts.facts import Facts, FactsBuilder, Ints
from verdict.domain.cohorts.metrics import FACT_COLUMNS
from verdict.domain.cohorts.traits import TRACE_TRAITS, Traits, TraitsBuilder
from verdict.domain.cohorts.verdicts import STATES, Verdicts
from verdict.domain.filters import Filter

_NUMBERS = Sql(", ".join(f"t.{column}" for column in ("id", "started_at", "unit", *FACT_COLUMNS)))
_STATE = (
    "CASE verdict " + " ".join(f"WHEN '{state}' THEN {code}" for code, state in enumerate(STATES)) + " END"
)


class SqlFactReads:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def facts(self, tenant_id: str, where: Filter, labels: Sequence[str] = ()) -> Facts:
        dialect = self._database.dialect
        columns = Sql.join(", ", [_NUMBERS, *(field_sql(dialect, label) for label in labels)])
        matching = condition(dialect, tenant_id, where)
        builder = FactsBuilder(FACT_COLUMNS, labels)
        async with self._database.read() as tx:
            query = f"SELECT {columns.text} FROM traces t WHERE {matching.text}"
            async for rows in tx.stream(query, *columns.params, *matching.params):
                await asyncio.to_thread(builder.add, rows)
        return builder.build()

    async def traits(self, tenant_id: str, rows: Ints) -> Traits:
        fields = Sql.join(", ", [field_sql(self._database.dialect, field) for field in TRACE_TRAITS])
        builder = TraitsBuilder()
        async with self._database.read() as tx:
            for start in range(0, len(rows), STREAM_ROWS):
                found = await tx.fetch(
                    f"""
                    SELECT t.id, t.trace_id, t.tags, {fields.text} FROM traces t
                    WHERE t.tenant_id = ? AND t.id IN ?
                    """,
                    *(*fields.params, tenant_id, rows[start : start + STREAM_ROWS].tolist()),
                )
                await asyncio.to_thread(_add_traces, builder, found)
        return await asyncio.to_thread(builder.build)

    async def verdicts(self, tenant_id: str, fingerprint: str, dimension: str, *, top_ups: bool) -> Verdicts:
        batches = [np.empty((0, 2), np.int64)]
        async with self._database.read() as tx:
            async for rows in tx.stream(
                f"""
                SELECT trace_row, {_STATE} FROM verdicts
                WHERE tenant_id = ? AND evaluator_fingerprint = ? AND dimension = ? AND top_up <= ?
                ORDER BY trace_row
                """,
                *(tenant_id, fingerprint, dimension, int(top_ups)),
            ):
                batches.append(np.array([tuple(row) for row in rows], np.int64))
        table = np.concatenate(batches)
        return Verdicts(dimension, table[:, 0], table[:, 1].astype(np.int8))


def _add_traces(builder: TraitsBuilder, found: Sequence[Row]) -> None:
    for row, trace_id, tags, *values in found:
        builder.add(row, trace_id, zip(TRACE_TRAITS, values, strict=True), msgspec.json.decode(tags))
