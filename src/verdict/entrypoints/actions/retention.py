"""Deleting by age, after a preview of what would go."""

from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import asdict

from verdict.app.approvals import Approval
from verdict.app.progress import Progress
from verdict.domain.errors import InputError
from verdict.domain.jobs import Job, Pruned
from verdict.domain.retention import Preview
from verdict.domain.service.schedule import Schedule
from verdict.domain.times import utc_now
from verdict.entrypoints.wiring.retention import build_retention
from verdict.entrypoints.wiring.service import build_scheduling
from verdict.entrypoints.workspace import Workspace


class PrunePreview(Struct, frozen=True):
    """What is older than `days`."""

    preview_id: str
    days: int
    cutoff: datetime
    expired: Preview


class _Approved(Struct, frozen=True):
    cutoff: datetime
    counts: dict[str, int]


async def preview_prune(workspace: Workspace, days: int) -> PrunePreview:
    Schedule(retention_days=days)  # Refuses an age that no schedule may have.
    cutoff = utc_now() - timedelta(days)
    expired = await build_retention(workspace.store).preview_prune(workspace.tenant_id, cutoff)
    preview_id = await workspace.offer("prune", days, _Approved(cutoff, _counts(expired)), expired.traces)
    return PrunePreview(preview_id, days, cutoff, expired)


async def prune(workspace: Workspace, days: int, preview_id: str | None) -> Job:
    """Deletes up to the preview's cutoff, not today's. The result is a Pruned."""
    approval = await _approval(workspace, days, preview_id)
    retention = build_retention(workspace.store)

    async def work(show: Progress) -> Pruned:
        deleted = await retention.prune(
            workspace.tenant_id,
            approval.limits.cutoff,
            lambda so_far: show(f"{so_far.traces:,} traces deleted"),
        )
        return Pruned(deleted, await retention.scrub() if deleted else None)

    return await workspace.start("prune", "Delete old data", work, approval.preview_id)


async def schedule_retention(workspace: Workspace, days: int | None, preview_id: str | None = None) -> None:
    """None keeps everything, and needs no preview."""
    if days is not None:
        await workspace.use_preview((await _approval(workspace, days, preview_id)).preview_id)
    await build_scheduling(workspace.store).update(workspace.tenant_id, retention_days=days)


async def _approval(workspace: Workspace, days: int, preview_id: str | None) -> Approval[_Approved]:
    """Old calls that were imported or labelled since the preview would go too, and nobody approved that."""
    approval = await workspace.approval("prune", days, preview_id, _Approved)
    shown = approval.limits
    expired = await build_retention(workspace.store).preview_prune(workspace.tenant_id, shown.cutoff)
    if any(count > shown.counts.get(name, 0) for name, count in _counts(expired).items()):
        # Otherwise a request without an ID would find this preview again, and never its successor.
        await workspace.use_preview(approval.preview_id)
        raise InputError("More would be deleted now than the preview showed, so nothing was. Preview again")
    return approval


def _counts(expired: Preview) -> dict[str, int]:
    return {name: value for name, value in asdict(expired).items() if isinstance(value, int)}
