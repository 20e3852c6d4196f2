"""Traces, the overview and the report."""

from typing import Any

from verdict.app.reports import ReportRequest
from verdict.domain import aggregates
from verdict.domain.errors import InputError
from verdict.domain.paging import PAGE_SIZE
from verdict.domain.ports.traces import TraceRow
from verdict.domain.scores.model import DimensionScore, Judgment, JudgmentStatus
from verdict.domain.traces.checks import TraceChecks
from verdict.domain.traces.facets import Choice, Facet
from verdict.domain.traces.messages import Line, transcript
from verdict.domain.traces.model import CostSource, Document, Operation, SpanRecord, ToolCall, WorkKind
from verdict.domain.values import Verdict
from verdict.entrypoints.graphql.api import READ, RECORD, SCAN, ApiContext, api, query
from verdict.entrypoints.graphql.connections import Connection, declare_connection, keyset

api.enum(Operation, "TraceOperation")
api.enum(CostSource, "CostSource")
api.enum(Verdict, "Verdict")
api.enum(JudgmentStatus, "JudgmentStatus")
api.output(
    TraceRow,
    "Trace",
    """trace.trace_id trace.started_at trace.ended_at trace.provider trace.operation trace.model
    trace.request_model trace.response_model trace.response_id trace.temperature trace.max_tokens
    trace.finish_reason trace.latency_ms trace.time_to_first_token_ms trace.input_tokens
    trace.cached_input_tokens trace.cache_write_input_tokens trace.output_tokens trace.reasoning_output_tokens
    trace.cost_usd trace.cost_source trace.service_name trace.environment trace.session_id trace.user_id_hash trace.tags
    trace.cluster_id trace.cluster_name trace.parent_span_id trace.request_id trace.step
    trace.system_prompt_fingerprint trace.prompt_version
    prompt_preview response_preview checks""",
    "One call to a model. Unknown is null, never zero. Input tokens include cached ones.",
)
api.output(
    TraceChecks,
    "TraceChecks",
    """provider_error response_empty refusal_signature valid_json code_fence truncated tool_call apology_start
    hedge_phrases response_characters judge_eligible""",
    "What can be seen without a judge. Null where the trace cannot tell.",
)
api.output(ToolCall, "ToolCall", "name arguments=arguments_or_empty call_id")
api.output(Line, "Message", "role text tool_calls tool_results is_response")
api.enum(WorkKind, "SpanKind")
api.output(Document, "Document", "text source score", "A passage that a span retrieved.")
api.output(
    SpanRecord,
    "Span",
    """span_id name kind request_id parent_span_id parent_name started_at ended_at duration_ms attributes error
    input_redacted output_redacted documents""",
)
api.output(
    Judgment,
    "Judgment",
    """judgment_id created_at status error dimensions evaluator_fingerprint evaluator_provider judge_models
    rubric_name rubric_version top_up input_tokens output_tokens cost_usd""",
    "One evaluator's verdicts on one trace.",
)
api.output(DimensionScore, "DimensionScore", "name verdict reasoning judge_model")
api.output(Facet, "Facet", "title choices omitted_choices=more")
api.output(
    Choice,
    "FacetChoice",
    "field value label count selected filter=query",
    "`filter` has this choice switched on, or off if it is `selected`. `count` is null if too many traces match.",
)
declare_connection(TraceRow, "Trace", SCAN)


@query(SCAN)
async def traces(
    context: ApiContext, *, first: int = PAGE_SIZE, after: str | None = None, filter: str = ""
) -> Connection[TraceRow]:
    """Traces, newest first. `filter` is in the filter language, such as `model=gpt-4o latency_ms>2000 refund`."""
    page = await context.explore.page(context.tenant_id, filter, first, after)
    return keyset(page, after, lambda: context.explore.count(context.tenant_id, filter))


@query()
async def trace(context: ApiContext, *, trace_id: str) -> TraceRow | None:
    return await context.rows.load(trace_id)


@query(SCAN)
async def facets(context: ApiContext, *, filter: str = "") -> list[Facet]:
    """The ways to narrow a filter."""
    return await context.explore.facets(context.tenant_id, filter)


@api.field(TraceRow)
async def error(row: TraceRow, context: ApiContext) -> str | None:
    """Why the provider's call failed."""
    return (await context.whole(row)).error if row.checks.provider_error else None


@api.field(TraceRow, RECORD)
async def prompt_redacted(row: TraceRow, context: ApiContext) -> str | None:
    return (await context.whole(row)).prompt_redacted


@api.field(TraceRow, RECORD)
async def response_redacted(row: TraceRow, context: ApiContext) -> str | None:
    return (await context.whole(row)).response_redacted


@api.field(TraceRow, RECORD)
async def raw_messages(row: TraceRow, context: ApiContext) -> list[Any] | None:
    """The request's messages in the provider's own shape, redacted."""
    return (await context.whole(row)).raw_messages


@api.field(TraceRow, RECORD)
async def tool_definitions(row: TraceRow, context: ApiContext) -> list[Any] | None:
    """The tools that the request offered, in the provider's own shape, redacted."""
    return (await context.whole(row)).tool_definitions


@api.field(TraceRow, RECORD)
async def response_format(row: TraceRow, context: ApiContext) -> Any | None:
    return (await context.whole(row)).response_format


@api.field(TraceRow, RECORD)
async def model_settings(row: TraceRow, context: ApiContext) -> dict[str, Any] | None:
    """Settings other than the temperature and the token limit, such as `top_p` and `tool_choice`."""
    return (await context.whole(row)).model_settings


@api.field(TraceRow, RECORD)
async def tool_calls(row: TraceRow, context: ApiContext) -> tuple[ToolCall, ...]:
    """The tools that the response asked for."""
    return (await context.whole(row)).tool_calls


@api.field(TraceRow, RECORD)
async def conversation(row: TraceRow, context: ApiContext) -> list[Line]:
    """The request's messages and then the response, in one shape for all providers.

    Empty if only metadata was captured.
    """
    return transcript(await context.whole(row))


@api.field(TraceRow)
async def judgments(row: TraceRow, context: ApiContext) -> list[Judgment]:
    """The trace's judgments, newest first. One whose `status` is ERROR gave no verdict."""
    return await context.judgments.load(row.trace.trace_id)


@api.field(TraceRow, READ)
async def spans(row: TraceRow, context: ApiContext) -> list[SpanRecord]:
    """The span that the call was made in and those linked to it, oldest first."""
    return await context.explore.spans(context.tenant_id, row.trace)


api.output(
    aggregates.Overview,
    "Overview",
    """period stored_traces total latency steps releases agent unclassified judge replay judge_spend=judge_runs
    agent_runs=runs""",
    "`total` is the application's calls: `agent` and `unclassified`. A step is a day, or in a long period several.",
)
api.output(
    aggregates.Report,
    "Report",
    "period generated_at total latency daily services models excluded scores filter by groups",
    "Of the application's calls. `excluded` is Verdict's own judge and replay work.",
)
_USAGE = """calls successful_calls failed_calls success_rate error_rate input_tokens uncached_input_tokens
    cached_input_tokens input_breakdown_known_calls output_tokens total_tokens token_complete_calls
    average_latency_ms latency_known_calls cost_usd cost_known_calls cost_estimated_calls"""
api.output(
    aggregates.Usage,
    "Usage",
    _USAGE,
    "A figure that no call reports is null. Rates are of the calls that ended.",
)
api.output(
    aggregates.Group,
    "UsageGroup",
    f"key names filter {_USAGE}",
    "`key` maps each field to its value, and `names` are those values for people. `filter` finds the calls.",
)
api.output(aggregates.Days, "DayRange", "first last filter=query", "UTC days. Both ends are included.")
api.output(aggregates.Latency, "Latency", "p50_ms p95_ms")
api.output(aggregates.PeriodUsage, "UsageStep", "period usage latency")
api.output(aggregates.DayUsage, "DayUsage", "day usage")
api.output(aggregates.ServiceUsage, "ServiceUsage", "service_name environment usage filter=query")
api.output(aggregates.ModelUsage, "ModelUsage", "provider model usage filter=query")
api.output(aggregates.Release, "Release", "name first_day")
api.output(aggregates.JudgeSpend, "JudgeSpend", "calls priced_calls cost_usd")


@query(5 * SCAN)
async def overview(context: ApiContext, *, days: int | None = None) -> aggregates.Overview:
    """A summary of the last 7, 30 or 90 `days`, or else of all time."""
    return await context.services.reports.overview(context.tenant_id, days)


@query(5 * SCAN)
async def report(
    context: ApiContext,
    *,
    days: int | None = None,
    since: str = "",
    until: str = "",
    filter: str = "",
    by: list[str] | None = None,
) -> aggregates.Report:
    """Calls, errors, tokens, latency and cost over the last 7, 30 or 90 `days`, the UTC days from `since` to `until`,
    or else all time. `by` names up to three fields or tags, such as `tags.customer`.
    """
    if days is not None and (since or until):
        raise InputError("Give days, or since and until, not both")
    return await context.services.reports.report(
        context.tenant_id, days, ReportRequest(since, until, filter, by or ())
    )
