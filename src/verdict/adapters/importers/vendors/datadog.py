"""Datadog LLM Observability: its spans, and the API that exports them."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from verdict.adapters.importers.attributes import own_attributes
from verdict.adapters.importers.calls import attempt, call_of, with_work
from verdict.adapters.importers.payloads import read_reply, read_request, reply_of
from verdict.adapters.importers.vendors.api import ApiClient, ApiPage, VendorApi, page_with, required_key
from verdict.adapters.providers.settings import version_tag
from verdict.adapters.providers.usage import inclusive_usage
from verdict.adapters.values import (
    Fields,
    error_text,
    first,
    identifier,
    listed,
    mapping,
    number,
    objects,
    required_id,
    scaled,
    start_time,
    text,
    user_hash,
    words,
)
from verdict.domain.ingest.formats import VendorQuery
from verdict.domain.ingest.spans.model import Observation, SpanKind, TelemetryItem
from verdict.domain.retry import RetryableError
from verdict.domain.traces.model import Operation, Trace
from verdict.domain.values import iso

_KINDS = {"llm": SpanKind.CALL, "embedding": SpanKind.CALL, "agent": SpanKind.AGENT, "tool": SpanKind.TOOL}
_TRACERS_TAGS = words("""
    version env service agent_service source ml_app language integration decorator error error_type
    user_handle user_name git.commit.sha git.repository_url
""")
# What the tracer writes in place of text when a span is over 5 MB.
_DROPPED = re.compile(r"\[[^\]]{0,80}value has been dropped[^\]]{0,200}\]")
_MAX_DURATION_NS = 10**16

_MAX_PAGE = 5000
_SITE = re.compile(r"(?:ap[ip]\.)?((?:[\w-]+\.)+[a-z]+)/?", re.IGNORECASE)


def recognises(record: Fields) -> bool:
    spans = objects(record.get("spans")) or [dict(record)]
    return "start_ns" in spans[0] or "start_ns" in mapping(record.get("attributes"))


def translate(record: Fields, location: str) -> Iterator[TelemetryItem]:
    for span in objects(record.get("spans")) or [mapping(record.get("attributes")) or dict(record)]:
        yield attempt(_span, {**mapping(span.get("meta")), **span}, location)


class DatadogApi(VendorApi):
    """Pages through Datadog's export of spans."""

    def __init__(self, query: VendorQuery) -> None:
        # DD_SITE names a site, such as datadoghq.eu, and not its API's address.
        site = _SITE.fullmatch(query.base_url.strip())
        self.base_url = f"https://api.{site[1]}" if site else query.base_url
        self.secrets = [required_key("DD_API_KEY"), required_key("DD_APP_KEY", "DD_APPLICATION_KEY")]
        self.headers = dict(zip(("DD-API-KEY", "DD-APPLICATION-KEY"), self.secrets, strict=True))
        self._params = {
            "filter[from]": iso(query.start),
            "filter[to]": iso(query.end),
            "filter[ml_app]": query.project,
            "page[limit]": min(query.page_size, _MAX_PAGE),
            "sort": "timestamp",
        }

    def page(self, client: ApiClient, place: Any) -> ApiPage:
        return client.fetch("/api/v2/llm-obs/v1/spans/events", _page, self._params | {"page[cursor]": place})


def _span(fields: Fields) -> Observation:
    tags = dict(tag.partition(":")[::2] for tag in listed(fields.get("tags")) if isinstance(tag, str))
    name = str(first(fields, "span_kind", "span.kind", "kind") or mapping(fields.get("span")).get("kind"))
    started_at = start_time(fields.get("start_ns"))
    duration = number(fields.get("duration"), _MAX_DURATION_NS)
    error = mapping(fields.get("error"))
    error_type = error.get("type") or tags.get("error_type")
    message = error.get("message") or fields.get("error.message")
    parent_id = identifier(fields.get("parent_id"))
    kind = _KINDS.get(name, SpanKind.STEP)
    own_tags = {key: each for key, each in tags.items() if key not in _TRACERS_TAGS}
    seen = Observation(
        source="datadog",
        kind=kind,
        trace_id=identifier(fields.get("trace_id")) or "",
        span_id=required_id(fields.get("span_id")),
        parent_id=None if parent_id in ("undefined", "0") else parent_id,
        name=text(fields.get("name")),
        producer=tags.get("integration") or text(fields.get("name")),
        started_at=started_at,
        ended_at=None if duration is None else started_at + timedelta(microseconds=duration / 1000),
        error=error_text(error_type, message) if fields.get("status") == "error" else None,
        session_id=identifier(fields.get("session_id") or tags.get("session_id")),
        user_id_hash=user_hash(first(tags, "user_id", "user_handle")),
        service_name=text(tags.get("service") or fields.get("ml_app") or tags.get("ml_app")),
        environment=text(tags.get("env")),
        release=text(tags.get("version")),
        tags=own_attributes(mapping(fields.get("metadata")) | own_tags, of_call=kind is SpanKind.CALL),
    )
    given, returned = _payload(fields.get("input")), _payload(fields.get("output"))
    if seen.kind is SpanKind.CALL:
        return replace(seen, call=_call(fields, name, given, returned, failed=seen.error is not None))
    return with_work(seen, given, returned, retrieves=name == "retrieval")


def _call(fields: Fields, kind: str, given: Any, returned: Any, failed: bool) -> Trace:
    metrics, metadata = mapping(fields.get("metrics")), mapping(fields.get("metadata"))
    prompt = mapping(mapping(fields.get("input")).get("prompt"))
    return call_of(
        read_request(given),
        reply_of(returned) if isinstance(returned, list) else read_reply(returned),
        failed=failed,
        operation=Operation.EMBEDDINGS if kind == "embedding" else Operation.CHAT,
        provider=fields.get("model_provider"),
        model=fields.get("model_name"),
        settings={"tools": fields.get("tool_definitions")} | metadata,
        version=version_tag(first(prompt, "id", "name"), prompt.get("version")),
        usage=inclusive_usage(metrics),
        cost_usd=scaled(metrics.get("estimated_total_cost"), 1e-9),
        finish_reason=metadata.get("finish_reason"),
        first_token_ms=scaled(metrics.get("time_to_first_token"), 1000),
    )


def _payload(side: Any) -> Any:
    fields = mapping(side)
    # A message with neither role nor content stands for one that was not recorded.
    messages = [
        each
        for each in objects(fields.get("messages") or fields.get("documents"))
        if any(each.values()) and not _is_dropped(each.get("content"))
    ]
    return messages or (None if _is_dropped(fields.get("value")) else first(fields, "value"))


def _is_dropped(value: Any) -> bool:
    return isinstance(value, str) and _DROPPED.fullmatch(value) is not None


def _page(content: bytes) -> ApiPage:
    reply = page_with("data")(content)
    meta = mapping(reply.get("meta"))
    if meta.get("status") == "timeout":
        raise RetryableError("ran out of time and sent an incomplete page (lower --page-size)")
    return ApiPage(reply["data"], mapping(meta.get("page")).get("after") or None)
