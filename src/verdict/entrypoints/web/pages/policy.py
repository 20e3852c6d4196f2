"""A monitor's policy: preview, review and activate; then run, accept a new baseline, or stop."""

from litestar.response import Redirect, Template

from verdict.app.drift.policies import NO_POLICY
from verdict.app.progress import Progress
from verdict.domain.drift.policy import DEFAULT_NAME, MonitorSettings
from verdict.domain.jobs import SavedPolicy
from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import Form, acting_page, follow, render
from verdict.entrypoints.web.links import Drill

PAGE = "monitor/policy"

_DATES = ("reference_start", "reference_end", "current_start", "current_end")
_FIELDS = (
    *("name", "where", "window_mode", "reference_ratio", "grouping_mode", "evaluator_fingerprint"),
    *("minimum_reference", "minimum_current", "prospective_target", "p_threshold", "minimum_effect"),
    "maximum_unseen_group_share",
)


async def show(context: PageContext, form: Form) -> Template:
    services, tenant_id = context.services, context.tenant_id
    reads, job = services.monitors.reads, form.job
    policy_id = job.result.policy_id if job and isinstance(job.result, SavedPolicy) else form["policy"]
    reviewed = await reads.preview(tenant_id, policy_id) if policy_id else None
    monitors = await reads.monitors(tenant_id)
    active = {each.name: each for each in monitors if each.active_policy}
    values = {"evaluators": await services.explore.evaluators(tenant_id), "active": active}
    if reviewed:
        edited = _as_fields(reviewed.policy.settings)
        drill = Drill.of_policy(context.url, reviewed)
        return render(
            context, "policy_review.html", form, preview=reviewed, edited=edited, drill=drill, **values
        )
    name = form["name"] or DEFAULT_NAME
    stored = next(
        (each.policy.settings for each in monitors if each.name == name and each.policy), MonitorSettings()
    )
    fields = form if form["window_mode"] else Form(_as_fields(stored) | {"name": name})
    service = await services.scheduling.status(tenant_id)
    return render(context, "policy.html", form, monitors=monitors, service=service, fields=fields, **values)


async def preview(context: PageContext, form: Form) -> Redirect:
    dates = {name: form.moment(name) for name in _DATES} if form["window_mode"] == "explicit" else {}
    settings = form.decoded(MonitorSettings, *_FIELDS, **dates)
    policies = context.services.monitors.policies

    async def work(show: Progress) -> SavedPolicy:
        return SavedPolicy((await policies.preview(context.tenant_id, settings)).policy.policy_id)

    job = await context.start("preview_policy", "Preview a policy", work)
    return await follow(context, PAGE, job, **form.filled(*_FIELDS, *dates))


async def activate(context: PageContext, form: Form) -> Redirect:
    policies = context.services.monitors.policies
    monitor = await policies.activate(context.tenant_id, form["policy"], form["expected"] or NO_POLICY)
    return context.redirect(PAGE, name=monitor.name, done="activated")


async def run(context: PageContext, form: Form) -> Redirect:
    runner = context.services.monitors.runner
    job = await context.start(
        "run_monitor", "Run a monitor", lambda show: runner.run(context.tenant_id, form["name"], show)
    )
    return await follow(context, PAGE, job, name=form["name"])


async def accept(context: PageContext, form: Form) -> Redirect:
    policies = context.services.monitors.policies
    job = await context.start(
        "accept_baseline",
        "Accept a new baseline",
        lambda show: policies.accept(context.tenant_id, form["name"]),
    )
    return await follow(context, PAGE, job, name=form["name"])


async def stop(context: PageContext, form: Form) -> Redirect:
    await context.services.monitors.policies.stop(context.tenant_id, form["name"])
    return context.redirect(PAGE, name=form["name"], done="stopped")


def _as_fields(settings: MonitorSettings) -> dict[str, str]:
    values = {name: getattr(settings, name) for name in (*_FIELDS, *_DATES)}
    return {
        name: f"{value:%Y-%m-%dT%H:%M}" if name in _DATES else str(value)
        for name, value in values.items()
        if value is not None
    }


HANDLERS = acting_page(PAGE, show, [preview, activate, run, accept, stop])
