"""Deleting by age, and deleting one person's or one conversation's data."""

from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime

from msgspec.structs import asdict, replace

from verdict.app.audit import Audit
from verdict.app.progress import quietly
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import ImportRow
from verdict.domain.ports.retention import RetentionRepository
from verdict.domain.traces.retention import Deleted, DeletionPreview, Scrub, parse_selection
from verdict.domain.values import as_utc, count, is_id

DeletionProgress = Callable[[Deleted], None]


class Retention:
    """Previews and carries out deletions.

    An interrupted `prune` or `delete` leaves a consistent store, and the same call finishes the job. Follow either
    with `scrub`, which is separate because its work grows with the store and not with the deletion.
    """

    def __init__(self, repository: RetentionRepository, audit: Audit) -> None:
        self._audit = audit
        self._repository = repository

    async def preview_prune(self, tenant_id: str, cutoff: datetime) -> DeletionPreview:
        return await self._repository.preview_expired(tenant_id, cutoff)

    async def prune(
        self, tenant_id: str, cutoff: datetime, on_progress: DeletionProgress = quietly
    ) -> Deleted:
        batches = self._repository.delete_expired(tenant_id, cutoff)
        return await self._recorded(tenant_id, "prune", _before(cutoff), batches, on_progress)

    async def prune_atomically(self, tenant_id: str, cutoff: datetime) -> Deleted:
        """Prunes in one transaction, so the tenant's other writers wait until it is done."""
        batches = _one(self._repository.delete_expired_atomically(tenant_id, cutoff))
        return await self._recorded(tenant_id, "prune", _before(cutoff), batches, quietly)

    async def preview_delete(self, tenant_id: str, query: str) -> DeletionPreview:
        return await self._repository.preview_matching(tenant_id, parse_selection(query))

    async def delete(self, tenant_id: str, query: str, on_progress: DeletionProgress = quietly) -> Deleted:
        batches = self._repository.delete_matching(tenant_id, parse_selection(query))
        # The filter is left out, since it names the person whose data is to go.
        return await self._recorded(tenant_id, "delete", "", batches, on_progress)

    async def delete_trace(self, tenant_id: str, trace_id: str) -> Deleted:
        batches = _one(self._repository.delete_trace(tenant_id, trace_id))
        return await self._recorded(tenant_id, "delete", "", batches, quietly)

    async def imports(self, tenant_id: str, limit: int) -> list[ImportRow]:
        return await self._repository.imports(tenant_id, limit)

    async def find_import(self, tenant_id: str, import_id: str) -> ImportRow:
        if found := is_id(import_id) and await self._repository.find_import(tenant_id, import_id):
            return found
        raise InputError(
            f"The tenant {tenant_id} has no import {import_id!r}. List them with: verdict import list"
        )

    async def undo_import(
        self, tenant_id: str, import_id: str, on_progress: DeletionProgress = quietly
    ) -> Deleted:
        await self.find_import(tenant_id, import_id)
        batches = self._repository.delete_imported(tenant_id, import_id)
        return await self._recorded(tenant_id, "undo_import", f"of import {import_id}", batches, on_progress)

    async def scrub(self, *, compact: bool | None = None) -> Scrub:
        return await self._repository.scrub(compact)

    async def _recorded(
        self,
        tenant_id: str,
        action: str,
        what: str,
        batches: AsyncIterator[Deleted],
        on_progress: DeletionProgress,
    ) -> Deleted:
        """Runs a deletion. The audit log is updated after each batch, so it also shows one that was interrupted."""
        event, total = self._audit.event(action), Deleted()
        async for deleted in batches:
            total += deleted
            if deleted:
                counts = (count(n, kind.replace("_", " ")[:-1]) for kind, n in asdict(total).items() if n)
                await self._audit.save(
                    tenant_id, replace(event, detail=f"{', '.join(counts)} {what}".strip())
                )
            on_progress(total)
        return total


async def _one(deletion: Awaitable[Deleted]) -> AsyncIterator[Deleted]:
    yield await deletion


def _before(cutoff: datetime) -> str:
    return f"from before {as_utc(cutoff):%Y-%m-%d %H:%M} UTC"
