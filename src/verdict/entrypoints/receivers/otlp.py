"""OTLP over HTTP. A 200 means that the request is committed."""

from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec
from litestar import Response, Router, post

from verdict.domain.errors import InputError, MissingExtraError
from verdict.domain.ingest.records import Outcome
from verdict.entrypoints.auth import AnyRequest
from verdict.entrypoints.receivers.http import RefusalError, as_refusal, media_type, read_body, target_tenant

if TYPE_CHECKING:
    from verdict.entrypoints.receivers.intake import Intake

# What OTLP recommends. An exporter drops a batch that is refused for its size.
MAX_REQUEST_BYTES = 64 * 2**20
MAX_IN_FLIGHT = 16


_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_REJECTED = {"traces": "rejectedSpans", "logs": "rejectedLogRecords", "metrics": "rejectedDataPoints"}
# The second is where the Langfuse SDK posts.
_PREFIXES = ("/v1", "/api/public/otel/v1")
_LOST = (
    "Exporters do not retry, so this batch is lost. Raise --max-request-bytes, "
    "or lower the sender's OTEL_BSP_MAX_EXPORT_BATCH_SIZE (OTEL_BLRP_MAX_EXPORT_BATCH_SIZE for logs)"
)
_PATHS = [f"{prefix}/{signal}" for prefix in _PREFIXES for signal in _REJECTED]


def otlp_router() -> Router:
    return Router("", route_handlers=[_export], exception_handlers={Exception: _refuse})


@post(_PATHS, status_code=200, request_max_body_size=None)
async def _export(request: AnyRequest) -> Response[bytes]:
    signal = request.scope["path"].rpartition("/")[2]
    is_protobuf = media_type(request) == _PROTOBUF
    if not is_protobuf and media_type(request) != _JSON:
        raise RefusalError(415, f"Content-Type must be {_PROTOBUF} or {_JSON}")
    if is_protobuf and not _protobuf_types():
        raise RefusalError(415, str(MissingExtraError("OTLP protobuf", "telemetry")))
    if signal == "metrics":
        rejected, reason = 0, "Verdict does not store metrics"
    else:
        rejected, reason = await _store(request, is_protobuf, is_logs=signal == "logs")
    partial = {"partialSuccess": {_REJECTED[signal]: str(rejected), "errorMessage": reason}}
    return _reply(signal, partial if reason else {}, is_protobuf)


async def _store(request: AnyRequest, is_protobuf: bool, is_logs: bool) -> tuple[int, str]:
    """Commits a request. Returns how many of its records were rejected, and why."""
    intake: Intake = request.app.state.intake
    with intake.in_flight.place():
        try:
            body = await read_body(request, intake.max_request_bytes)
            summary = await intake.otlp.receive(target_tenant(request), body, is_protobuf, is_logs)
        except InputError as error:
            raise RefusalError(400, f"The body cannot be read: {error}") from None
        except RefusalError as refusal:
            raise (RefusalError(413, f"{refusal}. {_LOST}") if refusal.status == 413 else refusal) from None
    intake.otlp_total.add(summary)
    rejected = summary.skipped - summary.skip_reasons.get(Outcome.ALREADY_STORED, 0)
    intake.counters.count(request, "otlp", summary.seen - rejected, rejected)
    return rejected, "; ".join(f"{skip.location}: {skip.detail}" for skip in summary.problems[:3])


def _refuse(request: AnyRequest, error: Exception) -> Response[bytes]:
    refusal, is_protobuf = as_refusal(request, error), media_type(request) == _PROTOBUF
    answer: dict[str, Any] = {"status_code": refusal.status, "headers": refusal.headers}
    if is_protobuf and not _protobuf_types():
        return Response(str(refusal).encode(), media_type="text/plain", **answer)
    return _reply("status", {"message": str(refusal)}, is_protobuf, **answer)


def _reply(kind: str, fields: dict[str, Any], is_protobuf: bool, **answer: Any) -> Response[bytes]:
    if not is_protobuf:
        return Response(msgspec.json.encode(fields), media_type=_JSON, **answer)
    from google.protobuf.json_format import ParseDict

    message = ParseDict(fields, _protobuf_types()[kind]())
    return Response(message.SerializeToString(), media_type=_PROTOBUF, **answer)


@cache
def _protobuf_types() -> dict[str, Any]:
    """The message type of each reply. Empty without the telemetry extra."""
    try:
        from google.rpc.status_pb2 import Status
        from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
        from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
    except ImportError:
        return {}
    return {
        "status": Status,
        "traces": ExportTraceServiceResponse,
        "logs": ExportLogsServiceResponse,
        "metrics": ExportMetricsServiceResponse,
    }
