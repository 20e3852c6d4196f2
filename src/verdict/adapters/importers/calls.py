"""Building a call's trace from another tool's record, and skipping a record that cannot be read."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from msgspec.structs import replace

from verdict.adapters.documents import documents_of
from verdict.adapters.importers.payloads import Request, final_response, user_request
from verdict.adapters.providers.settings import request_tags, settings_of
from verdict.adapters.providers.translator import Reply, failure_of
from verdict.adapters.providers.usage import UNKNOWN, TokenUsage
from verdict.adapters.values import BadRecordError, Fields, count, first, identifier, number, parsed, text
from verdict.domain.ingest.records import Skip
from verdict.domain.ingest.spans.model import LoggedText, Observation, SpanKind, TelemetryItem
from verdict.domain.traces.model import Operation, Trace
from verdict.domain.values import without_reasoning

T = TypeVar("T")

# The span ID under which a source's record of a whole trace is known.
WHOLE_TRACE = "trace"

_MAX_TOKENS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens")
_TOOL_FINISHES = ("tool_calls", "tool_call", "tool-calls", "tool_use", "function_call")

# The span's own identity and times replace these.
_NO_ID, _NO_TIME = "-", datetime(1970, 1, 1, tzinfo=UTC)


def attempt(translate: Callable[[T], Observation | LoggedText], record: T, location: str) -> TelemetryItem:
    try:
        return replace(translate(record), location=location)
    except BadRecordError as error:
        return Skip(location, error.reason, str(error))
    except RecursionError:
        return Skip(location, "invalid_record", "it is nested too deeply")


def with_work(seen: Observation, given: Any, returned: Any, retrieves: bool = False) -> Observation:
    """Adds the input and output of a span that is not a model call."""
    if seen.kind is SpanKind.TOOL:
        return replace(seen, input=parsed(given), output=parsed(returned))
    documents = documents_of(returned) if retrieves else None
    output = None if documents else final_response(returned)
    return replace(seen, input=user_request(given), output=output, documents=documents)


def call_of(
    request: Request,
    reply: Reply,
    *,
    failed: bool = False,
    operation: Operation = Operation.CHAT,
    provider: Any = None,
    request_model: Any = None,
    response_model: Any = None,
    model: Any = None,
    settings: Fields | None = None,
    usage: TokenUsage = UNKNOWN,
    cost_usd: Any = None,
    finish_reason: Any = None,
    response_id: Any = None,
    first_token_ms: float | None = None,
    version: dict[str, str] | None = None,
) -> Trace:
    """Builds a call's trace. Values given by name take precedence over those in the payloads.

    `model` is for sources that record the served model if they learn it, and the requested one if not.
    `version` is the tag of the prompt's version, if the source names one.
    """
    settings = {**request.settings, **(settings or {})}
    usage = usage.completed_by(reply.usage).known()
    finish_reason = text(finish_reason) or reply.finish_reason
    said = reply.text and without_reasoning(reply.text)
    reply = replace(reply, text=said, usage=usage, failure=reply.failure or failure_of(finish_reason))
    asked_for = text(request_model) or text(first(settings, "model", "model_name"))
    served = text(response_model) or reply.model
    if served is None and text(model) not in (None, asked_for):
        asked_for, served = (asked_for or model, None) if failed else (asked_for, model)
    # An empty text is a fault worth counting, unless the call had no reason to say anything.
    is_silent = failed or reply.failure or reply.tool_calls or finish_reason in _TOOL_FINISHES
    is_embedding = operation is Operation.EMBEDDINGS
    cost = number(cost_usd)
    return Trace(
        trace_id=_NO_ID,
        started_at=_NO_TIME,
        provider=_provider(provider),
        operation=operation,
        request_model=asked_for,
        response_model=served,
        **usage.trace_fields,
        temperature=number(settings.get("temperature")),
        max_tokens=count(first(settings, *_MAX_TOKENS)),
        finish_reason=finish_reason,
        error=reply.error,
        tags=request_tags(settings) | (version or {}) | reply.tags,
        raw_messages=request.messages,
        response_redacted=None if is_embedding or (is_silent and not reply.text) else reply.text,
        tool_calls=reply.tool_calls,
        cost_usd=None if cost == 0 and usage == UNKNOWN else cost,
        time_to_first_token_ms=first_token_ms,
        response_id=identifier(response_id) or identifier(reply.response_id),
        **settings_of(settings),
    )


def _provider(value: Any) -> str | None:
    name = (text(value) or "").lower()
    return None if name in ("", "unknown") else name
