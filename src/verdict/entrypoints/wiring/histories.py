"""Coding-agent histories."""

from verdict.adapters.importers.histories.files import LocalHistoryFiles
from verdict.adapters.sql.histories import SqlHistoryLedger
from verdict.app.histories.importing import ImportHistories
from verdict.app.histories.preview import PreviewHistories
from verdict.domain.ports.records import Prices
from verdict.domain.redaction import Redactor
from verdict.entrypoints.wiring.ingest import build_ingest, build_redactor
from verdict.entrypoints.wiring.prices import build_prices
from verdict.entrypoints.wiring.store import Store


def build_history_preview() -> PreviewHistories:
    return PreviewHistories(LocalHistoryFiles())


def build_history_import(
    store: Store, redactor: Redactor | None = None, prices: Prices | None = None
) -> ImportHistories:
    redactor = redactor or build_redactor()
    ingest = build_ingest(store, redactor, prices or build_prices())
    return ImportHistories(LocalHistoryFiles(), SqlHistoryLedger(store), ingest, redactor)
