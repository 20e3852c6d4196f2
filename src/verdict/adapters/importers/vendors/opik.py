"""Opik: its spans and traces, and the API that lists them."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from verdict.adapters.importers.attributes import own_attributes
from verdict.adapters.importers.calls import WHOLE_TRACE, attempt, call_of, with_work
from verdict.adapters.importers.json_lines import json_object
from verdict.adapters.importers.payloads import read_reply, read_request
from verdict.adapters.importers.table.cells import structure
from verdict.adapters.importers.vendors.api import (
    NO_SUCH_ROUTE,
    ApiClient,
    ApiPage,
    RefusedError,
    VendorApi,
    key,
    page_with,
)
from verdict.adapters.providers.settings import NAMES, version_tag
from verdict.adapters.providers.usage import UNKNOWN, inclusive_usage, provider_usage
from verdict.adapters.values import (
    Fields,
    count,
    error_text,
    first,
    identifier,
    mapping,
    moment,
    nested,
    number,
    objects,
    parsed,
    required_id,
    start_time,
    text,
    user_hash,
)
from verdict.domain.ingest.formats import VendorQuery
from verdict.domain.ingest.records import Skip
from verdict.domain.ingest.spans.model import Observation, SpanKind, TelemetryItem
from verdict.domain.retry import RetryableError
from verdict.domain.traces.model import Trace
from verdict.domain.values import iso

_KINDS = {"llm": SpanKind.CALL, "tool": SpanKind.TOOL}
_TYPES = (*_KINDS, "general", "guardrail")
_FLATTENED = ("usage", "error_info", "input", "output", "metadata")
# It holds what a function returned, which may be any text.
_TEXT_COLUMNS = ("output_output",)
_WRAPPED = ("openai", "anthropic", "genai", "bedrock", "litellm")
_TRACES = ("traces", 1)

_MAX_PAGE, _MAX_LIST_PAGE = 2000, 100


def recognises(record: Fields) -> bool:
    is_export = "spans" in record and "id" in mapping(record.get("trace"))
    return is_export or _is_span(record) or _is_trace(record) or _is_flat(record)


def translate(record: Fields, location: str) -> Iterator[TelemetryItem]:
    if _is_flat(record):
        span = {"trace_id": record.get("trace_id"), **_columns(record, "span_")}
        record = {"trace": _columns(record, "trace_"), "spans": [span] if span.get("id") else []}
    if "trace" in record:
        trace = mapping(record["trace"])
        if trace.get("start_time"):
            yield attempt(_whole_trace, trace, location)
        for at, span in enumerate(objects(record.get("spans")), 1):
            named = {"project_name": record.get("project_name") or trace.get("project_name")} | span
            yield attempt(_span, named, f"{location} span {at}")
    else:
        yield attempt(_span if _is_span(record) else _whole_trace, record, location)


class OpikApi(VendorApi):
    """Pages through Opik's spans, and then through its traces, which alone name their conversations."""

    def __init__(self, query: VendorQuery) -> None:
        self.base_url = query.base_url
        token = key("OPIK_API_KEY")
        self.secrets = [token] if token else []
        given = {"Authorization": token, "Comet-Workspace": key("OPIK_WORKSPACE")}
        self.headers = {name: value for name, value in given.items() if value}
        self._page_size = min(query.page_size, _MAX_PAGE)
        self._filters = {
            "project_name": query.project,
            "from_time": iso(query.start),
            "to_time": iso(query.end),
            "truncate": False,
        }

    def page(self, client: ApiClient, place: Any) -> ApiPage:
        """A place is a route, with the ID of the last span or the number of a page."""
        route, position = place or ("search", "")
        try:
            if route == "search":
                return self._search(client, position)
            return self._list(client, route, int(position))
        except RefusedError as error:
            if error.status in NO_SUCH_ROUTE and place is None:
                return self._list(client, "spans", 1)
            if error.status in (403, *NO_SUCH_ROUTE) and route == "traces":
                return ApiPage([], None, f"The calls have no conversations, since {error}")
            raise

    def _search(self, client: ApiClient, last_id: str) -> ApiPage:
        body = self._filters | {"limit": self._page_size, "last_retrieved_id": last_id or None}
        spans = client.fetch("/v1/private/spans/search", _lines, body=body)
        return ApiPage(spans, ("search", spans[-1]["id"]) if len(spans) >= self._page_size else _TRACES)

    def _list(self, client: ApiClient, route: str, number: int) -> ApiPage:
        size = min(self._page_size, _MAX_LIST_PAGE)
        params = self._filters | {"page": number, "size": size}
        reply = client.fetch(f"/v1/private/{route}", page_with("content"), params)
        rows, total = objects(reply["content"]), count(reply.get("total"))
        following = (route, number + 1) if rows and (total is None or number * size < total) else None
        if route == "spans":
            return ApiPage(rows, following or _TRACES)
        telling = (each for each in rows if each.get("thread_id") or each.get("metadata"))
        return ApiPage([{"trace": each, "spans": []} for each in telling], following)


def _whole_trace(fields: Fields) -> Observation:
    """Reads an Opik trace, which unlike its spans names its conversation."""
    return Observation(
        source="opik",
        kind=SpanKind.TRACE,
        trace_id=required_id(fields.get("id")),
        span_id=WHOLE_TRACE,
        started_at=start_time(fields.get("start_time")),
        session_id=identifier(fields.get("thread_id")),
        user_id_hash=user_hash(mapping(fields.get("metadata")).get("user_id")),
        name=text(fields.get("name")),
        tags=_tags(mapping(fields.get("metadata"))),
    )


def _tags(metadata: Fields, of_call: bool = False) -> dict[str, str]:
    """The application's own metadata. Opik's wrappers of an SDK put the whole request and response there too."""
    if metadata.get("created_from") in _WRAPPED:
        metadata = mapping(metadata.get("metadata"))
    own = {key: each for key, each in metadata.items() if key != "providers"}
    return own_attributes(own, of_call=of_call)


def _is_span(record: Fields) -> bool:
    return record.get("type") in _TYPES and {"id", "trace_id", "start_time"} <= record.keys()


def _is_trace(record: Fields) -> bool:
    is_part = "trace_id" in record or "type" in record
    return {"id", "start_time", "project_id"} <= record.keys() and not is_part


def _is_flat(record: Fields) -> bool:
    return {"span_id", "span_type", "span_start_time"} <= record.keys()


def _columns(row: Fields, prefix: str) -> dict[str, Any]:
    """A record from the CSV of `opik export`, which spreads an object's keys over columns."""
    fields = {name.removeprefix(prefix): value for name, value in row.items() if name.startswith(prefix)}
    for outer in _FLATTENED:
        inner = {
            name[len(outer) + 1 :]: value if name in _TEXT_COLUMNS else parsed(structure(value))
            for name, value in fields.items()
            if name.startswith((f"{outer}_", f"{outer}.")) and value is not None
        }
        fields[outer] = fields.get(outer) or inner or None
    return fields


def _span(fields: Fields) -> Observation:
    metadata, error = mapping(fields.get("metadata")), mapping(fields.get("error_info"))
    seen = Observation(
        source="opik",
        kind=_KINDS.get(str(fields.get("type")), SpanKind.STEP),
        trace_id=identifier(fields.get("trace_id")) or "",
        span_id=required_id(fields.get("id")),
        parent_id=identifier(fields.get("parent_span_id")),
        head_id=WHOLE_TRACE,
        name=text(fields.get("name")),
        producer=text(metadata.get("created_from")) or text(fields.get("name")),
        started_at=start_time(fields.get("start_time")),
        ended_at=moment(fields.get("end_time")),
        error=error_text(error.get("exception_type"), error.get("message")) if error else None,
        service_name=text(fields.get("project_name")),
        environment=text(fields.get("environment")),
        tags=_tags(metadata, of_call=fields.get("type") == "llm"),
    )
    returned = parsed(fields.get("output"))
    if isinstance(returned, dict) and returned.keys() == {"output"}:
        returned = returned["output"]
    if seen.kind is SpanKind.CALL:
        return replace(seen, call=_call(fields, metadata, returned, failed=bool(error)))
    return with_work(seen, fields.get("input"), returned)


def _call(fields: Fields, metadata: Fields, returned: Any, failed: bool) -> Trace:
    counts = mapping(fields.get("usage"))
    # The provider's own counts are never added. They give the details, and show if cache was left out.
    usage = inclusive_usage(counts).completed_by(provider_usage(nested(counts, "original_usage.")))
    # Of several prompts, no one's version stands for the call.
    prompts = objects(metadata.get("opik_prompts"))
    prompt = prompts[0] if len(prompts) == 1 else {}
    return call_of(
        read_request(fields.get("input")),
        read_reply(returned),
        failed=failed,
        provider=fields.get("provider"),
        model=fields.get("model"),
        settings={name: metadata[name] for name in ("temperature", "max_tokens", *NAMES) if name in metadata},
        version=version_tag(prompt.get("name"), (mapping(prompt.get("version")) or prompt).get("commit")),
        usage=usage,
        # A framework's own cache hit is logged with a cost that nobody paid.
        cost_usd=None if usage.known() == UNKNOWN else fields.get("total_estimated_cost"),
        finish_reason=first(metadata, "stop_reason", "finish_reason"),
        response_id=metadata.get("id") if metadata.get("created_from") in ("openai", "anthropic") else None,
        first_token_ms=number(fields.get("ttft")),
    )


def _lines(content: bytes) -> list[dict[str, Any]]:
    """Reads a search's spans. Its status is sent first, so a failure shows only as a line that is not a span."""
    spans = []
    for line in filter(bytes.strip, content.split(b"\n")):
        item = json_object("", line)
        if isinstance(item, Skip):
            raise RetryableError("broke off its list of spans")
        if "id" not in item[1]:
            said = str(item[1].get("message") or item[1].get("errors"))[:200]
            raise RetryableError(f"broke off its list of spans: {said}")
        spans.append(item[1])
    return spans
