"""What a page handler is given: the workspace, and the means to link and to render."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from litestar import Request
from litestar.di import NamedDependency
from litestar.response import Redirect, Template

from verdict.domain.errors import VerdictError
from verdict.entrypoints.web.access import is_at_this_machine, tenant_of
from verdict.entrypoints.web.mounting import Mount
from verdict.entrypoints.web.navigation import Link, navigation
from verdict.entrypoints.web.settings import Settings
from verdict.entrypoints.wiring.explore import build_explore
from verdict.entrypoints.workspace import Workspace

AnyRequest = Request[Any, Any, Any]


class Visit:
    def __init__(self, request: AnyRequest) -> None:
        self.request = request
        self.settings: Settings = request.app.state.settings
        self.mount: Mount = request.state.mount
        self.synthetic = False

    @property
    def navigation(self) -> tuple[list[Link], list[Link]]:
        return navigation(self.request.scope["path"], self.settings)

    @property
    def target(self) -> str | None:
        """The ID of the one element that htmx will replace, if it asked for less than the page."""
        return self.request.headers.get("hx-target")

    @property
    def workspace(self) -> Workspace:
        desk = self.request.app.state.desk
        return Workspace(desk.store, tenant_of(self.mount, self.settings), desk, self.is_local)

    @property
    def is_local(self) -> bool:
        return is_at_this_machine(self.request, self.settings)

    @property
    def actor(self) -> str:
        """Who labels and changes are recorded as."""
        return (self.settings.login or "dashboard").partition(":")[0]

    def url(self, page: str = "", **query: object) -> str:
        """A link to a page below /dashboard. IDs from outside travel in the query, where a slash is harmless."""
        encoded = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return f"{self.mount.prefix}/dashboard/{page}".rstrip("/") + (f"?{encoded}" if encoded else "")

    def traces(self, *terms: str) -> str:
        """A link to the traces that meet these terms of the filter language."""
        return self.url("explore", q=" ".join(filter(None, terms)))

    def render(self, template: str, status_code: int = 200, **context: object) -> Template:
        return Template(
            template,
            context={"visit": self, "url": self.url, "traces": self.traces, **context},
            status_code=status_code,
        )

    def redirect(self, page: str, **query: object) -> Redirect:
        return Redirect(self.url(page, **query), status_code=303)


Visiting = NamedDependency[Visit]


async def provide_visit(request: AnyRequest) -> Visit:
    visit = Visit(request)
    # A page that needs the store will say what is wrong with it.
    with suppress(VerdictError):
        workspace = visit.workspace
        visit.synthetic = await build_explore(workspace.store).is_synthetic(workspace.tenant_id)
    return visit
