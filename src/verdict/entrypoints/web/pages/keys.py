"""The pages of keys and of the audit log."""

from litestar import get
from litestar.params import FromQuery
from litestar.response import Redirect, Template
from msgspec import Struct

from verdict.domain.access import NewKey, Role
from verdict.entrypoints.web.context import InjectedPage, PageContext
from verdict.entrypoints.web.forms import Form, acting_page, render
from verdict.entrypoints.web.pages.sign_in import keep_sign_in

PAGE = "settings/keys"
_EVENTS_A_PAGE = 50


class _Wanted(Struct, frozen=True):
    role: Role


async def show(context: PageContext, form: Form, made: NewKey | None = None) -> Template:
    keys = await context.keys.of_tenant(context.tenant_id)
    return render(context, "keys.html", form, keys=keys, made=made)


async def create(context: PageContext, form: Form) -> Template:
    role = form.decoded(_Wanted, "role").role
    made = await context.keys.create(context.tenant_id, role, form["name"], context.caller)
    page = await show(context, Form(), made)
    if context.caller.via == "open":
        # The first key closes the server, so its maker is signed in with it.
        token = await context.request.app.state.gate.sign_in(context.request, "", made.key)
        keep_sign_in(context.request, page, token)
    return page


async def revoke(context: PageContext, form: Form) -> Redirect:
    await context.keys.revoke(context.tenant_id, form["key_id"])
    return context.redirect(PAGE, done="revoked")


@get("/settings/audit")
async def audit(context: InjectedPage, skip: FromQuery[int] = 0) -> Template:
    skip = min(max(skip, 0), 2**31)
    events = await context.audit.events(context.tenant_id, _EVENTS_A_PAGE + 1, skip)
    older = skip + _EVENTS_A_PAGE if len(events) > _EVENTS_A_PAGE else None
    return context.render("audit.html", events=events[:_EVENTS_A_PAGE], skip=skip, older=older)


HANDLERS = [audit, *acting_page(PAGE, show, [create, revoke])]
