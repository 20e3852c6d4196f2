"""Other tools' telemetry: the import that merges it, and the readers of APIs."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from verdict.adapters.sql.span_ledger import SqlSpanLedger
from verdict.app.telemetry import TelemetryImport
from verdict.domain.ports.records import Prices
from verdict.domain.records import Import
from verdict.domain.redaction import Redactor
from verdict.domain.telemetry.query import Query
from verdict.entrypoints.wiring.ingest import build_ingest
from verdict.entrypoints.wiring.store import Store

if TYPE_CHECKING:
    from verdict.adapters.importers.telemetry.apis.paging import Reading


def build_telemetry(
    store: Store, redactor: Redactor | None = None, prices: Prices | None = None, origin: Import | None = None
) -> TelemetryImport:
    return TelemetryImport(build_ingest(store, redactor, prices, origin), SqlSpanLedger(store, origin))


def build_reading(query: Query, scope: str, warn: Callable[[str], None]) -> "Reading":
    from verdict.adapters.importers.telemetry.apis.paging import Reading

    api = resolve_name(f"verdict.adapters.importers.telemetry.apis.{query.vendor}:{query.vendor.title()}Api")
    return Reading(api(query), query, scope, warn)
