"""The list of traces, and one trace as a conversation."""

from collections import Counter
from typing import Any, Literal

from litestar import get
from litestar.exceptions import NotFoundException
from litestar.params import FromQuery
from litestar.response import Template

from verdict.domain.aggregates import Usage
from verdict.domain.errors import InputError
from verdict.domain.scores.model import Judgment, evaluator_of, standing_verdicts
from verdict.domain.traces.checks import check_trace
from verdict.domain.traces.facets import removals
from verdict.domain.traces.messages import transcript
from verdict.domain.traces.model import Trace
from verdict.domain.values import utc_now
from verdict.entrypoints.web.context import CursorHistory, InjectedPage, PageContext
from verdict.entrypoints.web.links import recent_choices


@get("/explore")
async def traces(
    context: InjectedPage,
    q: FromQuery[str] = "",
    after: FromQuery[str] = "",
    id: FromQuery[str] = "",
    edge: FromQuery[Literal["first", "last"] | None] = None,
) -> Template:
    """Lists traces. The side panel shows the trace `id`, or the one at an `edge` of the page."""
    tenant_id, explore, history = context.tenant_id, context.services.explore, CursorHistory(after)
    try:
        page = await explore.page(tenant_id, q, after=history.cursor)
    except InputError as error:
        return context.render("explore.html", 400, q=q, problem=str(error))
    ids = [row.trace.trace_id for row in page.items]
    if edge and ids:
        id = ids[0 if edge == "first" else -1]
    listing: dict[str, Any] = {
        "q": q,
        "page": page,
        "history": history,
        "ids": ids,
        "verdicts": list(map(_verdicts, await explore.judgments(tenant_id, ids))),
        "opened": await trace_detail(context, id) if id else None,
    }
    if context.target == "results":
        return context.render("parts/trace_list.html", **listing)
    usage = await explore.usage(tenant_id, q) if ids or after else Usage.of(())
    total = usage.calls if usage else None if page.has_more or after else len(ids)
    return context.render(
        "explore.html",
        problem=None,
        recent=periods_of(context, "explore", q),
        total=total,
        used=usage,
        facets=await explore.facets(tenant_id, q, total) if ids else [],
        chips=removals(q),
        **listing,
    )


@get("/explore/trace")
async def one_trace(context: InjectedPage, id: FromQuery[str], whole: FromQuery[bool] = False) -> Template:
    return context.render("trace.html", opened=await trace_detail(context, id), whole=whole)


@get("/explore/trace/message")
async def one_message(context: InjectedPage, id: FromQuery[str], at: FromQuery[int]) -> Template:
    trace = await _trace(context, id)
    lines, stored = transcript(trace), trace.raw_messages or []
    if not 0 <= at < len(lines):
        raise NotFoundException("This trace has no such message")
    raw = stored[at] if at < len(stored) else None
    return context.render("message.html", trace=trace, line=lines[at], at=at, raw=raw)


def periods_of(context: PageContext, page: str, query: str) -> list[tuple[str, str, bool]]:
    """The choices of a list's switch of periods."""
    choices = recent_choices(query, utc_now().date())
    return [(label, context.url(page, q=each), is_now) for label, each, is_now in choices]


async def _trace(context: PageContext, trace_id: str) -> Trace:
    (trace,) = await context.services.explore.traces(context.tenant_id, [trace_id])
    if trace is None:
        raise NotFoundException("There is no such trace. It may have been deleted or pruned")
    return trace


async def trace_detail(context: PageContext, trace_id: str) -> dict[str, Any]:
    services, tenant_id = context.services, context.tenant_id
    explore, trace = services.explore, await _trace(context, trace_id)
    (judgments,) = await explore.judgments(tenant_id, [trace_id])
    return {
        "trace": trace,
        "checks": check_trace(trace),
        "judgments": [(evaluator_of(each, None), each) for each in judgments],
        "questions": await services.judge_results.questions(tenant_id),
        "verdicts": _verdicts(judgments),
        "labels": await services.labelling.of_trace(tenant_id, trace_id),
        "scores": (await services.scores.of_calls(tenant_id, [trace]))[0],
        "spans": await explore.spans(tenant_id, trace),
    }


def _verdicts(judgments: list[Judgment]) -> Counter[str]:
    return Counter(word for word, _ in standing_verdicts(judgments).values())


HANDLERS = [traces, one_trace, one_message]
