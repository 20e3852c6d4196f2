"""The schema. `python -m verdict.entrypoints.graphql.schema` prints it, as docs/schema.graphql has it."""

from typing import Any

import strawberry
from strawberry.schema.config import StrawberryConfig
from strawberry.schema.exceptions import CannotGetOperationTypeError

from verdict.domain.errors import InputError
from verdict.entrypoints.graphql import parts  # noqa: F401 (importing them declares them)
from verdict.entrypoints.graphql.api import Context, Mutation, Query, api
from verdict.entrypoints.graphql.errors import formatted
from verdict.entrypoints.graphql.limits import LIMITS
from verdict.entrypoints.graphql.mirror import read_path
from verdict.entrypoints.graphql.scalars import SCALARS


class _Schema(strawberry.Schema):
    def process_errors(self, errors: object, execution_context: object = None) -> None:
        """Strawberry would log the users' mistakes too."""


_types = api.build()
schema = _Schema(
    _types[Query],
    _types[Mutation],
    extensions=LIMITS,
    config=StrawberryConfig(default_resolver=read_path, scalar_map=SCALARS),
)


async def execute(
    context: Context, query: str, variables: dict[str, Any] | None, operation_name: str | None
) -> dict[str, Any]:
    try:
        result = await schema.execute(query, variables, context, operation_name=operation_name)
    except CannotGetOperationTypeError:
        raise InputError("The request has no query or mutation, or none with that operationName") from None
    errors = {"errors": list(map(formatted, result.errors))} if result.errors else {}
    return {"data": result.data, **errors}


if __name__ == "__main__":
    print(schema)
