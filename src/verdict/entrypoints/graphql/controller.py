"""The /graphql route: requests by POST, and GraphiQL by GET."""

import base64
import hashlib
from typing import Annotated, Any

import msgspec
from litestar import MediaType, Response, get, post
from litestar.exceptions import HTTPException

from verdict.domain.errors import InputError
from verdict.entrypoints.auth import AnyRequest, is_at_this_machine
from verdict.entrypoints.gate import NEEDS

_CDN = "https://cdn.jsdelivr.net/npm"
STYLE = f"{_CDN}/graphiql@3.8.3/graphiql.min.css"
_STYLE_INTEGRITY = "sha384-Mq3vbRBY71jfjQAt/DcjxUIYY33ksal4cgdRt9U/hNPvHBCaT2JfJ/PTRiPKf0aM"
SCRIPTS = {
    f"{_CDN}/react@18.2.0/umd/react.production.min.js": (
        "sha384-tMH8h3BGESGckSAVGZ82T9n90ztNXxvdwvdM6UoR56cYcf+0iGXBliJ29D+wZ/x8"
    ),
    f"{_CDN}/react-dom@18.2.0/umd/react-dom.production.min.js": (
        "sha384-bm7MnzvK++ykSwVJ2tynSE5TRdN+xL418osEVF2DE/L/gfWHj91J2Sphe582B1Bh"
    ),
    f"{_CDN}/graphiql@3.8.3/graphiql.min.js": (
        "sha384-HbRVEFG0JGJZeAHCJ9Xm2+tpknBQ7QZmNlO/DgZtkZ0aJSypT96YYGRNod99l9Ie"
    ),
}
_START = """
const defaultQuery = `{
  traces(first: 5, filter: "provider_error=true") {
    totalCount
    nodes { traceId startedAt model error promptPreview }
  }
}`;
const fetcher = GraphiQL.createFetcher({ url: location.origin + location.pathname, enableIncrementalDelivery: false });
const root = ReactDOM.createRoot(document.getElementById("graphiql"));
root.render(React.createElement(GraphiQL, { fetcher, defaultQuery }));
"""
_START_HASH = base64.b64encode(hashlib.sha256(_START.encode()).digest()).decode()
_TAGS = "".join(
    f'<script crossorigin src="{url}" integrity="{sri}"></script>' for url, sri in SCRIPTS.items()
)

_PAGE = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>GraphQL · Verdict</title>
<link rel="icon" href="data:,">
<link crossorigin rel="stylesheet" href="{STYLE}" integrity="{_STYLE_INTEGRITY}">
<body style="margin: 0">
<div id="graphiql" style="height: 100vh">GraphiQL is loading from a CDN. Without it, POST JSON to this address.</div>
{_TAGS}<script>{_START}</script>
"""
_POLICY = (
    f"default-src 'none'; script-src 'sha256-{_START_HASH}' {' '.join(SCRIPTS)}; "
    f"style-src 'unsafe-inline' {STYLE}; font-src data:; img-src data:; connect-src 'self'; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'self'"
)


_USAGE = 'POST JSON such as {"query": "{ tenantId }"}, with the Content-Type application/json'


class _Body(msgspec.Struct, rename="camel"):
    query: Annotated[str, msgspec.Meta(min_length=1)]
    variables: dict[str, Any] | None = None
    operation_name: str | None = None


@post("/graphql", status_code=200, opt={NEEDS: "read"})
async def _answer(request: AnyRequest) -> Response[dict[str, Any]]:
    """Runs a GraphQL request. It needs no CSRF token: no other site can make a browser send JSON unasked."""
    if request.content_type[0] != MediaType.JSON:
        raise HTTPException(_USAGE, status_code=415)
    try:
        body = msgspec.json.decode(await request.body(), type=_Body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{error}. {_USAGE}") from None
    # Built on first use, so that the dashboard starts without it.
    from verdict.entrypoints.graphql.api import ApiContext
    from verdict.entrypoints.graphql.schema import execute

    settings = request.app.state.settings
    context = ApiContext(
        request.app.state.stores,
        request.state.caller,
        is_local=is_at_this_machine(request, settings),
        host_changes_clusters=bool(settings.operations_url),
    )
    return Response(await execute(context, body.query, body.variables, body.operation_name or None))


@get("/graphql")
async def _explorer(request: AnyRequest) -> Response[str]:
    if MediaType.HTML not in request.headers.get("accept", ""):
        raise HTTPException(_USAGE, status_code=405, headers={"allow": "POST"})
    headers = {"content-security-policy": _POLICY}
    return Response(_PAGE, media_type=MediaType.HTML, headers=headers)


HANDLERS = [_answer, _explorer]
