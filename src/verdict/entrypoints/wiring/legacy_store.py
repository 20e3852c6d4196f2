"""Stores of older releases."""

from contextlib import closing
from pathlib import Path

from verdict.adapters.importers.legacy_store import LegacyStore
from verdict.adapters.sql.monitors import SqlLegacyDrift
from verdict.app.ingest.legacy_store import CopyLegacyStore
from verdict.domain.ingest.records import Import
from verdict.domain.redaction import Redactor
from verdict.entrypoints.wiring.ingest import build_ingest
from verdict.entrypoints.wiring.store import Store


def open_legacy_store(path: Path) -> closing[LegacyStore]:
    return closing(LegacyStore(path))


def build_legacy_copy(store: Store, redactor: Redactor) -> CopyLegacyStore:
    ingest = build_ingest(store, redactor, origin=Import.of("legacy-store"))
    return CopyLegacyStore(ingest, SqlLegacyDrift(store), redactor)
