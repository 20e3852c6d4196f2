"""Importing histories: find the threads, read those that changed, and account for them."""

import asyncio
from collections.abc import Callable

from msgspec import Struct

from verdict.app.histories.preview import Roots
from verdict.app.histories.scan import Scan, ScanOptions
from verdict.app.ingest import Ingest
from verdict.app.progress import quietly
from verdict.domain.errors import InputError
from verdict.domain.ports.histories import HistoryFiles, HistoryLedger
from verdict.domain.records import ImportSummary, Outcome, Skip
from verdict.domain.redaction import Redactor

_DEFAULTS = ScanOptions()


class HistoryProgress(Struct, frozen=True):
    threads_read: int
    threads_left: int
    runs_stored: int


class HistoryImport(Struct, frozen=True):
    """The summary's `stored` counts the runs that are new or changed."""

    files: int
    files_read: int
    summary: ImportSummary


class ImportHistories:
    def __init__(
        self, files: HistoryFiles, ledger: HistoryLedger, ingest: Ingest, redactor: Redactor
    ) -> None:
        self._files = files
        self._ledger = ledger
        self._ingest = ingest
        self._redactor = redactor

    async def run(
        self,
        tenant_id: str,
        roots: Roots,
        options: ScanOptions = _DEFAULTS,
        on_progress: Callable[[HistoryProgress], None] = quietly,
    ) -> HistoryImport:
        listings = [await asyncio.to_thread(self._files.find, source, root) for source, root in roots.items()]
        missing = [each for each in listings if not each.exists and roots[each.source]]
        if missing and not any(each.exists for each in listings):
            raise InputError(f"No such folder: {', '.join(str(each.root) for each in missing)}")
        threads = [thread for each in listings for thread in each.threads]

        scan = Scan(tenant_id, options, self._files, self._ledger, self._ingest, self._redactor)
        await scan.plan(threads)
        while scan.queue:
            await scan.step()
            on_progress(HistoryProgress(len(scan.read), len(scan.queue), len(scan.stored_runs)))

        summary = ImportSummary(notes=[f"No such folder: {each.root}" for each in missing])
        if scan.has_committed:
            summary.import_id = self._ingest.import_id
        if not threads:
            summary.notes.append(
                f"No transcripts are under {' or '.join(str(each.root) for each in listings)}"
            )
        for skip in (*(skip for each in listings for skip in each.problems), *scan.skips):
            summary.count_skip(skip)
        for _ in range(len(threads) - len(scan.read) + len(scan.unchanged_runs - scan.stored_runs)):
            summary.count_skip(Skip("", Outcome.ALREADY_STORED.value))
        for _ in scan.stored_runs:
            summary.count_stored()
        return HistoryImport(
            files=sum(len(thread.files) for thread in threads),
            files_read=sum(len(thread.files) for thread in scan.read.values()),
            summary=summary,
        )
