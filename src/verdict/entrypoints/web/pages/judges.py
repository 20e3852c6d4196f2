"""What the judges found, and how far they can be trusted."""

from litestar import get
from litestar.params import FromQuery
from litestar.response import Template

from verdict.domain.errors import InputError
from verdict.domain.judgment import Evaluator, find_evaluator
from verdict.entrypoints.web.count_links import agreement_filters
from verdict.entrypoints.web.visit import Visit, Visiting
from verdict.entrypoints.wiring.evaluation import build_evaluation_results
from verdict.entrypoints.wiring.explore import build_explore


async def evaluator_choice(visit: Visit, wanted: str) -> tuple[list[Evaluator], Evaluator | None]:
    """Every evaluator, and the one to show: results of two are never pooled."""
    workspace = visit.workspace
    known = await build_explore(workspace.store).evaluators(workspace.tenant_id)
    return known, find_evaluator(known, wanted) if wanted else next(iter(known), None)


@get("/evaluate")
async def pass_rates(visit: Visiting, evaluator: FromQuery[str] = "", q: FromQuery[str] = "") -> Template:
    workspace, rates, problem = visit.workspace, None, None
    known, chosen = await evaluator_choice(visit, evaluator)
    try:
        if chosen:
            results = build_evaluation_results(workspace.store)
            (rates,) = await results.pass_rates(workspace.tenant_id, chosen.fingerprint, q, by_cluster=True)
    except InputError as error:
        problem = str(error)
    status = 400 if problem else 200
    return visit.render(
        "pass_rates.html", status, known=known, chosen=chosen, q=q, rates=rates, problem=problem
    )


@get("/evaluate/health")
async def judge_health(visit: Visiting, evaluator: FromQuery[str] = "") -> Template:
    workspace = visit.workspace
    known, chosen = await evaluator_choice(visit, evaluator)
    results = build_evaluation_results(workspace.store)
    return visit.render(
        "judge_health.html",
        known=known,
        chosen=chosen,
        calibration=chosen and await results.calibration(workspace.tenant_id, chosen.fingerprint),
        filters=chosen and agreement_filters(await results.labelled(workspace.tenant_id, chosen.fingerprint)),
        checks=await results.health(workspace.tenant_id),
    )


HANDLERS = [pass_rates, judge_health]
