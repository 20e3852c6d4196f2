"""Jobs, approvals, schedules and notices in SQL."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from verdict.adapters.sql.database import (
    Row,
    RowCodec,
    SqlRepository,
    Transaction,
    insert_sql,
    tenants_in,
    to_json,
    upsert_sql,
)
from verdict.domain.drift.notices import Delivery, FailingDestination, NoticePositions
from verdict.domain.errors import VerdictError
from verdict.domain.jobs import (
    KEPT_FOR,
    LEASE,
    MAX_KEPT,
    MAX_RUNNING,
    SERVER_STOPPED,
    Job,
    NotPreviewedError,
    ServiceState,
    StoredPreview,
)
from verdict.domain.values import from_micros, to_micros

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

_UPSERT_STATE = upsert_sql("service_states", ("tenant_id", "state"), key=("tenant_id",))

_DELIVERY = RowCodec(Delivery)
_POSITIONS = RowCodec(NoticePositions)
_NOTICES_LOCK = "notices"
_WAITING = "tenant_id = ? AND destination = ? AND delivered_at IS NULL"
# Longer than any attempt. After it, a notice whose sender died is tried again.
_NOTICE_LEASE = timedelta(seconds=60)


async def forget_jobs(tx: Transaction, tenant_id: str, now: datetime) -> None:
    """Removes the previews and the jobs that have ended, which may quote a file or name a deleted trace."""
    await tx.execute("DELETE FROM previews WHERE tenant_id = ?", tenant_id)
    await tx.execute(
        "DELETE FROM jobs WHERE tenant_id = ? AND (status <> 'running' OR renewed_at < ?)",
        *(tenant_id, to_micros(now - LEASE)),
    )


class SqlJobRepository(SqlRepository):
    """Implements `JobRepository`."""

    async def tenants(self) -> list[str]:
        async with self._database.read() as tx:
            return await tenants_in(tx, "traces", "agent_runs", "monitors", "service_states")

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
        rows = await self._fetch(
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
        rows = await self._fetch(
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

    async def schedule(self, tenant_id: str) -> ServiceState:
        async with self._database.read() as tx:
            return await _state(tx, tenant_id)

    async def change_schedule(
        self, tenant_id: str, changed: Callable[[ServiceState], ServiceState]
    ) -> ServiceState:
        async with self._database.write(tenant_id, "service") as tx:
            old = await _state(tx, tenant_id)
            await tx.execute(_UPSERT_STATE, tenant_id, to_json(changed(old)))
        return old

    async def notice_positions(self, tenant_id: str) -> NoticePositions:
        async with self._database.read() as tx:
            return await _positions(tx, tenant_id)

    async def given_cluster_names(self, tenant_id: str) -> dict[str, str]:
        rows = await self._fetch(
            """
            SELECT cluster_id, display_name FROM cluster_identities WHERE tenant_id = ? AND cluster_id IN (
                SELECT cluster_id FROM cluster_events WHERE tenant_id = ? AND action = 'rename'
                UNION SELECT cluster_id FROM version_clusters WHERE tenant_id = ? AND explicit_key IS NOT NULL
            )
            """,
            *(tenant_id, tenant_id, tenant_id),
        )
        return {row[0]: row[1] for row in rows}

    async def findings_after(self, tenant_id: str, position: int) -> tuple[dict[str, int], int]:
        rows = await self._fetch(
            """
            SELECT f.code, COUNT(*), MAX(r.revision) FROM agent_runs r JOIN run_findings f USING (tenant_id, run_id)
            WHERE r.tenant_id = ? AND r.revision > ? GROUP BY f.code
            """,
            *(tenant_id, position),
        )
        return {code: runs for code, runs, _ in rows}, max((row[2] for row in rows), default=position)

    async def add_notices(
        self, tenant_id: str, deliveries: Sequence[Delivery], old: NoticePositions, new: NoticePositions
    ) -> bool:
        async with self._database.write(tenant_id, _NOTICES_LOCK) as tx:
            if await _positions(tx, tenant_id) != old:
                return False
            numbers = await tx.next_ids(len(deliveries))
            await tx.execute_many(
                insert_sql("deliveries", ("tenant_id", "id", *_DELIVERY.columns)),
                [
                    (tenant_id, number, *_DELIVERY.row(each))
                    for number, each in zip(numbers, deliveries, strict=True)
                ],
            )
            moved = upsert_sql("notice_positions", ("tenant_id", *_POSITIONS.columns), key=("tenant_id",))
            await tx.execute(moved, tenant_id, *_POSITIONS.row(new))
        return True

    async def claim_notices(
        self, tenant_id: str, destination: str, after: int, now: datetime, *, backing_off: bool
    ) -> tuple[int, Delivery] | None:
        async with self._database.write(tenant_id, _NOTICES_LOCK) as tx:
            rows = await tx.fetch(
                f"""
                SELECT {_DELIVERY.select("d")}, d.id, d.leased_until, MIN(d.retry_at) OVER () FROM deliveries d
                WHERE {_WAITING} AND id > ? ORDER BY id LIMIT 1
                """,
                *(tenant_id, destination, after),
            )
            if not rows:
                return None
            number, leased_until, retry_at = rows[0][-3:]
            if max(leased_until, retry_at if backing_off else 0) > to_micros(now):
                return None
            leased = "UPDATE deliveries SET leased_until = ? WHERE tenant_id = ? AND id = ?"
            await tx.execute(leased, to_micros(now + _NOTICE_LEASE), tenant_id, number)
        return number, _DELIVERY.record(rows[0])

    async def settle_notice(
        self, tenant_id: str, number: int, delivery: Delivery, retry_at: datetime | None, *, with_later: bool
    ) -> None:
        delivered_at = delivery.delivered_at and to_micros(delivery.delivered_at)
        due = to_micros(retry_at) if retry_at else 0
        async with self._database.write(tenant_id, _NOTICES_LOCK) as tx:
            await tx.execute(
                """
                UPDATE deliveries SET attempts = ?, delivered_at = ?, last_error = ?, retry_at = ?, leased_until = 0
                WHERE tenant_id = ? AND id = ?
                """,
                *(delivery.attempts, delivered_at, delivery.last_error, due, tenant_id, number),
            )
            if with_later:
                put_off = f"UPDATE deliveries SET retry_at = ? WHERE {_WAITING} AND id > ?"
                await tx.execute(put_off, due, tenant_id, delivery.destination, number)

    async def recent_notices(self, tenant_id: str, limit: int) -> list[Delivery]:
        query = (
            f"SELECT {_DELIVERY.select('d')} FROM deliveries d WHERE tenant_id = ? ORDER BY id DESC LIMIT ?"
        )
        return [_DELIVERY.record(row) for row in await self._fetch(query, tenant_id, limit)]

    async def waiting_notices(self, tenant_id: str) -> int:
        query = "SELECT COUNT(*) FROM deliveries WHERE tenant_id = ? AND delivered_at IS NULL"
        return int((await self._fetch(query, tenant_id))[0][0])

    async def failing_destinations(self, tenant_id: str) -> list[FailingDestination]:
        rows = await self._fetch(
            """
            SELECT d.destination, d.last_error, w.since, w.waiting FROM deliveries d JOIN (
                SELECT MIN(created_at) AS since, COUNT(*) AS waiting,
                    MIN(CASE WHEN last_error IS NOT NULL THEN id END) AS failed
                FROM deliveries WHERE tenant_id = ? AND delivered_at IS NULL GROUP BY destination
            ) w ON d.id = w.failed WHERE d.tenant_id = ? ORDER BY d.destination
            """,
            *(tenant_id, tenant_id),
        )
        return [FailingDestination(name, error, from_micros(since), n) for name, error, since, n in rows]

    async def discard_notices(self, tenant_id: str, destination: str) -> int:
        query = f"DELETE FROM deliveries WHERE {_WAITING} RETURNING id"
        async with self._database.write(tenant_id, _NOTICES_LOCK) as tx:
            return len(await tx.fetch(query, tenant_id, destination))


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


async def _state(tx: Transaction, tenant_id: str) -> ServiceState:
    rows = await tx.fetch("SELECT state FROM service_states WHERE tenant_id = ?", tenant_id)
    return msgspec.json.decode(rows[0][0], type=ServiceState) if rows else ServiceState()


async def _positions(tx: Transaction, tenant_id: str) -> NoticePositions:
    rows = await tx.fetch(
        f"SELECT {_POSITIONS.select('p')} FROM notice_positions p WHERE tenant_id = ?", tenant_id
    )
    return _POSITIONS.record(rows[0]) if rows else NoticePositions()
