"""A failure that is written for the user keeps its words and gets a code. Any other is logged and masked."""

import logging
from typing import Any

from graphql import GraphQLError

from verdict.domain.errors import MASKED, InputError, StoreUnavailableError, VerdictError
from verdict.domain.monitor.results import NotReadyError, PolicyConflictError
from verdict.domain.registry.errors import RegistryError

_log = logging.getLogger("verdict.graphql")


def formatted(error: GraphQLError) -> dict[str, Any]:
    code, cause = _code(error), error.original_error
    shown: dict[str, Any] = {**error.formatted, "extensions": {"code": code or "INTERNAL"}}
    if isinstance(cause, RecursionError) and not error.path:
        return shown | {"message": "This request is nested too deeply", "extensions": {"code": "BAD_REQUEST"}}
    if code is None:
        _log.error("A GraphQL request failed at %s", error.path, exc_info=cause or error)
        shown["message"] = MASKED
    return shown


def _code(error: GraphQLError) -> str | None:
    match cause := error.original_error:
        case RegistryError():
            return cause.code.upper()
        case NotReadyError():
            return cause.status.upper()
        case PolicyConflictError():
            return "POLICY_CONFLICT"
        case InputError():
            return "BAD_INPUT"
        case StoreUnavailableError():
            return "STORE_UNAVAILABLE"
        case VerdictError():
            return "FAILED"
        case None | GraphQLError() if not error.path:
            return str((error.extensions or {}).get("code", "BAD_REQUEST"))
    return None
