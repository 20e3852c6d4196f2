"""OTLP spans and log records as plain values, and reading them from OTLP/JSON."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from verdict.adapters.values import Fields, count, first, hex_id, mapping, objects, text
from verdict.domain.errors import InputError

_SPANS = ("resourceSpans", "resource_spans", "batches")
_LOGS = ("resourceLogs", "resource_logs")
_SCOPED_SPANS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
_SCOPE = ("scope", "instrumentationLibrary", "instrumentation_library")
_START = ("startTimeUnixNano", "start_time_unix_nano", "start_time")
_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR", "ERROR")
_INTEGER = re.compile(r"-?\d{1,20}")


class OtlpEvent(Struct, frozen=True):
    """An event within a span."""

    name: str
    attributes: Fields


class OtlpSpan(Struct, frozen=True, kw_only=True):
    """A span, with its IDs in hex and its times as the source wrote them."""

    trace_id: str | None
    span_id: str | None
    parent_id: str | None
    name: str | None
    start: Any
    end: Any
    attributes: Fields
    events: list[OtlpEvent]
    has_error_status: bool
    status_message: str | None
    scope: str | None = None
    resource: Fields = {}


class LogRecord(Struct, frozen=True, kw_only=True):
    """A log record, which may carry the text of a span's call."""

    trace_id: str | None
    span_id: str | None
    name: str | None
    nanoseconds: int
    body: Any
    attributes: Fields


def is_json_request(document: Fields) -> bool:
    has_groups = any(name in document for name in (*_SPANS, *_LOGS))
    return has_groups and not isinstance(document.get("batches"), str | int)


def read_json_request(document: Fields) -> Iterator[OtlpSpan | LogRecord]:
    """Reads an OTLP/JSON request. Raises InputError if the nesting is not that of OTLP."""
    for group in _groups(document, *_SPANS):
        resource = attributes(mapping(group.get("resource")).get("attributes"))
        for scoped in _groups(group, *_SCOPED_SPANS):
            scope = text(mapping(first(scoped, *_SCOPE)).get("name"))
            yield from (read_span(each, scope, resource) for each in _groups(scoped, "spans"))
    for group in _groups(document, *_LOGS):
        for scoped in _groups(group, "scopeLogs", "scope_logs"):
            yield from map(_log_record, _groups(scoped, "logRecords", "log_records"))


def read_span(fields: Fields, scope: str | None = None, resource: Fields | None = None) -> OtlpSpan:
    """Reads a span of OTLP, Python's console exporter, Phoenix or MLflow, which differ only in names."""
    ids = {**mapping(fields.get("context")), **fields}
    status = mapping(fields.get("status"))
    code = first(status, "code", "status_code") or fields.get("status_code")
    return OtlpSpan(
        trace_id=hex_id(first(ids, "traceId", "trace_id")),
        span_id=hex_id(first(ids, "spanId", "span_id")),
        parent_id=hex_id(first(fields, "parentSpanId", "parent_span_id", "parent_id")),
        name=text(fields.get("name")),
        start=first(fields, *_START),
        end=first(fields, "endTimeUnixNano", "end_time_unix_nano", "end_time"),
        attributes=attributes(fields.get("attributes")),
        events=[
            OtlpEvent(text(each.get("name")) or "", attributes(each.get("attributes")))
            for each in objects(fields.get("events"))
        ],
        has_error_status=code in _ERROR_CODES,
        status_message=text(first(status, "message", "description") or fields.get("status_message")),
        scope=scope,
        resource=resource or attributes(mapping(fields.get("resource")).get("attributes")),
    )


def is_span(fields: Fields) -> bool:
    ids = {**mapping(fields.get("context")), **fields}
    return "attributes" in fields and None not in (first(ids, "spanId", "span_id"), first(fields, *_START))


def attributes(value: Any) -> dict[str, Any]:
    if not isinstance(value, list):
        return mapping(value)
    return {each["key"]: _value(each.get("value")) for each in objects(value) if text(each.get("key"))}


def _groups(fields: Fields, *names: str) -> list[dict[str, Any]]:
    groups = first(fields, *names)
    if groups is None:
        return []
    if not isinstance(groups, list) or not all(isinstance(each, dict) for each in groups):
        raise InputError(f"{names[0]} must be a list of objects")
    return groups


def _value(typed: Any) -> Any:
    if not isinstance(typed, dict):
        return typed
    for kind, value in typed.items():
        if value is None:
            continue
        if kind in ("arrayValue", "array_value"):
            return [_value(each) for each in objects(mapping(value).get("values"))]
        if kind in ("kvlistValue", "kvlist_value"):
            return attributes(mapping(value).get("values"))
        if kind in ("intValue", "int_value"):
            return _integer(value)
        if kind.endswith(("Value", "_value")):
            return value
    return None


def _integer(value: Any) -> int | None:
    return int(value) if _INTEGER.fullmatch(str(value)) else count(value)


def _log_record(fields: Fields) -> LogRecord:
    times = ("timeUnixNano", "time_unix_nano", "observedTimeUnixNano", "observed_time_unix_nano")
    return LogRecord(
        trace_id=hex_id(first(fields, "traceId", "trace_id")),
        span_id=hex_id(first(fields, "spanId", "span_id")),
        name=text(first(fields, "eventName", "event_name")),
        nanoseconds=next(filter(None, (_integer(fields.get(name)) for name in times)), 0),
        body=_value(fields.get("body")),
        attributes=attributes(fields.get("attributes")),
    )
