"""A comparison of two sets of stored calls."""

from litestar import get
from litestar.params import FromQuery
from litestar.response import Template

from verdict.app.compare import CompareRequest
from verdict.domain.errors import InputError
from verdict.entrypoints.web.visit import Visiting
from verdict.entrypoints.wiring.compare import build_compare
from verdict.entrypoints.wiring.explore import build_explore


@get("/monitor/compare")
async def comparison(
    visit: Visiting,
    reference: FromQuery[str] = "",
    current: FromQuery[str] = "",
    where: FromQuery[str] = "",
    group_by: FromQuery[str] = "",
    evaluator: FromQuery[str] = "",
) -> Template:
    workspace = visit.workspace
    evaluators = await build_explore(workspace.store).evaluators(workspace.tenant_id)
    form = {
        "reference": reference,
        "current": current,
        "where": where,
        "group_by": group_by,
        "evaluator": evaluator,
    }
    try:
        request = CompareRequest(reference, current, where, group_by, evaluator)
        result = await build_compare(workspace.store).run(workspace.tenant_id, request)
    except InputError as error:
        return visit.render(
            "compare.html", 400, form=form, evaluators=evaluators, problem=str(error), result=None
        )
    return visit.render("compare.html", form=form, evaluators=evaluators, problem=None, result=result)


HANDLERS = [comparison]
