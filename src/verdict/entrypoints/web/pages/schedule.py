"""What `verdict service` does for this tenant, and how it last went."""

from litestar.response import Redirect, Template

from verdict.domain.errors import InputError
from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import Form, acting_page, render

PAGE = "monitor/schedule"

# Each is added on its own page, after a preview.
_REMOVABLE = {"capture": ("claude_root", "codex_root"), "evaluation": ("pipeline",)}


async def show(context: PageContext, form: Form) -> Template:
    service = await context.services.scheduling.status(context.tenant_id)
    return render(context, "schedule.html", form, service=service)


async def save(context: PageContext, form: Form) -> Redirect:
    hours = form.integer("interval_hours")
    return await _update(context, interval_hours=hours, run_monitor=bool(form["run_monitor"]))


async def remove(context: PageContext, form: Form) -> Redirect:
    if form["judge"]:
        await context.services.scheduling.remove_judge(context.tenant_id, form["judge"])
        return context.redirect(PAGE, done="saved")
    if form["step"] not in _REMOVABLE:
        raise InputError("Only the rescan and the judge can be removed here")
    return await _update(context, **dict.fromkeys(_REMOVABLE[form["step"]]))


async def _update(context: PageContext, **fields: object) -> Redirect:
    await context.services.scheduling.update(context.tenant_id, **fields)
    return context.redirect(PAGE, done="saved")


HANDLERS = acting_page(PAGE, show, [save, remove])
