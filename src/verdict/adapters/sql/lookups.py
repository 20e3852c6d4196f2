"""The reads behind the public `verdict.storage` API, for trusted code in the application's own process."""

from collections.abc import Mapping
from datetime import datetime
from heapq import nlargest
from operator import attrgetter

from verdict.adapters.sql.database import SqlRepository, Transaction, fetch_column, tenants_in
from verdict.adapters.sql.scores.writes import JUDGMENT
from verdict.adapters.sql.traces.filters import condition
from verdict.adapters.sql.traces.rows import SPAN, select_traces, with_text
from verdict.domain.scores.model import Judgment
from verdict.domain.traces.filters import Filter, Term
from verdict.domain.traces.model import SpanRecord, Trace
from verdict.domain.values import to_micros


class SqlLookups(SqlRepository):
    """Lists records, newest first. Unlike a repository, it reads every tenant's if it is given none."""

    async def tenants(self, table: str) -> list[str]:
        async with self._database.read() as tx:
            return await tenants_in(tx, table)

    async def tenants_with_trace(self, trace_id: str) -> list[str]:
        async with self._database.read() as tx:
            return await fetch_column(tx, "SELECT tenant_id FROM traces WHERE trace_id = ?", trace_id)

    async def traces(self, tenant_id: str | None, where: Mapping[str, str], limit: int) -> list[Trace]:
        found: list[Trace] = []
        async with self._database.read() as tx:
            for tenant in await _tenants(tx, "traces", tenant_id):
                matching = condition(tx.dialect, tenant, _equal_to(where))
                newest = f"{matching.text} ORDER BY t.started_at DESC, t.id DESC LIMIT ?"
                own = await with_text(tx, tenant, await select_traces(tx, newest, *matching.params, limit))
                found = nlargest(limit, [*found, *own], attrgetter("started_at"))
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
        return nlargest(limit, map(SPAN.record, rows), attrgetter("started_at"))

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
        return nlargest(limit, found, attrgetter("created_at"))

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
    return await tenants_in(tx, table) if only is None else [only]


def _equal_to(values: Mapping[str, str]) -> Filter:
    return Filter(tuple(Term(field, "=", (value,)) for field, value in values.items()))
