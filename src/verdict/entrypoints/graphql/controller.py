"""The schema as a Litestar route."""

from collections.abc import Callable
from typing import Any

from litestar import Controller, Request
from strawberry.litestar import make_graphql_controller

from verdict.entrypoints.graphql.schema import schema
from verdict.entrypoints.workspace import Workspace


def graphql_controller(workspace_of: Callable[[Request[Any, Any, Any]], Workspace]) -> type[Controller]:
    async def context(request: Request[Any, Any, Any]) -> dict[str, Any]:
        return {"workspace": workspace_of(request)}

    return make_graphql_controller(schema, path="/graphql", context_getter=context, subscription_protocols=())
