"""The list of requests, and one request as a waterfall."""

from typing import Any

from litestar import get
from litestar.exceptions import NotFoundException
from litestar.params import FromQuery
from litestar.response import Template

from verdict.domain.errors import InputError
from verdict.domain.requests.waterfall import CALL
from verdict.domain.scores.score import Target
from verdict.entrypoints.web.context import CursorHistory, InjectedPage
from verdict.entrypoints.web.pages.explore import periods_of, trace_detail

_BARS_A_PAGE = 100


@get("/explore/requests")
async def request_list(context: InjectedPage, q: FromQuery[str] = "", after: FromQuery[str] = "") -> Template:
    history = CursorHistory(after)
    try:
        page = await context.services.requests.request_page(context.tenant_id, q, after=history.cursor)
    except InputError as error:
        return context.render("requests.html", 400, q=q, problem=str(error))
    recent = periods_of(context, "explore/requests", q)
    return context.render("requests.html", q=q, problem=None, page=page, history=history, recent=recent)


@get("/explore/requests/request")
async def one_request(
    context: InjectedPage,
    id: FromQuery[str],
    start: FromQuery[int] = 0,
    errors: FromQuery[bool] = False,
    span: FromQuery[str] = "",
    call: FromQuery[str] = "",
    at: FromQuery[str] = "",
) -> Template:
    """The side panel shows a `span` or a `call`. The page holds that row, or the call `at`, or begins at `start`."""
    tenant_id, requests, scores = context.tenant_id, context.services.requests, context.services.scores
    (row,) = await requests.requests(tenant_id, [id])
    if row is None:
        raise NotFoundException("There is no such request. It may have been deleted or pruned")
    waterfall = await requests.waterfall(tenant_id, id)
    bars = [bar for bar in waterfall.bars if bar.errors] if errors else waterfall.bars
    chosen, opened = None, dict[str, Any]()
    if wanted := span or call or at:
        is_call = not span
        places = (
            n for n, bar in enumerate(bars) if bar.work.id == wanted and (bar.work.kind == CALL) == is_call
        )
        chosen = next(places, None)
    if chosen is not None:
        start = chosen - chosen % _BARS_A_PAGE
        if span:
            opened["span"] = await requests.span(tenant_id, span)
        elif call:
            opened["call"] = await trace_detail(context, call)
    start = start if 0 <= start < len(bars) else 0
    calls = [bar.work.id for bar in bars[start : start + _BARS_A_PAGE] if bar.work.kind == CALL]
    return context.render(
        "request.html",
        row=row,
        waterfall=waterfall,
        bars=bars,
        start=start,
        step=_BARS_A_PAGE,
        errors=errors,
        chosen=chosen,
        opened=opened,
        first_call=next(iter(calls), None),
        scores=await scores.of_targets(tenant_id, Target.REQUEST, [id]),
        call_scores=await scores.of_targets(tenant_id, Target.CALL, calls),
    )


HANDLERS = [request_list, one_request]
