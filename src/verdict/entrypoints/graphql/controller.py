"""/graphql: requests by POST, and GraphiQL by GET."""

from typing import Annotated, Any

import msgspec
from litestar import MediaType, Response, get, post
from litestar.exceptions import HTTPException

from verdict.domain.errors import InputError
from verdict.entrypoints.graphql import graphiql
from verdict.entrypoints.web.visit import AnyRequest, Visit

_USAGE = 'POST JSON such as {"query": "{ tenantId }"}, with the Content-Type application/json'


class _Body(msgspec.Struct, rename="camel"):
    query: Annotated[str, msgspec.Meta(min_length=1)]
    variables: dict[str, Any] | None = None
    operation_name: str | None = None


@post("/graphql", status_code=200)
async def _answer(request: AnyRequest) -> Response[dict[str, Any]]:
    """No other site can make a browser send this content type unasked, so it needs no CSRF token."""
    if request.content_type[0] != MediaType.JSON:
        raise HTTPException(_USAGE, status_code=415)
    try:
        body = msgspec.json.decode(await request.body(), type=_Body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{error}. {_USAGE}") from None
    # Built on first use, so that the dashboard starts without it.
    from verdict.entrypoints.graphql.api import Context
    from verdict.entrypoints.graphql.schema import execute

    visit = Visit(request)
    context = Context(visit.workspace, registry_is_hosted=bool(visit.settings.operations_url))
    return Response(await execute(context, body.query, body.variables, body.operation_name or None))


@get("/graphql")
async def _explorer(request: AnyRequest) -> Response[str]:
    if MediaType.HTML not in request.headers.get("accept", ""):
        raise HTTPException(_USAGE, status_code=405, headers={"allow": "POST"})
    headers = {"content-security-policy": graphiql.POLICY}
    return Response(graphiql.PAGE, media_type=MediaType.HTML, headers=headers)


HANDLERS = [_answer, _explorer]
