"""The repository that deletes records."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Protocol

from verdict.domain.ingest.records import ImportRow
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.retention import Deleted, DeletionPreview, Scrub


class RetentionRepository(Protocol):
    """Deletes records, and removes what is left of them from the store's files.

    The methods that yield commit a short batch at a time, so that other writers can work in between.
    """

    async def preview_matching(self, tenant_id: str, where: Filter) -> DeletionPreview: ...

    async def preview_expired(self, tenant_id: str, cutoff: datetime) -> DeletionPreview: ...

    def delete_matching(self, tenant_id: str, where: Filter) -> AsyncIterator[Deleted]: ...

    def delete_expired(self, tenant_id: str, cutoff: datetime) -> AsyncIterator[Deleted]: ...

    async def delete_expired_atomically(self, tenant_id: str, cutoff: datetime) -> Deleted: ...

    async def delete_trace(self, tenant_id: str, trace_id: str) -> Deleted:
        """Deletes one trace in one transaction. Its agent run stays."""

    async def imports(self, tenant_id: str, limit: int) -> list[ImportRow]:
        """Newest first."""

    async def find_import(self, tenant_id: str, import_id: str) -> ImportRow | None: ...

    def delete_imported(self, tenant_id: str, import_id: str) -> AsyncIterator[Deleted]:
        """Deletes what an import added, and whatever would keep its source from being imported again."""

    async def scrub(self, compact: bool | None) -> Scrub:
        """Removes deleted text from the store's files.

        `compact` rewrites a store of any size, while writers wait. None does so for SQLite only.
        """
