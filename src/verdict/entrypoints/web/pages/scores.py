"""Pass rates, judge health, and the page on which people label traces without seeing the judge's verdict."""

from litestar import get
from litestar.exceptions import NotFoundException
from litestar.params import FromQuery
from litestar.response import Redirect, Template

from verdict.domain.errors import InputError
from verdict.domain.scores.calibration import MINIMUM_LABELS
from verdict.domain.scores.model import Evaluator, JudgedUnit, find_evaluator
from verdict.domain.values import Verdict
from verdict.entrypoints.web.context import InjectedPage, PageContext
from verdict.entrypoints.web.forms import Form, acting_page, render
from verdict.entrypoints.web.links import agreement_filters

PAGE = "evaluate/label"

_ANSWER = "verdict."
_CHOICE = "verdict_evaluator"


async def evaluator_choice(context: PageContext, wanted: str) -> tuple[list[Evaluator], Evaluator | None]:
    """Every evaluator, and the one to show. The results of two evaluators are never pooled."""
    known = await context.services.explore.evaluators(context.tenant_id)
    if wanted:
        return known, find_evaluator(known, wanted)
    # The one that this browser last looked at, or else the one that was last run.
    runs = await context.services.judge_results.runs(context.tenant_id, 1)
    likely = (context.request.cookies.get(_CHOICE), *(run.evaluator_fingerprint for run in runs))
    found = (each for fingerprint in likely for each in known if each.fingerprint == fingerprint)
    return known, next(found, next(iter(known), None))


def _remembering(context: PageContext, chosen: Evaluator | None, page: Template) -> Template:
    if chosen and chosen.fingerprint.isalnum():
        page.set_cookie(_CHOICE, chosen.fingerprint, path=context.url("evaluate"), httponly=True)
    return page


@get("/evaluate")
async def pass_rates(
    context: InjectedPage, evaluator: FromQuery[str] = "", q: FromQuery[str] = ""
) -> Template:
    rates, problem = None, None
    known, chosen = await evaluator_choice(context, evaluator)
    try:
        if chosen:
            results = context.services.judge_results
            (rates,) = await results.pass_rates(context.tenant_id, chosen.fingerprint, q, by_cluster=True)
    except InputError as error:
        problem = str(error)
    status = 400 if problem else 200
    kept = {each.fingerprint for each in await context.services.judge_results.kept(context.tenant_id)}
    page = context.render(
        "pass_rates.html", status, known=known, chosen=chosen, q=q, rates=rates, problem=problem, kept=kept
    )
    return _remembering(context, chosen, page)


@get("/evaluate/health")
async def judge_health(context: InjectedPage, evaluator: FromQuery[str] = "") -> Template:
    known, chosen = await evaluator_choice(context, evaluator)
    results = context.services.judge_results
    labelled = await results.labelled(context.tenant_id, chosen.fingerprint) if chosen else []
    of_conversations = chosen and chosen.unit is JudgedUnit.CONVERSATION
    sessions = (
        await _sessions(context, {each.label.trace_id for each in labelled}) if of_conversations else {}
    )
    page = context.render(
        "judge_health.html",
        known=known,
        chosen=chosen,
        calibration=chosen and await results.calibration(context.tenant_id, chosen.fingerprint),
        filters=agreement_filters(labelled, sessions),
        sessions=sessions,
        checks=await results.health(context.tenant_id),
    )
    return _remembering(context, chosen, page)


async def _sessions(context: PageContext, named: set[str]) -> dict[str, str]:
    """A conversation is named by its first call, or by its first agent run if it has no calls."""
    services, ids = context.services, list(named)
    calls = await services.explore.traces(context.tenant_id, ids)
    runs = await services.runs.rows(context.tenant_id, ids)
    return {
        name: session
        for name, call, row in zip(ids, calls, runs, strict=True)
        if (session := (call and call.session_id) or (row and row.run.session_id))
    }


async def show(context: PageContext, form: Form) -> Template:
    services, tenant_id = context.services, context.tenant_id
    known, chosen = await evaluator_choice(context, form["evaluator"])
    if not chosen:
        return render(context, "label.html", form, known=known, chosen=None)
    labelling = services.labelling
    queue = await labelling.queue(tenant_id, chosen.fingerprint, 1, form["dimension"] or None)
    calibration = await services.judge_results.calibration(tenant_id, chosen.fingerprint)
    if not (queue.items or form["dimension"] or form["trace"]):
        # The queue passes over a trace that has a label on any question, though another may have none.
        for name in chosen.dimensions:
            if (rest := await labelling.queue(tenant_id, chosen.fingerprint, 1, name)).items:
                queue = rest
                break
    item = next(iter(queue.items), None)
    if form["trace"] and not (item := await labelling.item(tenant_id, chosen, form["trace"])):
        raise NotFoundException(f"There is no such {chosen.unit.noun}")
    who = form["by"] or context.actor
    saved = await labelling.answers(tenant_id, item.trace_id, chosen.fingerprint, who) if item else {}
    notes = dict.fromkeys(saved[name].note for name in queue.dimensions if name in saved and saved[name].note)
    page = render(
        context,
        "label.html",
        form,
        known=known,
        chosen=chosen,
        item=item,
        saved=saved,
        note=form.get("note", " / ".join(notes)),
        progress=[each for each in calibration.dimensions if each.dimension in queue.dimensions],
        needed=MINIMUM_LABELS,
        questions=queue.questions,
    )
    return _remembering(context, chosen, page)


async def save(context: PageContext, form: Form) -> Redirect:
    answers = {name.removeprefix(_ANSWER): word for name, word in form.items() if name.startswith(_ANSWER)}
    if not set(answers.values()) <= set(Verdict):
        raise InputError(f"A label is one of {', '.join(Verdict)}")
    verdicts = {name: Verdict(word) for name, word in answers.items()}
    await context.services.labelling.save(
        context.tenant_id,
        form["trace"],
        verdicts,
        form["by"] or context.actor,
        form.get("note"),
        form["evaluator"] or None,
    )
    return context.redirect(PAGE, previous=form["trace"], **form.filled("evaluator", "dimension", "by"))


HANDLERS = [pass_rates, judge_health, *acting_page(PAGE, show, [save])]
