"""Counts for facets. Each is exact or absent, and the cost does not grow with the number of matches."""

from collections import Counter
from typing import Any

from verdict.adapters.sql.conditions import Sql, field_sql
from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.rollup_filters import ROLLED_UP, rollup_condition
from verdict.adapters.sql.searching import quick_condition
from verdict.domain.facets import COUNTED_MATCHES, LABEL_FIELDS, STATE_FIELDS, Counts
from verdict.domain.filters import Filter

_FIELDS = (*STATE_FIELDS, *LABEL_FIELDS)
_ROLLED_UP = [field for field in LABEL_FIELDS if field in ROLLED_UP]


async def facet_counts(database: Database, tenant_id: str, where: Filter, matches: int | None) -> Counts:
    async with database.read() as tx:
        are_few = matches is not None and matches <= COUNTED_MATCHES
        if are_few and (matching := await quick_condition(tx, tenant_id, where)):
            return await _from_traces(tx, matching)
        if matching := rollup_condition(tenant_id, where):
            return await _from_rollups(tx, matching)
        everything = await _from_rollups(tx, Sql("t.tenant_id = ?", (tenant_id,)))
    return {field: dict.fromkeys(everything[field]) for field in _ROLLED_UP}


async def _from_traces(tx: Transaction, matching: Sql) -> Counts:
    columns = Sql.join(", ", [field_sql(tx.dialect, field) for field in _FIELDS])
    rows = await tx.fetch(
        f"SELECT {columns.text} FROM traces t WHERE {matching.text}", *columns.params, *matching.params
    )
    return {field: Counter(row[at] for row in rows) for at, field in enumerate(_FIELDS)}


async def _from_rollups(tx: Transaction, matching: Sql) -> Counts:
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
