"""Pipeline runs, and the claims by which workers keep off each other's traces."""

from collections.abc import Sequence
from datetime import datetime

from verdict.adapters.sql.database import Database
from verdict.adapters.sql.evaluator_state import stored_sample_rate
from verdict.adapters.sql.rows import RowCodec, upsert_sql
from verdict.domain.errors import InputError
from verdict.domain.evaluation.runs import LEASE, JudgeRun, RunStatus
from verdict.domain.times import to_micros

_RUN = RowCodec(JudgeRun)
_ALIVE = "r.status = 'running' AND r.updated_at > ?"
_CLAIM_KEY = ("tenant_id", "trace_row", "evaluator_fingerprint")
_SAMPLE_KEY = ("tenant_id", "evaluator_fingerprint")


class SqlJudgeRuns:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def save(self, tenant_id: str, run: JudgeRun) -> None:
        query = upsert_sql("judge_runs", ("tenant_id", *_RUN.columns), key=("tenant_id", "run_id"))
        async with self._database.write(tenant_id, "judging") as tx:
            await tx.execute(query, tenant_id, *_RUN.row(run))
            if run.status != RunStatus.RUNNING:
                await tx.execute(
                    "DELETE FROM judge_claims WHERE tenant_id = ? AND run_id = ?", tenant_id, run.run_id
                )

    async def adopt_sample_rate(self, tenant_id: str, run: JudgeRun) -> None:
        evaluator = tenant_id, run.evaluator_fingerprint
        async with self._database.write(tenant_id) as tx:
            stored = await stored_sample_rate(tx, *evaluator)
            if stored == run.sample_rate:
                return
            if stored is not None and await tx.fetch(
                f"SELECT 1 FROM judge_runs r WHERE tenant_id = ? AND evaluator_fingerprint = ? AND {_ALIVE} "
                "AND sample_rate = ?",
                *(*evaluator, to_micros(run.updated_at - LEASE), stored),
            ):
                raise InputError(
                    f"A worker is running this judge at a sample rate of {stored:g}. Use that, or wait"
                )
            query = upsert_sql("evaluator_samples", (*_SAMPLE_KEY, "sample_rate"), key=_SAMPLE_KEY)
            await tx.execute(query, *evaluator, run.sample_rate)
            for table in ("judgments", "verdicts"):
                await tx.execute(
                    f"""
                    UPDATE {table} SET top_up = 1 - top_up
                    WHERE tenant_id = ? AND evaluator_fingerprint = ? AND (top_up = 1) = (
                        SELECT t.sample_position < ? FROM traces t
                        WHERE t.tenant_id = {table}.tenant_id AND t.id = {table}.trace_row
                    )
                    """,
                    *(*evaluator, run.sample_rate),
                )

    async def claim(
        self, tenant_id: str, run: JudgeRun, trace_ids: Sequence[str], now: datetime
    ) -> tuple[list[str], list[str]]:
        fingerprint = run.evaluator_fingerprint
        # The lock that judgments are written, and traces deleted, under.
        async with self._database.write(tenant_id) as tx:
            rows = await tx.fetch(
                f"""
                SELECT t.trace_id, t.id, EXISTS (
                    SELECT 1 FROM judge_claims c JOIN judge_runs r ON r.tenant_id = c.tenant_id AND r.run_id = c.run_id
                    WHERE c.tenant_id = t.tenant_id AND c.trace_row = t.id AND c.evaluator_fingerprint = ? AND {_ALIVE}
                )
                FROM traces t WHERE t.trace_id IN ? AND t.tenant_id = ? AND NOT EXISTS (
                    SELECT 1 FROM judgments j
                    WHERE j.tenant_id = t.tenant_id AND j.trace_row = t.id AND j.evaluator_fingerprint = ?
                    AND (j.status = 'completed' OR j.created_at >= ?)
                )
                """,
                *(fingerprint, to_micros(now - LEASE), list(trace_ids), tenant_id),
                *(fingerprint, to_micros(run.started_at)),
            )
            free = {trace_id: row for trace_id, row, is_held in rows if not is_held}
            await tx.execute_many(
                upsert_sql("judge_claims", (*_CLAIM_KEY, "run_id"), key=_CLAIM_KEY),
                [(tenant_id, row, fingerprint, run.run_id) for row in free.values()],
            )
        return [each for each in trace_ids if each in free], [row[0] for row in rows if row[2]]

    async def recent(self, tenant_id: str, limit: int, now: datetime) -> list[JudgeRun]:
        query = f"SELECT {_RUN.select('r')} FROM judge_runs r WHERE tenant_id = ? ORDER BY started_at DESC LIMIT ?"
        async with self._database.read() as tx:
            runs = [_RUN.record(row) for row in await tx.fetch(query, tenant_id, limit)]
        for run in runs:
            if run.status == RunStatus.RUNNING and run.updated_at <= now - LEASE:
                run.status = RunStatus.INTERRUPTED
        return runs
