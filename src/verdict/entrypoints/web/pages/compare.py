"""A comparison of two sets of stored calls."""

from litestar import get
from litestar.params import FromQuery
from litestar.response import Template

from verdict.app.drift.compare import CompareRequest
from verdict.domain.errors import InputError
from verdict.entrypoints.web.context import InjectedPage
from verdict.entrypoints.web.links import Drill
from verdict.entrypoints.web.versions import (
    model_picker,
    one_replaced_the_other,
    prompt_picker,
    release_picker,
)

# A larger store is compared only once the form is sent.
_UNASKED_CALLS = 50_000


@get("/monitor/compare")
async def comparison(
    context: InjectedPage,
    reference: FromQuery[str] = "",
    current: FromQuery[str] = "",
    where: FromQuery[str] = "",
    group_by: FromQuery[str] = "",
    evaluator: FromQuery[str] = "",
) -> Template:
    services, tenant_id = context.services, context.tenant_id
    explore = services.explore
    result, problem, known = None, None, await explore.evaluators(tenant_id)
    if not context.request.query_params and len(known) == 1:
        evaluator = known[0].fingerprint
    models = await services.reports.values_in_use(tenant_id, "model")
    pickers = [
        of_models := model_picker(models),
        release_picker(await services.reports.values_in_use(tenant_id, "tags.release")),
        prompt_picker(await services.prompts.list(tenant_id)),
    ]
    if not context.request.query_params and of_models and one_replaced_the_other(models):
        reference, current = of_models.reference, of_models.current
    if reference and reference == current:
        problem = "Both sides are the same. Choose two that differ"
    elif context.request.query_params or await explore.count(tenant_id) <= _UNASKED_CALLS:
        try:
            request = CompareRequest(reference, current, where, group_by, evaluator)
            result = await services.compare.run(tenant_id, request)
        except InputError as error:
            problem = str(error)
    fingerprint = result.evaluator.fingerprint if result and result.evaluator else evaluator
    return context.render(
        "compare.html",
        400 if problem else 200,
        drill=Drill(context.url, where, group_by, fingerprint, reference, current),
        evaluators=known,
        pickers=list(filter(None, pickers)),
        problem=problem,
        result=result,
    )


HANDLERS = [comparison]
