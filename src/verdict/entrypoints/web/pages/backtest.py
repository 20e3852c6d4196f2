"""What a monitor would have said about the stored history. Nothing is saved or sent."""

from litestar.response import Template

from verdict.domain.errors import InputError
from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import Form, acting_page, render
from verdict.entrypoints.web.links import Drill
from verdict.entrypoints.web.pages.policy import form_values, settings_in

# A larger store is replayed only once the form is sent.
_UNASKED_CALLS = 50_000


async def show(context: PageContext, form: Form) -> Template:
    services, tenant_id = context.services, context.tenant_id
    calls = await services.explore.count(tenant_id)
    page = render(
        context, "backtest.html", form, calls=calls, result=None, **await form_values(context, form)
    )
    if calls <= _UNASKED_CALLS or form["window_mode"]:
        try:
            settings = await settings_in(context, form)
            page.context["drill"] = Drill.of_settings(context.url, settings)
            page.context["result"] = await services.monitors.backtests.run(tenant_id, settings)
        except InputError as error:
            page.status_code, page.context["problem"] = (400, str(error)) if calls else (200, None)
    return page


HANDLERS = acting_page("monitor/backtest", show, [])
