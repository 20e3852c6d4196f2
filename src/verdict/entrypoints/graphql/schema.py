"""The schema, and how it reports failures. Run this module to print it, as docs/schema.graphql has it.

A failure that is written for the user keeps its words and gets a code. Any other is logged and masked.
"""

import logging
from typing import Any

import strawberry
from graphql import GraphQLError
from strawberry.schema.config import StrawberryConfig
from strawberry.schema.exceptions import CannotGetOperationTypeError, InvalidOperationTypeError
from strawberry.types.graphql import OperationType

from verdict.domain.access import ForbiddenError
from verdict.domain.clusters.model import ClusterError
from verdict.domain.drift.policy import NotReadyError, PolicyConflictError
from verdict.domain.errors import MASKED, InputError, StoreUnavailableError, VerdictError
from verdict.entrypoints.graphql import parts  # noqa: F401
from verdict.entrypoints.graphql.api import ApiContext, Mutation, Query, api
from verdict.entrypoints.graphql.limits import LIMITS
from verdict.entrypoints.graphql.mirror import read_path
from verdict.entrypoints.graphql.scalars import SCALARS

_log = logging.getLogger("verdict.graphql")


def _formatted(error: GraphQLError) -> dict[str, Any]:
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
        case ClusterError():
            return cause.code.upper()
        case NotReadyError():
            return cause.status.upper()
        case PolicyConflictError():
            return "POLICY_CONFLICT"
        case ForbiddenError():
            return "FORBIDDEN"
        case InputError():
            return "BAD_INPUT"
        case StoreUnavailableError():
            return "STORE_UNAVAILABLE"
        case VerdictError():
            return "FAILED"
        case None | GraphQLError() if not error.path:
            return str((error.extensions or {}).get("code", "BAD_REQUEST"))
    return None


class _Schema(strawberry.Schema):
    def process_errors(self, errors: object, execution_context: object = None) -> None:
        """Logs nothing, since Strawberry would log the users' mistakes too."""


_types = api.build()
schema = _Schema(
    _types[Query],
    _types[Mutation],
    extensions=LIMITS,
    config=StrawberryConfig(default_resolver=read_path, scalar_map=SCALARS),
)


async def execute(
    context: ApiContext, query: str, variables: dict[str, Any] | None, operation_name: str | None
) -> dict[str, Any]:
    allowed = set(OperationType) if context.may_change else {OperationType.QUERY, OperationType.SUBSCRIPTION}
    try:
        result = await schema.execute(query, variables, context, None, operation_name, allowed)
    except InvalidOperationTypeError:
        raise ForbiddenError(context.caller.role, "admin") from None
    except CannotGetOperationTypeError:
        raise InputError("The request has no query or mutation, or none with that operationName") from None
    errors = {"errors": list(map(_formatted, result.errors))} if result.errors else {}
    return {"data": result.data, **errors}


if __name__ == "__main__":
    print(schema)
