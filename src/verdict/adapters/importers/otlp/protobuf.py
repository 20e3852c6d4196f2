"""OTLP in protobuf. The parser refuses messages that nest more than 100 levels deep."""

import base64
import sys
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from verdict.adapters.importers.otlp.spans import LogRecord, OtlpEvent, OtlpSpan
from verdict.domain.errors import InputError, MissingExtraError

try:
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
    from opentelemetry.proto.trace.v1.trace_pb2 import Status, TracesData
except ImportError:
    raise MissingExtraError("OTLP protobuf", "telemetry") from None

_TRACE_ID_BYTES = 16


def read_part(data: bytes, part: int, parts: int) -> tuple[int, int, Iterator[OtlpSpan]]:
    """How many spans a request has, how many come before this one of its `parts`, and that part's spans."""
    traces = _parsed(TracesData, data)
    scopes = (scoped for group in traces.resource_spans for scoped in group.scope_spans)
    trace_ids = [span.trace_id for scoped in scopes for span in scoped.spans]

    def start(number: int) -> int:
        # A call that arrives without the span around it has to be written twice.
        at = len(trace_ids) * number // parts
        while 0 < at < len(trace_ids) and trace_ids[at] == trace_ids[at - 1]:
            at += 1
        return at

    return len(trace_ids), start(part), _spans(traces, range(start(part), start(part + 1)))


def read_logs(data: bytes) -> Iterator[LogRecord]:
    for group in _parsed(LogsData, data).resource_logs:
        for scoped in group.scope_logs:
            for record in scoped.log_records:
                yield LogRecord(
                    trace_id=_id(record.trace_id),
                    span_id=_id(record.span_id),
                    name=record.event_name or None,
                    nanoseconds=record.time_unix_nano or record.observed_time_unix_nano,
                    body=_value(record.body),
                    attributes=_attributes(record.attributes),
                )


def read_either(data: bytes) -> Iterator[OtlpSpan | LogRecord]:
    """Reads spans or logs. A file does not say which it holds, but a log record read as a span has no trace ID."""
    try:
        traces = TracesData.FromString(data)
    except DecodeError:
        return read_logs(data)
    spans = (span for group in traces.resource_spans for scoped in group.scope_spans for span in scoped.spans)
    return _spans(traces) if any(len(span.trace_id) == _TRACE_ID_BYTES for span in spans) else read_logs(data)


def _parsed(message: Any, data: bytes) -> Any:
    try:
        return message.FromString(data)
    except DecodeError:
        raise InputError(
            "it is not OTLP protobuf, is cut short, or nests more than 100 levels deep"
        ) from None


def _spans(traces: TracesData, wanted: range = range(sys.maxsize)) -> Iterator[OtlpSpan]:
    positions = count()
    for group in traces.resource_spans:
        resource = _attributes(group.resource.attributes)
        for scoped in group.scope_spans:
            scope = scoped.scope.name or None
            for span in scoped.spans:
                if next(positions) not in wanted:
                    continue
                yield OtlpSpan(
                    trace_id=_id(span.trace_id),
                    span_id=_id(span.span_id),
                    parent_id=_id(span.parent_span_id),
                    name=span.name or None,
                    start=span.start_time_unix_nano,
                    end=span.end_time_unix_nano,
                    attributes=_attributes(span.attributes),
                    events=[OtlpEvent(each.name, _attributes(each.attributes)) for each in span.events],
                    has_error_status=span.status.code == Status.STATUS_CODE_ERROR,
                    status_message=span.status.message or None,
                    scope=scope,
                    resource=resource,
                )


def _id(value: bytes) -> str | None:
    return value.hex() if any(value) else None


def _attributes(pairs: Iterable[Any]) -> dict[str, Any]:
    return {pair.key: pair.value.string_value or _value(pair.value) for pair in pairs}


def _value(typed: Any) -> Any:
    kind = typed.WhichOneof("value")
    if kind == "array_value":
        return [_value(each) for each in typed.array_value.values]
    if kind == "kvlist_value":
        return _attributes(typed.kvlist_value.values)
    if kind == "bytes_value":
        return base64.b64encode(typed.bytes_value).decode()
    return kind and getattr(typed, kind)
