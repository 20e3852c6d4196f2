"""Signing in with a key or the login, and signing out."""

import re
from typing import Any

from litestar import Response, get, post
from litestar.exceptions import HTTPException
from litestar.response import Redirect, Template

from verdict.domain.access import SIGN_IN_LIFETIME, ForbiddenError
from verdict.entrypoints.auth import AnyRequest
from verdict.entrypoints.gate import NEEDS, NOTHING, SIGN_IN_COOKIE
from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.failures import explained, sign_in_page

# Any page may show these forms, also before a CSRF token was given out. The gate checks their origin.
_OPEN: dict[str, Any] = {
    "opt": {NEEDS: NOTHING, "exclude_from_csrf": True},
    "request_max_body_size": 16 * 2**10,
}
_OWN_PAGE = re.compile(r"/(dashboard|graphql)(/(?!sign-)[\w/-]*)?(\?[!-~]*)?", re.ASCII)


@get("/sign-in", opt={NEEDS: NOTHING})
async def show(request: AnyRequest) -> Template:
    return sign_in_page(request, 200, None, "")


@post("/sign-in", **_OPEN)
async def sign_in(request: AnyRequest) -> Response[Any]:
    form = await request.form()
    key, user, password, back = (
        value if isinstance(value := form.get(name), str) else ""
        for name in ("key", "user", "password", "back")
    )
    try:
        credentials = ("", key.strip()) if key.strip() else (user, password)
        token = await request.app.state.gate.sign_in(request, *credentials)
    except (HTTPException, ForbiddenError) as error:
        page = sign_in_page(request, *explained(error), back)
        page.headers.update(getattr(error, "headers", None) or {})
        return page
    prefix = request.state.mount.prefix
    response = Redirect(prefix + (back if _OWN_PAGE.fullmatch(back) else "/dashboard"), status_code=303)
    keep_sign_in(request, response, token)
    return response


@post("/sign-out", **_OPEN)
async def sign_out(request: AnyRequest) -> Redirect:
    context = PageContext(request)
    token = request.cookies.get(SIGN_IN_COOKIE)
    if token:
        await context.stores.home.keys.sign_out(token, context.settings.login)
    response = context.redirect("sign-in")
    response.delete_cookie(SIGN_IN_COOKIE, path=context.mount.prefix or "/")
    return response


def keep_sign_in(request: AnyRequest, response: Response[Any], token: str) -> None:
    # Behind a proxy that ends TLS, only the browser knows the scheme.
    is_secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        SIGN_IN_COOKIE,
        token,
        max_age=int(SIGN_IN_LIFETIME.total_seconds()),
        path=request.state.mount.prefix or "/",
        secure=is_secure,
        httponly=True,
        samesite="lax",
    )


HANDLERS = [show, sign_in, sign_out]
