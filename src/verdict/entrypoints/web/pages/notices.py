"""Where notices go, and how their delivery went."""

from litestar.response import Redirect, Template

from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import Form, acting_page, render

PAGE = "settings/notices"


async def show(visit: PageContext, form: Form) -> Template:
    workspace = visit.workspace
    service = await workspace.services.scheduling.status(workspace.tenant_id)
    return render(visit, "notices.html", form, service=service)


async def save(visit: PageContext, form: Form) -> Redirect:
    workspace = visit.workspace
    variables = {name: form[name] or None for name in ("webhook_variable", "slack_variable") if name in form}
    if variables:
        workspace.require_local("Naming an environment variable")
    await workspace.services.scheduling.update(
        workspace.tenant_id, notify_findings=bool(form["notify_findings"]), **variables
    )
    return visit.redirect(PAGE, done="saved")


HANDLERS = acting_page(PAGE, show, [save])
