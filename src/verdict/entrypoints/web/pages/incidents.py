"""What the monitors have found: their status, and each incident with its evidence."""

from litestar import get
from litestar.exceptions import NotFoundException
from litestar.params import FromQuery
from litestar.response import Template

from verdict.entrypoints.web.drill import Drill
from verdict.entrypoints.web.examples import examples_of
from verdict.entrypoints.web.usage_charts import incident_chart
from verdict.entrypoints.web.visit import Visiting
from verdict.entrypoints.wiring.monitor import build_monitors

_LOOKS_SHOWN = 10


@get("/monitor")
async def status(visit: Visiting, name: FromQuery[str] = "") -> Template:
    workspace = visit.workspace
    reads = build_monitors(workspace.store).reads
    monitors = await reads.monitors(workspace.tenant_id)
    if not monitors:
        return visit.render("monitor.html", monitor=None)
    worst = max(monitors, key=lambda each: (len(each.incidents), bool(each.active_policy)))
    monitor = await reads.status(workspace.tenant_id, name or worst.name)
    policy = monitor.active_policy
    return visit.render(
        "monitor.html",
        monitor=monitor,
        monitors=monitors,
        looks=await reads.looks(workspace.tenant_id, policy.policy_id, limit=_LOOKS_SHOWN) if policy else [],
        drill=Drill.of_policy(visit.url, policy.settings) if policy else Drill(visit.url),
    )


@get("/monitor/incident")
async def one_incident(visit: Visiting, id: FromQuery[str]) -> Template:
    workspace = visit.workspace
    reads = build_monitors(workspace.store).reads
    incident = await reads.incident(workspace.tenant_id, id)
    if incident is None:
        raise NotFoundException("This workspace has no such incident")
    preview = await reads.preview(workspace.tenant_id, incident.policy_id)
    drill = Drill.of_policy(visit.url, preview.policy.settings)
    points = await reads.series(workspace.tenant_id, incident)
    return visit.render(
        "incident.html",
        incident=incident,
        drill=drill,
        points=points,
        chart=incident_chart(
            incident, points, lambda point: drill.hits(incident.cell, "current", point.period)
        ),
        examples=await examples_of(workspace, incident.explanation),
    )


HANDLERS = [status, one_incident]
