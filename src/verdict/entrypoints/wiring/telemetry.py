"""Other tools' telemetry: the import that merges it, and the readers of APIs."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from verdict.adapters.sql.ingest import SqlSpanLedger
from verdict.app.ingest.telemetry import TelemetryImport
from verdict.domain.ingest.formats import VendorQuery
from verdict.domain.ingest.records import Import
from verdict.domain.ports.prices import Prices
from verdict.domain.redaction import Redactor
from verdict.entrypoints.wiring.ingest import build_ingest
from verdict.entrypoints.wiring.store import Store

if TYPE_CHECKING:
    from verdict.adapters.importers.api_reader import ApiReader


def build_telemetry(
    store: Store, redactor: Redactor | None = None, prices: Prices | None = None, origin: Import | None = None
) -> TelemetryImport:
    return TelemetryImport(build_ingest(store, redactor, prices, origin), SqlSpanLedger(store, origin))


def build_reading(query: VendorQuery, scope: str, warn: Callable[[str], None]) -> "ApiReader":
    from verdict.adapters.importers.api_reader import ApiReader

    api = resolve_name(f"verdict.adapters.importers.telemetry.apis.{query.vendor}:{query.vendor.title()}Api")
    return ApiReader(api(query), query, scope, warn)
