"""Every route, form action and GraphQL field that the application has, tried by every kind of caller."""

import inspect
import re
import sqlite3
from collections import Counter
from contextlib import closing
from html import unescape
from urllib.parse import urlsplit

import pytest
from litestar import get, post

from tests.entrypoints.graphql.test_tenants import fill
from tests.support.graphql import SCHEMA, Api, in_full
from tests.support.records import TENANT, trace
from tests.support.servers import client, served
from tests.support.spools import line
from tests.support.telemetry import chat, request, span
from verdict.domain.access import ForbiddenError
from verdict.domain.values import LOCAL_TENANT
from verdict.entrypoints.services import open_store
from verdict.entrypoints.web import pages
from verdict.entrypoints.web.context import InjectedPage

PUBLIC = re.compile(r"/healthz|/readyz|/api/health|/dashboard/(sign-in|sign-out|static.*)")
FOR_SENDERS = re.compile(r"/v1/.*|/api/public/otel/.*")
# Opening the labelling page draws its sample.
ADMINS_READ = {
    "/dashboard/evaluate/label",
    "/dashboard/settings/keys",
    "/dashboard/settings/audit",
    "keys",
    "auditEvents",
}
# Only the first tenant's calls, runs and keys hold this.
OURS = re.compile(r"Answer \d|Our secret")

UPLOADS = {
    "ingest": {
        "content": line(trace(9000, response_redacted="Sent")),
        "headers": {"X-Verdict-Batch-Id": "b1", "X-Verdict-Producer-Id": "p1"},
    },
    "traces": {"json": request(span(1, chat("Hi", "Sent")))},
    "scores": {"json": [{"name": "helpful", "value": True, "trace_id": "t1"}]},
}


def routes(app):
    """(method, path, form action), from the application's own table of routes."""
    for route in app._app.routes:
        for method, (handler, _) in route.route_handler_map.items():
            if method != "OPTIONS":
                actions = (
                    inspect.getclosurevars(inspect.unwrap(handler.fn)).nonlocals if method == "POST" else {}
                )
                for action in [*actions.get("by_name", ()), "cancel"] if "by_name" in actions else [""]:
                    yield method, re.sub(r"\{.*?\}", "b1", route.path), action


def needed(method, path):
    if FOR_SENDERS.fullmatch(path):
        return "ingest"
    return (
        "read" if path == "/graphql" or (method in ("GET", "HEAD") and path not in ADMINS_READ) else "admin"
    )


async def send(web, method, path, action):
    if method != "POST":
        return await web.request(method, path)
    if path == "/graphql":
        return await web.post(path, json={"query": "{ traces { nodes { responsePreview } } }"})
    if FOR_SENDERS.fullmatch(path):
        return await web.post(path, **UPLOADS.get(path.rpartition("/")[2], {"json": {}}))
    token = web.cookies.get("verdict_csrf", "")
    return await web.post(path, data={"do": action, "_csrf_token": token, "days": "1", "role": "admin"})


async def crawl(web, each_route=4):
    """The pages that the dashboard links to, by address: a few of each route."""
    found, waiting, asked = {}, ["/dashboard/overview"], Counter()
    while waiting:
        address = waiting.pop(0)
        path, query = urlsplit(address)[2:4]
        shape = path, frozenset(re.findall(r"(\w+)=", query))
        if address not in found and asked[shape] < 1 and asked[path] < each_route and "/static/" not in path:
            asked.update([shape, path])
            found[address] = answer = await web.get(address, follow_redirects=True)
            waiting += map(unescape, re.findall(r'(?:href|hx-get)="(/dashboard[^"#]*)', answer.text))
    return found


def rows(url, tenant_id):
    """All that a tenant has stored, less the sums and times that reading refreshes."""
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
        tables = db.execute(
            "SELECT m.name FROM sqlite_master m, pragma_table_info(m.name) c "
            "WHERE m.type = 'table' AND c.name = 'tenant_id' AND m.name NOT LIKE '%rollup%'"
        ).fetchall()
        stored = {
            name: db.execute(f"SELECT * FROM {name} WHERE tenant_id = ?", [tenant_id]).fetchall()
            for (name,) in tables
        }
        keys = db.execute("SELECT key_id, revoked_at FROM api_keys WHERE tenant = ?", [tenant_id]).fetchall()
        return stored | {"api_keys": keys}


@pytest.fixture
async def team(sqlite_url, monkeypatch):
    """A server whose store has something of every kind, its callers' clients, and arguments that name it all."""
    monkeypatch.setattr("verdict.entrypoints.graphql.limits.MAX_COST", 10**12)
    store = open_store(sqlite_url)
    async with served("serve", "--storage", sqlite_url, "--workers", "0") as app:
        arguments = await fill(Api(app, TENANT), store.ingest, store)
        made = {
            role: await store.keys.create(TENANT, role, "Our secret") for role in ("ingest", "read", "admin")
        }
        made["revoked"] = await store.keys.create(TENANT, "admin")
        made["other"] = await store.keys.create("other", "admin")
        arguments |= dict.fromkeys(("previewHistories", "importHistories"), "folders: []")
        arguments["revokeKey"] = f'keyId: "{made["ingest"].key_id}"'
        callers = {"nobody": client(app), **{name: client(app, each.key) for name, each in made.items()}}
        # Each has a valid CSRF token, so that only the key decides.
        for web in callers.values():
            await web.get("/dashboard/sign-in")
        assert (await callers["revoked"].get("/metrics")).status_code == 200
        await store.keys.revoke(TENANT, made["revoked"].key_id)
        yield app, callers, arguments
    await store.close()


async def test_every_route_admits_only_the_roles_that_it_should(team, sqlite_url):
    app, callers, _ = team
    table = [each for each in routes(app) if not PUBLIC.fullmatch(each[1])]
    assert {("POST", "/dashboard/settings/retention", "erase"), ("GET", "/metrics", "")} < set(table)
    # These name real traces, runs and incidents.
    linked = await crawl(callers["admin"])
    table += [("GET", address, "") for address in linked]
    assert sum(bool(OURS.search(each.text)) for each in linked.values()) > 2
    before, wrong = rows(sqlite_url, TENANT), []

    for name in "nobody", "revoked", "read", "other", "ingest", "admin":
        for method, path, action in table:
            answer = await send(callers[name], method, path, action)
            may = name in ("admin", "other", needed(method, urlsplit(path).path))
            refusal = 401 if name in ("nobody", "revoked") else None if may else 403
            status = answer.status_code
            if status != refusal if refusal else status in (401, 403) or status >= 500:
                wrong.append(f"{name}: {method} {path} {action} gave {status}")
            if (refusal or name == "other") and OURS.search(answer.text):
                wrong.append(f"{name}: {method} {path} showed our data")
        # The last two may change something, and do.
        assert (rows(sqlite_url, TENANT) == before) == (name not in ("ingest", "admin")), name
    assert not wrong, "\n".join(wrong)
    assert rows(sqlite_url, "other")["service_states"], "the other tenant's key changed its own tenant"


async def test_every_graphql_field_admits_only_the_roles_that_it_should(team, sqlite_url):
    _, callers, arguments = team
    before, wrong = rows(sqlite_url, TENANT), []
    for name in "nobody", "revoked", "ingest", "read", "other", "admin":
        for field in [*SCHEMA.query_type.fields, *SCHEMA.mutation_type.fields]:
            query = in_full(f"{field}({arguments[field]})" if field in arguments else field)
            answer = await callers[name].post("/graphql", json={"query": query})
            codes = {each.get("extensions", {}).get("code") for each in answer.json().get("errors", ())}
            seen = answer.status_code if answer.status_code != 200 else 403 if "FORBIDDEN" in codes else 200
            for_admins = field in SCHEMA.mutation_type.fields or field in ADMINS_READ
            expected = {"nobody": 401, "revoked": 401, "ingest": 403, "read": 403 if for_admins else 200}
            if seen != expected.get(name, 200) or codes & {"BAD_REQUEST", "INTERNAL"}:
                wrong.append(f"{name}: {field} gave {seen} {codes}")
            if (seen != 200 or name == "other") and OURS.search(answer.text):
                wrong.append(f"{name}: {field} showed our data")
        assert (rows(sqlite_url, TENANT) == before) == (name != "admin"), name
    assert not wrong, "\n".join(wrong)


async def test_a_mutation_cannot_hide_behind_a_query(team):
    query = "query Look { tenantId } mutation Change { clearSchedule { saved } }"
    answers = [
        await team[1]["read"].post("/graphql", json={"query": query, "operationName": name})
        for name in ("Look", "Change")
    ]
    assert [each.status_code for each in answers] == [200, 403]


async def test_a_new_page_is_protected_without_saying_so(sqlite_url, monkeypatch):
    @get("/careless")
    async def writes_on_a_get(context: InjectedPage) -> str:
        await context.services.scheduling.update(context.tenant_id, interval_hours=2)
        return "changed"

    @post("/careless", status_code=200)
    async def takes_no_context() -> str:
        return "changed"

    known = pages.handlers()
    monkeypatch.setattr(pages, "handlers", lambda: [*known, writes_on_a_get, takes_no_context])
    async with served("serve", "--storage", sqlite_url) as app:
        keys = app._stores.home.keys
        for role, status in ("read", 403), ("admin", 200):
            web = client(app, (await keys.create(TENANT, role)).key)
            await web.get("/dashboard/sign-in")
            assert [
                (await send(web, each, "/dashboard/careless", "")).status_code for each in ("GET", "POST")
            ] == [status] * 2


async def test_the_use_cases_of_a_reader_refuse_every_change(store):
    await store.ingest.store([trace(1)])
    reader = store.read_only.using(model_path="elsewhere")
    for change in (
        lambda: reader.retention.delete(TENANT, "trace_id=t1"),
        lambda: reader.ingest.store([trace(2)]),
        lambda: reader.keys.create(TENANT, "admin"),
        lambda: reader.scheduling.clear(TENANT),
        lambda: reader.approvals.offer(TENANT, "prune", 1),
    ):
        with pytest.raises(ForbiddenError):
            await change()
    assert (await reader.reports.overview(TENANT, None)).stored_traces == 1


async def test_a_reader_sees_no_control_that_it_cannot_use(demo_url):
    async with served("serve", "--storage", demo_url) as app:
        keys = app._stores.home.keys
        reader = client(app, (await keys.create(LOCAL_TENANT, "read")).key)
        found = await crawl(reader, each_route=6)
        assert {urlsplit(each).path for each in found} > {
            "/dashboard/monitor/incident",
            "/dashboard/explore/trace",
        }
        assert {address: each.status_code for address, each in found.items() if each.status_code != 200} == {}
        # Also those that nothing links to.
        for method, path, _ in routes(app):
            if method == "GET" and path.startswith("/dashboard") and not PUBLIC.fullmatch(path):
                found[path] = await reader.get(path, follow_redirects=True)
        # A link that ends in an ellipsis leads to a form.
        controls = re.compile(
            r'<form method="post"[^>]*>|<button name="do"[^>]*>|<a class="button[^>]*>[^<]*…'
        )
        assert {
            address: seen for address, each in found.items() if (seen := controls.findall(each.text))
        } == {}
