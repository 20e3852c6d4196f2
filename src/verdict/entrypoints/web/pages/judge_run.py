"""Running a judge, after a preview of its cost."""

from typing import TypeVar

from litestar.response import Redirect, Template
from msgspec import Struct
from msgspec.structs import asdict, replace

from verdict.adapters.judges.files import load_rubric
from verdict.domain.errors import InputError
from verdict.domain.jobs import Schedule
from verdict.domain.scores.judging import DEFAULT_RUBRIC, DEFAULT_RUBRICS, Rubric, RubricDimension
from verdict.domain.scores.planning import JudgeSettings, PipelineConfig, RunLimits, Sampling
from verdict.entrypoints.actions import judging
from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import Form, acting_page, follow, render

PAGE = "evaluate/run"

S = TypeVar("S", bound=Struct)

_PRICES = ("input_price", "output_price")
_SAMPLING = ("sample_rate", "where", "quiet_minutes")
_LIMITS = ("limit", "max_cost")
_JUDGE = ("provider", "model", "rubric", "questions", "name", "unit")
# These name the saved settings that the form started from.
_SAVED = ("as_scheduled", "judge", "evaluator")
_FIELDS = _JUDGE + _SAVED + _PRICES + _SAMPLING + _LIMITS


def judge_settings(context: PageContext, form: Form) -> JudgeSettings:
    """The judge that a form names. It never has a base URL, since the provider's key would be sent there."""
    models = [name.strip() for name in form["model"].split(",") if name.strip()]
    judge = form.decoded(
        JudgeSettings, "provider", "unit", *_PRICES, models=models, rubric=_rubric(context, form)
    )
    return replace(judge, rubric=replace(judge.rubric, name=form["name"])) if form["name"] else judge


async def show(context: PageContext, form: Form, preview: judging.JudgePreview | None = None) -> Template:
    services, tenant_id = context.services, context.tenant_id
    if "provider" not in form and not form["as_scheduled"] and (saved := await _saved(context, form)):
        form.update(_fields(saved))
    return render(
        context,
        "judge_run.html",
        form,
        preview=preview,
        scheduled=list((await _schedule(context)).judges),
        runs=await services.judge_results.runs(tenant_id, 10),
        labels={each.fingerprint: each.label for each in await services.explore.evaluators(tenant_id)},
        kept=await services.judge_results.kept(tenant_id),
        rubrics=DEFAULT_RUBRICS,
    )


async def preview(context: PageContext, form: Form) -> Template:
    return await show(context, form, await judging.preview_judge(context, await _config(context, form)))


async def run(context: PageContext, form: Form) -> Redirect:
    config, scheduled = await _config(context, form), bool(form["scheduled"])
    job = await judging.run_judge(context, config, form["preview_id"], scheduled=scheduled)
    # A judge that was changed on the schedule must not go on spending beside its successor.
    if scheduled and (await _schedule(context)).judges.get(form["judge"], config) != config:
        await context.services.scheduling.remove_judge(context.tenant_id, form["judge"])
    fields = form.filled(*_FIELDS) | ({"judge": config.judge.name} if scheduled and config.judge else {})
    return await follow(context, PAGE, job, **fields)


def _rubric(context: PageContext, form: Form) -> Rubric:
    questions = form.pairs("questions", "NAME=WHAT A PASS MEANS")
    if questions and form["rubric"]:
        raise InputError("Give your own questions or a rubric file, not both")
    if questions:
        return Rubric("custom", "1", tuple(RubricDimension(*each) for each in questions.items()))
    return load_rubric(context.server_path(form["rubric"])) if form["rubric"] else DEFAULT_RUBRIC


async def _config(context: PageContext, form: Form) -> PipelineConfig:
    if form["as_scheduled"]:
        return (await _schedule(context)).judge(form["judge"])
    sampling, limits = form.decoded(Sampling, *_SAMPLING), form.decoded(RunLimits, *_LIMITS)
    judge, saved = judge_settings(context, form), await _saved(context, form)
    if not (saved and saved.judge):
        return PipelineConfig(judge, sampling, limits)
    # What the form cannot show, such as an operator's base URL, stays as it was saved.
    rubric = judge.rubric
    if (
        not form["rubric"]
        and form["questions"].split() == _fields(saved)["questions"].split()
        and judge.unit is saved.judge.unit
    ):
        rubric = replace(saved.judge.rubric, name=judge.rubric.name)
    judge = _taking(saved.judge.for_models(judge.provider, judge.models), judge, "unit", *_PRICES)
    return replace(
        saved,
        judge=replace(judge, rubric=rubric),
        sampling=_taking(saved.sampling, sampling, *_SAMPLING),
        limits=_taking(saved.limits, limits, *_LIMITS),
    )


def _taking(saved: S, given: S, *names: str) -> S:
    return replace(saved, **{name: getattr(given, name) for name in names})


async def _saved(context: PageContext, form: Form) -> PipelineConfig | None:
    """The scheduled judge or kept evaluator that the form started from."""
    if form["judge"]:
        return (await _schedule(context)).judge(form["judge"])
    if form["evaluator"]:
        return (await context.services.judge_results.kept_as(context.tenant_id, form["evaluator"])).config
    return None


def _fields(config: PipelineConfig) -> dict[str, str]:
    """Saved settings as the form shows them."""
    assert config.judge
    rubric = config.judge.rubric
    values = asdict(config.judge) | asdict(config.sampling) | asdict(config.limits)
    shown = ("provider", "unit", *_PRICES, *_SAMPLING, *_LIMITS)
    return {name: str(values[name]) for name in shown if values[name] is not None} | {
        "name": rubric.name,
        "model": ", ".join(config.judge.models),
        "questions": "\n".join(
            f"{each.name}={' '.join(each.description.split())}" for each in rubric.dimensions
        ),
    }


async def _schedule(context: PageContext) -> Schedule:
    return await context.services.scheduling.schedule(context.tenant_id)


HANDLERS = acting_page(PAGE, show, [preview, run])
