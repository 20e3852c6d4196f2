"""Spans and log records with their attributes as plain values, whatever they were encoded in."""

from typing import Any

from msgspec import Struct

from verdict.adapters.values import Fields


class Event(Struct, frozen=True):
    name: str
    attributes: Fields


class Span(Struct, frozen=True, kw_only=True):
    """IDs are in hex. Times are as the source wrote them."""

    trace_id: str | None
    span_id: str | None
    parent_id: str | None
    name: str | None
    start: Any
    end: Any
    attributes: Fields
    events: list[Event]
    has_error_status: bool
    status_message: str | None
    scope: str | None = None
    resource: Fields = {}


class LogRecord(Struct, frozen=True, kw_only=True):
    trace_id: str | None
    span_id: str | None
    name: str | None
    nanoseconds: int
    body: Any
    attributes: Fields
