"""The cluster registry. Its actions are named as the Operations adapter's jobs, which replace them if there is one."""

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


async def show(visit: PageContext, form: Form) -> Template:
    workspace = visit.workspace
    segments, tenant_id = workspace.services.clusters.segments, workspace.tenant_id
    overview, job = await segments.overview(tenant_id), form.job
    fitted = job.result.version_id if job and isinstance(job.result, Fitted) else None
    version_id = fitted or form["version"] or overview.default_version_id
    if not version_id:
        return render(visit, "segments.html", form, overview=overview, report=None)
    part = Slice(_RECENT.limit, form.integer("offset") if form["offset"] else 0)
    report = await segments.report(tenant_id, version_id)
    return render(
        visit,
        "segments.html",
        form,
        overview=overview,
        report=report,
        filters=coverage_filters(report.coverage) if report.version.state == "active" else {},
        memberships=await segments.memberships(tenant_id, version_id, part, form["trace"] or None),
        events=await segments.events(tenant_id, _RECENT),
        part=part,
        detailed=DETAILED_CLUSTERS,
        ready_units=READY_UNITS,
    )


async def cluster_fit(visit: PageContext, form: Form) -> Redirect:
    fields = "strategy", "target_workload", "lookback_days", "lexical"
    request = form.decoded(FitRequest, *fields, cutoff=form.moment("cutoff"))
    fitting, tenant_id = _clusters(visit, form).fitting, visit.workspace.tenant_id
    return await _start(
        visit, form, "Fit segments", lambda show: fitting.fit(tenant_id, visit.actor, request, show)
    )


async def cluster_refit(visit: PageContext, form: Form) -> Redirect:
    fitting, tenant_id = _clusters(visit, form).fitting, visit.workspace.tenant_id
    return await _start(
        visit, form, "Refit segments", lambda show: fitting.refit(tenant_id, visit.actor, None, show)
    )


async def cluster_validate(visit: PageContext, form: Form) -> Redirect:
    lifecycle, tenant_id = _clusters(visit, form).lifecycle, visit.workspace.tenant_id
    return await _start(
        visit, form, "Validate a version", lambda show: lifecycle.validate(tenant_id, form["version"])
    )


async def cluster_replay(visit: PageContext, form: Form) -> Redirect:
    lifecycle, asked = (
        _clusters(visit, form).lifecycle,
        (visit.workspace.tenant_id, visit.actor, form["version"]),
    )
    return await _start(
        visit, form, "Assign new traces", lambda show: lifecycle.assign(*asked, progress=show)
    )


async def cluster_activate(visit: PageContext, form: Form) -> Redirect:
    return await _switch(visit, form, "activate", "Activate a version")


async def cluster_rollback(visit: PageContext, form: Form) -> Redirect:
    return await _switch(visit, form, "rollback", "Roll back to a version")


async def cluster_rename(visit: PageContext, form: Form) -> Redirect:
    lifecycle = _clusters(visit, form).lifecycle
    await lifecycle.rename(visit.workspace.tenant_id, visit.actor, form["cluster_id"], form["display_name"])
    return visit.redirect(PAGE, version=form["version"], done="renamed")


async def _switch(visit: PageContext, form: Form, switch: Switch, title: str) -> Redirect:
    lifecycle = _clusters(visit, form).lifecycle
    asked = (
        visit.workspace.tenant_id,
        visit.actor,
        switch,
        form["version"],
        form.integer("expected_generation"),
    )
    return await _start(visit, form, title, lambda show: lifecycle.switch(*asked, progress=show))


async def _start(visit: PageContext, form: Form, title: str, work: Work) -> Redirect:
    return await follow(
        visit, PAGE, await visit.workspace.start(form["do"], title, work), version=form["version"]
    )


def _clusters(visit: PageContext, form: Form) -> Clusters:
    if visit.settings.operations_url:
        raise InputError("Here, the host application changes segments. Its controls need JavaScript")
    workspace = visit.workspace
    return workspace.services.using(
        model_path=workspace.server_path(form["model_path"]) if form["model_path"] else None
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
    ],
)
