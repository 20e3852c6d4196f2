"""A monitor's settings, and starting, previewing, backtesting, running and stopping it."""

import re
from functools import partial

from litestar.response import Redirect, Template

from verdict.app.drift.policies import NO_POLICY
from verdict.domain.drift.policy import DEFAULT_NAME, MonitorSettings
from verdict.domain.errors import InputError
from verdict.domain.jobs import SavedPolicy
from verdict.domain.traces.filters import PROVIDER_MODEL, TAG_PREFIX
from verdict.domain.values import Progress
from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import MAX_CALLS_ON_OPENING, Form, acting_page, follow, render
from verdict.entrypoints.web.links import Drill

PAGE = "monitor/policy"

# What the form calls each setting. Its errors use the same words.
LABELS = {
    "name": "Monitor name",
    "where": "Only where",
    "group_by": "Group by",
    "evaluator_fingerprint": "Also watch",
    "window_mode": "Baseline",
    "reference_ratio": "Share that is the baseline",
    "reference_start": "Baseline from",
    "reference_end": "Baseline until",
    "current_start": "Compare from",
    "current_end": "Compare until",
    "p_threshold": "False-alarm rate",
    "minimum_effect": "Smallest change",
    "minimum_reference": "Fewest calls of history",
    "minimum_current": "Fewest new calls",
    "prospective_target": "Calls in each cohort",
    "maximum_unseen_group_share": "Most traffic in new groups",
}
_DATES = ("reference_start", "reference_end", "current_start", "current_end")
_PLAIN = [name for name in LABELS if name not in _DATES]
_INTERNAL_NAME = re.compile(
    "|".join(f"{name}|(?<=^Check ){name.replace('_', ' ')}" for name in LABELS if "_" in name)
)
_COMMON_GROUPINGS = (PROVIDER_MODEL, "cluster", "service_name", "environment")


async def show(context: PageContext, form: Form) -> Template:
    services, tenant_id = context.services, context.tenant_id
    reads, job = services.monitors.reads, form.job
    policy_id = job.result.policy_id if job and isinstance(job.result, SavedPolicy) else form["policy"]
    monitors = await reads.monitors(tenant_id)
    values = await form_values(context, form)
    values["active"] = {each.name: each for each in monitors if each.active_policy}
    if not policy_id:
        return render(context, "policy.html", form, monitors=monitors, **values)
    reviewed = await reads.preview(tenant_id, policy_id)
    values |= {
        "edited": _as_fields(reviewed.policy.settings),
        "drill": Drill.of_policy(context.url, reviewed),
    }
    return render(context, "policy_review.html", form, preview=reviewed, **values)


async def start(context: PageContext, form: Form) -> Redirect:
    settings, policies = await settings_in(context, form), context.services.monitors.policies
    job = await context.start(
        "start_monitor", "Start a monitor", lambda show: policies.start(context.tenant_id, settings)
    )
    onward = await follow(context, "monitor", job, name=settings.name)
    if (ended := await context.job(job.job_id)) and ended.error:
        return context.redirect(PAGE, job=job.job_id, **form.filled(*LABELS))
    return onward


async def backtest(context: PageContext, form: Form) -> Redirect:
    await settings_in(context, form)
    return context.redirect("monitor/backtest", **form.filled(*LABELS))


async def preview(context: PageContext, form: Form) -> Redirect:
    settings, policies = await settings_in(context, form), context.services.monitors.policies

    async def work(show: Progress) -> SavedPolicy:
        return SavedPolicy((await policies.preview(context.tenant_id, settings)).policy.policy_id)

    job = await context.start("preview_policy", "Preview a monitor's settings", work)
    return await follow(context, PAGE, job, **form.filled(*LABELS))


async def activate(context: PageContext, form: Form) -> Redirect:
    policies = context.services.monitors.policies
    monitor = await policies.activate(context.tenant_id, form["policy"], form["expected"] or NO_POLICY)
    return context.redirect("monitor", name=monitor.name, done="started")


async def run(context: PageContext, form: Form) -> Redirect:
    work = partial(context.services.monitors.runner.run, context.tenant_id, form["name"])
    job = await context.start("run_monitor", "Run a monitor", work)
    return await follow(context, "monitor", job, name=form["name"])


async def accept(context: PageContext, form: Form) -> Redirect:
    """For a monitor by cohorts, which has one baseline for all of its incidents."""
    relearn = partial(context.services.monitors.policies.accept, context.tenant_id, form["name"])
    job = await context.start("accept_baseline", "Accept a new baseline", lambda show: relearn())
    return await follow(context, "monitor", job, name=form["name"])


async def stop(context: PageContext, form: Form) -> Redirect:
    await context.services.monitors.policies.stop(context.tenant_id, form["name"])
    return context.redirect("monitor", name=form["name"], done="stopped")


async def form_values(context: PageContext, form: Form) -> dict[str, object]:
    """What the form of settings shows: its `fields`, and the choices for them."""
    explore, stored = context.services.explore, await _stored(context, form)
    newest = (await explore.page(context.tenant_id)).items
    tags = sorted({key for row in newest for key in row.trace.tags if not key.startswith("verdict.")})
    return {
        "fields": _fields(form, stored),
        "labels": LABELS,
        "by_cohorts": stored.by_cohorts,
        "evaluators": await explore.evaluators(context.tenant_id),
        "groupings": [*_COMMON_GROUPINGS, *(TAG_PREFIX + key for key in tags)],
    }


async def settings_in(context: PageContext, form: Form) -> MonitorSettings:
    """The form's settings. What it does not show, or leaves as it was, stays as the monitor has it."""
    stored = await _stored(context, form)
    fields, before = _fields(form, stored), _as_fields(stored)
    kept: dict[str, object] = {"sequential_method": stored.sequential_method}
    if fields["evaluator_fingerprint"] == stored.evaluator_fingerprint:
        kept["evaluator_dimensions"] = stored.evaluator_dimensions
    try:
        for name in _DATES if fields["window_mode"] == "explicit" else _DATES[:1]:
            # The form shows a time only to the minute.
            kept[name] = getattr(stored, name) if fields[name] == before.get(name) else fields.moment(name)
        return fields.decoded(MonitorSettings, *_PLAIN, **kept)
    except InputError as error:
        said = _INTERNAL_NAME.sub(lambda name: f"“{LABELS[name[0].replace(' ', '_')]}”", str(error))
        raise InputError(said) from None


async def _stored(context: PageContext, form: Form) -> MonitorSettings:
    name = form["name"] or DEFAULT_NAME
    monitors = await context.services.monitors.reads.monitors(context.tenant_id)
    return next(
        (each.policy.settings for each in monitors if each.name == name and each.policy), MonitorSettings()
    )


def _fields(form: Form, stored: MonitorSettings) -> Form:
    """The full form, known by its `window_mode`, replaces the stored settings. A button or link changes only some."""
    given = {name: form[name] for name in LABELS if name in form}
    return Form(given if form["window_mode"] else _as_fields(stored) | given)


def _as_fields(settings: MonitorSettings) -> dict[str, str]:
    values = {name: getattr(settings, name) for name in LABELS}
    if settings.grouping_mode != "none":
        values["group_by"] = settings.grouping_mode
    return {
        name: f"{value:%Y-%m-%dT%H:%M}" if name in _DATES else str(value)
        for name, value in values.items()
        if value is not None
    }


async def show_backtest(context: PageContext, form: Form) -> Template:
    """What a monitor would have said about the stored history. Nothing is saved or sent."""
    services, tenant_id = context.services, context.tenant_id
    calls = await services.explore.count(tenant_id)
    page = render(
        context, "backtest.html", form, calls=calls, result=None, **await form_values(context, form)
    )
    if calls <= MAX_CALLS_ON_OPENING or form["window_mode"]:
        try:
            settings = await settings_in(context, form)
            page.context["drill"] = Drill.of_settings(context.url, settings)
            page.context["result"] = await services.monitors.backtests.run(tenant_id, settings)
        except InputError as error:
            page.status_code, page.context["problem"] = (400, str(error)) if calls else (200, None)
    return page


HANDLERS = [
    *acting_page(PAGE, show, [start, backtest, preview, activate, run, accept, stop]),
    *acting_page("monitor/backtest", show_backtest, []),
]
