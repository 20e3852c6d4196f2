"""Other tools' telemetry: the import that merges it, the receiver's decoding, and the readers of APIs."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from verdict.adapters.importers.telemetry.otlp.reader import read_body
from verdict.adapters.sql.span_ledger import SqlSpanLedger
from verdict.app.telemetry import TelemetryImport
from verdict.domain.ports.records import Prices
from verdict.domain.records import ImportSummary
from verdict.domain.redaction import Redactor
from verdict.domain.telemetry.query import Query
from verdict.entrypoints.wiring.ingest import build_ingest
from verdict.entrypoints.wiring.store import Store

if TYPE_CHECKING:
    from verdict.adapters.importers.telemetry.apis.paging import Reading


def build_telemetry(
    store: Store, redactor: Redactor | None = None, prices: Prices | None = None
) -> TelemetryImport:
    return TelemetryImport(build_ingest(store, redactor, prices), SqlSpanLedger(store))


def build_otlp_receiving(
    store: Store,
    tenant_id: str | None,
    redactor: Redactor | None = None,
    prices: Prices | None = None,
    scope: str = "",
) -> Callable[[bytes, bool, bool], Awaitable[ImportSummary]]:
    """What `receivers.otlp.otlp_routes` hands each body to."""
    telemetry = build_telemetry(store, redactor, prices)
    return lambda body, is_protobuf, is_logs: telemetry.import_all(
        read_body(body, is_protobuf, is_logs), tenant_id, scope
    )


def build_reading(query: Query, scope: str, warn: Callable[[str], None]) -> "Reading":
    from verdict.adapters.importers.telemetry.apis import datadog, langfuse, langsmith, opik, paging, phoenix

    apis: dict[str, Callable[[Query], paging.Api]] = {
        "langfuse": langfuse.LangfuseApi,
        "langsmith": langsmith.LangsmithApi,
        "datadog": datadog.DatadogApi,
        "phoenix": phoenix.PhoenixApi,
        "opik": opik.OpikApi,
    }
    return paging.Reading(apis[query.vendor](query), query, scope, warn)
