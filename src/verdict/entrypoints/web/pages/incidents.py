"""What the monitors have found: their status, and each incident with its evidence."""

from litestar import get
from litestar.exceptions import NotFoundException
from litestar.params import FromQuery
from litestar.response import Template

from verdict.entrypoints.web.charts import incident_chart
from verdict.entrypoints.web.context import InjectedPage, neglected
from verdict.entrypoints.web.links import Drill, examples_of


@get("/monitor")
async def status(context: InjectedPage, name: FromQuery[str] = "") -> Template:
    reads = context.services.monitors.reads
    monitors = await reads.monitors(context.tenant_id)
    service = await context.services.scheduling.status(context.tenant_id)
    if not monitors:
        return context.render("monitor.html", monitor=None, service=service)
    worst = max(monitors, key=lambda each: (len(each.incidents), bool(each.active_policy)))
    monitor = await reads.status(context.tenant_id, name or worst.name)
    looks, drill = [], None
    if policy := monitor.active_policy:
        looks = await reads.looks(context.tenant_id, policy.policy_id)
        preview = await reads.preview(context.tenant_id, policy.policy_id)
        drill = Drill.of_policy(context.url, preview, [look.period for look in reversed(looks)])
    return context.render(
        "monitor.html",
        monitor=monitor,
        monitors=monitors,
        looks=looks,
        service=service,
        drill=drill,
        neglected=await neglected(context, [monitor]),
    )


@get("/monitor/incident")
async def one_incident(context: InjectedPage, id: FromQuery[str]) -> Template:
    reads = context.services.monitors.reads
    incident = await reads.incident(context.tenant_id, id)
    if incident is None:
        raise NotFoundException("This workspace has no such incident")
    preview = await reads.preview(context.tenant_id, incident.policy_id)
    series = await reads.series(context.tenant_id, incident)
    drill = Drill.of_policy(context.url, preview, [point.period for point in series])
    points = [point for point in series if point.n]
    return context.render(
        "incident.html",
        incident=incident,
        drill=drill,
        points=points,
        tested=drill.tested(incident, series),
        chart=incident_chart(
            incident, points, lambda point: drill.hits(incident.cell, "current", point.period)
        ),
        examples=await examples_of(context, incident.explanation),
    )


HANDLERS = [status, one_incident]
