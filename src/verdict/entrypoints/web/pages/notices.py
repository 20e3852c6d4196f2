"""Where notices go, and how their delivery went."""

from litestar.response import Redirect, Template

from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import Form, acting_page, render

PAGE = "settings/notices"


async def show(context: PageContext, form: Form) -> Template:
    service = await context.services.scheduling.status(context.tenant_id)
    return render(context, "notices.html", form, service=service)


async def save(context: PageContext, form: Form) -> Redirect:
    variables = {name: form[name] or None for name in ("webhook_variable", "slack_variable") if name in form}
    if variables:
        context.require_local("Naming an environment variable")
    await context.services.scheduling.update(
        context.tenant_id, notify_findings=bool(form["notify_findings"]), **variables
    )
    return context.redirect(PAGE, done="saved")


async def test(context: PageContext, form: Form) -> Template:
    tried = await context.services.notifier().test_or_ask(context.tenant_id, from_here=context.is_local)
    page = await show(context, form)
    page.context["tried"] = tried
    return page


async def discard(context: PageContext, form: Form) -> Redirect:
    await context.services.notifier().discard(context.tenant_id, form["destination"])
    return context.redirect(PAGE, done="discarded")


HANDLERS = acting_page(PAGE, show, [save, test, discard])
