"""The reads behind the public `verdict.storage` API, for trusted code in the application's own process."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from operator import attrgetter
from typing import Any, TypeVar

from verdict.adapters.sql.database import Transaction
from verdict.adapters.sql.repository import SqlRepository
from verdict.adapters.sql.scores.writes import JUDGMENT
from verdict.adapters.sql.traces.filters import condition
from verdict.adapters.sql.traces.rows import SPAN, select_traces, with_text
from verdict.domain.scores.model import Judgment
from verdict.domain.traces.filters import Filter, Term
from verdict.domain.traces.model import SpanRecord, Trace
from verdict.domain.values import to_micros

T = TypeVar("T")


class SqlLookups(SqlRepository):
    """Lists records, newest first. Unlike a repository, it reads every tenant's if it is given none."""

    async def tenants(self, table: str) -> list[str]:
        async with self._database.read() as tx:
            return await _tenants(tx, table, None)

    async def tenants_with_trace(self, trace_id: str) -> list[str]:
        return [
            row[0] for row in await self._fetch("SELECT tenant_id FROM traces WHERE trace_id = ?", trace_id)
        ]

    async def traces(self, tenant_id: str | None, where: Mapping[str, str], limit: int) -> list[Trace]:
        found: list[Trace] = []
        async with self._database.read() as tx:
            for tenant in await _tenants(tx, "traces", tenant_id):
                matching = condition(tx.dialect, tenant, _equal_to(where))
                newest = f"{matching.text} ORDER BY t.started_at DESC, t.id DESC LIMIT ?"
                own = await with_text(tx, tenant, await select_traces(tx, newest, *matching.params, limit))
                found = _newest([*found, *own], attrgetter("started_at"), limit)
        return found

    async def spans(self, tenant_id: str | None, trace_id: str | None, limit: int) -> list[SpanRecord]:
        linked = () if trace_id is None else (trace_id,)
        # The plus keeps the planner on the trace's few spans, instead of all spans in order.
        rest = "AND trace_id = ? ORDER BY +started_at" if linked else "ORDER BY started_at"
        query = f"SELECT {SPAN.select('s')} FROM spans s WHERE tenant_id = ? {rest} DESC LIMIT ?"
        async with self._database.read() as tx:
            rows = [
                row
                for tenant in await _tenants(tx, "spans", tenant_id)
                for row in await tx.fetch(query, tenant, *linked, limit)
            ]
        return _newest(map(SPAN.record, rows), attrgetter("started_at"), limit)

    async def judgments(
        self, tenant_id: str | None, where: Mapping[str, str], since: datetime | None, limit: int
    ) -> list[Judgment]:
        """The judgments of the traces that match."""
        found: list[Judgment] = []
        async with self._database.read() as tx:
            for tenant in await _tenants(tx, "judgments", tenant_id):
                matching = condition(tx.dialect, tenant, _equal_to(where))
                rows = await tx.fetch(
                    f"""
                    SELECT {JUDGMENT.select("j")} FROM judgments j
                    JOIN traces t ON t.tenant_id = j.tenant_id AND t.id = j.trace_row
                    WHERE {matching.text} AND j.created_at >= ? ORDER BY j.created_at DESC LIMIT ?
                    """,
                    *(*matching.params, to_micros(since or datetime.min), limit),  # noqa: DTZ901
                )
                found += map(JUDGMENT.record, rows)
        return _newest(found, attrgetter("created_at"), limit)

    async def latest_judgments(self, tenant_id: str, fingerprint: str, limit: int) -> list[Judgment]:
        """One evaluator's latest attempt at each trace."""
        rows = await self._fetch(
            f"""
            SELECT {JUDGMENT.select("j")} FROM (
                SELECT *, ROW_NUMBER() OVER (
                    PARTITION BY trace_row ORDER BY created_at DESC, judgment_id DESC
                ) AS age
                FROM judgments WHERE tenant_id = ? AND evaluator_fingerprint = ?
            ) j WHERE age = 1 ORDER BY created_at DESC, judgment_id DESC LIMIT ?
            """,
            *(tenant_id, fingerprint, limit),
        )
        return list(map(JUDGMENT.record, rows))


async def _tenants(tx: Transaction, table: str, only: str | None) -> list[str]:
    if only is not None:
        return [only]
    if tx.dialect.is_sharded:
        return [row[0] for row in await tx.fetch(f"SELECT DISTINCT tenant_id FROM {table} ORDER BY 1")]
    # One index lookup for each tenant, where DISTINCT would pass every row.
    rows = await tx.fetch(
        f"""
        WITH RECURSIVE found (tenant_id) AS (
            SELECT MIN(tenant_id) FROM {table}
            UNION ALL
            SELECT (SELECT MIN(tenant_id) FROM {table} WHERE tenant_id > found.tenant_id)
            FROM found WHERE found.tenant_id IS NOT NULL
        )
        SELECT tenant_id FROM found WHERE tenant_id IS NOT NULL
        """
    )
    return [row[0] for row in rows]


def _equal_to(values: Mapping[str, str]) -> Filter:
    return Filter(tuple(Term(field, "=", (value,)) for field, value in values.items()))


def _newest(records: Iterable[T], time: Callable[[T], Any], limit: int) -> list[T]:
    return sorted(records, key=time, reverse=True)[:limit]
