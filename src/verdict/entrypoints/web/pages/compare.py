"""A comparison of two sets of stored calls, and the check of each release, prompt version and model."""

from litestar import get
from litestar.params import FromQuery
from litestar.response import Template

from verdict.app.drift.compare import CompareRequest
from verdict.domain.drift.releases import THRESHOLDS, ReleaseCheck
from verdict.domain.errors import InputError
from verdict.domain.traces.filters import term_text
from verdict.entrypoints.web.context import InjectedPage
from verdict.entrypoints.web.forms import MAX_CALLS_ON_OPENING
from verdict.entrypoints.web.links import Drill
from verdict.entrypoints.web.versions import (
    model_picker,
    one_replaced_the_other,
    prompt_picker,
    release_picker,
)

# Few, since each is checked while the page is made.
_RELEASES_A_PAGE = 10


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
        prompt_picker(await services.prompts.list(tenant_id, with_scores=False)),
    ]
    if not context.request.query_params and of_models and one_replaced_the_other(models):
        reference, current = of_models.reference, of_models.current
    if reference and reference == current:
        problem = "Both sides are the same. Choose two that differ"
    elif context.request.query_params or await explore.count(tenant_id) <= MAX_CALLS_ON_OPENING:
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


@get("/monitor/releases")
async def releases(context: InjectedPage, name: FromQuery[str] = "", offset: FromQuery[int] = 0) -> Template:
    checks = await context.services.releases.checks(
        context.tenant_id, name or None, "", _RELEASES_A_PAGE, offset
    )

    def drill(check: ReleaseCheck) -> Drill:
        own, old = term_text(check.field, check.value), term_text(check.field, check.value, "!=")
        reference, current = (
            f"{terms} started_at>={period.first.isoformat()} started_at<={period.last.isoformat()}"
            if period
            else terms
            for terms, period in ((old, check.reference_period), (own, check.current_period))
        )
        return Drill(context.url, check.where, reference=reference, current=current, thresholds=THRESHOLDS)

    older = offset + _RELEASES_A_PAGE if len(checks) == _RELEASES_A_PAGE else None
    return context.render(
        "releases.html", checks=checks, name=name, offset=offset, older=older, drill_of=drill
    )


HANDLERS = [comparison, releases]
