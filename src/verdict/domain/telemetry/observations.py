"""What a translator makes of another tool's records. Their text is not redacted yet."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct

from verdict.domain.records import ImportItem
from verdict.domain.trace import Trace


class Kind(StrEnum):
    CALL = "call"
    AGENT = "agent"
    TOOL = "tool"
    # Any other span. It only connects its children to their ancestors.
    STEP = "step"
    # A source's record of a whole trace, which holds the conversation for all of its spans.
    TRACE = "trace"
    # Marked as a call by its source, but found to sum up several.
    WRAPPER = "wrapper"


class Half(StrEnum):
    """Logfire reports a streamed call as two spans."""

    REQUEST = "request"
    RESPONSE = "response"


class Observation(Struct, frozen=True, kw_only=True):
    """One span. The IDs are the source's own."""

    source: str
    kind: Kind
    trace_id: str
    span_id: str
    parent_id: str | None = None
    # The span that speaks for the whole trace, if the source has one. It need not be a known ancestor.
    head_id: str | None = None
    name: str | None = None
    # The instrumentation that wrote the span. One producer does not report a call twice.
    producer: str | None = None
    started_at: datetime
    ended_at: datetime | None = None
    error: str | None = None
    session_id: str | None = None
    # The conversation of the whole process, which any span's own overrides.
    default_session_id: str | None = None
    user_id_hash: str | None = None
    service_name: str | None = None
    environment: str | None = None
    release: str | None = None
    # A call's model, usage and text. Its other fields come from those above.
    call: Trace | None = None
    half: Half | None = None
    # A tool's arguments and result, or the text that an agent was given and gave back.
    input: Any = None
    output: Any = None
    tool_call_id: str | None = None
    location: str = ""


class LoggedText(Struct, frozen=True, kw_only=True):
    """Text that was sent apart from its span. It is never a call by itself."""

    trace_id: str
    span_id: str
    content: Trace
    # Set if `content` holds just one of the request's messages: its place among them.
    position: int | None = None
    location: str = ""


class Bookmark(Struct, frozen=True):
    """Where a reader should resume once all before this is committed. `place` is None at the end."""

    reading: str
    place: str | None


TelemetryItem = Observation | LoggedText | Bookmark | ImportItem
