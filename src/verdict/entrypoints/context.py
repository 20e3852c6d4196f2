"""The stores that a server has open, and what one request may see and do in them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from verdict.app.audit import Audit
from verdict.app.jobs import Approval, Jobs, Work
from verdict.app.keys import Keys
from verdict.domain.access import Caller
from verdict.domain.errors import InputError, VerdictError
from verdict.domain.jobs import Job
from verdict.entrypoints.services import Services
from verdict.entrypoints.web.mounting import HOST_ROLE

T = TypeVar("T")


class OpenStores:
    """The stores that a server has open: `home`, which it started on, and `current`, which it shows.

    A store that it switches away from stays open, for the jobs that still run there.
    """

    def __init__(self, storage: str, home: Services) -> None:
        self.home = self.current = home
        self._stores = {storage: self.home}

    def other_jobs(self, services: Services) -> list[Jobs]:
        """The jobs of the other open stores. A job can outlast a switch of store, or cause it."""
        return [each.jobs for each in self._stores.values() if each is not services]

    async def opened(self, storage: str, *, create: bool) -> Services:
        if storage not in self._stores:
            services = self.home.at(storage, create=create)
            try:
                await services.open()
            except VerdictError:
                await services.close()
                raise
            self._stores[storage] = services
        return self._stores[storage]

    async def aclose(self) -> None:
        for services in self._stores.values():
            await services.finish()
        for services in self._stores.values():
            await services.close()


class RequestContext:
    """The store and tenant of one request, with its jobs and previews.

    A key, the server or the host application chooses the tenant, never the browser. Unless the caller is an
    admin, `services` refuse every change. `is_local` says that the visitor is the server's owner at its machine,
    and so may name its paths, stores and environment variables.
    """

    def __init__(self, stores: OpenStores, caller: Caller, *, is_local: bool) -> None:
        self.stores = stores
        self._began_on = stores.current
        self.caller = caller
        self.tenant_id = caller.tenant_id
        self.may_change = caller.has("admin")
        # A key opens one tenant of the store that it was made in, and nothing else on that machine.
        services = stores.home if caller.via == "key" else stores.current
        self.services = services if self.may_change else services.read_only
        self.is_local = is_local and self.may_change and caller.via != "key"

    @property
    def has_left_store(self) -> bool:
        """Whether the server has moved to another store since this request began."""
        return self.stores.current is not self._began_on

    @property
    def keys(self) -> Keys:
        """The keys of the store that the server started on, since it checks visitors against those."""
        self.caller.require("admin")
        if not self.caller.may_manage_keys:
            raise InputError(
                f'To manage keys here, the host application must set request.state.{HOST_ROLE} to "admin"'
            )
        return self.stores.home.keys

    @property
    def audit(self) -> Audit:
        self.caller.require("admin")
        return self.services.audit

    def require_local(self, action: str) -> None:
        if not self.is_local:
            raise InputError(
                f"{action} needs a dashboard that the verdict command serves on your own machine"
            )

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
        return await self.services.approvals.offer(self.tenant_id, kind, request, limits, size)

    async def approval(
        self, kind: str, request: object, preview_id: str | None, limits: type[T]
    ) -> Approval[T]:
        """Raises unless this very request was previewed. Pass the ID that it gives to `start` or `use_preview`."""
        return await self.services.approvals.check(self.tenant_id, kind, request, preview_id, limits)

    async def use_preview(self, preview_id: str) -> None:
        await self.services.approvals.use(self.tenant_id, preview_id)

    async def start(self, kind: str, title: str, work: Work, preview_id: str | None = None) -> Job:
        return await self.services.jobs.start(self.tenant_id, kind, title, work, preview_id)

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
        self.caller.require("admin")
        await self._ask_jobs(lambda jobs: jobs.cancel(self.tenant_id, job_id))

    async def _ask_jobs(self, ask: Callable[[Jobs], Awaitable[T]]) -> list[T]:
        answers = [await ask(self.services.jobs)]
        for jobs in self.stores.other_jobs(self.services) if self.caller.via != "key" else ():
            # The outage of a store that was left must not break this one's pages.
            with suppress(VerdictError):
                answers.append(await ask(jobs))
        return answers
