"""Which traces an evaluator has still to judge."""

from collections.abc import Sequence

from verdict.adapters.sql.conditions import Sql, condition, field_sql
from verdict.adapters.sql.database import Database
from verdict.domain.evaluation.runs import Backlog
from verdict.domain.evaluation.sampling import Stratum
from verdict.domain.filters import Filter

# How many attempts at `t` have failed, or -1 if one completed.
_FAILURES = """(
    SELECT CASE WHEN MIN(j.status) = 'completed' THEN -1 ELSE COUNT(*) END FROM judgments j
    WHERE j.tenant_id = t.tenant_id AND j.trace_row = t.id AND j.evaluator_fingerprint = ?
)"""


class SqlJudgeBacklog:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def backlog(self, tenant_id: str, fingerprint: str, where: Filter, most_errors: int) -> Backlog:
        matching = condition(self._database.dialect, tenant_id, where)
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"SELECT {_FAILURES}, COUNT(*) FROM traces t WHERE {matching.text} GROUP BY 1",
                *(fingerprint, *matching.params),
            )
        return Backlog(
            judged=sum(traces for failures, traces in rows if failures < 0),
            pending=sum(traces for failures, traces in rows if 0 <= failures < most_errors),
            given_up=sum(traces for failures, traces in rows if failures >= most_errors),
        )

    async def pending(
        self,
        tenant_id: str,
        fingerprint: str,
        where: Filter,
        most_errors: int,
        limit: int,
        among: Sequence[str] | None = None,
    ) -> list[str]:
        matching = condition(self._database.dialect, tenant_id, where)
        if among is not None:
            named = "t.id IN (SELECT id FROM traces WHERE trace_id IN ? AND tenant_id = ?)"
            matching = Sql.join(" AND ", [matching, Sql(named, (list(among), tenant_id))])
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"""
                SELECT trace_id FROM (
                    SELECT t.trace_id, t.sample_position, {_FAILURES} AS failures FROM traces t WHERE {matching.text}
                ) found
                WHERE failures BETWEEN 0 AND ? ORDER BY failures, sample_position LIMIT ?
                """,
                *(fingerprint, *matching.params, most_errors - 1, limit),
            )
        return [trace_id for (trace_id,) in rows]

    async def strata(self, tenant_id: str, where: Filter, first: int) -> list[Stratum]:
        cluster = field_sql(self._database.dialect, "cluster_id")
        matching = condition(self._database.dialect, tenant_id, where)
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"""
                SELECT cluster_id, size, trace_id FROM (
                    SELECT cluster_id, trace_id, COUNT(*) OVER (PARTITION BY cluster_id) AS size,
                        ROW_NUMBER() OVER (PARTITION BY cluster_id ORDER BY sample_position) AS place
                    FROM (
                        SELECT {cluster.text} AS cluster_id, t.trace_id, t.sample_position
                        FROM traces t WHERE {matching.text}
                    ) members WHERE cluster_id IS NOT NULL
                ) placed WHERE place <= ? ORDER BY cluster_id, place
                """,
                *(*cluster.params, *matching.params, first),
            )
        strata: dict[str, Stratum] = {}
        for cluster_id, size, trace_id in rows:
            strata.setdefault(cluster_id, Stratum(cluster_id, size, [])).first_trace_ids.append(trace_id)
        return list(strata.values())
