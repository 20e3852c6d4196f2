"""A span times a piece of the application's own work."""

from datetime import datetime
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from verdict.domain.ids import new_id
from verdict.domain.times import utc_now

LINK_STATUS = "verdict.link_status"


class SpanRecord(Struct, frozen=True):
    """`request_id` is the ID of the outermost span around it, or its own."""

    span_id: str = field(default_factory=new_id)
    name: str = ""
    trace_id: str | None = None
    parent_name: str | None = None
    started_at: datetime = field(default_factory=utc_now)
    ended_at: datetime | None = None
    duration_ms: float | None = None
    attributes: dict[str, Any] = {}
    error: str | None = None
    tenant_id: str | None = None
    request_id: str | None = None
    session_id: str | None = None
    user_id_hash: str | None = None


def unlinked(span: SpanRecord, status: str) -> SpanRecord:
    """The span without its trace, saying why, so that it never points at nothing."""
    return replace(span, trace_id=None, attributes={**span.attributes, LINK_STATUS: status})
