"""Each trace's one assignment under each version. Writers hold the records lock, as deleters of traces do."""

from datetime import datetime

from verdict.adapters.sql.clusters.inputs import select_candidates
from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.rows import RowCodec, insert_sql
from verdict.domain.ports.clusters import Decided
from verdict.domain.registry.assignment import Assignment, Reason, counts_of
from verdict.domain.registry.eligibility import Candidate
from verdict.domain.registry.version import Counts
from verdict.domain.times import to_micros

ASSIGNMENT = RowCodec(Assignment)
_INSERT = insert_sql(
    "cluster_assignments", ("tenant_id", "trace_row", "version_id", "fitted", *ASSIGNMENT.columns)
)
_END_OF_TIME = 2**63 - 1
# Takes a version's ID. Unlike NOT EXISTS, this stays one look-up a row while PostgreSQL's statistics lag.
_UNASSIGNED = """(
    SELECT a.fitted FROM cluster_assignments a
    WHERE a.tenant_id = t.tenant_id AND a.trace_row = t.id AND a.version_id = ?
) IS NULL"""
# Takes a tenant, the row that `projected_through` gave, and a version's ID.
WAITING = f"t.tenant_id = ? AND t.id > ? AND {_UNASSIGNED}"


class SqlAssignments:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def waiting(
        self, tenant_id: str, version_id: str, through: datetime | None, after_row: int, limit: int
    ) -> list[Candidate]:
        async with self._database.read() as tx:
            start = max(after_row, await projected_through(tx, tenant_id, version_id))
            # The plus hides the time index, so that the walk follows the rows and stops at the limit.
            return await select_candidates(
                tx,
                f"{WAITING} AND +t.started_at <= ? ORDER BY t.id LIMIT ?",
                *(tenant_id, start, version_id, to_micros(through) if through else _END_OF_TIME, limit),
            )

    async def save(self, tenant_id: str, version_id: str, decided: Decided) -> int:
        async with self._database.write(tenant_id) as tx:
            return await save_assignments(tx, tenant_id, version_id, decided, fitted=False)

    async def fitted_counts(self, tenant_id: str, version_id: str) -> Counts:
        async with self._database.read() as tx:
            return counts_of(await count_by_reason(tx, tenant_id, version_id, fitted_only=True))


async def count_by_reason(
    tx: Transaction, tenant_id: str, version_id: str, *, fitted_only: bool
) -> dict[Reason | None, int]:
    own = "FROM cluster_assignments WHERE tenant_id = ? AND version_id = ? AND fitted >= ?"
    rows = await tx.fetch(
        f"""
        SELECT reason, COUNT(*) {own} AND reason IS NOT NULL GROUP BY reason
        UNION ALL SELECT NULL, COUNT(*) {own} AND cluster_id IS NOT NULL
        """,
        *(tenant_id, version_id, int(fitted_only)) * 2,
    )
    return {reason and Reason(reason): count for reason, count in rows}


async def save_assignments(
    tx: Transaction, tenant_id: str, version_id: str, decided: Decided, *, fitted: bool
) -> int:
    rows = [candidate.row for candidate, _ in decided]
    still_waiting = set(
        await select_candidates(
            tx, f"t.tenant_id = ? AND t.id IN ? AND {_UNASSIGNED}", tenant_id, rows, version_id
        )
    )
    fresh = [
        (tenant_id, candidate.row, version_id, int(fitted), *ASSIGNMENT.row(assignment))
        for candidate, assignment in decided
        if candidate in still_waiting
    ]
    await tx.execute_many(_INSERT, fresh)
    await _advance(tx, tenant_id, version_id)
    return len(fresh)


async def projected_through(tx: Transaction, tenant_id: str, version_id: str) -> int:
    rows = await tx.fetch(
        "SELECT projected_through FROM cluster_versions WHERE tenant_id = ? AND version_id = ?",
        *(tenant_id, version_id),
    )
    return rows[0][0] if rows else 0


async def _advance(tx: Transaction, tenant_id: str, version_id: str) -> None:
    """Moves the version's mark up to the first trace that waits, so that finding new ones stays cheap."""
    await tx.execute(
        f"""
        UPDATE cluster_versions SET projected_through = COALESCE(
            (SELECT t.id - 1 FROM traces t WHERE {WAITING} ORDER BY t.id LIMIT 1),
            (SELECT MAX(t.id) FROM traces t WHERE t.tenant_id = ?),
            0
        ) WHERE tenant_id = ? AND version_id = ?
        """,
        *(tenant_id, await projected_through(tx, tenant_id, version_id), version_id),
        *(tenant_id, tenant_id, version_id),
    )
