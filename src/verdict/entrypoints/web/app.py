"""The dashboard and the GraphQL API as one ASGI application."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from litestar import Litestar, Response, Router, get
from litestar.config.cors import CORSConfig
from litestar.config.csrf import CSRFConfig
from litestar.datastructures import MutableScopeHeaders, State
from litestar.di import Provide
from litestar.plugins.jinja import JinjaTemplateEngine
from litestar.response import Redirect
from litestar.static_files import create_static_files_router
from litestar.template import TemplateConfig

from verdict.domain.errors import VerdictError
from verdict.domain.values import LOCAL_TENANT
from verdict.entrypoints.auth import HEALTH_PATH, check_access, check_tenant, content_security_policy
from verdict.entrypoints.context import OpenStores
from verdict.entrypoints.graphql import controller as graphql
from verdict.entrypoints.web import pages
from verdict.entrypoints.web.context import AnyRequest, InjectedPage, provide_page_context
from verdict.entrypoints.web.failures import failure_response
from verdict.entrypoints.web.forms import InMemoryRequest
from verdict.entrypoints.web.mounting import own_scope
from verdict.entrypoints.web.settings import DashboardSettings
from verdict.entrypoints.web.templating import environment

MAX_REQUEST_BYTES = 10 * 2**20
_STATIC_PATH = "/dashboard/static"

# The token's strength is that another site can neither read nor set its cookie, so signing adds nothing.
# A fixed key lets any server accept a form that another one sent.
_CSRF = CSRFConfig(secret="verdict", cookie_name="verdict_csrf", cookie_httponly=True, exclude="^/graphql")


class Dashboard:
    """The ASGI application. Its store opens on first use, since a mounted application is not told of start-up."""

    def __init__(self, settings: DashboardSettings) -> None:
        self._settings = settings
        self._app = Litestar(
            [
                _root,
                _health,
                *graphql.HANDLERS,
                Router("/dashboard", route_handlers=pages.handlers()),
                create_static_files_router(_STATIC_PATH, [Path(__file__).with_name("static")]),
            ],
            state=State({"settings": settings, "stores": OpenStores(settings.storage)}),
            dependencies={"context": Provide(provide_page_context)},
            guards=[self._guard],
            before_send=[self._add_headers],
            exception_handlers={Exception: failure_response},
            on_shutdown=[self.aclose],
            template_config=TemplateConfig(instance=JinjaTemplateEngine.from_environment(environment)),
            csrf_config=_CSRF,
            cors_config=_cors(settings),
            request_class=InMemoryRequest,
            request_max_body_size=MAX_REQUEST_BYTES,
            logging_config=None,
            openapi_config=None,
        )

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            own: Any = own_scope(scope) if scope["type"] == "http" else scope
            await self._app(own, receive, send)

    async def aclose(self) -> None:
        """Ends running jobs and closes the store. A host may call this when it shuts down."""
        await self._app.state.stores.aclose()

    async def _guard(self, request: Any, handler: object) -> None:
        check_access(request, self._settings, mounted=request.state.mount.hosted)
        # These hold no tenant's data, and the page that refuses a visitor needs its styles.
        if not f"{request.scope['path']}/".startswith((f"{HEALTH_PATH}/", f"{_STATIC_PATH}/")):
            await check_tenant(request.state.mount, self._settings, self._app.state.stores.current)

    async def _add_headers(self, message: Any, scope: object) -> None:
        if message["type"] == "http.response.start":
            headers = MutableScopeHeaders.from_message(message)
            headers.setdefault("content-security-policy", content_security_policy(self._settings))
            headers.setdefault("cache-control", "no-cache" if "etag" in headers else "no-store")
            headers["x-content-type-options"] = "nosniff"
            headers["referrer-policy"] = "same-origin"


class _Unnamed(str):
    """The default tenant when nobody named it, which a store of several tenants does not accept."""


def create_app(
    *,
    storage: str | None = None,
    operations_url: str | None = None,
    allowed_hosts: Iterable[str] | None = None,
    tenant_id: str = _Unnamed(LOCAL_TENANT),
) -> Dashboard:
    """Makes the dashboard, to serve or to mount in your own application.

    A host that sets `request.state.verdict_registry_tenant` chooses the tenant of each request. If it sets
    None, the visitor is refused. If it sets nothing they get `tenant_id`, which a store of several tenants
    requires.
    """
    return Dashboard(
        DashboardSettings.load(
            storage=storage,
            tenant_id=None if isinstance(tenant_id, _Unnamed) else tenant_id,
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


@get(HEALTH_PATH)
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
