"""Work that outlasts a request, and the approvals that start it."""

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.errors import MASKED, InputError, StoreUnavailableError, VerdictError
from verdict.domain.jobs import PREVIEW_MINUTES, SERVER_STOPPED, Job, NotPreviewedError, StoredPreview
from verdict.domain.ports.jobs import JobRepository
from verdict.domain.redaction import Redactor
from verdict.domain.values import Progress, is_id, new_id, utc_now

Work = Callable[[Progress], Awaitable[object]]

_RENEW_SECONDS = 1.0
_POLL_SECONDS = 0.2

_log = logging.getLogger("verdict.jobs")

T = TypeVar("T")


class _RunningJob:
    """A job's work in this process."""

    def __init__(self, work: Work) -> None:
        self.progress = ""
        self.task = asyncio.create_task(self._do(work))
        self.cancelled = False

    def cancel(self) -> None:
        # Only once: a second cancellation would stop a judge from storing what is already paid for.
        if not self.cancelled:
            self.cancelled = True
            self.task.cancel()

    async def _do(self, work: Work) -> object:
        return await work(lambda said: setattr(self, "progress", said))


class Jobs:
    """Runs jobs, and keeps their redacted state in the store, where every server can follow or cancel them.

    Only the kinds in `result_types` keep a result.
    """

    def __init__(
        self,
        jobs: JobRepository,
        result_types: Mapping[str, type],
        redactor: Redactor,
        clock: Callable[[], datetime] = utc_now,
    ) -> None:
        self._jobs = jobs
        self._result_types = result_types
        self._redactor = redactor
        self._clock = clock
        self._runs: dict[str, tuple[_RunningJob, asyncio.Task[None]]] = {}
        self._closing = False

    async def start(
        self,
        tenant_id: str,
        kind: str,
        title: str,
        work: Work,
        preview_id: str | None = None,
        job_id: str | None = None,
    ) -> Job:
        """The preview is used up only if the job starts."""
        job = Job(kind, title, job_id or new_id(), started_at=self._clock())
        await self._jobs.add_job(tenant_id, job, preview_id)
        run = _RunningJob(work)
        self._runs[job.job_id] = run, asyncio.create_task(self._supervise(tenant_id, job, run))
        return job

    async def recent(self, tenant_id: str) -> list[Job]:
        """Newest first."""
        return list(map(self._typed, await self._jobs.jobs(tenant_id, self._clock())))

    async def find(self, tenant_id: str, job_id: str, wait_seconds: float = 0) -> Job | None:
        """Returns when the job has ended or the wait is over."""
        if not is_id(job_id):
            return None
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait_seconds
        while found := await self._jobs.jobs(tenant_id, self._clock(), job_id):
            left = deadline - loop.time()
            if found[0].status != "running" or left <= 0:
                return self._typed(found[0])
            if here := self._runs.get(job_id):
                await asyncio.wait([here[1]], timeout=left)
            else:
                await asyncio.sleep(min(left, _POLL_SECONDS))
        return None

    async def cancel(self, tenant_id: str, job_id: str) -> None:
        """Stops a job, keeping what it has committed. Another server's job stops when it next renews its lease."""
        if await self.find(tenant_id, job_id):
            if here := self._runs.get(job_id):
                here[0].cancel()
            else:
                await self._jobs.request_cancel(tenant_id, job_id)

    async def aclose(self) -> None:
        """Stops this server's jobs, and records why."""
        self._closing = True
        for run, _ in self._runs.values():
            run.task.cancel()
        await asyncio.gather(*(supervisor for _, supervisor in self._runs.values()), return_exceptions=True)
        self._closing = False

    async def _supervise(self, tenant_id: str, job: Job, run: _RunningJob) -> None:
        try:
            while (await asyncio.wait([run.task], timeout=_RENEW_SECONDS))[1]:
                progress = self._redactor.text(run.progress)
                with suppress(StoreUnavailableError):
                    if not await self._jobs.renew_lease(tenant_id, job.job_id, progress, self._clock()):
                        run.cancel()
            await self._finish(tenant_id, self._ended(job, run))
        except Exception:
            _log.exception("The state of the %s job could not be stored", job.kind)
        finally:
            # Work must not go on without a lease.
            run.cancel()
            del self._runs[job.job_id]

    async def _finish(self, tenant_id: str, job: Job) -> None:
        """Stores a job's end, retrying through an outage, which may well be why it ended."""
        while True:
            try:
                return await self._jobs.finish_job(tenant_id, job)
            except StoreUnavailableError:
                if self._closing:
                    raise
                await asyncio.sleep(_RENEW_SECONDS)

    def _ended(self, job: Job, run: _RunningJob) -> Job:
        job = replace(job, progress=self._redactor.text(run.progress), finished_at=self._clock())
        if run.task.cancelled():
            if run.cancelled:
                return replace(job, status="cancelled")
            return replace(job, status="failed", error=SERVER_STOPPED)
        if (error := run.task.exception()) is None:
            result = run.task.result() if job.kind in self._result_types else None
            plain = msgspec.to_builtins(result, builtin_types=(datetime,))
            return replace(job, status="done", result=self._redacted(plain))
        if isinstance(error, VerdictError | OSError):
            return replace(job, status="failed", error=self._redactor.text(str(error)))
        _log.error("The %s job failed", job.kind, exc_info=error)
        return replace(job, status="failed", error=MASKED)

    def _redacted(self, value: Any) -> Any:
        """A result with its text redacted, since notes can quote a file. IDs stay whole, for links."""
        if isinstance(value, dict):
            return {
                name: each if str(name).endswith(("_id", "fingerprint")) else self._redacted(each)
                for name, each in value.items()
            }
        if isinstance(value, list | tuple):
            return list(map(self._redacted, value))
        return self._redactor.text(value) if isinstance(value, str) else value

    def _typed(self, job: Job) -> Job:
        result: object = None
        # Another release may have stored a result of another shape.
        with suppress(KeyError, msgspec.ValidationError):
            result = msgspec.convert(job.result, self._result_types[job.kind])
        return replace(job, result=result)


class Approval(Struct, Generic[T], frozen=True):
    """A preview that matches its request, with the limits that it showed."""

    preview_id: str
    limits: T


class Approvals:
    """Makes sure that reading a server's files, spending money and deleting happen only as previewed.

    Each preview can be approved once, on any server.
    """

    def __init__(self, jobs: JobRepository, clock: Callable[[], datetime] = utc_now) -> None:
        self._jobs = jobs
        self._clock = clock

    async def offer(
        self, tenant_id: str, kind: str, request: object, limits: object = None, size: int = 0
    ) -> str:
        """Saves a preview and returns its ID. `limits` is stored as it is, so it must hold no user's text."""
        now = self._clock()
        expires_at = now + timedelta(minutes=PREVIEW_MINUTES)
        preview = StoredPreview(
            kind, _digest(request), msgspec.json.encode(limits).decode(), size, expires_at
        )
        await self._jobs.add_preview(tenant_id, preview, now)
        return preview.preview_id

    async def check(
        self, tenant_id: str, kind: str, request: object, preview_id: str | None, limits: type[T]
    ) -> Approval[T]:
        """Finds the preview, which stays until its job starts or `use` is called.

        Without an ID it takes the smallest preview of this request, so nobody gets more than they were shown.
        """
        if preview_id and not is_id(preview_id):
            raise NotPreviewedError
        digest = _digest(request)
        preview = await self._jobs.find_preview(tenant_id, kind, digest, preview_id, self._clock())
        if preview is None:
            raise NotPreviewedError
        if preview.request_digest != digest:
            raise InputError("This was changed after its preview, so nothing was done. Preview it again")
        return Approval(preview.preview_id, msgspec.json.decode(preview.limits, type=limits))

    async def use(self, tenant_id: str, preview_id: str) -> None:
        """Uses up a preview whose approval starts no job."""
        await self._jobs.use_preview(tenant_id, preview_id)


def _digest(request: object) -> str:
    return hashlib.sha256(
        msgspec.json.encode(request, enc_hook=_path_bytes, order="deterministic")
    ).hexdigest()


def _path_bytes(value: object) -> bytes:
    if isinstance(value, Path):
        return bytes(value)
    raise NotImplementedError
