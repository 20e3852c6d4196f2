"""Langfuse: its observations, traces and scores in every export, and the API that lists them."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from verdict.adapters.importers.attributes import own_attributes
from verdict.adapters.importers.calls import WHOLE_TRACE, attempt, call_of, with_work
from verdict.adapters.importers.otlp.dialects import meaning_of
from verdict.adapters.importers.otlp.settings import settings_in
from verdict.adapters.importers.payloads import read_reply, read_request
from verdict.adapters.importers.scores import number_or_label, source_name, vendor_score
from verdict.adapters.importers.table.cells import structure
from verdict.adapters.importers.vendors.api import (
    NO_SUCH_ROUTE,
    ApiClient,
    ApiPage,
    RefusedError,
    VendorApi,
    by_cursor,
    page_with,
    required_key,
)
from verdict.adapters.providers.settings import version_tag
from verdict.adapters.providers.usage import TokenUsage, bucket_usage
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
from verdict.domain.ingest.formats import VendorQuery
from verdict.domain.ingest.records import Entry, Skip
from verdict.domain.ingest.spans.model import Observation, SpanKind, TelemetryItem
from verdict.domain.traces.model import Operation, Trace
from verdict.domain.values import iso

_KINDS = {
    "GENERATION": SpanKind.CALL,
    "EMBEDDING": SpanKind.CALL,
    "AGENT": SpanKind.AGENT,
    "TOOL": SpanKind.TOOL,
}
_TYPES = {*_KINDS, "SPAN", "EVENT", "CHAIN", "RETRIEVER", "EVALUATOR", "GUARDRAIL"}
_SCORE_TYPES = ("NUMERIC", "BOOLEAN", "CATEGORICAL", "TEXT", "CORRECTION")
_SNAKE = re.compile(r"_([a-z])")
_ESCAPES = re.compile(r"(?<!\\)(\\u(?!00[0-7])[0-9a-fA-F]{4})+")
_MAX_LATENCY_MS = 10**10

# By default a reply has no text, model or tokens.
_FIELDS = "core,basic,time,io,metadata,model,usage,metrics,prompt,trace_context"
_SHORTEST_WINDOW = timedelta(minutes=1)
# The reply is too large, or the query is over the database's limit on time or memory.
_TOO_MUCH = (413, 422)

_MAX_PAGE, _MAX_OLDER_PAGE = 1000, 100


def recognises(record: Fields) -> bool:
    is_download = isinstance(record.get("observations"), list)
    return is_download or _is_observation(record) or _is_trace(record) or _is_score(record)


def translate(record: Fields, location: str) -> Iterator[TelemetryItem]:
    if _is_observation(record):
        yield attempt(_observation, _camel(record), location)
        return
    if _is_score(record):
        yield _score(_camel(record), location)
        return
    trace = _camel(mapping(record.get("trace")) or record)
    if _is_trace(trace):
        yield attempt(_trace, trace, location)
    # A download's trace repeats the list without text.
    for at, each in enumerate(objects(record.get("observations") or trace.get("observations")), 1):
        released = {"release": trace.get("release"), **_camel(each)}
        yield attempt(_observation, released, f"{location} observation {at}")
    for at, each in enumerate(objects(record.get("scores") or trace.get("scores")), 1):
        score = _score({"traceId": trace.get("id"), **_camel(each)}, f"{location} score {at}")
        yield replace(score, counted=False) if isinstance(score, Entry) else score


class _Window(msgspec.Struct, frozen=True):
    """A page within a window of time. An older server has no cursor, so its records are counted in `offset`."""

    start: datetime
    end: datetime
    size: int
    is_older: bool = False
    cursor: str | None = None
    offset: int = 0

    def smaller(self, status: int) -> "_Window":
        """Half the page. A window is halved only at its start, since a cursor belongs to its window."""
        size = next((n for n in range(self.size // 2, 1, -1) if self.offset % n == 0), 1)
        length = self.end - self.start
        can_split = status == 422 and not (self.cursor or self.offset) and length > _SHORTEST_WINDOW
        return replace(self, size=size, end=self.start + length / 2 if can_split else self.end)


class LangfuseApi(VendorApi):
    """Pages through the Observations API v2, or the numbered pages of a server that does not have it."""

    def __init__(self, query: VendorQuery) -> None:
        self.base_url = query.base_url
        public, secret = required_key("LANGFUSE_PUBLIC_KEY"), required_key("LANGFUSE_SECRET_KEY")
        login = base64.b64encode(f"{public}:{secret}".encode()).decode()
        self.headers = {"Authorization": f"Basic {login}"}
        self.secrets = [login, secret, public]
        self._query = query
        self._first = _Window(query.start, query.end, min(query.page_size, _MAX_PAGE))

    def page(self, client: ApiClient, place: Any) -> ApiPage:
        at = msgspec.convert(place, _Window) if isinstance(place, dict) else self._first
        while True:
            try:
                records, following = _older_page(client, at) if at.is_older else _page(client, at)
                return ApiPage(records, msgspec.to_builtins(following or self._next_window(at)))
            except RefusedError as error:
                if error.status in NO_SUCH_ROUTE and at == self._first:
                    at = replace(at, is_older=True, size=min(at.size, _MAX_OLDER_PAGE))
                elif error.status in _TOO_MUCH and at.smaller(error.status) != at:
                    at = at.smaller(error.status)
                else:
                    raise

    def scores(self, client: ApiClient, page: ApiPage) -> Iterator[list[Any]]:
        if page.next is not None:  # they are read once, after the last page
            return
        query = self._query
        bounds = {
            "fromTimestamp": iso(query.start),
            "toTimestamp": iso(query.scores_end),
            "limit": _MAX_OLDER_PAGE,
        }

        def current(cursor: str | None) -> tuple[list[Any], Any]:
            params = {"fields": "details,subject,annotation", "cursor": cursor}
            reply = client.fetch("/api/public/v3/scores", page_with("data"), bounds | params)
            return reply["data"], mapping(reply.get("meta")).get("cursor")

        def older(path: str, number: int | None) -> tuple[list[Any], Any]:
            number = number or 1
            reply = client.fetch(path, page_with("data"), bounds | {"page": number})
            pages = count(mapping(reply.get("meta")).get("totalPages")) or 0
            return reply["data"], number < pages and number + 1

        versions: list[Callable[[Any], tuple[list[Any], Any]]] = [
            current,
            partial(older, "/api/public/v2/scores"),
            partial(older, "/api/public/scores"),
        ]
        for fetch in versions:
            try:
                yield from by_cursor(fetch)
                return
            except RefusedError as error:
                if error.status not in NO_SUCH_ROUTE or fetch is versions[-1]:
                    raise

    def _next_window(self, at: _Window) -> _Window | None:
        length = min(at.end - at.start, self._first.end - at.end)
        return _Window(at.end, at.end + length, at.size, at.is_older) if length else None


def _is_score(record: Fields) -> bool:
    return "name" in record and text(first(record, "dataType", "data_type")) in _SCORE_TYPES


def _score(fields: Fields, location: str) -> Entry | Skip:
    """Reads a score. Version 3 has a `subject` and a typed value, and older ones a number beside a category."""
    kind, value = fields.get("dataType"), fields.get("value")
    subject = _camel(mapping(structure(fields.get("subject"))))
    ids = {**fields, **subject, f"{subject.get('kind')}Id": subject.get("id")}
    if kind == "CATEGORICAL":
        value = text(fields.get("stringValue")) or identifier(value)
    else:
        value = None if kind in ("TEXT", "CORRECTION") else number_or_label(value, fields.get("stringValue"))
    return vendor_score(
        location,
        fields.get("name"),
        bool(value) if kind == "BOOLEAN" and value is not None else value,
        source_name("langfuse", fields.get("source"), fields.get("authorUserId")),
        span_id=identifier(ids.get("observationId")),
        request_id=identifier(ids.get("traceId")),
        session_id=identifier(ids.get("sessionId")),
        comment=fields.get("comment"),
        time=first(fields, "timestamp", "createdAt"),
    )


def _is_observation(record: Fields) -> bool:
    is_placed = not record.keys().isdisjoint(("startTime", "start_time", "traceId"))
    return is_placed and text(record.get("type")) in _TYPES


def _is_trace(record: Fields) -> bool:
    owned = not record.keys().isdisjoint(("projectId", "project_id", "bookmarked", "htmlPath"))
    is_part = "traceId" in record or "trace_id" in record
    return owned and {"id", "timestamp"} <= record.keys() and not is_part


def _camel(record: Fields) -> dict[str, Any]:
    return {_SNAKE.sub(lambda letter: letter[1].upper(), name): value for name, value in record.items()}


def _trace(fields: Fields) -> Observation:
    return Observation(
        source="langfuse",
        kind=SpanKind.TRACE,
        trace_id=required_id(fields.get("id")),
        span_id=WHOLE_TRACE,
        started_at=start_time(fields.get("timestamp")),
        session_id=identifier(fields.get("sessionId")),
        user_id_hash=user_hash(fields.get("userId")),
        release=identifier(fields.get("release")),
        name=text(fields.get("name")),
        tags=own_attributes(mapping(fields.get("metadata"))),
    )


def _observation(fields: Fields) -> Observation:
    metadata = mapping(fields.get("metadata"))
    # An observation that arrived as OTLP keeps its attributes, which know more than its type.
    attributes, resource = _section(metadata, "attributes"), _section(metadata, "resourceAttributes")
    kind = _KINDS.get(str(fields.get("type")), SpanKind.STEP)
    if "ai.operationId" in attributes and isinstance(meaning := meaning_of(attributes), SpanKind):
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
        tags=own_attributes({**resource, **attributes, **metadata}, of_call=kind is SpanKind.CALL),
    )
    given, returned = _payloads(fields)
    if kind is not SpanKind.CALL:
        return with_work(seen, given, returned, retrieves=fields.get("type") == "RETRIEVER")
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
    totals = TokenUsage(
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
        settings=settings_in(attributes) | mapping(fields.get("modelParameters")),
        version=version_tag(fields.get("promptName"), fields.get("promptVersion")),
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
    """The end time that `latency` implies. A blob export's has no fixed unit, but such an export always has the end."""
    is_blob = "providedModelName" in fields
    latency = number(fields.get("latencyMs")) or (None if is_blob else scaled(fields.get("latency"), 1000))
    return started_at + timedelta(milliseconds=latency) if latency and latency < _MAX_LATENCY_MS else None


def _unescaped(said: str | None) -> str | None:
    """Undoes older exports' escapes of all that is not ASCII. Text with any such character is not from one."""
    if not said or not said.isascii():
        return said
    return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), said)


def _page(client: ApiClient, at: _Window) -> tuple[list[Any], _Window | None]:
    params = {"fields": _FIELDS, "expandMetadata": "attributes,resourceAttributes", "cursor": at.cursor}
    reply = client.fetch("/api/public/v2/observations", page_with("data"), params | _bounds(at))
    cursor = mapping(reply.get("meta")).get("cursor")
    return reply["data"], replace(at, cursor=str(cursor)) if cursor else None


def _older_page(client: ApiClient, at: _Window) -> tuple[list[Any], _Window | None]:
    number = at.offset // at.size + 1
    reply = client.fetch("/api/public/observations", page_with("data"), {"page": number} | _bounds(at))
    pages = count(mapping(reply.get("meta")).get("totalPages"))
    has_more = bool(reply["data"]) if pages is None else number < pages
    return reply["data"], replace(at, offset=at.offset + at.size) if has_more else None


def _bounds(at: _Window) -> dict[str, Any]:
    return {"fromStartTime": iso(at.start), "toStartTime": iso(at.end), "limit": at.size}
