"""The Clusters page.

Its actions have the names of the host application's Operations jobs, which replace them if there are any.
"""

from functools import partial

from litestar.response import Redirect, Template

from verdict.app.clusters.fitting import FitRequest, Fitted
from verdict.app.clusters.queries import Clusters, Slice
from verdict.app.jobs import Work
from verdict.domain.clusters.lifecycle import Switch
from verdict.domain.clusters.reports import DETAILED_CLUSTERS, READY_UNITS
from verdict.domain.errors import InputError
from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import Form, acting_page, follow, render
from verdict.entrypoints.web.links import coverage_filters

PAGE = "monitor/segments"

_RECENT = Slice(10)


async def show(context: PageContext, form: Form) -> Template:
    queries, tenant_id = context.services.clusters.queries, context.tenant_id
    overview, job = await queries.overview(tenant_id), form.job
    fitted = job.result.version_id if job and isinstance(job.result, Fitted) else None
    version_id = fitted or form["version"] or overview.default_version_id
    if not version_id:
        return render(context, "clusters.html", form, overview=overview, report=None)
    part = Slice(_RECENT.limit, form.integer("offset") if form["offset"] else 0)
    listed = Slice(DETAILED_CLUSTERS, form.integer("start") if form["start"] else 0)
    report = await queries.report(tenant_id, version_id, listed.offset)
    return render(
        context,
        "clusters.html",
        form,
        overview=overview,
        report=report,
        filters=coverage_filters(report.coverage) if report.version.state == "active" else {},
        memberships=await queries.memberships(tenant_id, version_id, part, form["trace"] or None),
        events=await queries.events(tenant_id, _RECENT),
        part=part,
        listed=listed,
        ready_units=READY_UNITS,
    )


async def cluster_fit(context: PageContext, form: Form) -> Redirect:
    fields = "strategy", "target_workload", "lookback_days", "lexical"
    request = form.decoded(FitRequest, *fields, cutoff=form.moment("cutoff"))
    work = partial(_clusters(context, form).fitting.fit, context.tenant_id, context.actor, request)
    return await _start(context, form, "Fit clusters", work)


async def cluster_refit(context: PageContext, form: Form) -> Redirect:
    work = partial(_clusters(context, form).fitting.refit, context.tenant_id, context.actor, None)
    return await _start(context, form, "Refit clusters", work)


async def cluster_validate(context: PageContext, form: Form) -> Redirect:
    validate = partial(_clusters(context, form).lifecycle.validate, context.tenant_id, form["version"])
    return await _start(context, form, "Validate a version", lambda show: validate())


async def cluster_replay(context: PageContext, form: Form) -> Redirect:
    assign = partial(_clusters(context, form).lifecycle.assign, context.tenant_id, context.actor)
    return await _start(
        context, form, "Assign new traces", lambda show: assign(form["version"], progress=show)
    )


async def cluster_activate(context: PageContext, form: Form) -> Redirect:
    return await _switch(context, form, "activate", "Activate a version")


async def cluster_rollback(context: PageContext, form: Form) -> Redirect:
    return await _switch(context, form, "rollback", "Roll back to a version")


async def cluster_rename(context: PageContext, form: Form) -> Redirect:
    lifecycle = _clusters(context, form).lifecycle
    await lifecycle.rename(context.tenant_id, context.actor, form["cluster_id"], form["display_name"])
    return context.redirect(PAGE, version=form["version"], start=form["start"], done="renamed")


async def cluster_deactivate(context: PageContext, form: Form) -> Redirect:
    lifecycle = _clusters(context, form).lifecycle
    await lifecycle.deactivate(context.tenant_id, context.actor, form.integer("expected_generation"))
    return context.redirect(PAGE, version=form["version"], done="deactivated")


async def _switch(context: PageContext, form: Form, switch: Switch, title: str) -> Redirect:
    lifecycle = _clusters(context, form).lifecycle
    asked = context.tenant_id, context.actor, switch, form["version"], form.integer("expected_generation")
    return await _start(context, form, title, lambda show: lifecycle.switch(*asked, progress=show))


async def _start(context: PageContext, form: Form, title: str, work: Work) -> Redirect:
    return await follow(context, PAGE, await context.start(form["do"], title, work), version=form["version"])


def _clusters(context: PageContext, form: Form) -> Clusters:
    if context.settings.operations_url:
        raise InputError("Here, the host application changes clusters. Its controls need JavaScript")
    return context.services.using(
        model_path=context.server_path(form["model_path"]) if form["model_path"] else None
    ).clusters


HANDLERS = acting_page(
    PAGE,
    show,
    [
        cluster_fit,
        cluster_refit,
        cluster_validate,
        cluster_replay,
        cluster_activate,
        cluster_rollback,
        cluster_rename,
        cluster_deactivate,
    ],
)
