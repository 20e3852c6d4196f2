"""The repository of jobs, approvals, schedules and notices."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Protocol

from verdict.domain.drift.notices import Delivery, FailingDestination, Notice, NoticePositions
from verdict.domain.jobs import Job, ServiceState, StoredPreview


class Channel(Protocol):
    """A destination for notices, such as a webhook."""

    async def send(self, notice: Notice) -> None:
        """Raises DeliveryError unless the destination took it."""


class JobRepository(Protocol):
    """Stores jobs, previews, schedules and undelivered notices, for all the servers of a store.

    A job's `result` is plain JSON data here.
    """

    async def tenants(self) -> list[str]:
        """Those that have calls, runs, a monitor or a schedule."""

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

    async def schedule(self, tenant_id: str) -> ServiceState: ...

    async def change_schedule(
        self, tenant_id: str, changed: Callable[[ServiceState], ServiceState]
    ) -> ServiceState:
        """Applies `changed` with no other writer in between, and returns the state as it was before."""

    async def notice_positions(self, tenant_id: str) -> NoticePositions: ...

    async def given_cluster_names(self, tenant_id: str) -> dict[str, str]:
        """By cluster ID, the names that came from a person or an intent key, and not from prompts."""

    async def findings_after(self, tenant_id: str, position: int) -> tuple[dict[str, int], int]:
        """How many runs have each finding among those analysed after `position`, and the new position."""

    async def add_notices(
        self, tenant_id: str, deliveries: Sequence[Delivery], old: NoticePositions, new: NoticePositions
    ) -> bool:
        """Commits both together. If another service has already moved on from `old`, commits nothing."""

    async def claim_notices(
        self, tenant_id: str, destination: str, after: int, now: datetime, *, backing_off: bool
    ) -> tuple[int, Delivery] | None:
        """Leases the oldest undelivered notice past the number `after`. If another holds it, there is none.

        With `backing_off`, there is none until it or a later one is due, so a new notice never waits for an old one.
        """

    async def settle_notice(
        self, tenant_id: str, number: int, delivery: Delivery, retry_at: datetime | None, *, with_later: bool
    ) -> None:
        """Records an attempt. `with_later` puts off the destination's later notices until `retry_at` too."""

    async def recent_notices(self, tenant_id: str, limit: int) -> list[Delivery]:
        """Newest first."""

    async def waiting_notices(self, tenant_id: str) -> int: ...

    async def failing_destinations(self, tenant_id: str) -> list[FailingDestination]:
        """Those with a notice that was tried and still waits."""

    async def discard_notices(self, tenant_id: str, destination: str) -> int:
        """Deletes the notices that wait for a destination, and returns their number."""
