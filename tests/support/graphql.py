from contextlib import asynccontextmanager
from pathlib import Path

import httpx
from graphql import build_schema, get_named_type, is_leaf_type, is_required_argument, is_union_type

from tests.support.browser import local_dashboard
from tests.support.records import TENANT
from verdict.entrypoints.web.mounting import HOST_TENANT

DOCS = Path(__file__).parents[2] / "docs"
SCHEMA = build_schema((DOCS / "schema.graphql").read_text())


class Api:
    """Asks over HTTP, behind a host application that authorizes `tenant`."""

    def __init__(self, app, tenant):
        self.tenant = tenant

        async def host(scope, receive, send):
            await app({**scope, "state": {HOST_TENANT: self.tenant}}, receive, send)

        self.http = httpx.AsyncClient(transport=httpx.ASGITransport(host), base_url="http://127.0.0.1")

    async def answer(self, query, **variables):
        response = await self.http.post("/graphql", json={"query": query, "variables": variables})
        assert response.status_code == 200, response.text
        return response.json()

    async def __call__(self, query, **variables):
        """The value of the one field that was asked for, or else all of them."""
        answer = await self.answer(query, **variables)
        assert "errors" not in answer, answer["errors"]
        return next(iter(answer["data"].values())) if len(answer["data"]) == 1 else answer["data"]

    async def refusal(self, query, **variables):
        """The first error's code and message."""
        error = (await self.answer(query, **variables))["errors"][0]
        return f"{error['extensions']['code']}: {error['message']}"

    async def result(self, job, fields):
        ended = await self(
            "query ($id: String!) { job(jobId: $id, waitSeconds: 60) { status error result { "
            + fields
            + " } } }",
            id=job["jobId"],
        )
        assert ended["status"] == "DONE", ended
        return ended["result"]


@asynccontextmanager
async def asking(app, tenant=TENANT):
    """`app` is a dashboard, or the storage URL of a local one."""
    app = local_dashboard(app) if isinstance(app, str) else app
    try:
        yield Api(app, tenant)
    finally:
        await app.aclose()


def everything(kind, above=()):
    """A selection of every field that needs no argument. It goes round no circle, and skips repeats of `nodes`."""
    kind = get_named_type(kind)
    if is_leaf_type(kind):
        return ""
    if is_union_type(kind):
        return "{ " + " ".join(f"... on {each} {everything(each)}" for each in kind.types) + " }"
    if kind.name in ("Trace", "AgentRun") and not all(each.endswith("Connection") for each in above):
        return "{ startedAt }"
    fields = (
        f"{name} {everything(field.type, (*above, kind.name))}"
        for name, field in kind.fields.items()
        if name != "edges" and not any(map(is_required_argument, field.args.values()))
    )
    return "{ " + " ".join(fields) + " }"


def in_full(call):
    """`call` is a field of Query or Mutation, with its arguments."""
    name = call.partition("(")[0]
    root = next(each for each in (SCHEMA.query_type, SCHEMA.mutation_type) if name in each.fields)
    return f"{root.name.lower()} {{ {call} {everything(root.fields[name].type)} }}"
