"""How long data is kept, and deleting one person's."""

from litestar.response import Redirect, Template

from verdict.entrypoints.actions import retention
from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import Form, acting_page, follow, render

PAGE = "settings/retention"


async def show(
    visit: PageContext,
    form: Form,
    preview: retention.PrunePreview | None = None,
    erasure: retention.ErasurePreview | None = None,
) -> Template:
    workspace = visit.workspace
    service = await workspace.services.scheduling.status(workspace.tenant_id)
    return render(visit, "retention.html", form, service=service, preview=preview, erasure=erasure)


async def preview(visit: PageContext, form: Form) -> Template:
    return await show(visit, form, await retention.preview_prune(visit.workspace, form.integer("days")))


async def prune(visit: PageContext, form: Form) -> Redirect:
    job = await retention.prune(visit.workspace, form.integer("days"), form["preview_id"])
    return await follow(visit, PAGE, job)


async def schedule(visit: PageContext, form: Form) -> Redirect:
    await retention.schedule_retention(visit.workspace, form.integer("days"), form["preview_id"])
    return visit.redirect(PAGE, done="saved")


async def keep_everything(visit: PageContext, form: Form) -> Redirect:
    await retention.schedule_retention(visit.workspace, None)
    return visit.redirect(PAGE, done="saved")


async def preview_erasure(visit: PageContext, form: Form) -> Template:
    erasure = await retention.preview_erasure(visit.workspace, form["user_id"] or None, form["where"])
    return await show(visit, form, erasure=erasure)


async def erase(visit: PageContext, form: Form) -> Redirect:
    job = await retention.erase(visit.workspace, form["user_id"] or None, form["where"], form["preview_id"])
    return await follow(visit, PAGE, job)


HANDLERS = acting_page(PAGE, show, [preview, prune, schedule, keep_everything, preview_erasure, erase])
