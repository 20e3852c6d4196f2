"""Requests as waterfalls, sessions as transcripts, and the lists of both."""

from collections.abc import Awaitable, Callable
from typing import Any

from litestar import get
from litestar.exceptions import NotFoundException
from litestar.params import FromQuery
from litestar.response import Template

from verdict.app.requests import CALLS_A_PAGE
from verdict.domain.errors import InputError
from verdict.domain.requests.waterfall import CALL
from verdict.domain.runs.views import RunFilter
from verdict.domain.scores.score import Target
from verdict.domain.traces.filters import term_text
from verdict.domain.values import is_id
from verdict.entrypoints.actions.retention import user_filter
from verdict.entrypoints.web.context import CursorHistory, InjectedPage, PageContext
from verdict.entrypoints.web.pages.explore import periods_of, trace_detail

_BARS_A_PAGE = 100


@get("/explore/requests")
async def request_list(context: InjectedPage, q: FromQuery[str] = "", after: FromQuery[str] = "") -> Template:
    return await _list(context, "requests", context.services.requests.request_page, q, after)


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


@get("/explore/sessions")
async def session_list(context: InjectedPage, q: FromQuery[str] = "", after: FromQuery[str] = "") -> Template:
    return await _list(context, "sessions", context.services.requests.session_page, q, after)


@get("/explore/sessions/user")
async def one_user(context: InjectedPage, id: FromQuery[str], after: FromQuery[str] = "") -> Template:
    services, tenant_id, history = context.services, context.tenant_id, CursorHistory(after)
    query = user_filter(id.strip())
    usage = await services.explore.usage(tenant_id, query)
    # A request that made no call knows its user too.
    if not (usage and usage.calls) and not (await services.requests.request_page(tenant_id, query, 1)).items:
        raise NotFoundException(
            "No stored call has this user. Give the ID exactly as the application did, or open the user from a session"
        )
    page = await services.requests.session_page(tenant_id, query, after=history.cursor)
    return context.render("user.html", user=id.strip(), query=query, used=usage, page=page, history=history)


@get("/explore/sessions/session")
async def one_session(
    context: InjectedPage, id: FromQuery[str], start: FromQuery[int] = 0, at: FromQuery[str] = ""
) -> Template:
    """The page holds the call `at`, or begins with the call numbered `start`."""
    services, tenant_id = context.services, context.tenant_id
    (row,) = await services.requests.sessions(tenant_id, [id])
    runs = (await services.runs.totals(tenant_id, RunFilter(session_id=id))).runs if is_id(id) else 0
    query = term_text("session_id", id)
    if not (row or runs or (is_id(id) and (await services.requests.request_page(tenant_id, query, 1)).items)):
        raise NotFoundException("There is no such session. It may have been deleted or pruned")
    if at:
        start = await services.requests.position(tenant_id, id, at) // CALLS_A_PAGE * CALLS_A_PAGE
    start = start if row and 0 <= start < row.usage.calls else 0
    return context.render(
        "session.html",
        id=id,
        row=row,
        runs=runs,
        query=query,
        start=start,
        step=CALLS_A_PAGE,
        at=at,
        calls=await services.requests.transcript(tenant_id, id, start),
        scores=await services.scores.of_targets(tenant_id, Target.SESSION, [id]),
    )


async def _list(
    context: PageContext, name: str, read: Callable[..., Awaitable[object]], q: str, after: str
) -> Template:
    history = CursorHistory(after)
    try:
        page = await read(context.tenant_id, q, after=history.cursor)
    except InputError as error:
        return context.render(f"{name}.html", 400, q=q, problem=str(error))
    recent = periods_of(context, f"explore/{name}", q)
    return context.render(f"{name}.html", q=q, problem=None, page=page, history=history, recent=recent)


HANDLERS = [request_list, one_request, session_list, one_user, one_session]
