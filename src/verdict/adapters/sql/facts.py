"""Cohorts' facts, streamed from the narrow columns straight into arrays."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
import numpy as np

from verdict.adapters.sql.conditions import Sql, condition, field_sql
from verdict.adapters.sql.database import STREAM_ROWS, Database, Row
from verdict.adapters.sql.run_facts import FIRST_CALL, RunFactsBuilder, run_field_sql, runs_query
from verdict.domain.cohorts.facts import Facts, FactsBuilder, Ints
from verdict.domain.cohorts.metrics import FACT_COLUMNS
from verdict.domain.cohorts.traits import RUN_TRAITS, TRACE_TRAITS, Traits, TraitsBuilder
from verdict.domain.cohorts.verdicts import STATES, Verdicts
from verdict.domain.filters import Filter
from verdict.domain.ids import stable_id
from verdict.domain.ports.facts import Stretch

_NUMBERS = Sql(", ".join(f"t.{column}" for column in ("id", "started_at", "unit", *FACT_COLUMNS)))
_STATE = (
    "CASE verdict " + " ".join(f"WHEN '{state}' THEN {code}" for code, state in enumerate(STATES)) + " END"
)


class SqlFactReads:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._dialect = database.dialect

    async def facts(
        self, tenant_id: str, where: Filter, labels: Sequence[str] = (), stretch: Stretch | None = None
    ) -> Facts:
        columns = Sql.join(", ", [_NUMBERS, *(field_sql(self._dialect, label) for label in labels)])
        matching = condition(self._dialect, tenant_id, where)
        query = Sql.join(" ", [Sql("SELECT"), columns, Sql("FROM traces t WHERE"), matching])
        builder = FactsBuilder(FACT_COLUMNS, labels)
        await self._feed(builder.add, _within(query, "t.id", stretch))
        return builder.build()

    async def run_facts(
        self, tenant_id: str, where: Filter, labels: Sequence[str] = (), stretch: Stretch | None = None
    ) -> tuple[Facts, Ints]:
        builder = RunFactsBuilder(labels)
        query = runs_query(self._dialect, tenant_id, where, labels)
        await self._feed(builder.add, _within(query, "r.revision", stretch))
        return builder.build()

    async def last_position(self, tenant_id: str) -> int:
        async with self._database.read() as tx:
            (last,) = await tx.fetch(
                """
                SELECT (SELECT MAX(id) FROM traces WHERE tenant_id = ?),
                    (SELECT MAX(revision) FROM agent_runs WHERE tenant_id = ?)
                """,
                *(tenant_id, tenant_id),
            )
        return max(position or 0 for position in last)

    async def traits(self, tenant_id: str, rows: Ints) -> Traits:
        builder = TraitsBuilder()
        for alias, columns, tables, fields, sql_of in (
            ("t", "t.id, t.trace_id, t.tags", "traces t", TRACE_TRAITS, field_sql),
            ("r", "r.id, r.run_id, t.tags", f"agent_runs r {FIRST_CALL}", RUN_TRAITS, run_field_sql),
        ):
            selected = Sql.join(", ", [Sql(columns), *(sql_of(self._dialect, field) for field in fields)])
            query = f"SELECT {selected.text} FROM {tables} WHERE {alias}.tenant_id = ? AND {alias}.id IN ?"
            for start in range(0, len(rows), STREAM_ROWS):
                params = *selected.params, tenant_id, rows[start : start + STREAM_ROWS].tolist()
                await self._feed(partial(_add_traits, builder, fields), Sql(query, params))
        return await asyncio.to_thread(builder.build)

    async def content_digest(self, tenant_id: str, rows: Ints) -> str:
        async with self._database.read() as tx:
            query = "SELECT id, content_id FROM traces WHERE tenant_id = ? AND id IN ? ORDER BY id"
            return stable_id(*map(tuple, await tx.fetch(query, tenant_id, rows.tolist())))

    async def verdicts(
        self, tenant_id: str, fingerprint: str, dimension: str, *, top_ups: bool, rows: Ints | None = None
    ) -> Verdicts:
        among = Sql("") if rows is None else Sql("AND trace_row IN ?", (rows.tolist(),))
        query = f"""
            SELECT trace_row, {_STATE} FROM verdicts
            WHERE tenant_id = ? AND evaluator_fingerprint = ? AND dimension = ? AND top_up <= ? {among.text}
            ORDER BY trace_row
        """
        batches = [np.empty((0, 2), np.int64)]
        await self._feed(
            lambda found: batches.append(np.array([tuple(row) for row in found], np.int64)),
            Sql(query, (tenant_id, fingerprint, dimension, int(top_ups), *among.params)),
        )
        table = np.concatenate(batches)
        return Verdicts(dimension, table[:, 0], table[:, 1].astype(np.int8))

    async def _feed(self, add: Callable[[Sequence[Row]], object], query: Sql) -> None:
        async with self._database.read() as tx:
            async for rows in tx.stream(query.text, *query.params):
                await asyncio.to_thread(add, rows)


def _within(query: Sql, position: str, stretch: Stretch | None) -> Sql:
    if stretch is None:
        # In the table's own order. Left to itself, SQLite walks an index and looks up every row.
        return Sql(f"{query.text} ORDER BY {position}", query.params)
    return Sql(
        f"{query.text} AND {position} > ? AND {position} <= ? ORDER BY {position} LIMIT ?",
        (*query.params, stretch.after, stretch.through, stretch.limit),
    )


def _add_traits(builder: TraitsBuilder, fields: Sequence[str], found: Sequence[Row]) -> None:
    for row, record_id, tags, *values in found:
        builder.add(row, record_id, zip(fields, values, strict=True), msgspec.json.decode(tags or "{}"))
