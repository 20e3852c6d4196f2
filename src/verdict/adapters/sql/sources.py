"""Where a tenant's evidence came from."""

from collections.abc import Sequence

from verdict.adapters.sql.conditions import field_sql
from verdict.adapters.sql.database import Database, Row
from verdict.domain.filters import TAG_PREFIX
from verdict.domain.ports.sources import ObservedSource, ObservedSources
from verdict.domain.times import from_micros
from verdict.domain.trace import SOURCE_TAG

# Whoever sends a record may name its source.
_LARGEST = "GROUP BY 1 ORDER BY 2 DESC, 3 LIMIT 50"
_RUNS = f"""
    SELECT s.source_kind, COUNT(*), MIN(r.started_at), MAX(r.started_at) FROM agent_runs r
    JOIN source_sessions s ON s.tenant_id = r.tenant_id AND s.source_session_id = r.source_session_id
    WHERE r.tenant_id = ? {_LARGEST}
"""
# Each of these reads one end of a primary key.
_OUTER_TENANTS = " UNION ".join(
    f"SELECT {end}(tenant_id) FROM {table}"
    for table in ("traces", "spans", "agent_runs", "service_states")
    for end in ("MIN", "MAX")
)


class SqlSourceReads:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def observed(self, tenant_id: str) -> ObservedSources:
        source = field_sql(self._database.dialect, TAG_PREFIX + SOURCE_TAG)
        # The range on `id` keeps SQLite in the table's own order.
        traces = f"""
            SELECT {source.text}, COUNT(*), MIN(t.started_at), MAX(t.started_at) FROM traces t
            WHERE t.tenant_id = ? AND t.id >= 0 {_LARGEST}
        """
        async with self._database.read() as tx:
            return ObservedSources(
                _sources(await tx.fetch(traces, *source.params, tenant_id)),
                _sources(await tx.fetch(_RUNS, tenant_id)),
            )

    async def has_several_tenants(self) -> bool:
        async with self._database.read() as tx:
            return sum(tenant_id is not None for (tenant_id,) in await tx.fetch(_OUTER_TENANTS)) > 1


def _sources(rows: Sequence[Row]) -> list[ObservedSource]:
    return [
        ObservedSource(name, count, from_micros(first), from_micros(last))
        for name, count, first, last in rows
    ]
