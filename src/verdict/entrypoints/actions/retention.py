"""Finding one person's data, and deleting it or old data after a preview of what would go."""

import os
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import asdict

from verdict.app.jobs import Approval
from verdict.domain.errors import InputError
from verdict.domain.jobs import Job, Pruned, Schedule
from verdict.domain.traces.retention import SECRET_VARIABLE, DeletionPreview, selection_text
from verdict.domain.values import Progress, checked_id, utc_now
from verdict.entrypoints.context import RequestContext
from verdict.entrypoints.sdk.records import store_overflow


class PrunePreview(Struct, frozen=True):
    """What pruning to `days` would delete."""

    preview_id: str
    days: int
    cutoff: datetime
    expired: DeletionPreview


class ErasurePreview(Struct, frozen=True):
    """What is stored of a user, or matches a filter."""

    preview_id: str
    matching: DeletionPreview


class _ApprovedPrune(Struct, frozen=True):
    cutoff: datetime
    counts: dict[str, int]


async def preview_prune(context: RequestContext, days: int) -> PrunePreview:
    Schedule(retention_days=days)  # Refuses an age that no schedule may have.
    cutoff = utc_now() - timedelta(days)
    await store_overflow(context.services)
    expired = await context.services.retention.preview_prune(context.tenant_id, cutoff)
    preview_id = await context.offer("prune", days, _ApprovedPrune(cutoff, _counts(expired)), expired.traces)
    return PrunePreview(preview_id, days, cutoff, expired)


async def prune(context: RequestContext, days: int, preview_id: str | None) -> Job:
    """Deletes up to the preview's cutoff, not today's. The job's result is a Pruned."""
    approval = await _approval(context, days, preview_id)
    retention = context.services.retention

    async def work(show: Progress) -> Pruned:
        deleted = await retention.prune(
            context.tenant_id,
            approval.limits.cutoff,
            lambda so_far: show(f"{so_far.traces:,} traces deleted"),
        )
        return Pruned(deleted, await retention.scrub() if deleted else None)

    return await context.start("prune", "Delete old data", work, approval.preview_id)


async def schedule_retention(
    context: RequestContext, days: int | None, preview_id: str | None = None
) -> None:
    """Has the service prune what is older than `days`. None keeps everything, and needs no preview."""
    if days is not None:
        await context.use_preview((await _approval(context, days, preview_id)).preview_id)
    await context.services.scheduling.update(context.tenant_id, retention_days=days)


async def preview_erasure(context: RequestContext, user_id: str | None, where: str | None) -> ErasurePreview:
    query = _selection(user_id, where)
    await store_overflow(context.services)
    matching = await context.services.retention.preview_delete(context.tenant_id, query)
    return ErasurePreview(await context.offer("erase", query, _counts(matching), matching.traces), matching)


async def erase(
    context: RequestContext, user_id: str | None, where: str | None, preview_id: str | None
) -> Job:
    """Deletes what the preview found of a user or a filter. The job's result is a Pruned."""
    query, retention = _selection(user_id, where), context.services.retention
    approval = await context.approval("erase", query, preview_id, dict[str, int])
    await store_overflow(context.services)
    matching = await retention.preview_delete(context.tenant_id, query)
    await _refuse_more(context, approval.preview_id, approval.limits, matching)

    async def work(show: Progress) -> Pruned:
        deleted = await retention.delete(
            context.tenant_id, query, lambda so_far: show(f"{so_far.traces:,} traces deleted")
        )
        return Pruned(deleted, await retention.scrub(compact=True))

    return await context.start("erase", "Delete a person's data", work, approval.preview_id)


def _selection(user_id: str | None, where: str | None) -> str:
    return selection_text(user_id, where, os.environ.get(SECRET_VARIABLE))


async def _approval(context: RequestContext, days: int, preview_id: str | None) -> Approval[_ApprovedPrune]:
    approval = await context.approval("prune", days, preview_id, _ApprovedPrune)
    shown = approval.limits
    expired = await context.services.retention.preview_prune(context.tenant_id, shown.cutoff)
    await _refuse_more(context, approval.preview_id, shown.counts, expired)
    return approval


async def _refuse_more(
    context: RequestContext, preview_id: str, shown: dict[str, int], now: DeletionPreview
) -> None:
    """Raises if more would be deleted than the preview showed, such as calls imported or labelled since."""
    if any(count > shown.get(name, 0) for name, count in _counts(now).items()):
        # Otherwise a request without an ID would find this preview again, and never its successor.
        await context.use_preview(preview_id)
        raise InputError("More would be deleted now than the preview showed, so nothing was. Preview again")


def _counts(expired: DeletionPreview) -> dict[str, int]:
    return {name: value for name, value in asdict(expired).items() if isinstance(value, int)}


def user_filter(user: str) -> str:
    """The filter for a user's calls. `user` is the ID that the application gave, or the hash that is stored of it."""
    return _selection(checked_id("The user", user), None).strip()
