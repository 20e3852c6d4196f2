"""Snapshots of run analyses. A run has the snapshot of its current revision, or none."""

import sys
from collections.abc import AsyncIterator, Sequence

from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.rows import RowCodec, insert_sql
from verdict.adapters.sql.run_reads import load_runs, run_batches
from verdict.domain.agent_run import SDK_SOURCE, ExecutionStatus
from verdict.domain.findings import AGENT_ANALYSIS_VERSION, RunAnalysis, analyze_agent_run
from verdict.domain.ports.runs import Revised
from verdict.domain.run_counts import RunCounts

COUNTS = RowCodec(RunCounts)
_ANALYSIS = RowCodec(RunAnalysis, without=("metrics",))
_INSERT = insert_sql(
    "run_analyses", ("tenant_id", "revision", "analysis_version", *_ANALYSIS.columns, *COUNTS.columns)
)
_UNANALYSED = (
    "NOT EXISTS (SELECT 1 FROM run_analyses a WHERE a.tenant_id = r.tenant_id AND a.run_id = r.run_id)"
)
_RUNS_AT_ONCE = 1_000


class SqlRunSnapshots:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def unanalysed(self, tenant_id: str, limit: int | None) -> AsyncIterator[list[Revised]]:
        below = sys.maxsize
        left = sys.maxsize if limit is None else limit
        while left > 0:
            async with self._database.read() as tx:
                rows = await tx.fetch(
                    f"SELECT run_id, id FROM agent_runs r WHERE tenant_id = ? AND id < ? AND {_UNANALYSED} "
                    "ORDER BY id DESC LIMIT ?",
                    *(tenant_id, below, min(left, _RUNS_AT_ONCE)),
                )
                batches = await run_batches(tx, tenant_id, [run_id for run_id, _ in rows])
            if not rows:
                return
            for run_ids in batches:
                async with self._database.read() as tx:
                    runs = await load_runs(tx, tenant_id, run_ids)
                yield runs
            below, left = rows[-1][1], left - len(rows)

    async def save(self, tenant_id: str, analyses: Sequence[tuple[int, RunAnalysis]]) -> int:
        async with self._database.write(tenant_id) as tx:
            rows = await tx.fetch(
                f"SELECT revision FROM agent_runs r WHERE tenant_id = ? AND run_id IN ? AND {_UNANALYSED}",
                *(tenant_id, [analysis.run_id for _, analysis in analyses]),
            )
            wanted = {revision for (revision,) in rows}
            current = [(revision, analysis) for revision, analysis in analyses if revision in wanted]
            await _insert(tx, tenant_id, current)
        return len(current)


async def renew_snapshots(tx: Transaction, tenant_id: str, changed_run_ids: Sequence[str]) -> None:
    """Replaces the snapshots of runs that changed.

    A run that the SDK still has open changes with every event, so it is left to the use case.
    """
    if not changed_run_ids:
        return
    key = tenant_id, list(changed_run_ids)
    await tx.execute("DELETE FROM run_analyses WHERE tenant_id = ? AND run_id IN ?", *key)
    settled = await tx.fetch(
        """
        SELECT r.run_id FROM agent_runs r JOIN source_sessions s USING (tenant_id, source_session_id)
        WHERE r.tenant_id = ? AND r.run_id IN ? AND NOT (s.source_kind = ? AND r.status = ?)
        """,
        *(*key, SDK_SOURCE, ExecutionStatus.UNKNOWN.value),
    )
    for run_ids in await run_batches(tx, tenant_id, [run_id for (run_id,) in settled]):
        runs = await load_runs(tx, tenant_id, run_ids)
        await _insert(tx, tenant_id, [(each.revision, analyze_agent_run(each.bundle)) for each in runs])


async def load_snapshots(tx: Transaction, tenant_id: str, run_ids: Sequence[str]) -> dict[str, RunAnalysis]:
    rows = await tx.fetch(
        f"SELECT {_ANALYSIS.select('a')}, {COUNTS.select('a')} FROM run_analyses a "
        "WHERE tenant_id = ? AND run_id IN ?",
        *(tenant_id, list(run_ids)),
    )
    analyses = (_ANALYSIS.record(row, metrics=COUNTS.record(row[len(_ANALYSIS.columns) :])) for row in rows)
    return {analysis.run_id: analysis for analysis in analyses}


async def _insert(tx: Transaction, tenant_id: str, analyses: Sequence[tuple[int, RunAnalysis]]) -> None:
    await tx.execute_many(
        _INSERT,
        [
            (tenant_id, revision, AGENT_ANALYSIS_VERSION, *_ANALYSIS.row(each), *COUNTS.row(each.metrics))
            for revision, each in analyses
        ],
    )
    codes = {(tenant_id, each.run_id, finding.code) for _, each in analyses for finding in each.findings}
    await tx.execute_many(insert_sql("run_findings", ("tenant_id", "run_id", "code")), list(codes))
