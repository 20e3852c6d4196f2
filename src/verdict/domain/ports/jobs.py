from datetime import datetime
from typing import Protocol

from verdict.domain.jobs import Job, StoredPreview


class JobRepository(Protocol):
    """Stores jobs and previews for all the servers of a store. A job's `result` is plain JSON data here."""

    async def add_job(self, tenant_id: str, job: Job, preview_id: str | None) -> None:
        """Leases the job and uses up its preview, or does neither and raises.

        A tenant runs one job of a kind at a time, so that a second click repeats nothing.
        """

    async def renew_lease(self, tenant_id: str, job_id: str, progress: str, now: datetime) -> bool:
        """Returns False if the job must stop: it was cancelled, or given up for dead."""

    async def finish_job(self, tenant_id: str, job: Job) -> None: ...

    async def request_cancel(self, tenant_id: str, job_id: str) -> None: ...

    async def jobs(self, tenant_id: str, now: datetime, job_id: str | None = None) -> list[Job]:
        """Newest first. One whose lease has run out is reported as failed."""

    async def add_preview(self, tenant_id: str, preview: StoredPreview, now: datetime) -> None: ...

    async def find_preview(
        self, tenant_id: str, kind: str, request_digest: str, preview_id: str | None, now: datetime
    ) -> StoredPreview | None:
        """The preview with this ID. Without an ID, the smallest and then oldest preview of this request."""

    async def use_preview(self, tenant_id: str, preview_id: str) -> None:
        """Raises NotPreviewedError if somebody else used it first."""
