"""What `verdict service` does for this workspace, and how it last went."""

from litestar.response import Redirect, Template

from verdict.domain.errors import InputError
from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import Form, acting_page, render

PAGE = "monitor/schedule"

# Each is added on its own page, after a preview.
_REMOVABLE = {"capture": ("claude_root", "codex_root"), "evaluation": ("pipeline",)}


async def show(visit: PageContext, form: Form) -> Template:
    workspace = visit.workspace
    service = await workspace.services.scheduling.status(workspace.tenant_id)
    return render(visit, "schedule.html", form, service=service)


async def save(visit: PageContext, form: Form) -> Redirect:
    hours = form.integer("interval_hours")
    return await _update(visit, interval_hours=hours, run_monitor=bool(form["run_monitor"]))


async def remove(visit: PageContext, form: Form) -> Redirect:
    if form["judge"]:
        await visit.workspace.services.scheduling.remove_judge(visit.workspace.tenant_id, form["judge"])
        return visit.redirect(PAGE, done="saved")
    if form["step"] not in _REMOVABLE:
        raise InputError("Only the rescan and the judge can be removed here")
    return await _update(visit, **dict.fromkeys(_REMOVABLE[form["step"]]))


async def _update(visit: PageContext, **fields: object) -> Redirect:
    workspace = visit.workspace
    await workspace.services.scheduling.update(workspace.tenant_id, **fields)
    return visit.redirect(PAGE, done="saved")


HANDLERS = acting_page(PAGE, show, [save, remove])
