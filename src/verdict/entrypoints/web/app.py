"""The dashboard and the GraphQL API, as a part of the server or to mount on their own."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from litestar import Response, Router, get
from litestar.config.cors import CORSConfig
from litestar.config.csrf import CSRFConfig
from litestar.datastructures import MutableScopeHeaders
from litestar.di import Provide
from litestar.plugins.jinja import JinjaTemplateEngine
from litestar.response import Redirect
from litestar.static_files import create_static_files_router
from litestar.template import TemplateConfig
from litestar.types import ControllerRouterHandler

from verdict.domain.access import Role
from verdict.domain.errors import VerdictError
from verdict.domain.values import LOCAL_TENANT
from verdict.entrypoints.auth import AnyRequest, content_security_policy
from verdict.entrypoints.gate import NEEDS, NOTHING
from verdict.entrypoints.graphql import controller as graphql
from verdict.entrypoints.server import Server
from verdict.entrypoints.web import pages
from verdict.entrypoints.web.context import InjectedPage, provide_page_context
from verdict.entrypoints.web.failures import failure_response
from verdict.entrypoints.web.forms import InMemoryRequest
from verdict.entrypoints.web.settings import DashboardSettings
from verdict.entrypoints.web.templating import environment

MAX_REQUEST_BYTES = 10 * 2**20

# The token's strength is that another site can neither read nor set its cookie, so signing adds nothing.
# A fixed key lets any server accept a form that another one sent.
_CSRF = CSRFConfig(secret="verdict", cookie_name="verdict_csrf", cookie_httponly=True, exclude="^/graphql")


def routes() -> list[ControllerRouterHandler]:
    # The page that refuses a visitor needs its styles.
    static = create_static_files_router(
        "/dashboard/static", [Path(__file__).with_name("static")], opt={NEEDS: NOTHING}
    )
    return [_root, _health, *graphql.HANDLERS, Router("/dashboard", route_handlers=pages.handlers()), static]


def options(settings: DashboardSettings) -> dict[str, Any]:
    """What the pages need of Litestar."""

    async def add_headers(message: Any, scope: object) -> None:
        if message["type"] == "http.response.start":
            headers = MutableScopeHeaders.from_message(message)
            headers.setdefault("content-security-policy", content_security_policy(settings))
            headers.setdefault("cache-control", "no-cache" if "etag" in headers else "no-store")
            headers["x-content-type-options"] = "nosniff"
            headers["referrer-policy"] = "same-origin"

    return {
        "dependencies": {"context": Provide(provide_page_context)},
        "before_send": [add_headers],
        "exception_handlers": {Exception: failure_response},
        "template_config": TemplateConfig(instance=JinjaTemplateEngine.from_environment(environment)),
        "csrf_config": _CSRF,
        "cors_config": _cors(settings),
        "request_class": InMemoryRequest,
        "request_max_body_size": MAX_REQUEST_BYTES,
    }


class _Unnamed(str):
    """The default tenant when nobody named it, which a store of several tenants does not accept."""


def create_app(
    *,
    storage: str | None = None,
    operations_url: str | None = None,
    allowed_hosts: Iterable[str] | None = None,
    tenant_id: str = _Unnamed(LOCAL_TENANT),
    role: Role | None = None,
) -> Server:
    """Makes the dashboard, to serve or to mount in your own application.

    A host that sets `request.state.verdict_registry_tenant` chooses the tenant of each request. If it sets
    None, the visitor is refused. If it sets nothing they get `tenant_id`, which a store of several tenants
    requires. In the same way `request.state.verdict_role`, or else `role`, is `read` or `admin`, the default.
    """
    return Server(
        DashboardSettings.load(
            storage=storage,
            tenant_id=None if isinstance(tenant_id, _Unnamed) else tenant_id,
            role=role,
            operations_url=operations_url,
            allowed_hosts=allowed_hosts,
        )
    )


def _cors(settings: DashboardSettings) -> CORSConfig | None:
    origins = list(settings.cors_origins)
    return CORSConfig(allow_origins=origins, allow_credentials=True) if origins else None


@get("/")
async def _root(context: InjectedPage) -> Redirect:
    return context.redirect("")


@get("/api/health", opt={NEEDS: NOTHING})
async def _health(request: AnyRequest) -> Response[dict[str, object]]:
    services = request.app.state.stores.current
    try:
        async with services.database.read():
            status, code = "ok", 200
    except VerdictError:
        status, code = "unavailable", 503
    return Response(
        {"status": status, "storage": services.database.dialect.name, "configured": True}, status_code=code
    )
