"""The way in."""

import os
from pathlib import Path

from verdict.adapters.sql.ingest import SqlRecordWriter
from verdict.adapters.toml_files import load_rules
from verdict.app.ingest.records import Ingest
from verdict.domain.ingest.records import Import
from verdict.domain.ingest.sanitize import Sanitizer
from verdict.domain.ports.prices import Prices
from verdict.domain.redaction import RedactionPolicy, Redactor
from verdict.entrypoints.defaults import RULES_VARIABLE
from verdict.entrypoints.wiring.prices import build_prices
from verdict.entrypoints.wiring.store import Store


def build_redactor(rules_file: Path | None = None) -> Redactor:
    """Without a file, the environment names one, so that no way in can leave the user's rules out."""
    named = rules_file or os.environ.get(RULES_VARIABLE)
    return Redactor(RedactionPolicy(rules=load_rules(named)) if named else RedactionPolicy())


def build_ingest(
    store: Store, redactor: Redactor | None = None, prices: Prices | None = None, origin: Import | None = None
) -> Ingest:
    """With an `origin`, what it adds is listed as that import, and can be undone."""
    prices = prices or build_prices()
    writer = SqlRecordWriter(store, prices, origin)
    return Ingest(
        writer, Sanitizer(redactor or build_redactor()), prices, origin.import_id if origin else None
    )
