"""Deleting by age, after a preview of what would go."""

from datetime import datetime, timedelta

from msgspec import Struct

from verdict.app.jobs import Job
from verdict.app.progress import Progress
from verdict.domain.retention import Deleted, Preview, Scrub
from verdict.domain.service.schedule import Schedule
from verdict.domain.times import utc_now
from verdict.entrypoints.wiring.retention import build_retention
from verdict.entrypoints.wiring.service import build_scheduling
from verdict.entrypoints.workspace import Workspace


class PrunePreview(Struct, frozen=True):
    days: int
    cutoff: datetime
    expired: Preview


class Pruned(Struct, frozen=True):
    """`scrub` is None if nothing was deleted."""

    deleted: Deleted
    scrub: Scrub | None


async def preview_prune(workspace: Workspace, days: int) -> PrunePreview:
    Schedule(retention_days=days)  # Refuses an age that no schedule may have.
    cutoff = utc_now() - timedelta(days)
    expired = await build_retention(workspace.store).preview_prune(workspace.tenant_id, cutoff)
    workspace.offer("prune", days, cutoff)
    return PrunePreview(days, cutoff, expired)


def prune(workspace: Workspace, days: int) -> Job:
    """Up to the preview's cutoff, not today's. The result is a Pruned."""
    cutoff, retention = workspace.approve("prune", days), build_retention(workspace.store)

    async def work(show: Progress) -> Pruned:
        deleted = await retention.prune(
            workspace.tenant_id, cutoff, lambda so_far: show(f"{so_far.traces:,} traces deleted")
        )
        return Pruned(deleted, await retention.scrub() if deleted else None)

    return workspace.start("prune", "Delete old data", work)


async def schedule_retention(workspace: Workspace, days: int | None) -> None:
    """None keeps everything, and needs no preview."""
    if days is not None:
        workspace.approve("prune", days)
    await build_scheduling(workspace.store).update(workspace.tenant_id, retention_days=days)
