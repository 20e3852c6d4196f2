"""The list of traces, and one trace as a conversation."""

from litestar import get
from litestar.exceptions import NotFoundException
from litestar.params import FromQuery
from litestar.response import Template

from verdict.domain.checks import check_trace
from verdict.domain.errors import InputError
from verdict.domain.transcript import transcript
from verdict.entrypoints.web.visit import Visiting
from verdict.entrypoints.wiring.explore import build_explore


@get(["/", "/explore"])
async def traces(visit: Visiting, q: FromQuery[str] = "", after: FromQuery[str] = "") -> Template:
    workspace = visit.workspace
    explore = build_explore(workspace.store)
    try:
        page = await explore.page(workspace.tenant_id, q, after=after)
    except InputError as error:
        return visit.render("explore.html", 400, q=q, problem=str(error))
    total = await explore.count(workspace.tenant_id, q)
    return visit.render("explore.html", q=q, problem=None, page=page, total=total, after=after)


@get("/explore/trace")
async def one_trace(visit: Visiting, id: FromQuery[str]) -> Template:
    workspace = visit.workspace
    explore = build_explore(workspace.store)
    (trace,) = await explore.traces(workspace.tenant_id, [id])
    if trace is None:
        raise NotFoundException("This workspace has no such trace. It may have been deleted or pruned")
    (judgments,) = await explore.judgments(workspace.tenant_id, [id])
    return visit.render(
        "trace.html",
        trace=trace,
        checks=check_trace(trace),
        transcript=transcript(trace),
        judgments=judgments,
    )


HANDLERS = [traces, one_trace]
