"""The Retention page: how long data is kept, and deleting one person's data."""

from litestar.response import Redirect, Template

from verdict.entrypoints.actions import retention
from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import Form, acting_page, follow, render

PAGE = "settings/retention"


async def show(
    context: PageContext,
    form: Form,
    preview: retention.PrunePreview | None = None,
    erasure: retention.ErasurePreview | None = None,
) -> Template:
    service = await context.services.scheduling.status(context.tenant_id)
    return render(context, "retention.html", form, service=service, preview=preview, erasure=erasure)


async def preview(context: PageContext, form: Form) -> Template:
    return await show(context, form, await retention.preview_prune(context, form.integer("days")))


async def prune(context: PageContext, form: Form) -> Redirect:
    job = await retention.prune(context, form.integer("days"), form["preview_id"])
    return await follow(context, PAGE, job)


async def schedule(context: PageContext, form: Form) -> Redirect:
    await retention.schedule_retention(context, form.integer("days"), form["preview_id"])
    return context.redirect(PAGE, done="saved")


async def keep_everything(context: PageContext, form: Form) -> Redirect:
    await retention.schedule_retention(context, None)
    return context.redirect(PAGE, done="saved")


async def preview_erasure(context: PageContext, form: Form) -> Template:
    erasure = await retention.preview_erasure(context, form["user_id"] or None, form["where"])
    return await show(context, form, erasure=erasure)


async def erase(context: PageContext, form: Form) -> Redirect:
    job = await retention.erase(context, form["user_id"] or None, form["where"], form["preview_id"])
    return await follow(context, PAGE, job)


HANDLERS = acting_page(PAGE, show, [preview, prune, schedule, keep_everything, preview_erasure, erase])
