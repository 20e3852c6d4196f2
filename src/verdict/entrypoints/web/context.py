"""The context that a page's handler is given, with helpers for links, paging and rendering."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from urllib.parse import urlencode

from litestar.di import NamedDependency
from litestar.response import Redirect, Template
from msgspec import Struct

from verdict.domain.access import Caller
from verdict.domain.drift.policy import Monitor
from verdict.domain.errors import VerdictError
from verdict.domain.paging import Cursor
from verdict.domain.values import utc_now
from verdict.entrypoints.auth import AnyRequest, is_at_this_machine
from verdict.entrypoints.context import RequestContext
from verdict.entrypoints.gate import SIGN_IN_COOKIE
from verdict.entrypoints.web.mounting import Mount
from verdict.entrypoints.web.navigation import Section, navigation
from verdict.entrypoints.web.settings import DashboardSettings

_KEPT_CURSORS = 20
# For the pages that refuse a visitor, which read no data.
_STRANGER = Caller("", "ingest", "", "open")

# New calls are always waiting between two passes of a healthy service.
_GRACE = timedelta(minutes=10)


class CursorHistory(Struct, frozen=True):
    """The cursors of a list's last few pages, joined by dots.

    A cursor only leads forward, so the address keeps the earlier ones for the way back.
    """

    text: str

    @property
    def cursor(self) -> str:
        return self.text.rpartition(".")[2]

    @property
    def back(self) -> str:
        return self.text.rpartition(".")[0]

    def onward(self, cursor: Cursor) -> str:
        return ".".join([*filter(None, self.text.split(".")), str(cursor)][-_KEPT_CURSORS:])


class PageContext(RequestContext):
    """What a page's handler and its template get as `context`."""

    def __init__(self, request: AnyRequest) -> None:
        self.request = request
        self.settings: DashboardSettings = request.app.state.settings
        self.mount: Mount = request.state.mount
        self.synthetic = False
        caller = request.state.get("caller") or _STRANGER
        super().__init__(
            request.app.state.stores, caller, is_local=is_at_this_machine(request, self.settings)
        )

    @property
    def navigation(self) -> list[Section]:
        return navigation(self.request.scope["path"], self.settings, self.caller)

    @property
    def may_sign_out(self) -> bool:
        return "caller" in self.request.state and SIGN_IN_COOKIE in self.request.cookies

    @property
    def target(self) -> str | None:
        """The ID of the one element that htmx will replace, if it asked for less than the page."""
        return self.request.headers.get("hx-target")

    @property
    def actor(self) -> str:
        """The name under which this visitor's labels and changes are recorded."""
        return self.caller.name

    def url(self, page: str = "", **query: object) -> str:
        """A link to a page below /dashboard. IDs from outside travel in the query, where a slash is harmless."""
        encoded = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return f"{self.mount.prefix}/dashboard/{page}".rstrip("/") + (f"?{encoded}" if encoded else "")

    def traces(self, *terms: str) -> str:
        """A link to the traces that meet these terms of the filter language."""
        return self.url("explore", q=" ".join(filter(None, terms)))

    def render(self, template: str, status_code: int = 200, **values: object) -> Template:
        return Template(
            template,
            context={"context": self, "url": self.url, "traces": self.traces, **values},
            status_code=status_code,
        )

    def redirect(self, page: str, **query: object) -> Redirect:
        return Redirect(self.url(page, **query), status_code=303)


InjectedPage = NamedDependency[PageContext]


async def provide_page_context(request: AnyRequest) -> PageContext:
    context = PageContext(request)
    # A page that needs the store will say what is wrong with it.
    with suppress(VerdictError):
        context.synthetic = await context.services.explore.is_synthetic(context.tenant_id)
    return context


async def neglected(context: RequestContext, monitors: Sequence[Monitor]) -> list[str]:
    """The names of the monitors with new calls that no service is about to read."""
    services, tenant_id = context.services, context.tenant_id
    service = await services.scheduling.status(tenant_id)
    step = service.steps.get("monitor")
    ran_at = step.finished_at if step and step.status != "failed" else None
    if service.schedule.run_monitor and ran_at and utc_now() - ran_at < _GRACE:
        return []
    runner = services.monitors.runner
    return [each.name for each in monitors if await runner.is_behind(tenant_id, each)]
