"""Whether anything is wrong, and then the period's traffic. It reads stored results and compares nothing."""

from typing import Any

from litestar import Response, get
from litestar.params import FromQuery

from verdict.entrypoints.web.charts import overview_charts
from verdict.entrypoints.web.context import InjectedPage, neglected
from verdict.entrypoints.web.links import days_of
from verdict.entrypoints.web.navigation import FIRST_RUN


@get(["/", "/overview"])
async def overview(context: InjectedPage, period: FromQuery[str] = "") -> Response[Any]:
    services, tenant_id = context.services, context.tenant_id
    usage = services.reports
    view = await usage.overview(tenant_id, days_of(period) if period else await usage.fitting_days(tenant_id))
    is_empty = not view.stored_traces and not (await services.runs.page(tenant_id, size=1)).items
    if is_empty and not context.request.scope["path"].endswith("/overview"):
        return context.redirect(FIRST_RUN)
    reads = services.monitors.reads
    incidents = await reads.incidents(tenant_id)
    monitors = await reads.monitors(tenant_id)
    return context.render(
        "overview.html",
        view=view,
        is_empty=is_empty,
        monitors=monitors,
        service=await services.scheduling.status(tenant_id),
        neglected=await neglected(context, monitors),
        resolved=[each for each in incidents if each.state == "resolved"],
        charts=overview_charts(view, incidents, context.traces),
    )


HANDLERS = [overview]
