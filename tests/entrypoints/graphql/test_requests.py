import json
import re
from pathlib import Path

import pytest
from fastapi import FastAPI
from graphql import build_schema, find_breaking_changes, find_dangerous_changes, get_introspection_query
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from tests.release.changelog import unannounced
from tests.support.graphql import DOCS
from verdict.app.traces import Explore
from verdict.dashboard import create_app
from verdict.entrypoints.graphql.controller import SCRIPTS, STYLE
from verdict.entrypoints.graphql.schema import schema

CHANGE = "mutation { updateSchedule(intervalHours: 5) { scheduleIsSaved } }"
WIDE = "agentRuns(first: $n) { nodes { turns(first: $n) { nodes { turnId } } } }"
DOUBLING = " ".join(f"fragment F{n} on __Type {{ ofType {{ ...F{n + 1} }} ...F{n + 1} }}" for n in range(60))


def test_the_committed_schema_is_current():
    assert (DOCS / "schema.graphql").read_text() == f"{schema}\n", (
        "Run: python -m verdict.entrypoints.graphql.schema > docs/schema.graphql"
    )


@pytest.mark.parametrize(
    "released", sorted(Path(__file__).with_name("released").iterdir()), ids=lambda path: path.stem
)
def test_requests_written_for_a_release_still_work(released):
    before, now = build_schema(released.read_text()), build_schema(str(schema))
    defaults = [
        each.description.replace(" defaultValue", "")
        for each in find_dangerous_changes(before, now)
        if "DEFAULT_VALUE_CHANGE" in each.type.name
    ]
    assert [each.description for each in find_breaking_changes(before, now)] == []
    assert unannounced(defaults, released.stem) == []


async def test_the_manuals_examples_run(ask_demo):
    manual = (DOCS / "graphql.md").read_text()
    (posted,) = re.findall(r"^curl .* -d '(.*)'$", manual, re.MULTILINE)
    examples = [json.loads(posted)["query"], *re.findall(r"```graphql\n(.*?)```", manual, re.DOTALL)]
    assert len(examples) > 5
    variables = {}
    for example in examples:
        found = await ask_demo(example, **variables)
        assert found, example
        variables |= {name: found[name] for name in ("policyId", "jobId") if name in found}
    assert found["status"] == "DONE", "The last example waits for the judge"


@pytest.mark.parametrize(
    ("query", "refusal"),
    [
        ("{ traces {", "BAD_REQUEST: Syntax Error"),
        ("{ traces { nodes { modle } } }", "BAD_REQUEST: .*Did you mean 'model'"),
        ('{ agentRuns(filter: {since: "May"}) { totalCount } }', "BAD_REQUEST: .*is written like"),
        ('{ traces(filter: "latency_ms>slow") { totalCount } }', "BAD_INPUT: .*latency_ms"),
        ('{ agentRuns(filter: {finding: "x"}) { totalCount } }', "BAD_INPUT: A finding is one of"),
        ("subscription { tenantId }", "BAD_REQUEST: The subscription operation is not supported"),
        ("{ traces(first: 1001) { nodes { model } } }", "BAD_INPUT: A page holds 1 to 1000"),
        ("{ incidents(first: 1001) { totalCount } }", "BAD_INPUT: A page holds 1 to 1000"),
        ("{ clusterRegistry { events(first: 0) { totalCount } } }", "BAD_INPUT: A page holds 1 to 1000"),
        ('{ incidents(after: "-1") { totalCount } }', "BAD_INPUT: That page cursor"),
        ('{ clusterReport(versionId: "v") { clusters { kind } } }', "UNKNOWN_VERSION"),
        (
            '{ trace(traceId: "t") { agentRun {' + "children(first: 1) { nodes {" * 6 + "runId" + "}" * 15,
            "BAD_REQUEST: .*depth of 12",
        ),
        ("{" + " ".join(f"a{n}: tenantId" for n in range(51)) + "}", "BAD_REQUEST: 51 aliases"),
        ("{" + "tenantId " * 2001 + "}", "BAD_REQUEST: .*2000 tokens"),
        ("{a" * 600 + "}" * 600, "BAD_REQUEST: .*nested too deeply"),
        ("{ ... on FileInput { table { columns } } }", "BAD_REQUEST: Fragment cannot condition"),
        ("{ ...F } fragment F on Query { ...F }", "BAD_REQUEST: Cannot spread"),
        ("query ($n: Int = 400) {" + WIDE + "}", "TOO_COSTLY"),
        ("query ($n: Int = 400) { ... { ...F } } fragment F on Query {" + WIDE + "}", "TOO_COSTLY"),
        ("{" + " ".join(f"c{n}: comparison {{ status }}" for n in range(5)) + "}", "TOO_COSTLY"),
        ('{ __type(name: "Trace") { ...F0 } }' + DOUBLING, "TOO_COSTLY"),
    ],
    ids=lambda value: value[:30],
)
async def test_a_refusal_names_its_cause(ask_empty, query, refusal, caplog):
    assert re.match(refusal, await ask_empty.refusal(query))
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_cost_follows_the_variables_and_leaves_room_for_real_requests(ask_empty):
    assert await ask_empty("query ($n: Int) {" + WIDE + "}", n=100) == {"nodes": []}
    assert "TOO_COSTLY" in await ask_empty.refusal("query ($n: Int) {" + WIDE + "}", n=400.0)
    await ask_empty(
        "{ traces(first: 1000) { totalCount nodes { traceId model promptRedacted responseRedacted } } }"
    )
    assert await ask_empty(get_introspection_query())


async def test_an_internal_error_is_logged_and_masked(ask_empty, monkeypatch, caplog):
    monkeypatch.setattr(Explore, "rows", lambda *_: {}["a private detail"])
    answer = await ask_empty.answer('{ tenantId trace(traceId: "t") { model } }')
    (error,) = answer["errors"]
    assert (error["path"], error["extensions"], answer["data"]["tenantId"]) == (
        ["trace"],
        {"code": "INTERNAL"},
        "acme",
    )
    assert "private" not in str(answer) and "a private detail" in caplog.text


async def test_only_a_json_post_from_here_can_mutate(ask_empty):
    http, body = ask_empty.http, f'{{"query": "{CHANGE}"}}'
    attempts = [
        await http.get("/graphql", params={"query": CHANGE}),
        await http.get("/graphql", params={"query": CHANGE}, headers={"accept": "text/html"}),
        await http.post("/graphql", data={"query": CHANGE}),
        await http.post("/graphql", files={"operations": body}),
        await http.post("/graphql", content=body),
        await http.post("/graphql", content=body, headers={"content-type": "text/plain; application/json"}),
        await http.post("/graphql", json={"query": CHANGE}, headers={"origin": "http://elsewhere.test"}),
    ]
    assert [each.status_code for each in attempts] == [405, 200, 415, 415, 415, 415, 403]
    assert await ask_empty("{ serviceStatus { scheduleIsSaved } }") == {"scheduleIsSaved": False}
    assert await ask_empty(CHANGE) == {"scheduleIsSaved": True}


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xff",
        b'[{"query": "{ tenantId }"}]',
        b'{"query": ""}',
        b'{"query": "{ tenantId }", "operationName": "Other"}',
        b'{"query": "{ tenantId }", "variables": {"a": "\\ud800"}}',
        b'{"query": "{ tenantId }", "variables": {"a": ' + b"[" * 100_000,
    ],
    ids=lambda body: repr(body[-30:]),
)
async def test_a_malformed_body_is_the_senders_error(ask_empty, body):
    response = await ask_empty.http.post(
        "/graphql", content=body, headers={"content-type": "application/json"}
    )
    assert response.status_code == 400 and response.json()["errors"][0]["message"]


def test_there_is_no_websocket():
    with TestClient(create_app(storage="memory://")) as web, pytest.raises(WebSocketDisconnect):
        web.websocket_connect("/graphql", ["graphql-transport-ws"]).__enter__()


async def test_graphiql_runs_under_its_policy_and_a_prefix(browse, demo_url):
    from playwright.async_api import expect

    host = FastAPI()
    host.mount("/admin", create_app(storage=demo_url))
    browse.stand_in_for([STYLE, *SCRIPTS])
    page = await browse(host, "settings", prefix="/admin")
    await page.goto("../graphql")
    await page.get_by_role("button", name="Execute query").click()
    await expect(page.locator(".result-window")).to_contain_text("promptPreview")
    await page.get_by_role("button", name="Show Documentation Explorer").click()
    await expect(page.locator(".graphiql-doc-explorer")).to_contain_text("Mutation")
