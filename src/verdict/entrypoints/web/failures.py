"""The one place where a failure becomes a response."""

import logging
from typing import Any

from litestar import Response
from litestar.exceptions import HTTPException

from verdict.domain.errors import InputError, StoreUnavailableError, VerdictError
from verdict.entrypoints.web.context import AnyRequest, PageContext

_log = logging.getLogger("verdict.dashboard")

# Litestar's own messages name no next step.
_PLAINER = {
    "Not Found": "There is nothing at this address",
    "CSRF token verification failed": "This form is out of date. Reload its page, with cookies on, and send it again",
    "Request Entity Too Large": "That is too large to send. For a big file, use the verdict command",
}


def failure_response(request: AnyRequest, error: Exception) -> Response[Any]:
    status, message = explained(error)
    response: Response[Any]
    if request.scope["path"] == "/graphql" and isinstance(error, StoreUnavailableError):
        # Checking the tenant met the outage before a resolver could. A script gets the same answer from both.
        errors = [{"message": message, "extensions": {"code": "STORE_UNAVAILABLE"}}]
        response = Response({"data": None, "errors": errors}, status_code=200)
    elif request.scope["path"].startswith(("/graphql", "/api/")):
        response = Response({"errors": [{"message": message}]}, status_code=status)
    else:
        # The failure may be that the visitor has no tenant, and this page reads no data.
        response = PageContext(request, tenant_id="").render(
            "failure.html", status, status=status, message=message
        )
        # htmx may have asked for one part of a page, and this page has no such part.
        response.headers.update(
            {"hx-retarget": "#main", "hx-reselect": "#main", "hx-reswap": "outerHTML show:window:top"}
        )
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def explained(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException) and error.status_code < 500:
        return error.status_code, _PLAINER.get(error.detail, error.detail)
    if isinstance(error, VerdictError):
        status = (
            400 if isinstance(error, InputError) else 503 if isinstance(error, StoreUnavailableError) else 409
        )
        return status, str(error)
    _log.error("A request failed", exc_info=error)
    return 500, "Something went wrong inside Verdict. The server's log has the cause"
