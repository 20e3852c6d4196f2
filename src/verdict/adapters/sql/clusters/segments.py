"""Counts and evidence for the clusters of one version."""

from datetime import datetime

from verdict.adapters.sql.clusters.assignments import ASSIGNMENT, count_by_reason
from verdict.adapters.sql.conditions import field_sql
from verdict.adapters.sql.database import Database
from verdict.adapters.sql.messages import load_messages
from verdict.adapters.sql.rows import RowCodec
from verdict.domain.messages import latest_user_message, message_text
from verdict.domain.ports.traces import PREVIEW_CHARACTERS
from verdict.domain.registry.assignment import Assignment, Reason
from verdict.domain.registry.segments import BASELINE_WINDOW, CURRENT_WINDOW, Example, ModelShare, Traffic
from verdict.domain.times import to_micros

_TRAFFIC = RowCodec(Traffic)
# Both take a tenant and a version's ID. SQLite keeps the order of a cross join.
_JOINED = "t.tenant_id = a.tenant_id AND t.id = a.trace_row AND a.tenant_id = ? AND a.version_id = ?"
_BY_CLUSTER = f"cluster_assignments a CROSS JOIN traces t WHERE {_JOINED}"
_BY_TRACE = f"traces t CROSS JOIN cluster_assignments a WHERE {_JOINED}"
# Enough members to find a few different prompts among them.
_MEMBERS_READ = 200


class SqlSegmentReads:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def reasons(self, tenant_id: str, version_id: str) -> dict[Reason | None, int]:
        async with self._database.read() as tx:
            return await count_by_reason(tx, tenant_id, version_id, fitted_only=False)

    async def traffic(self, tenant_id: str, version_id: str, now: datetime) -> dict[str, Traffic]:
        edges = now - CURRENT_WINDOW - BASELINE_WINDOW, now - CURRENT_WINDOW, now
        earliest, turn, latest = map(to_micros, edges)
        units_between = "COUNT(DISTINCT CASE WHEN t.started_at > ? AND t.started_at <= ? THEN t.unit END)"
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"""
                SELECT COUNT(*), COUNT(DISTINCT NULLIF(t.session_id, '')), COUNT(DISTINCT t.unit),
                    {units_between}, {units_between}, MIN(t.started_at), a.cluster_id
                FROM {_BY_CLUSTER} AND a.cluster_id IS NOT NULL GROUP BY a.cluster_id
                """,
                *(earliest, turn, turn, latest, tenant_id, version_id),
            )
        return {row[-1]: _TRAFFIC.record(row) for row in rows}

    async def models(self, tenant_id: str, version_id: str, cluster_id: str, limit: int) -> list[ModelShare]:
        model = field_sql(self._database.dialect, "model").text
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"""
                SELECT t.provider, {model}, COUNT(*) FROM {_BY_CLUSTER} AND a.cluster_id = ?
                GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT ?
                """,
                *(tenant_id, version_id, cluster_id, limit),
            )
        return [ModelShare(*row) for row in rows]

    async def examples(self, tenant_id: str, version_id: str, cluster_id: str, limit: int) -> list[Example]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"""
                SELECT t.question_id, t.trace_id FROM {_BY_CLUSTER} AND a.cluster_id = ?
                AND t.question_id IS NOT NULL ORDER BY a.distance, a.fitted, a.trace_row LIMIT ?
                """,
                *(tenant_id, version_id, cluster_id, _MEMBERS_READ),
            )
            trace_ids = {row[0]: row[1] for row in rows}
            chosen = list(trace_ids)[:limit]
            messages = await load_messages(tx, tenant_id, chosen)
        return [
            Example(trace_ids[each], message_text(messages[each])[:PREVIEW_CHARACTERS])
            for each in chosen
            if latest_user_message([messages[each]]) is not None
        ]

    async def assignments(
        self, tenant_id: str, version_id: str, limit: int, offset: int, trace_id: str | None
    ) -> list[tuple[str, Assignment]]:
        one = () if trace_id is None else (trace_id,)
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"""
                SELECT {ASSIGNMENT.select("a")}, t.trace_id FROM {_BY_TRACE} AND t.tenant_id = ?
                {"AND t.trace_id = ?" if one else ""} ORDER BY t.id DESC LIMIT ? OFFSET ?
                """,
                *(tenant_id, version_id, tenant_id, *one, limit, offset),
            )
        return [(row[-1], ASSIGNMENT.record(row)) for row in rows]
