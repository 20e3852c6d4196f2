"""What one request may see and do."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from verdict.app.approvals import Approval
from verdict.app.jobs import Jobs, Work
from verdict.domain.errors import InputError, VerdictError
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
        found = await self._ask_jobs(lambda jobs: jobs.find(self.tenant_id, job_id, wait_seconds))
        return next(filter(None, found), None)

    async def recent_jobs(self) -> list[Job]:
        """Newest first."""
        lists = await self._ask_jobs(lambda jobs: jobs.recent(self.tenant_id))
        # Two addresses may have opened the same store.
        found = {job.job_id: job for each in lists for job in each}
        return sorted(found.values(), key=lambda job: job.started_at, reverse=True)

    async def cancel_job(self, job_id: str) -> None:
        await self._ask_jobs(lambda jobs: jobs.cancel(self.tenant_id, job_id))

    async def _ask_jobs(self, ask: Callable[[Jobs], Awaitable[T]]) -> list[T]:
        answers = [await ask(self.desk.jobs(self.store))]
        for jobs in self.desk.other_jobs(self.store):
            # The outage of a store that was left must not break this one's pages.
            with suppress(VerdictError):
                answers.append(await ask(jobs))
        return answers
