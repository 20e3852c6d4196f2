"""Running a judge, after a preview of its cost."""

from litestar.response import Redirect, Template

from verdict.adapters.judges.files import load_rubric
from verdict.domain.errors import InputError
from verdict.domain.jobs import Schedule
from verdict.domain.scores.judging import DEFAULT_RUBRIC, Rubric, RubricDimension
from verdict.domain.scores.planning import JudgeSettings, PipelineConfig, RunLimits, Sampling
from verdict.entrypoints.actions import judging
from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import Form, acting_page, follow, render

PAGE = "evaluate/run"

_PRICES = ("input_price", "output_price")
_SAMPLING = ("sample_rate", "where")
_LIMITS = ("limit", "max_cost")
_FIELDS = (
    "provider",
    "model",
    "rubric",
    "questions",
    "as_scheduled",
    "judge",
    *_PRICES,
    *_SAMPLING,
    *_LIMITS,
)


def judge_settings(context: PageContext, form: Form) -> JudgeSettings:
    """The judge that a form names. It never has a base URL, since the provider's key would be sent there."""
    models = [name.strip() for name in form["model"].split(",") if name.strip()]
    return form.decoded(JudgeSettings, "provider", *_PRICES, models=models, rubric=_rubric(context, form))


async def show(context: PageContext, form: Form, preview: judging.JudgePreview | None = None) -> Template:
    services, tenant_id = context.services, context.tenant_id
    return render(
        context,
        "judge_run.html",
        form,
        preview=preview,
        scheduled=list((await _schedule(context)).judges),
        runs=await services.scores.runs(tenant_id, 10),
        labels={each.fingerprint: each.label for each in await services.explore.evaluators(tenant_id)},
        rubric=DEFAULT_RUBRIC,
    )


async def preview(context: PageContext, form: Form) -> Template:
    return await show(context, form, await judging.preview_judge(context, await _config(context, form)))


async def run(context: PageContext, form: Form) -> Redirect:
    job = await judging.run_judge(
        context, await _config(context, form), form["preview_id"], scheduled=bool(form["scheduled"])
    )
    return await follow(context, PAGE, job, **form.filled(*_FIELDS))


def _rubric(context: PageContext, form: Form) -> Rubric:
    questions = form.pairs("questions", "NAME=WHAT A PASS MEANS")
    if questions and form["rubric"]:
        raise InputError("Give your own questions or a rubric file, not both")
    if questions:
        return Rubric("custom", "1", tuple(RubricDimension(*each) for each in questions.items()))
    return load_rubric(context.server_path(form["rubric"])) if form["rubric"] else DEFAULT_RUBRIC


async def _config(context: PageContext, form: Form) -> PipelineConfig:
    if not form["as_scheduled"]:
        sampling, limits = form.decoded(Sampling, *_SAMPLING), form.decoded(RunLimits, *_LIMITS)
        return PipelineConfig(judge_settings(context, form), sampling, limits)
    return (await _schedule(context)).judge(form["judge"])


async def _schedule(context: PageContext) -> Schedule:
    return (await context.services.scheduling.status(context.tenant_id)).schedule


HANDLERS = acting_page(PAGE, show, [preview, run])
