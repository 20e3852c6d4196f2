"""The one place where a failure becomes a response."""

import logging
from typing import Any

from litestar import Response
from litestar.exceptions import HTTPException
from litestar.response import Template

from verdict.domain.access import ForbiddenError
from verdict.domain.errors import InputError, StoreUnavailableError, VerdictError
from verdict.entrypoints.auth import AnyRequest
from verdict.entrypoints.web.context import PageContext

_log = logging.getLogger("verdict.dashboard")

# The first that fits.
_STATUSES = {ForbiddenError: 403, InputError: 400, StoreUnavailableError: 503, VerdictError: 409}
# Litestar's own messages name no next step.
_PLAINER = {
    "Not Found": "There is nothing at this address",
    "CSRF token verification failed": "This form is out of date. Reload its page, with cookies on, and send it again",
    "Request Entity Too Large": "That is too large to send. For a big file, use the verdict command",
}


def failure_response(request: AnyRequest, error: Exception) -> Response[Any]:
    status, message = explained(error)
    path = request.scope["path"]
    wants_page = path != "/graphql" or "text/html" in request.headers.get("accept", "")
    response: Response[Any]
    if path == "/graphql" and isinstance(error, StoreUnavailableError):
        # Checking the tenant met the outage before a resolver could. A script gets the same answer from both.
        errors = [{"message": message, "extensions": {"code": "STORE_UNAVAILABLE"}}]
        response = Response({"data": None, "errors": errors}, status_code=200)
    elif status == 401 and wants_page and not request.state.mount.is_vouched_for:
        query = request.scope["query_string"].decode("latin-1")
        response = sign_in_page(request, status, None, path + (f"?{query}" if query else ""))
    elif path.startswith(("/graphql", "/api/")):
        response = Response({"errors": [{"message": message}]}, status_code=status)
    else:
        response = PageContext(request).render("failure.html", status, status=status, message=message)
        # htmx may have asked for one part of a page, and this page has no such part.
        response.headers.update(
            {"hx-retarget": "#main", "hx-reselect": "#main", "hx-reswap": "outerHTML show:window:top"}
        )
    if status == 401:
        # The sign-in has ended, so the whole page is out of date.
        response.headers["hx-refresh"] = "true"
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def sign_in_page(request: AnyRequest, status: int, problem: str | None, back: str) -> Template:
    return PageContext(request).render("sign_in.html", status, problem=problem, back=back)


def explained(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException) and error.status_code < 500:
        return error.status_code, _PLAINER.get(error.detail, error.detail)
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, str(error)
    _log.error("A request failed", exc_info=error)
    return 500, "Something went wrong inside Verdict. The server's log has the cause"
