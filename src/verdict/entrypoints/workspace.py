"""What one request may see and do."""

from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from verdict.app.approvals import Approval
from verdict.app.jobs import Work
from verdict.domain.errors import InputError
from verdict.domain.jobs import Job
from verdict.entrypoints.desk import Desk
from verdict.entrypoints.wiring.jobs import build_approvals
from verdict.entrypoints.wiring.store import Store

T = TypeVar("T")


class Workspace(Struct, frozen=True):
    """The tenant is the server's or the host application's choice, never the browser's.

    `local`: the visitor is at the server's machine, and so may name its paths, stores and variables.
    """

    store: Store
    tenant_id: str
    desk: Desk
    local: bool

    def require_local(self, deed: str) -> None:
        if not self.local:
            raise InputError(f"{deed} needs a dashboard that the verdict command serves on your own machine")

    def server_path(self, written: str | Path) -> Path:
        """A path that a visitor named, made absolute. It need not exist."""
        self.require_local("Naming a path on the server")
        try:
            path = Path(written).expanduser().resolve()
            # Raises for a name that is too long, or a folder that may not be entered.
            path.exists()
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"That path cannot be used: {getattr(error, 'strerror', error)}") from None
        return path

    async def offer(self, kind: str, request: object, limits: object = None, size: int = 0) -> str:
        """Saves a preview, and returns its ID."""
        return await build_approvals(self.store).offer(self.tenant_id, kind, request, limits, size)

    async def approval(
        self, kind: str, request: object, preview_id: str | None, limits: type[T]
    ) -> Approval[T]:
        """Raises unless this very request was previewed. Pass the ID that it gives to `start` or `use_preview`."""
        return await build_approvals(self.store).check(self.tenant_id, kind, request, preview_id, limits)

    async def use_preview(self, preview_id: str) -> None:
        await build_approvals(self.store).use(self.tenant_id, preview_id)

    async def start(self, kind: str, title: str, work: Work, preview_id: str | None = None) -> Job:
        return await self.desk.jobs(self.store).start(self.tenant_id, kind, title, work, preview_id)

    async def job(self, job_id: str, wait_seconds: float = 0) -> Job | None:
        for jobs in self.desk.all_jobs():
            if job := await jobs.find(self.tenant_id, job_id, wait_seconds):
                return job
        return None

    async def recent_jobs(self) -> list[Job]:
        """Newest first."""
        # Two addresses may have opened the same store.
        found = {
            job.job_id: job for jobs in self.desk.all_jobs() for job in await jobs.recent(self.tenant_id)
        }
        return sorted(found.values(), key=lambda job: job.started_at, reverse=True)

    async def cancel_job(self, job_id: str) -> None:
        for jobs in self.desk.all_jobs():
            await jobs.cancel(self.tenant_id, job_id)
