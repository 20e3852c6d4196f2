"""Agent runs, their timelines and their findings."""

from verdict.app.runs import EVENT_PAGE_SIZE
from verdict.domain.paging import PAGE_SIZE
from verdict.domain.ports.traces import TraceRow
from verdict.domain.runs import model, views
from verdict.domain.runs.findings import EvidenceCoverage, Finding, RunCounts, Severity
from verdict.domain.traces.model import AGENT_RUN_TAG
from verdict.entrypoints.graphql.api import READ, RECORD, SCAN, ApiContext, api, query
from verdict.entrypoints.graphql.connections import Connection, declare_connection, keyset

_ALL = views.RunFilter()
_TOTAL = "A sum over the `known` of `of` rows that report a value. It is null if none does."

api.enum(model.ExecutionStatus, "ExecutionStatus")
api.enum(model.EvidenceState, "EvidenceState")
api.enum(model.AgentEventType, "AgentEventType")
api.enum(model.PrivacyClassification, "PrivacyClassification")
api.enum(Severity, "FindingSeverity")
api.input(
    views.RunFilter,
    "AgentRunFilter",
    "agent_name status finding session_id parent_run_id since until",
    "`finding` is a finding's code, such as `tool_error`. `until` is excluded.",
)
api.output(
    views.RunRow,
    "AgentRun",
    """run.run_id run.status run.started_at run.ended_at run.agent_name run.agent_version run.session_id
    run.parent_run_id run.service_name run.environment run.configuration_fingerprint source_kind request_preview
    turn_count=turns event_count=events child_count=children tokens calls analysis.findings
    counts=analysis.metrics analysis.evidence_coverage run.attempts""",
    "`tokens` are what its source reported, and `calls` sums its traces. `findings` is null until it is analysed.",
)
api.output(
    views.TurnRow,
    "AgentTurn",
    """turn.turn_id turn.sequence turn.status turn.started_at turn.ended_at turn.user_request_redacted
    turn.request_state turn.request_truncated turn.final_response_redacted turn.response_state
    turn.response_truncated turn.input_tokens turn.cached_input_tokens turn.cache_write_input_tokens
    turn.output_tokens turn.reasoning_output_tokens turn.total_tokens turn.token_usage_basis event_count=events""",
)
api.output(
    model.AgentEvent,
    "AgentEvent",
    """event_id turn_id parent_event_id sequence occurred_at event_type status attributes provenance
    privacy_classification omission_reason trace_id""",
)
api.output(
    model.Attempt,
    "AgentRunAttempt",
    "started_at status ended_at",
    "One opening of a run that had several.",
)
api.output(
    views.RunTree,
    "AgentRunTree",
    "subagents not_analysed tokens calls cost_estimated_calls findings",
    "`findings` are the subagents' errors and warnings.",
)
api.output(views.SubagentFinding, "SubagentFinding", "run_id agent_name finding")
api.output(Finding, "AgentFinding", "code severity message evidence_event_ids")
api.output(
    EvidenceCoverage,
    "EvidenceCoverage",
    "requests responses omitted_events",
    "`requests` and `responses` map each evidence state, in lower case, to its turns.",
)
api.output(
    RunCounts,
    "AgentRunCounts",
    """looping_turns model_calls failed_model_calls tool_calls tool_results tool_errors commands failed_commands
    tests failed_tests retries feedback negative_feedback outcomes""",
)
api.output(
    views.TurnTokens,
    "TurnTotals",
    "input_tokens cached_input_tokens cache_write_input_tokens output_tokens reasoning_output_tokens total_tokens",
)
api.output(views.CallTotals, "CallTotals", "input_tokens output_tokens cost_usd")
api.output(views.Total[int], "TokenTotal", "value known of partial", _TOTAL)
api.output(views.Total[float], "CostTotal", "value known of partial", _TOTAL)
api.output(
    views.RunTotals,
    "AgentRunTotals",
    "runs analysed by_status findings",
    "`byStatus` maps each status, in lower case, to its runs.",
)
api.output(views.FindingTotal, "FindingTotal", "code severity runs")
declare_connection(views.RunRow, "AgentRun", READ)
declare_connection(views.TurnRow, "AgentTurn")
declare_connection(model.AgentEvent, "AgentEvent")


@query(SCAN)
async def agent_runs(
    context: ApiContext, *, first: int = PAGE_SIZE, after: str | None = None, filter: views.RunFilter = _ALL
) -> Connection[views.RunRow]:
    """Agent runs, newest first."""

    async def count() -> int:
        return (await agent_run_totals(context, filter=filter)).runs

    return keyset(await context.services.runs.page(context.tenant_id, filter, first, after), after, count)


@query(RECORD, "agent_run")
async def run_by_id(context: ApiContext, *, run_id: str) -> views.RunRow | None:
    return await context.runs.load(run_id)


@query(SCAN)
async def agent_run_totals(context: ApiContext, *, filter: views.RunFilter = _ALL) -> views.RunTotals:
    return await context.services.runs.totals(context.tenant_id, filter)


@query(SCAN)
async def agent_names(context: ApiContext) -> list[str]:
    """The agents' names, busiest first."""
    return list(await context.services.runs.agent_names(context.tenant_id))


@api.field(TraceRow, RECORD, "agent_run")
async def run_of_trace(row: TraceRow, context: ApiContext) -> views.RunRow | None:
    run_id = row.trace.tags.get(AGENT_RUN_TAG)
    return await context.runs.load(run_id) if run_id else None


@api.field(views.RunRow, READ)
async def children(
    row: views.RunRow, context: ApiContext, *, first: int = PAGE_SIZE, after: str | None = None
) -> Connection[views.RunRow]:
    return await agent_runs(
        context, first=first, after=after, filter=views.RunFilter(parent_run_id=row.run.run_id)
    )


@api.field(views.RunRow, READ)
async def with_subagents(row: views.RunRow, context: ApiContext) -> views.RunTree:
    """The run's totals together with those of its subagents, at any depth."""
    return await context.services.runs.tree(context.tenant_id, row.run.run_id)


@api.field(views.RunRow, READ)
async def turns(
    row: views.RunRow, context: ApiContext, *, first: int = PAGE_SIZE, after: str | None = None
) -> Connection[views.TurnRow]:
    page = await context.services.runs.turns(context.tenant_id, row.run.run_id, first, after)
    return keyset(page, after, row.turns)


@api.field(views.RunRow, READ)
async def evidence(row: views.RunRow, context: ApiContext, *, event_ids: list[str]) -> list[model.AgentEvent]:
    """The events that a finding names, whichever turns they are in."""
    return await context.services.runs.evidence(context.tenant_id, row.run.run_id, event_ids)


@api.field(views.TurnRow, READ)
async def events(
    row: views.TurnRow, context: ApiContext, *, first: int = EVENT_PAGE_SIZE, after: str | None = None
) -> Connection[model.AgentEvent]:
    turn = row.turn.run_id, row.turn.turn_id
    page = await context.services.runs.events(context.tenant_id, *turn, first, after)
    return keyset(page, after, row.events)


@api.field(model.AgentEvent)
async def trace(event: model.AgentEvent, context: ApiContext) -> TraceRow | None:
    """The trace, if this event is a model call."""
    return await context.rows.load(event.trace_id) if event.trace_id else None
