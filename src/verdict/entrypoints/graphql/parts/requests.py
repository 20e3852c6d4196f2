"""Requests as waterfalls, and sessions as transcripts."""

from verdict.app.requests import CALLS_A_PAGE
from verdict.domain.paging import PAGE_SIZE
from verdict.domain.ports.traces import TraceRow
from verdict.domain.requests.views import RequestRow, SessionCall, SessionRow
from verdict.domain.requests.waterfall import CALL, Bar, StepTotal
from verdict.domain.scores.score import Score, Target
from verdict.domain.traces.model import SpanRecord
from verdict.entrypoints.actions.retention import user_filter
from verdict.entrypoints.graphql.api import READ, RECORD, SCAN, ApiContext, api, query
from verdict.entrypoints.graphql.connections import (
    Connection,
    declare_connection,
    from_offset,
    keyset,
    number_in,
    sliced,
)

api.output(
    RequestRow,
    "Request",
    """request_id name started_at duration_ms usage span_count=spans failed_spans session_id user_id_hash
    agent_run_id prompt_preview response_preview tags""",
    "The spans and calls that share a request's ID. `name` is its outermost span's. `tags` are those of all its calls.",
)
api.output(
    SessionRow,
    "Session",
    """session_id started_at last_call_at usage request_count=requests agent_run_count=agent_runs user_count=users
    user_id_hash prompt_preview response_preview tags""",
    "The calls that share a session's ID. `userIdHash` is null unless it has exactly one user.",
)
api.output(
    Bar,
    "WaterfallRow",
    """work.id work.parent_span_id work.kind work.name depth offset_ms work.duration_ms work.failed is_detached
    errors calls cost_usd cost_known_calls""",
    "A span, or a call if `kind` is `call`. Errors, calls and cost include those of everything within it.",
)
api.output(
    StepTotal,
    "StepTotal",
    "name spans calls errors duration_ms cost_usd cost_known_calls",
    "The spans of one name, with the calls made directly in them.",
)
api.output(
    SessionCall,
    "SessionCall",
    "exchange.trace.trace_id exchange.trace.error messages=exchange.lines scores",
    "`messages` are those that the call added, without its system prompt or the history that it sent again.",
)
declare_connection(RequestRow, "Request", SCAN)
declare_connection(SessionRow, "Session", SCAN)
declare_connection(Bar, "WaterfallRow")
declare_connection(SessionCall, "SessionCall")


@query(SCAN)
async def requests(
    context: ApiContext, *, first: int = PAGE_SIZE, after: str | None = None, filter: str = ""
) -> Connection[RequestRow]:
    """The requests with a call that matches `filter`, latest first."""
    reads = context.services.requests
    page = await reads.request_page(context.tenant_id, filter, first, after)
    return keyset(page, after, lambda: reads.count(context.tenant_id, "request_id", filter))


@query(SCAN)
async def sessions(
    context: ApiContext, *, first: int = PAGE_SIZE, after: str | None = None, filter: str = "", user: str = ""
) -> Connection[SessionRow]:
    """The sessions with a call that matches `filter`, latest first. `user` is a user's ID or its stored hash."""
    reads, matching = context.services.requests, f"{user_filter(user) if user else ''} {filter}"
    page = await reads.session_page(context.tenant_id, matching, first, after)
    return keyset(page, after, lambda: reads.count(context.tenant_id, "session_id", matching))


@query(READ)
async def request(context: ApiContext, *, request_id: str) -> RequestRow | None:
    return (await context.services.requests.requests(context.tenant_id, [request_id]))[0]


@query(READ)
async def session(context: ApiContext, *, session_id: str) -> SessionRow | None:
    return (await context.services.requests.sessions(context.tenant_id, [session_id]))[0]


@api.field(TraceRow, READ, "request")
async def request_of_trace(row: TraceRow, context: ApiContext) -> RequestRow | None:
    return await request(context, request_id=row.trace.request_id) if row.trace.request_id else None


@api.field(TraceRow, READ, "session")
async def session_of_trace(row: TraceRow, context: ApiContext) -> SessionRow | None:
    return await session(context, session_id=row.trace.session_id) if row.trace.session_id else None


@api.field(RequestRow, READ)
async def waterfall(
    row: RequestRow, context: ApiContext, *, first: int = PAGE_SIZE, after: str | None = None
) -> Connection[Bar]:
    """Its spans and calls in reading order, each after its parent."""
    bars = (await context.services.requests.waterfall(context.tenant_id, row.request_id)).bars
    return sliced(bars, first, after)


@api.field(RequestRow, READ)
async def steps(row: RequestRow, context: ApiContext) -> list[StepTotal]:
    """Dearest first, then slowest."""
    return (await context.services.requests.waterfall(context.tenant_id, row.request_id)).steps


@api.field(RequestRow, READ, "scores")
async def request_scores(row: RequestRow, context: ApiContext) -> list[Score]:
    return await context.services.scores.of_targets(context.tenant_id, Target.REQUEST, [row.request_id])


@api.field(Bar, RECORD)
async def span(bar: Bar, context: ApiContext) -> SpanRecord | None:
    """The span with its input, output and documents, unless this is a call."""
    if bar.work.kind == CALL:
        return None
    return await context.services.requests.span(context.tenant_id, bar.work.id)


@api.field(Bar, name="trace")
async def trace_of_bar(bar: Bar, context: ApiContext) -> TraceRow | None:
    return await context.rows.load(bar.work.id) if bar.work.kind == CALL else None


@api.field(SessionRow, READ)
async def transcript(
    row: SessionRow, context: ApiContext, *, first: int = CALLS_A_PAGE, after: str | None = None
) -> Connection[SessionCall]:
    """Its calls, oldest first."""
    start = number_in(after) or 0
    calls = await context.services.requests.transcript(context.tenant_id, row.session_id, start, first)
    return from_offset(start, calls, row.usage.calls, after)


@api.field(SessionRow, READ, "scores")
async def session_scores(row: SessionRow, context: ApiContext) -> list[Score]:
    """The whole session's, a judge's verdicts on the conversation among them."""
    return await context.services.scores.of_targets(context.tenant_id, Target.SESSION, [row.session_id])


@api.field(SessionCall, name="trace")
async def trace_of_call(call: SessionCall, context: ApiContext) -> TraceRow | None:
    return await context.rows.load(call.exchange.trace.trace_id)
