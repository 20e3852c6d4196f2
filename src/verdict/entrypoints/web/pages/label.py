"""Labelling traces, without sight of the judge's verdict."""

from litestar.exceptions import NotFoundException
from litestar.response import Redirect, Template

from verdict.app.evaluation.labelling import QueueItem
from verdict.domain.errors import InputError
from verdict.domain.evaluation.cases import case_of
from verdict.domain.evaluation.correction import MINIMUM_LABELS
from verdict.domain.judgment import Verdict
from verdict.entrypoints.web.forms import Form, acting_page, render
from verdict.entrypoints.web.pages.judges import evaluator_choice
from verdict.entrypoints.web.visit import Visit
from verdict.entrypoints.wiring.evaluation import build_evaluation_results, build_labelling
from verdict.entrypoints.wiring.explore import build_explore

PAGE = "evaluate/label"

_ANSWER = "verdict."


async def show(visit: Visit, form: Form) -> Template:
    store, tenant_id = visit.workspace.store, visit.workspace.tenant_id
    known, chosen = await evaluator_choice(visit, form["evaluator"])
    if not chosen:
        return render(visit, "label.html", form, known=known, chosen=None)
    labelling = build_labelling(store)
    queue = await labelling.queue(tenant_id, chosen.fingerprint, 1, form["dimension"] or None)
    calibration = await build_evaluation_results(store).calibration(tenant_id, chosen.fingerprint)
    item = await _named_item(visit, form["trace"]) if form["trace"] else next(iter(queue.items), None)
    who = form["by"] or visit.actor
    saved = await labelling.answers(tenant_id, item.trace_id, chosen.fingerprint, who) if item else {}
    notes = dict.fromkeys(saved[name].note for name in queue.dimensions if name in saved and saved[name].note)
    return render(
        visit,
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


async def save(visit: Visit, form: Form) -> Redirect:
    workspace = visit.workspace
    answers = {name.removeprefix(_ANSWER): word for name, word in form.items() if name.startswith(_ANSWER)}
    if not set(answers.values()) <= set(Verdict):
        raise InputError(f"A label is one of {', '.join(Verdict)}")
    verdicts = {name: Verdict(word) for name, word in answers.items()}
    await build_labelling(workspace.store).save(
        workspace.tenant_id,
        form["trace"],
        verdicts,
        form["by"] or visit.actor,
        form.get("note"),
        form["evaluator"] or None,
    )
    return visit.redirect(PAGE, previous=form["trace"], **form.filled("evaluator", "dimension", "by"))


async def _named_item(visit: Visit, trace_id: str) -> QueueItem:
    workspace = visit.workspace
    (trace,) = await build_explore(workspace.store).traces(workspace.tenant_id, [trace_id])
    if trace is None:
        raise NotFoundException("This workspace has no such trace")
    return QueueItem(trace_id, case_of(trace))


HANDLERS = acting_page(PAGE, show, [save])
