"""Langfuse observations and traces: from its API, blob exports, table exports and single-trace downloads."""

import json
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from verdict.adapters.importers.telemetry.calls import call_of
from verdict.adapters.importers.telemetry.otlp.kinds import meaning_of
from verdict.adapters.importers.telemetry.payloads import read_reply, read_request
from verdict.adapters.importers.telemetry.translation import WHOLE_TRACE, attempt, with_work
from verdict.adapters.providers.usage import Usage, bucket_usage
from verdict.adapters.values import (
    Fields,
    count,
    decoded,
    error_text,
    first,
    identifier,
    mapping,
    milliseconds_between,
    moment,
    number,
    objects,
    required_id,
    scaled,
    start_time,
    text,
    user_hash,
)
from verdict.domain.telemetry.observations import Kind, Observation, TelemetryItem
from verdict.domain.trace import Operation, Trace

_KINDS = {"GENERATION": Kind.CALL, "EMBEDDING": Kind.CALL, "AGENT": Kind.AGENT, "TOOL": Kind.TOOL}
_TYPES = {*_KINDS, "SPAN", "EVENT", "CHAIN", "RETRIEVER", "EVALUATOR", "GUARDRAIL"}
_SNAKE = re.compile(r"_([a-z])")
_ESCAPES = re.compile(r"(?<!\\)(\\u(?!00[0-7])[0-9a-fA-F]{4})+")
_MAX_LATENCY_MS = 10**10


def recognises(record: Fields) -> bool:
    return isinstance(record.get("observations"), list) or _is_observation(record) or _is_trace(record)


def translate(record: Fields, location: str) -> Iterator[TelemetryItem]:
    if _is_observation(record):
        yield attempt(_observation, _camel(record), location)
        return
    trace = _camel(mapping(record.get("trace")) or record)
    if _is_trace(trace):
        yield attempt(_trace, trace, location)
    # A download's trace repeats the list without text.
    for at, each in enumerate(objects(record.get("observations") or trace.get("observations")), 1):
        yield attempt(
            _observation, {"release": trace.get("release"), **_camel(each)}, f"{location} observation {at}"
        )


def _is_observation(record: Fields) -> bool:
    return text(record.get("type")) in _TYPES and not record.keys().isdisjoint(
        ("startTime", "start_time", "traceId")
    )


def _is_trace(record: Fields) -> bool:
    owned = not record.keys().isdisjoint(("projectId", "project_id", "bookmarked", "htmlPath"))
    return (
        owned and {"id", "timestamp"} <= record.keys() and record.keys().isdisjoint(("traceId", "trace_id"))
    )


def _camel(record: Fields) -> dict[str, Any]:
    return {_SNAKE.sub(lambda letter: letter[1].upper(), name): value for name, value in record.items()}


def _trace(fields: Fields) -> Observation:
    return Observation(
        source="langfuse",
        kind=Kind.TRACE,
        trace_id=required_id(fields.get("id")),
        span_id=WHOLE_TRACE,
        started_at=start_time(fields.get("timestamp")),
        session_id=identifier(fields.get("sessionId")),
        user_id_hash=user_hash(fields.get("userId")),
        release=identifier(fields.get("release")),
    )


def _observation(fields: Fields) -> Observation:
    metadata = mapping(fields.get("metadata"))
    # An observation that arrived as OTLP keeps its attributes, which know more than its type.
    attributes, resource = _section(metadata, "attributes"), _section(metadata, "resourceAttributes")
    kind = _KINDS.get(str(fields.get("type")), Kind.STEP)
    if "ai.operationId" in attributes and isinstance(meaning := meaning_of(attributes), Kind):
        kind = meaning
    started_at = start_time(fields.get("startTime"))
    seen = Observation(
        source="langfuse",
        kind=kind,
        trace_id=identifier(fields.get("traceId")) or "",
        span_id=required_id(fields.get("id")),
        parent_id=identifier(fields.get("parentObservationId")),
        head_id=WHOLE_TRACE if fields.get("traceId") else None,
        name=text(fields.get("name")),
        producer=text(_section(metadata, "scope").get("name")) or text(fields.get("name")),
        started_at=started_at,
        ended_at=moment(fields.get("endTime")) or _end_by_latency(started_at, fields),
        error=error_text(None, fields.get("statusMessage")) if fields.get("level") == "ERROR" else None,
        session_id=identifier(fields.get("sessionId")),
        user_id_hash=user_hash(fields.get("userId")),
        service_name=text(resource.get("service.name")),
        environment=text(fields.get("environment")),
        release=identifier(first(fields, "release", "traceRelease") or resource.get("service.version")),
    )
    given, returned = _payloads(fields)
    if kind is not Kind.CALL:
        return with_work(seen, given, returned)
    return replace(seen, call=_call(fields, attributes, seen, given, returned))


def _section(metadata: Fields, name: str) -> Fields:
    """What is nested under this name, or flattened into dotted keys as version 2 of the API returns it."""
    prefix = f"{name}."
    flat = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    return {**mapping(metadata.get(name)), **flat}


def _call(fields: Fields, attributes: Fields, seen: Observation, given: Any, returned: Any) -> Trace:
    reply, request = read_reply(returned), read_request(given)
    messages = request.messages and [
        each | {"content": _unescaped(each["content"])} for each in request.messages
    ]
    older = mapping(fields.get("usage"))
    totals = Usage(
        count(first(fields, "inputUsage", "promptTokens") or older.get("input")),
        count(first(fields, "outputUsage", "completionTokens") or older.get("output")),
    )
    costs = mapping(fields.get("costDetails"))
    provider = text(
        first(attributes, "gen_ai.provider.name", "llm.provider", "llm.system", "ai.model.provider")
    )
    return call_of(
        replace(request, messages=messages),
        replace(reply, text=_unescaped(reply.text)),
        failed=seen.error is not None,
        operation=Operation.EMBEDDINGS if fields.get("type") == "EMBEDDING" else Operation.CHAT,
        provider=provider and provider.partition(".")[0],
        request_model=attributes.get("gen_ai.request.model"),
        model=first(fields, "model", "providedModelName"),
        settings=mapping(fields.get("modelParameters")),
        usage=bucket_usage(fields.get("usageDetails")).completed_by(totals),
        # Langfuse writes 0 for a model that it has no price for.
        cost_usd=number(first(fields, "totalCost", "calculatedTotalCost")) or costs.get("total"),
        finish_reason=mapping(fields.get("metadata")).get("finish_reason"),
        response_id=attributes.get("gen_ai.response.id"),
        first_token_ms=milliseconds_between(seen.started_at, moment(fields.get("completionStartTime"))),
    )


def _payloads(fields: Fields) -> tuple[Any, Any]:
    given, returned = fields.get("input"), fields.get("output")
    # Older CSV exports encode each cell once more, which shows where the input is a list or an object.
    if isinstance(given, str) and given.startswith(('"[', '"{')):
        return decoded(given), decoded(returned)
    return given, returned


def _end_by_latency(started_at: datetime, fields: Fields) -> datetime | None:
    """A blob export's `latency` has no fixed unit, but such an export always has the end time."""
    is_blob = "providedModelName" in fields
    latency = number(fields.get("latencyMs")) or (None if is_blob else scaled(fields.get("latency"), 1000))
    return started_at + timedelta(milliseconds=latency) if latency and latency < _MAX_LATENCY_MS else None


def _unescaped(said: str | None) -> str | None:
    """Older exports spell all that is not ASCII as an escape. Text with any such character is not from one."""
    if not said or not said.isascii():
        return said
    return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), said)
