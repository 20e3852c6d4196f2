"""The checks that the gate applies: of host, origin, a host application's tenant, and failed sign-ins."""

import ipaddress
import math
import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from litestar import Request
from litestar.datastructures import Headers
from litestar.exceptions import ClientException, PermissionDeniedException
from msgspec import UNSET

from verdict.domain.values import LOCAL_TENANT, checked_id, is_loopback
from verdict.entrypoints.services import Services
from verdict.entrypoints.web.mounting import HOST_TENANT, Mount
from verdict.entrypoints.web.settings import DashboardSettings

AnyRequest = Request[Any, Any, Any]
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-", "x-real-ip")
MAX_GUESSES = 10
WINDOW_SECONDS = 60
_MAX_ADDRESSES = 10_000


def tenant_of(mount: Mount, settings: DashboardSettings) -> str:
    """The tenant that the host gave for this visitor, or the dashboard's own if the host gave nothing."""
    if mount.tenant_id is UNSET:
        return settings.tenant_id or LOCAL_TENANT
    if not mount.tenant_id or not isinstance(mount.tenant_id, str):
        raise PermissionDeniedException(
            f"You have no tenant here. The host application must set request.state.{HOST_TENANT} to a tenant's ID"
        )
    return checked_id(HOST_TENANT, mount.tenant_id)


async def check_tenant(mount: Mount, settings: DashboardSettings, services: Services) -> None:
    """Refuses a visitor without a tenant, unless the store leaves no doubt whose data they would see."""
    tenant_of(mount, settings)
    if mount.tenant_id is not UNSET:
        return
    # The host's sign-in may be among those dependencies, and nothing shows that any other has run.
    if mount.skips_dependencies and not settings.login:
        raise PermissionDeniedException(
            "The host application's dependencies do not run for a mounted dashboard, so nobody has signed you in. "
            f"It must do that in middleware, and set request.state.{HOST_TENANT}"
        )
    if settings.tenant_id is None and await services.trace_repository.has_several_tenants():
        raise PermissionDeniedException(
            "This store has several tenants, and none was chosen for you. The host application must set "
            f"request.state.{HOST_TENANT}, or pass tenant_id= to create_app"
        )


def is_at_this_machine(request: AnyRequest, settings: DashboardSettings) -> bool:
    """Whether the visitor is at the server's own machine.

    A proxy also comes from loopback and passes on any Host, so any sign of a proxy means no.
    """
    headers = request.headers
    names = [headers.get("host", "").lower(), *settings.allowed_hosts]
    # A proxy may add no header and rewrite Host. It then still passes on the page's origin, or speaks HTTP/1.0.
    if (origin := headers.get("origin", "").lower()) and origin not in settings.cors_origins:
        names.append(origin.partition("://")[2])
    proxied = request.scope.get("http_version") == "1.0" or any(
        name.startswith(_PROXY_HEADERS) for name in headers
    )
    return settings.local and not proxied and all(is_loopback(_host_name(name)) for name in names)


def content_security_policy(settings: DashboardSettings) -> str:
    htmx = "" if settings.htmx_url.startswith("/") else settings.htmx_url.partition("?")[0]
    return (
        f"default-src 'none'; script-src 'self' {htmx}; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'"
    )


def _host_name(host: str) -> str:
    return (host if host.endswith("]") or ":" not in host else host.rpartition(":")[0]).strip("[]")


def check_host(request: AnyRequest, settings: DashboardSettings) -> None:
    """Refuses an unknown Host, or any web page could point its own name at this address and read the traces."""
    host = request.headers.get("host", "").lower()
    name, own_address = _host_name(host), (request.scope.get("server") or ("", 0))[0]
    if any(host == allowed or fnmatchcase(name, allowed) for allowed in settings.allowed_hosts):
        return
    # A host application that lists no names checks its own. A page under another name has no key or sign-in.
    unchecked = request.state.mount.hosted or settings.exposed
    if is_loopback(name) or (not settings.allowed_hosts and (unchecked or name == own_address)):
        return
    raise ClientException("This host name is not allowed. List it in VERDICT_ALLOWED_HOSTS")


def check_origin(headers: Headers, settings: DashboardSettings) -> None:
    """Refuses writes from other sites. Scripts name no origin, and carry nobody else's login."""
    origin = headers.get("origin", "").lower()
    same = origin.partition("://")[2] == headers.get("host", "").lower()
    # Behind a proxy that rewrites Host, only the browser knows that the origin is the same.
    if (
        origin
        and not same
        and headers.get("sec-fetch-site") != "same-origin"
        and origin not in settings.cors_origins
    ):
        raise PermissionDeniedException(
            "Requests from another origin are refused. List it in VERDICT_CORS_ORIGINS"
        )


class Throttle:
    """Counts different wrong credentials. A client that repeats a stale one is not guessing."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._guesses: dict[str, dict[int, float]] = {}

    def wait(self, address: str) -> int:
        """The seconds until this address may guess again."""
        recent = self._recent(_network(address))
        if len(recent) < MAX_GUESSES:
            return 0
        return math.ceil(min(recent.values()) + WINDOW_SECONDS - self._clock())

    def knows(self, address: str, guess: str) -> bool:
        return hash(guess) in self._recent(_network(address))

    def count(self, address: str, guess: str) -> None:
        network = _network(address)
        recent = self._recent(network)
        recent[hash(guess)] = self._clock()
        self._guesses.pop(network, None)
        self._guesses[network] = recent
        if len(self._guesses) > _MAX_ADDRESSES:
            del self._guesses[next(iter(self._guesses))]

    def _recent(self, network: str) -> dict[int, float]:
        since = self._clock() - WINDOW_SECONDS
        return {guess: at for guess, at in self._guesses.get(network, {}).items() if at > since}


def _network(address: str) -> str:
    """One IPv6 client usually has a whole /64."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or int(parsed) >> 64)
