"""The list of sessions, one user's sessions, and one session as a transcript."""

from litestar import get
from litestar.exceptions import NotFoundException
from litestar.params import FromQuery
from litestar.response import Template

from verdict.app.requests import CALLS_A_PAGE
from verdict.domain.errors import InputError
from verdict.domain.runs.views import RunFilter
from verdict.domain.scores.score import Target
from verdict.domain.traces.filters import term_text
from verdict.domain.values import is_id
from verdict.entrypoints.actions.users import user_filter
from verdict.entrypoints.web.context import CursorHistory, InjectedPage
from verdict.entrypoints.web.pages.explore import periods_of


@get("/explore/sessions")
async def session_list(context: InjectedPage, q: FromQuery[str] = "", after: FromQuery[str] = "") -> Template:
    history = CursorHistory(after)
    try:
        page = await context.services.requests.session_page(context.tenant_id, q, after=history.cursor)
    except InputError as error:
        return context.render("sessions.html", 400, q=q, problem=str(error))
    recent = periods_of(context, "explore/sessions", q)
    return context.render("sessions.html", q=q, problem=None, page=page, history=history, recent=recent)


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


HANDLERS = [session_list, one_user, one_session]
