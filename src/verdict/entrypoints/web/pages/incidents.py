"""What the monitors have found: their status, and each incident with its evidence, to accept or to mute."""

from datetime import timedelta

from litestar.exceptions import NotFoundException
from litestar.response import Redirect, Template
from msgspec.structs import replace

from verdict.domain.drift.model import Period
from verdict.domain.errors import InputError
from verdict.domain.values import utc_now
from verdict.entrypoints.web.charts import incident_chart
from verdict.entrypoints.web.context import PageContext, neglected
from verdict.entrypoints.web.forms import Form, acting_page, render
from verdict.entrypoints.web.links import Drill, examples_of

INCIDENT = "monitor/incident"

MUTES = {"1": "1 hour", "4": "4 hours", "24": "1 day", "72": "3 days", "168": "1 week"}


async def status(context: PageContext, form: Form) -> Template:
    reads, tenant_id = context.services.monitors.reads, context.tenant_id
    monitors = await reads.monitors(tenant_id)
    service = await context.services.scheduling.status(tenant_id)
    if not monitors:
        return render(context, "monitor.html", form, monitor=None, service=service)
    worst = max(monitors, key=lambda each: (each.alerts, each.notes, bool(each.active_policy)))
    monitor = await reads.status(tenant_id, form["name"] or worst.name)
    looks, drill = [], None
    if (policy := monitor.active_policy) and policy.settings.by_cohorts:
        looks = await reads.looks(tenant_id, policy.policy_id)
        preview = await reads.preview(tenant_id, policy.policy_id)
        drill = Drill.of_policy(context.url, preview, [look.period for look in reversed(looks)])
    return render(
        context,
        "monitor.html",
        form,
        monitor=monitor,
        monitors=monitors,
        service=service,
        looks=looks,
        drill=drill,
        neglected=await neglected(context, [monitor]),
    )


async def one_incident(context: PageContext, form: Form) -> Template | Redirect:
    monitors, tenant_id = context.services.monitors, context.tenant_id
    if (incident := await monitors.reads.incident(tenant_id, form["id"])) is None:
        raise NotFoundException("There is no such incident")
    if incident.replay_id:
        return context.redirect("replay/result", id=incident.replay_id, incident=incident.incident_id)
    settings = (await monitors.reads.preview(tenant_id, incident.policy_id)).policy.settings
    drill = Drill.of_settings(context.url, settings)
    # The headline, the chart and the counts all cover the calls of this one filter.
    own = replace(drill, where=await monitors.reads.where(tenant_id, incident), group_by=None)

    def counted(period: Period | None) -> str | None:
        return own.hits(incident.cell, "current", period) if period else None

    points = await monitors.reads.series(tenant_id, incident)
    is_accepting = form["accept"] and incident.state == "open" and not settings.by_cohorts
    return render(
        context,
        "incident.html",
        form,
        incident=incident,
        mutes=MUTES,
        by_cohorts=settings.by_cohorts,
        acceptance=is_accepting and await monitors.policies.acceptance(tenant_id, incident_id=form["id"]),
        drill=drill,
        counted=counted,
        points=points,
        chart=incident_chart(incident, points, counted),
        differences=await monitors.reads.differences(tenant_id, incident),
        examples=await examples_of(context, incident.explanation),
    )


async def accept(context: PageContext, form: Form) -> Redirect:
    await context.services.monitors.policies.accept(context.tenant_id, incident_id=_incident_id(form))
    return context.redirect(INCIDENT, id=form["id"], done="accepted")


async def mute(context: PageContext, form: Form) -> Redirect:
    if form["hours"] not in MUTES:
        raise InputError(f"Mute it for one of: {', '.join(MUTES.values())}")
    until = utc_now() + timedelta(hours=int(form["hours"]))
    await context.services.monitors.policies.mute(context.tenant_id, _incident_id(form), until)
    return context.redirect(INCIDENT, id=form["id"])


async def unmute(context: PageContext, form: Form) -> Redirect:
    await context.services.monitors.policies.mute(context.tenant_id, _incident_id(form), None)
    return context.redirect(INCIDENT, id=form["id"])


def _incident_id(form: Form) -> str:
    """The form's incident. It is required, since without it the use case would pick one itself."""
    if not form["id"]:
        raise NotFoundException("There is no such incident")
    return form["id"]


HANDLERS = [*acting_page("monitor", status, []), *acting_page(INCIDENT, one_incident, [accept, mute, unmute])]
