"""Deleting by age, and deleting one person's or one conversation's data."""

from datetime import datetime

from verdict.app.audit import Audit
from verdict.domain.access import AuditEvent
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import ImportRow
from verdict.domain.ports.retention import RetentionRepository
from verdict.domain.traces.retention import Deleted, DeletionPreview, DeletionProgress, Scrub, parse_selection
from verdict.domain.values import as_utc, is_id, quietly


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
        return await self._repository.delete_expired(tenant_id, cutoff, self._pruning(cutoff), on_progress)

    async def prune_atomically(self, tenant_id: str, cutoff: datetime) -> Deleted:
        """Prunes in one transaction, so the tenant's other writers wait until it is done."""
        return await self._repository.delete_expired_atomically(tenant_id, cutoff, self._pruning(cutoff))

    async def preview_delete(self, tenant_id: str, query: str) -> DeletionPreview:
        return await self._repository.preview_matching(tenant_id, parse_selection(query))

    async def delete(self, tenant_id: str, query: str, on_progress: DeletionProgress = quietly) -> Deleted:
        # The event leaves the filter out, since it names the person whose data is to go.
        event = self._audit.event("delete")
        return await self._repository.delete_matching(tenant_id, parse_selection(query), event, on_progress)

    async def delete_trace(self, tenant_id: str, trace_id: str) -> Deleted:
        return await self._repository.delete_trace(tenant_id, trace_id, self._audit.event("delete"))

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
        event = self._audit.event("undo_import", f"of import {import_id}")
        return await self._repository.delete_imported(tenant_id, import_id, event, on_progress)

    async def scrub(self, *, compact: bool | None = None) -> Scrub:
        return await self._repository.scrub(compact)

    def _pruning(self, cutoff: datetime) -> AuditEvent:
        return self._audit.event("prune", f"from before {as_utc(cutoff):%Y-%m-%d %H:%M} UTC")
