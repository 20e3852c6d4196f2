"""LangSmith: its runs and feedback in every export, and both versions of the API that lists them."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from verdict.adapters.importers.attributes import own_attributes
from verdict.adapters.importers.calls import attempt, call_of, with_work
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
    key,
    list_page,
    page_with,
    required_key,
)
from verdict.adapters.providers.settings import version_tag
from verdict.adapters.providers.usage import inclusive_usage
from verdict.adapters.values import (
    Fields,
    error_text,
    first,
    identifier,
    listed,
    mapping,
    milliseconds_between,
    moment,
    objects,
    parsed,
    required_id,
    start_time,
    text,
    user_hash,
    words,
)
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import VendorQuery
from verdict.domain.ingest.spans.model import Observation, SpanKind, TelemetryItem
from verdict.domain.traces.model import Operation, Trace
from verdict.domain.values import iso

_KINDS = {"llm": SpanKind.CALL, "embedding": SpanKind.CALL, "tool": SpanKind.TOOL}

_FIELDS = words("""
    id trace_id name run_type status error start_time end_time inputs outputs extra prompt_tokens
    completion_tokens total_cost first_token_time prompt_token_details completion_token_details
""")
# By default version 2 returns only IDs, and only of the last day.
_SELECTS = [name.upper() for name in (*_FIELDS, "parent_run_ids", "metadata", "thread_id")]
_LONGEST_WINDOW = timedelta(days=400)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)

_MAX_PAGE, _MAX_OLDER_PAGE = 1000, 100


def recognises(record: Fields) -> bool:
    is_run = {"run_type", "start_time"} <= record.keys() and not record.keys().isdisjoint(("id", "run_id"))
    return is_run or _is_feedback(record)


def translate(record: Fields, location: str) -> Iterator[TelemetryItem]:
    if _is_feedback(record):
        yield _feedback(record, location)
        return
    pending = [record]
    while pending:
        run = pending.pop()
        yield attempt(_run, run, location)
        pending += [{"parent_run_id": run.get("id")} | child for child in objects(run.get("child_runs"))]


def langsmith_result(outputs: Any) -> Any:
    """Unwraps a run's result. LangSmith keeps only objects, and so puts any other result under `output`."""
    fields = mapping(outputs)
    return fields["output"] if fields.keys() == {"output"} else parsed(outputs)


class LangsmithApi(VendorApi):
    """Pages through LangSmith's runs, with version 2 of its API or else version 1."""

    def __init__(self, query: VendorQuery) -> None:
        # A self-hosted endpoint usually ends in the prefix that the routes below already have.
        self.base_url = re.sub(r"/api(/v1)?/*$", "", query.base_url)
        self.secrets = [required_key("LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")]
        self.headers = {"x-api-key": self.secrets[0]}
        if workspace := key("LANGSMITH_WORKSPACE_ID"):
            self.headers["X-Tenant-Id"] = workspace
        self._query = query
        self._project_id = query.project if _UUID.fullmatch(query.project or "") else None

    def page(self, client: ApiClient, place: Any) -> ApiPage:
        """A place is the API's version, the number of a window that is short enough for it, and a cursor."""
        self._project_id = self._project_id or self._find_project(client)
        version, window, cursor = place or (2, 0, None)
        if version == 1:
            return self._older_page(client, cursor)
        start = self._query.start + window * _LONGEST_WINDOW
        end = start + min(_LONGEST_WINDOW, self._query.end - start)
        body = {
            "project_ids": [self._project_id],
            "min_start_time": iso(start),
            "max_start_time": iso(end),
            "selects": _SELECTS,
            "page_size": min(self._query.page_size, _MAX_PAGE),
            "cursor": cursor,
        }
        try:
            reply = client.fetch("/api/v2/runs/query", page_with("items"), body=body)
        except RefusedError as error:
            if error.status in NO_SUCH_ROUTE and place is None:
                return self._older_page(client, None)
            raise
        if cursor := reply.get("next_cursor"):
            return ApiPage(reply["items"], (2, window, cursor))
        return ApiPage(reply["items"], (2, window + 1, None) if end < self._query.end else None)

    def scores(self, client: ApiClient, page: ApiPage) -> Iterator[list[Any]]:
        bounds = {
            "session": self._project_id,
            "min_created_at": iso(self._query.start),
            "max_created_at": iso(self._query.scores_end),
            "limit": _MAX_OLDER_PAGE,
        }
        previous: list[Any] = []

        def fetch(offset: int | None) -> tuple[list[Any], Any]:
            nonlocal previous
            found = client.fetch("/api/v1/feedback", list_page, bounds | {"offset": offset or 0})
            has_more, previous = len(found) >= _MAX_OLDER_PAGE and found != previous, found
            return found, has_more and (offset or 0) + len(found)

        return by_cursor(fetch) if page.next is None else iter(())

    def _older_page(self, client: ApiClient, cursor: str | None) -> ApiPage:
        body = {
            "session": [self._project_id],
            "start_time": iso(self._query.start),
            "end_time": iso(self._query.end),
            "select": [*_FIELDS, "parent_run_id"],
            "limit": min(self._query.page_size, _MAX_OLDER_PAGE),
            "cursor": cursor,
        }
        reply = client.fetch("/api/v1/runs/query", page_with("runs"), body=body)
        following = mapping(reply.get("cursors")).get("next")
        return ApiPage(reply["runs"], (1, 0, following) if following else None)

    def _find_project(self, client: ApiClient) -> str:
        name = self._query.project
        found = client.fetch(
            "/api/v1/sessions", lambda reply: objects(reply.decode(errors="replace")), {"name": name}
        )
        for project in found:
            if project.get("name", name) == name and project.get("id"):
                return str(project["id"])
        raise InputError(
            f"LangSmith has no project {name!r} for this key. Check --project and LANGSMITH_WORKSPACE_ID"
        )


def _is_feedback(record: Fields) -> bool:
    # A dump may leave out what is null: the run of a thread's feedback, or the value of a mere comment.
    has_value, has_run = "score" in record or "value" in record, "run_id" in record
    is_marked = not record.keys().isdisjoint(("feedback_source", "feedback_thread_id"))
    return "key" in record and "run_type" not in record and (is_marked or (has_run and has_value))


def _feedback(fields: Fields, location: str) -> TelemetryItem:
    """Reads feedback as a score. On a trace's root run it scores the request. Its `session_id` is a project."""
    run_id, trace_id = identifier(fields.get("run_id")), identifier(fields.get("trace_id"))
    score, value = fields.get("score"), fields.get("value")
    if score is None and isinstance(fields.get("feedback_source"), str):
        # A row of CSV, where a value that is a number or a structure is text too.
        score, value = value, structure(parsed(value))
    origin = mapping(structure(fields.get("feedback_source")))
    return vendor_score(
        location,
        fields.get("key"),
        number_or_label(score, value),
        source_name("langsmith", origin.get("type"), origin.get("user_id")),
        span_id=None if run_id == trace_id else run_id,
        request_id=trace_id if run_id in (trace_id, None) else None,
        session_id=identifier(fields.get("feedback_thread_id")),
        comment=fields.get("comment"),
        time=first(fields, "created_at", "modified_at"),
    )


def _run(fields: Fields) -> Observation:
    extra = mapping(fields.get("extra"))
    metadata = mapping(extra.get("metadata")) | mapping(first(fields, "metadata", "custom_metadata"))
    failed = text(fields.get("error")) or str(fields.get("status")).lower() == "error"
    run_type = str(fields.get("run_type")).lower()
    kind = _KINDS.get(run_type, SpanKind.STEP)
    parent_id = fields.get("parent_run_id") or next(reversed(listed(fields.get("parent_run_ids"))), None)
    # A run's own `session_id` is its project.
    session_id = fields.get("thread_id") or first(metadata, "session_id", "thread_id", "conversation_id")
    seen = Observation(
        source="langsmith",
        kind=kind,
        # A run's ID is unique by itself, and a trace's is that of its root run.
        trace_id="",
        span_id=required_id(first(fields, "id", "run_id")),
        parent_id=identifier(parent_id),
        head_id=identifier(fields.get("trace_id")),
        name=text(fields.get("name")),
        producer=f"{metadata.get('ls_integration')}/{fields.get('name')}",
        started_at=start_time(fields.get("start_time")),
        ended_at=moment(fields.get("end_time")),
        error=error_text(None, fields.get("error")) if failed else None,
        session_id=identifier(session_id),
        user_id_hash=user_hash(metadata.get("user_id")),
        service_name=text(first(metadata, "service_name", "LANGSMITH_PROJECT", "LANGCHAIN_PROJECT")),
        environment=text(metadata.get("environment")),
        release=identifier(first(metadata, "release", "revision_id")),
        tool_call_id=identifier(extra.get("tool_call_id")),
        tags=own_attributes(metadata, of_call=kind is SpanKind.CALL),
    )
    if seen.kind is SpanKind.CALL:
        return replace(seen, call=_call(fields, extra, metadata, seen))
    returned = langsmith_result(fields.get("outputs"))
    return with_work(seen, fields.get("inputs"), returned, retrieves=run_type == "retriever")


def _call(fields: Fields, extra: Fields, metadata: Fields, seen: Observation) -> Trace:
    details = mapping(fields.get("prompt_token_details"))
    output_details = mapping(fields.get("completion_token_details"))
    columns = {
        **{name: fields.get(name) for name in ("prompt_tokens", "completion_tokens")},
        **mapping(fields.get("token_usage")),
        "input_token_details": details.get("raw") or details,
        "output_token_details": output_details.get("raw") or output_details,
    }
    settings = {
        name: metadata[f"ls_{name}"] for name in ("temperature", "max_tokens") if f"ls_{name}" in metadata
    }
    return call_of(
        read_request(fields.get("inputs")),
        read_reply(langsmith_result(fields.get("outputs"))),
        failed=seen.error is not None,
        operation=Operation.EMBEDDINGS if str(fields["run_type"]).lower() == "embedding" else Operation.CHAT,
        provider=metadata.get("ls_provider"),
        request_model=metadata.get("ls_model_name"),
        settings=mapping(extra.get("invocation_params")) | settings,
        version=version_tag(metadata.get("lc_hub_repo"), metadata.get("lc_hub_commit_hash")),
        usage=inclusive_usage(columns).completed_by(inclusive_usage(metadata.get("usage_metadata"))),
        cost_usd=fields.get("total_cost") or mapping(fields.get("costs")).get("total_cost"),
        first_token_ms=milliseconds_between(seen.started_at, moment(fields.get("first_token_time"))),
    )
