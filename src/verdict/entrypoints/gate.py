"""Who sent a request, and whether they may. Every route of every server passes here before its body is read.

A route names the role that it needs with `opt={NEEDS: ...}`. One that names none needs `read` for a GET, and
`admin` for anything else.
"""

import base64
import hmac
import logging
from typing import Any

from litestar import Request
from litestar.exceptions import NotAuthorizedException, PermissionDeniedException, TooManyRequestsException
from litestar.types import ASGIApp
from msgspec import UNSET

from verdict.app.audit import ACTOR
from verdict.domain.access import Caller, Key, Role, is_key
from verdict.domain.errors import StoreUnavailableError
from verdict.domain.values import LOCAL_TENANT, checked_id
from verdict.entrypoints.auth import (
    SAFE_METHODS,
    AnyRequest,
    Throttle,
    check_host,
    check_origin,
    check_tenant,
    tenant_of,
)
from verdict.entrypoints.context import OpenStores
from verdict.entrypoints.web.mounting import HOST_ROLE, HOST_USER, Mount
from verdict.entrypoints.web.settings import DashboardSettings

NEEDS = "needs"
# What a route needs that holds no tenant's data.
NOTHING = "nothing"
# Marks a route for programs, which takes a key and neither the login nor a browser's sign-in.
KEY_ONLY = "key_only"
SIGN_IN_COOKIE = "verdict_sign_in"


_log = logging.getLogger("verdict")


class Gate:
    """Puts the `Caller` in `request.state.caller`, or raises."""

    def __init__(self, settings: DashboardSettings, stores: OpenStores) -> None:
        self._settings = settings
        self._stores = stores
        self._keys = stores.home.keys
        self._throttle = Throttle()
        self._tenant_id = settings.tenant_id or LOCAL_TENANT

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Any, receive: Any, send: Any) -> None:
            caller = await self._admit(Request(scope), scope["route_handler"].opt)
            acting = ACTOR.set(caller.name if caller else "")
            try:
                await app(scope, receive, send)
            finally:
                ACTOR.reset(acting)

        return guarded

    async def sign_in(self, request: AnyRequest, user: str, secret: str) -> str:
        """Checks a key, or the login, and returns the token for a browser to keep."""
        if key := await self._keys.holder(secret):
            _of_key(key).require("read")
        elif not self._is_login(request, user, secret):
            self._count_failure(request, user, secret)
            wrong = "name or password is wrong" if user else "key is wrong, or was revoked"
            raise NotAuthorizedException(f"That {wrong}")
        return await self._keys.sign_in(key, self._settings.login)

    async def _admit(self, request: AnyRequest, opt: dict[str, Any]) -> Caller | None:
        settings, mount = self._settings, request.state.mount
        is_safe, key_only = request.method in SAFE_METHODS, opt.get(KEY_ONLY, False)
        needs = opt.get(NEEDS, "read" if is_safe else "admin")
        if not key_only:
            check_host(request, settings)
            if not is_safe:
                check_origin(request.headers, settings)
        if needs == NOTHING:
            return None
        try:
            caller = request.state.caller = await self._identify(request, mount, key_only=key_only)
            if not key_only and caller.via != "key":
                await check_tenant(mount, settings, self._stores.current)
        except StoreUnavailableError as error:
            if settings.local or mount.is_vouched_for:
                raise
            # Its message names the store, which a stranger must not learn.
            _log.warning("%s", error)
            raise StoreUnavailableError("The store is busy or unreachable. Try again") from None
        if key_only and caller.via == "open" and settings.local:
            check_host(request, settings)
        caller.require(needs)
        return caller

    async def _identify(self, request: AnyRequest, mount: Mount, *, key_only: bool) -> Caller:
        settings = self._settings
        user, secret = _credentials(request.headers.get("authorization", ""))
        if key_only and settings.ingest_key and _same(secret, settings.ingest_key):
            return Caller(self._tenant_id, "ingest", "the collector's key", "login")
        if not mount.is_vouched_for and (key := await self._keys.holder(secret)):
            return _of_key(key)
        if not key_only:
            if self._is_login(request, user, secret):
                return self._keyless(mount)
            if not mount.is_vouched_for and (token := request.cookies.get(SIGN_IN_COOKIE)):
                if isinstance(signed_in := await self._keys.signed_in(token, settings.login), Key):
                    return _of_key(signed_in)
                if signed_in:
                    return self._keyless(mount)
        if await self._is_open(mount):
            return self._keyless(mount)
        if secret:
            self._count_failure(request, user, secret)
        raise await self._challenge(request, mount, secret, key_only=key_only)

    async def _is_open(self, mount: Mount) -> bool:
        settings = self._settings
        if settings.login or settings.ingest_key or settings.exposed:
            return False
        return mount.is_vouched_for or not await self._keys.exist()

    def _keyless(self, mount: Mount) -> Caller:
        """Someone with the login, a visitor of a host application, or anyone at a server that is open."""
        settings = self._settings
        name = (settings.login or "dashboard").partition(":")[0]
        if isinstance(mount.user, str) and mount.user:
            name = checked_id(HOST_USER, mount.user)
        named = settings.role if mount.role is UNSET else mount.role
        if named not in ("read", "admin") and (mount.role is not UNSET or named is not None):
            raise PermissionDeniedException(
                f'You have no role here. The host application must set request.state.{HOST_ROLE} to "read" or "admin"'
            )
        role: Role = "read" if named == "read" else "admin"
        if mount.is_vouched_for:
            return Caller(tenant_of(mount, settings), role, name, "host", may_manage_keys=named == "admin")
        return Caller(self._tenant_id, role, name, "login" if settings.login else "open")

    def _is_login(self, request: AnyRequest, user: str, password: str) -> bool:
        """A password can be guessed, so an address that has failed too often is told nothing. A key cannot."""
        if not (self._settings.login and user):
            return False
        self._refuse_guessing(request)
        if not (is_right := _same(f"{user}:{password}", self._settings.login)):
            self._count_failure(request, user, password)
        return is_right

    def _count_failure(self, request: AnyRequest, user: str, secret: str) -> None:
        guess = f"{user}:{secret}"
        if not self._throttle.knows(_address(request), guess):
            self._refuse_guessing(request)
            self._throttle.count(_address(request), guess)

    def _refuse_guessing(self, request: AnyRequest) -> None:
        if seconds := self._throttle.wait(_address(request)):
            raise TooManyRequestsException(
                f"Too many wrong keys or passwords came from your address. Try again in {seconds} s. "
                "A valid key works at any time",
                headers={"Retry-After": str(seconds)},
            )

    async def _challenge(
        self, request: AnyRequest, mount: Mount, secret: str, *, key_only: bool
    ) -> NotAuthorizedException:
        wants_page = not key_only and "text/html" in request.headers.get("accept", "")
        # A browser would put its own dialog over the form that also takes a key.
        wants_form = wants_page and not mount.is_vouched_for and await self._keys.exist()
        if self._settings.login and not key_only and not wants_form:
            basic = {"WWW-Authenticate": 'Basic realm="Verdict", charset="UTF-8"'}
            return NotAuthorizedException("Sign in to continue", headers=basic)
        reason = "Sign in to continue" if wants_page else "Send a key as `Authorization: Bearer KEY`"
        if is_key(secret):
            reason = "That key is wrong, or was revoked. Send another as `Authorization: Bearer KEY`"
        return NotAuthorizedException(reason, headers={"WWW-Authenticate": "Bearer"})


def _of_key(key: Key) -> Caller:
    return Caller(key.tenant_id, key.role, key.label, "key")


def _credentials(authorization: str) -> tuple[str, str]:
    """The user, if any, and the secret. A key may come as a Basic password, which is all that some SDKs can send."""
    scheme, _, given = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return "", given.strip()
    try:
        user, _, password = (
            base64.b64decode(given if scheme.lower() == "basic" else "").decode().partition(":")
        )
    except ValueError:
        return "", ""
    return user, password


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))


def _address(request: AnyRequest) -> str:
    return request.client.host if request.client else ""
