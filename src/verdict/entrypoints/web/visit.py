"""What a page handler is given: the workspace, and the means to link and to render."""

from typing import Any
from urllib.parse import urlencode

from litestar import Request
from litestar.di import NamedDependency
from litestar.response import Redirect, Template

from verdict.domain.ids import checked_id
from verdict.entrypoints.web.mounting import HOST_TENANT, Mount
from verdict.entrypoints.web.settings import Settings
from verdict.entrypoints.workspace import Workspace

AnyRequest = Request[Any, Any, Any]


class Visit:
    def __init__(self, request: AnyRequest) -> None:
        self.request = request
        self.settings: Settings = request.app.state.settings
        self.mount: Mount = request.state.mount

    @property
    def workspace(self) -> Workspace:
        authorized = self.mount.tenant_id
        tenant_id = self.settings.tenant_id if authorized is None else checked_id(HOST_TENANT, authorized)
        return Workspace(self.request.app.state.store, tenant_id)

    def url(self, page: str = "", **query: object) -> str:
        """A link to a page below /dashboard. IDs from outside travel in the query, where a slash is harmless."""
        encoded = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return f"{self.mount.prefix}/dashboard/{page}".rstrip("/") + (f"?{encoded}" if encoded else "")

    def render(self, template: str, status_code: int = 200, **context: object) -> Template:
        return Template(
            template, context={"visit": self, "url": self.url, **context}, status_code=status_code
        )

    def redirect(self, page: str, **query: object) -> Redirect:
        return Redirect(self.url(page, **query), status_code=303)


Visiting = NamedDependency[Visit]


def provide_visit(request: AnyRequest) -> Visit:
    return Visit(request)
