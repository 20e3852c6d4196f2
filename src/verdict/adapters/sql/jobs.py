"""A tenant's background jobs, and its previews that wait for approval."""

from contextlib import AbstractAsyncContextManager
from datetime import datetime

import msgspec
from msgspec.structs import replace

from verdict.adapters.sql.database import Database, Row, Transaction
from verdict.adapters.sql.rows import RowCodec, insert_sql, to_json
from verdict.domain.errors import VerdictError
from verdict.domain.jobs import (
    KEPT_FOR,
    LEASE,
    MAX_KEPT,
    MAX_RUNNING,
    SERVER_STOPPED,
    Job,
    NotPreviewedError,
    StoredPreview,
)
from verdict.domain.times import from_micros, to_micros

_JOBS = RowCodec(Job, without=("status", "result"))
_PREVIEWS = RowCodec(StoredPreview)

_ONE_JOB = "tenant_id = ? AND job_id = ?"
_GIVE_UP = """
    UPDATE jobs SET status = 'failed', error = ?, finished_at = renewed_at
    WHERE tenant_id = ? AND status = 'running' AND renewed_at < ?
"""
_DROP_OLD_JOBS = """
    DELETE FROM jobs WHERE tenant_id = ? AND status <> 'running' AND (renewed_at < ? OR job_id NOT IN (
        SELECT job_id FROM jobs WHERE tenant_id = ? ORDER BY status <> 'running', started_at DESC LIMIT ?
    ))
"""


class SqlJobRepository:
    """Implements JobRepository on both databases."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add_job(self, tenant_id: str, job: Job, preview_id: str | None) -> None:
        now = job.started_at
        async with self._write(tenant_id) as tx:
            if preview_id:
                await _use_preview(tx, tenant_id, preview_id)
            await tx.execute(_GIVE_UP, SERVER_STOPPED, tenant_id, to_micros(now - LEASE))
            running = await tx.fetch(
                "SELECT kind, title FROM jobs WHERE tenant_id = ? AND status = 'running'", tenant_id
            )
            for kind, title in running:
                if kind == job.kind or len(running) >= MAX_RUNNING:
                    raise VerdictError(f"“{title}” is still running. Wait for it, or cancel it")
            await tx.execute(
                insert_sql("jobs", ("tenant_id", "status", "renewed_at", *_JOBS.columns)),
                *(tenant_id, job.status, to_micros(now), *_JOBS.row(job)),
            )
            await tx.execute(_DROP_OLD_JOBS, tenant_id, to_micros(now - KEPT_FOR), tenant_id, MAX_KEPT)

    async def renew_lease(self, tenant_id: str, job_id: str, progress: str, now: datetime) -> bool:
        async with self._write(tenant_id) as tx:
            rows = await tx.fetch(
                f"UPDATE jobs SET progress = ?, renewed_at = ? WHERE {_ONE_JOB} AND status = 'running' "
                "RETURNING cancel_requested",
                *(progress, to_micros(now), tenant_id, job_id),
            )
        return bool(rows) and not rows[0][0]

    async def finish_job(self, tenant_id: str, job: Job) -> None:
        assert job.finished_at
        async with self._write(tenant_id) as tx:
            # Nobody cancelled a job that stopped because it was given up for dead, so it stays failed.
            await tx.execute(
                "UPDATE jobs SET status = ?, progress = ?, result = ?, error = ?, finished_at = ? "
                f"WHERE {_ONE_JOB}" + (" AND status = 'running'" if job.status == "cancelled" else ""),
                *(job.status, job.progress, to_json(job.result), job.error, to_micros(job.finished_at)),
                *(tenant_id, job.job_id),
            )

    async def request_cancel(self, tenant_id: str, job_id: str) -> None:
        async with self._write(tenant_id) as tx:
            await tx.execute(f"UPDATE jobs SET cancel_requested = 1 WHERE {_ONE_JOB}", tenant_id, job_id)

    async def jobs(self, tenant_id: str, now: datetime, job_id: str | None = None) -> list[Job]:
        where, key = ("tenant_id = ?", [tenant_id]) if job_id is None else (_ONE_JOB, [tenant_id, job_id])
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"SELECT {_JOBS.select('jobs')}, status, result, renewed_at FROM jobs "
                f"WHERE {where} AND renewed_at >= ? ORDER BY started_at DESC",
                *(*key, to_micros(now - KEPT_FOR)),
            )
        return [_job(row, now) for row in rows]

    async def add_preview(self, tenant_id: str, preview: StoredPreview, now: datetime) -> None:
        async with self._write(tenant_id) as tx:
            await tx.execute(
                "DELETE FROM previews WHERE tenant_id = ? AND expires_at <= ?", tenant_id, to_micros(now)
            )
            await tx.execute(
                insert_sql("previews", ("tenant_id", *_PREVIEWS.columns)), tenant_id, *_PREVIEWS.row(preview)
            )

    async def find_preview(
        self, tenant_id: str, kind: str, request_digest: str, preview_id: str | None, now: datetime
    ) -> StoredPreview | None:
        column, value = ("preview_id", preview_id) if preview_id else ("request_digest", request_digest)
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"SELECT {_PREVIEWS.select('previews')} FROM previews "
                f"WHERE tenant_id = ? AND kind = ? AND {column} = ? AND expires_at > ? "
                "ORDER BY size, expires_at LIMIT 1",
                *(tenant_id, kind, value, to_micros(now)),
            )
        return _PREVIEWS.record(rows[0]) if rows else None

    async def use_preview(self, tenant_id: str, preview_id: str) -> None:
        async with self._write(tenant_id) as tx:
            await _use_preview(tx, tenant_id, preview_id)

    def _write(self, tenant_id: str) -> AbstractAsyncContextManager[Transaction]:
        return self._database.write(tenant_id, "jobs")


async def forget_jobs(tx: Transaction, tenant_id: str, now: datetime) -> None:
    """Removes the previews and the jobs that have ended, which may quote a file or name a deleted trace."""
    await tx.execute("DELETE FROM previews WHERE tenant_id = ?", tenant_id)
    await tx.execute(
        "DELETE FROM jobs WHERE tenant_id = ? AND (status <> 'running' OR renewed_at < ?)",
        *(tenant_id, to_micros(now - LEASE)),
    )


async def _use_preview(tx: Transaction, tenant_id: str, preview_id: str) -> None:
    if not await tx.fetch(
        "DELETE FROM previews WHERE tenant_id = ? AND preview_id = ? RETURNING kind", tenant_id, preview_id
    ):
        raise NotPreviewedError


def _job(row: Row, now: datetime) -> Job:
    status, result, renewed_at = row[-3:]
    job = _JOBS.record(row, status=status, result=result and msgspec.json.decode(result))
    # This is not written back, so a server that was only slow can still carry on.
    if status == "running" and renewed_at < to_micros(now - LEASE):
        return replace(job, status="failed", error=SERVER_STOPPED, finished_at=from_micros(renewed_at))
    return job
