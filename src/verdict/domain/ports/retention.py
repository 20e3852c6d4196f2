"""The repository that deletes records."""

from datetime import datetime
from typing import Protocol

from verdict.domain.access import AuditEvent
from verdict.domain.ingest.records import ImportRow
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.retention import Deleted, DeletionPreview, DeletionProgress, Scrub


class RetentionRepository(Protocol):
    """Deletes records, and removes what is left of them from the store's files.

    A deletion commits a short batch at a time, so that other writers can work in between. Each batch commits with
    the audit `event`, whose detail gets the counts so far put before it.
    """

    async def preview_matching(self, tenant_id: str, where: Filter) -> DeletionPreview: ...

    async def preview_expired(self, tenant_id: str, cutoff: datetime) -> DeletionPreview: ...

    async def delete_matching(
        self, tenant_id: str, where: Filter, event: AuditEvent, on_progress: DeletionProgress
    ) -> Deleted: ...

    async def delete_expired(
        self, tenant_id: str, cutoff: datetime, event: AuditEvent, on_progress: DeletionProgress
    ) -> Deleted: ...

    async def delete_expired_atomically(
        self, tenant_id: str, cutoff: datetime, event: AuditEvent
    ) -> Deleted: ...

    async def delete_trace(self, tenant_id: str, trace_id: str, event: AuditEvent) -> Deleted:
        """Deletes one trace in one transaction. Its agent run stays."""

    async def imports(self, tenant_id: str, limit: int) -> list[ImportRow]:
        """Newest first."""

    async def find_import(self, tenant_id: str, import_id: str) -> ImportRow | None: ...

    async def delete_imported(
        self, tenant_id: str, import_id: str, event: AuditEvent, on_progress: DeletionProgress
    ) -> Deleted:
        """Deletes what an import added, and whatever would keep its source from being imported again."""

    async def scrub(self, compact: bool | None) -> Scrub:
        """Removes deleted text from the store's files.

        `compact` rewrites a store of any size, while writers wait. None does so for SQLite only.
        """
