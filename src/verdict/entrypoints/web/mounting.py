"""Running the dashboard inside another ASGI application, the host."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from msgspec import UNSET, Struct

HOST_TENANT = "verdict_registry_tenant"
HOST_ROLE = "verdict_role"
HOST_USER = "verdict_user"
_ASGI_KEYS = (
    "type",
    "asgi",
    "http_version",
    "method",
    "scheme",
    "query_string",
    "headers",
    "client",
    "server",
)


class Mount(Struct, frozen=True):
    """Where the host mounted the dashboard, and what it said about this request.

    `prefix` starts every link. `tenant_id`, `role` and `user` are whatever the host gave, or UNSET.
    `is_vouched_for` says that signing in is the host's business, so keys play no part.
    `skips_dependencies` says that the host is a FastAPI application with dependencies, which never run for a
    mount.
    """

    prefix: str
    hosted: bool
    tenant_id: object
    role: object
    user: object
    is_vouched_for: bool
    skips_dependencies: bool


def own_scope(scope: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the ASGI scope without the prefix, which Litestar may change without the host seeing it."""
    prefix, path = _split(scope)
    state = scope.get("state") or {}
    tenant_id, role, user = (state.get(name, UNSET) for name in (HOST_TENANT, HOST_ROLE, HOST_USER))
    is_vouched_for = "app" in scope or tenant_id is not UNSET or role is not UNSET
    routers = scope.get("router"), getattr(scope.get("app"), "router", None)
    skips_dependencies = any(getattr(router, "dependencies", None) for router in routers)
    hosted = "app" in scope or bool(prefix)
    mount = Mount(quote(prefix), hosted, tenant_id, role, user, is_vouched_for, skips_dependencies)
    return {
        **{key: scope[key] for key in _ASGI_KEYS if key in scope},
        "path": path.rstrip("/") or "/",
        "raw_path": quote(path).encode(),
        "root_path": "",
        "state": {"mount": mount},
    }


def _split(scope: Mapping[str, Any]) -> tuple[str, str]:
    root, path = scope.get("root_path", "").rstrip("/"), scope["path"]
    if "litestar_app" in scope:
        # A Litestar host takes its prefix off the path, and does not record it.
        whole = unquote(scope["raw_path"].decode("latin-1").partition("?")[0]).rstrip("/")
        steps = whole.removesuffix(path.rstrip("/")).split("/")
        return "".join(f"/{step}" for step in steps if step), path
    return root, path.removeprefix(root) if f"{path}/".startswith(f"{root}/") else path
