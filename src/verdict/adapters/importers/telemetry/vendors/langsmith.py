"""LangSmith runs: from both versions of its API, its client, its command line and its bulk export."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from verdict.adapters.importers.telemetry.calls import call_of
from verdict.adapters.importers.telemetry.payloads import read_reply, read_request
from verdict.adapters.importers.telemetry.translation import attempt, with_work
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
)
from verdict.domain.telemetry.observations import Kind, Observation, TelemetryItem
from verdict.domain.trace import Operation, Trace

_KINDS = {"llm": Kind.CALL, "embedding": Kind.CALL, "tool": Kind.TOOL}


def recognises(record: Fields) -> bool:
    return {"run_type", "start_time"} <= record.keys() and not record.keys().isdisjoint(("id", "run_id"))


def translate(record: Fields, location: str) -> Iterator[TelemetryItem]:
    pending = [record]
    while pending:
        run = pending.pop()
        yield attempt(_run, run, location)
        pending += [{"parent_run_id": run.get("id")} | child for child in objects(run.get("child_runs"))]


def _run(fields: Fields) -> Observation:
    extra = mapping(fields.get("extra"))
    metadata = mapping(extra.get("metadata")) | mapping(first(fields, "metadata", "custom_metadata"))
    failed = text(fields.get("error")) or str(fields.get("status")).lower() == "error"
    seen = Observation(
        source="langsmith",
        kind=_KINDS.get(str(fields.get("run_type")).lower(), Kind.STEP),
        # A run's ID is unique by itself, and a trace's is that of its root run.
        trace_id="",
        span_id=required_id(first(fields, "id", "run_id")),
        parent_id=identifier(
            fields.get("parent_run_id") or next(reversed(listed(fields.get("parent_run_ids"))), None)
        ),
        head_id=identifier(fields.get("trace_id")),
        name=text(fields.get("name")),
        producer=f"{metadata.get('ls_integration')}/{fields.get('name')}",
        started_at=start_time(fields.get("start_time")),
        ended_at=moment(fields.get("end_time")),
        error=error_text(None, fields.get("error")) if failed else None,
        # A run's own `session_id` is its project.
        session_id=identifier(
            fields.get("thread_id") or first(metadata, "session_id", "thread_id", "conversation_id")
        ),
        user_id_hash=user_hash(metadata.get("user_id")),
        service_name=text(first(metadata, "service_name", "LANGSMITH_PROJECT", "LANGCHAIN_PROJECT")),
        environment=text(metadata.get("environment")),
        release=identifier(first(metadata, "release", "revision_id")),
        tool_call_id=identifier(extra.get("tool_call_id")),
    )
    if seen.kind is Kind.CALL:
        return replace(seen, call=_call(fields, extra, metadata, seen))
    return with_work(seen, fields.get("inputs"), langsmith_result(fields.get("outputs")))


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
        usage=inclusive_usage(columns).completed_by(inclusive_usage(metadata.get("usage_metadata"))),
        cost_usd=fields.get("total_cost") or mapping(fields.get("costs")).get("total_cost"),
        first_token_ms=milliseconds_between(seen.started_at, moment(fields.get("first_token_time"))),
    )


def langsmith_result(outputs: Any) -> Any:
    """LangSmith keeps only objects, and so puts any other result under `output`."""
    fields = mapping(outputs)
    return fields["output"] if fields.keys() == {"output"} else parsed(outputs)
