"""Coding-agent histories."""

from verdict.adapters.importers.histories.files import LocalHistoryFiles
from verdict.adapters.sql.ingest import SqlHistoryLedger
from verdict.app.ingest.histories import ImportHistories, PreviewHistories
from verdict.domain.ingest.records import Import
from verdict.domain.ports.prices import Prices
from verdict.domain.redaction import Redactor
from verdict.entrypoints.wiring.ingest import build_ingest, build_redactor
from verdict.entrypoints.wiring.store import Store


def build_history_preview() -> PreviewHistories:
    return PreviewHistories(LocalHistoryFiles())


def build_history_import(
    store: Store, redactor: Redactor | None = None, prices: Prices | None = None
) -> ImportHistories:
    redactor = redactor or build_redactor()
    origin = Import.of("local")
    ingest = build_ingest(store, redactor, prices, origin)
    return ImportHistories(LocalHistoryFiles(), SqlHistoryLedger(store, origin), ingest, redactor)
