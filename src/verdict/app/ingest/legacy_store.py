"""Copying a store of an older release into this one."""

import asyncio
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from verdict.app.ingest.records import Ingest
from verdict.domain.drift.legacy import DriftRun, DriftSignal
from verdict.domain.ingest.records import ImportSummary, Skip
from verdict.domain.ports.io import LegacySource
from verdict.domain.ports.monitors import MonitorRepository
from verdict.domain.redaction import Redactor
from verdict.domain.values import quietly


class LegacyCopy(Struct, frozen=True):
    """What was copied. The summary counts records, and the other two count rows by the old store's tables."""

    summary: ImportSummary
    found: dict[str, int]
    not_carried_over: dict[str, int]


class CopyLegacyStore:
    """Copies an older store's records and drift results, redacting them again."""

    def __init__(self, ingest: Ingest, monitors: MonitorRepository, redactor: Redactor) -> None:
        self._ingest = ingest
        self._monitors = monitors
        self._redactor = redactor

    async def run(
        self,
        source: LegacySource,
        tenant_id: str | None = None,
        on_progress: Callable[[ImportSummary], None] = quietly,
    ) -> LegacyCopy:
        """Each record keeps its tenant unless one is given."""
        summary = await self._ingest.import_all(source.items(), tenant_id, on_progress)
        rows = await asyncio.to_thread(list, source.drift())
        await self._monitors.save_legacy_drift(
            [row for row in rows if isinstance(row, DriftRun)],
            [self._redacted(row) for row in rows if isinstance(row, DriftSignal)],
        )
        for row in rows:
            if isinstance(row, Skip):
                summary.count_skip(row)
        return LegacyCopy(summary, source.found(), source.left_behind())

    def _redacted(self, signal: DriftSignal) -> DriftSignal:
        return replace(signal, recommended_action=self._redactor.text(signal.recommended_action))
