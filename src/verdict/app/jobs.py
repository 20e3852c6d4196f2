"""Work that outlasts a request. A job lives in the process that started it, and ends with that process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from verdict.app.progress import Progress
from verdict.domain.errors import MASKED, VerdictError
from verdict.domain.ids import new_id
from verdict.domain.times import utc_now

MAX_RUNNING = 4
MAX_KEPT = 20

Work = Callable[[Progress], Awaitable[object]]

_log = logging.getLogger("verdict.jobs")


class Job(Struct):
    """`result` is whatever the use case of this `kind` returned."""

    kind: str
    title: str
    job_id: str = field(default_factory=new_id)
    status: Literal["running", "done", "failed", "cancelled"] = "running"
    progress: str = ""
    result: object = None
    error: str | None = None
    started_at: datetime = field(default_factory=utc_now)
    finished_at: datetime | None = None


class Jobs:
    def __init__(self) -> None:
        self._by_tenant: dict[str, list[Job]] = {}
        self._tasks: dict[str, asyncio.Future[object]] = {}

    def start(self, tenant_id: str, kind: str, title: str, work: Work) -> Job:
        """A tenant runs one job of a kind at a time, so that a second click repeats nothing."""
        running = [each for each in self.recent(tenant_id) if each.status == "running"]
        if rival := next(
            (each for each in running if each.kind == kind or len(running) >= MAX_RUNNING), None
        ):
            raise VerdictError(f"“{rival.title}” is still running. Wait for it, or cancel it")
        job = Job(kind, title)
        task = self._tasks[job.job_id] = asyncio.ensure_future(
            work(lambda said: setattr(job, "progress", said))
        )
        task.add_done_callback(lambda _: self._finish(job))
        ended = [each for each in self.recent(tenant_id) if each.status != "running"]
        self._by_tenant[tenant_id] = [job, *running, *ended][:MAX_KEPT]
        return job

    def recent(self, tenant_id: str) -> list[Job]:
        return sorted(self._by_tenant.get(tenant_id, ()), key=lambda job: job.started_at, reverse=True)

    def find(self, tenant_id: str, job_id: str) -> Job | None:
        return next((job for job in self.recent(tenant_id) if job.job_id == job_id), None)

    async def wait(self, job: Job, seconds: float) -> None:
        """Returns when the job ends or the time is up."""
        if task := self._tasks.get(job.job_id):
            await asyncio.wait([task], timeout=seconds)

    def cancel(self, job: Job) -> None:
        """What it has committed stays."""
        if task := self._tasks.get(job.job_id):
            task.cancel()

    async def aclose(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _finish(self, job: Job) -> None:
        task = self._tasks.pop(job.job_id)
        job.finished_at = utc_now()
        if task.cancelled():
            job.status = "cancelled"
        elif (error := task.exception()) is None:
            job.status, job.result = "done", task.result()
        elif isinstance(error, VerdictError | OSError):
            job.status, job.error = "failed", str(error)
        else:
            _log.error("The %s job failed", job.kind, exc_info=error)
            job.status, job.error = "failed", MASKED
