import re
from contextlib import contextmanager
from html import unescape
from types import SimpleNamespace

import pytest
from fastapi import Depends, FastAPI
from litestar import Litestar, asgi
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from tests.support.forms import Visitor, export, hidden, upload
from verdict.dashboard import create_app
from verdict.domain.values import LOCAL_TENANT

QUERY = {"query": "{ __typename }"}
CALLS = "calls.csv", b"timestamp,prompt,response\n2026-12-01T09:00:00Z,Where is my parcel?,On its way\n"


def client(sqlite_url, **options):
    return TestClient(create_app(storage=sqlite_url, **options), base_url="http://127.0.0.1:8000")


def test_only_known_host_names_are_served(sqlite_url):
    with client(sqlite_url, allowed_hosts=["*.example.com"]) as web:
        hosts = ["localhost:8000", "[::1]:8000", "a.example.com", "a.example.com.evil.test", "evil.test"]
        assert [web.get("/api/health", headers={"host": h}).status_code for h in hosts] == [
            200,
            200,
            200,
            400,
            400,
        ]


def test_a_script_may_post_and_another_origin_may_not(sqlite_url):
    with client(sqlite_url) as web:
        assert web.post("/graphql", json=QUERY).status_code == 200
        assert (
            web.post("/graphql", json=QUERY, headers={"origin": "http://127.0.0.1:8000"}).status_code == 200
        )
        for origin in ("http://127.0.0.1:9000", "null"):
            assert web.post("/graphql", json=QUERY, headers={"origin": origin}).status_code == 403


def test_a_login_guards_everything_but_health(sqlite_url, monkeypatch):
    monkeypatch.setenv("VERDICT_USER", "ops")
    monkeypatch.setenv("VERDICT_PASS", "open sesame")
    with client(sqlite_url) as web:
        assert web.get("/api/health").json() == {"status": "ok", "storage": "sqlite", "configured": True}
        assert web.post("/graphql", json=QUERY).status_code == 401
        assert "Basic" in web.get("/dashboard", auth=("ops", "wrong")).headers["www-authenticate"]
        page = web.get("/dashboard", auth=("ops", "open sesame"))
        assert page.status_code == 200 and "default-src 'none'" in page.headers["content-security-policy"]


def test_serving_beyond_loopback_needs_a_login(verdict_cli, sqlite_url, monkeypatch):
    monkeypatch.setattr("verdict.entrypoints.serving.listen", lambda *_: pytest.fail("it listened"))
    assert (
        "VERDICT_PASS"
        in verdict_cli("dashboard", "--host", "0.0.0.0", "--storage", sqlite_url, exit_code=2).stderr
    )


@pytest.mark.parametrize(
    ("address", "allowed_hosts", "headers", "may_name_paths"),
    [
        ("127.0.0.1", "localhost", {}, True),
        ("0.0.0.0", "localhost", {}, False),
        ("127.0.0.1", "verdict.example.com", {}, False),
        ("127.0.0.1", "localhost", {"x-forwarded-for": "192.0.2.1"}, False),
        ("127.0.0.1", "localhost", {"x-forwarded-proto": "https"}, False),
        ("127.0.0.1", "localhost", {"origin": "http://localhost"}, True),
        (
            "127.0.0.1",
            "localhost",
            {"origin": "https://a.example.com", "sec-fetch-site": "same-origin"},
            False,
        ),
    ],
)
def test_a_served_dashboard_takes_paths_only_where_nobody_else_can_reach_it(
    verdict_cli, sqlite_url, tmp_path, monkeypatch, address, allowed_hosts, headers, may_name_paths
):
    """Nothing is bound: the command's application is called in process."""
    served = []
    listener = SimpleNamespace(getsockname=lambda: (address, 8000))
    monkeypatch.setattr("verdict.entrypoints.serving.listen", lambda *_: listener)
    monkeypatch.setattr("verdict.entrypoints.serving.serve", lambda app, _: served.append(app))
    for name, value in {"USER": "ops", "PASS": "open sesame", "ALLOWED_HOSTS": allowed_hosts}.items():
        monkeypatch.setenv(f"VERDICT_{name}", value)
    verdict_cli("dashboard", "--host", address, "--storage", sqlite_url)
    (path := tmp_path / CALLS[0]).write_bytes(CALLS[1])
    with TestClient(*served, base_url="http://localhost", headers=headers) as client:
        web = Visitor(client)
        web.get("settings", 401)
        client.auth = "ops", "open sesame"
        assert ('name="path"' in web.get("settings").text) == may_name_paths
        answer = web.post("settings", "preview_file", 200 if may_name_paths else 400, path=str(path))
        assert ("Where is my parcel?" if may_name_paths else "your own machine") in answer.text
        assert "Where is my parcel?" in web.post("settings", "preview_file", file=CALLS).text


@pytest.mark.parametrize(
    "url", ["//evil.test", "/\\evil.test", "api", "/api?x=1", "/api#x", "https://a.test/"]
)
def test_operations_url_must_be_a_path(url):
    with pytest.raises(ValueError, match="operations_url"):
        create_app(storage="memory://", operations_url=url)


def authorizing(app):
    """A host's middleware, which takes the tenant from a header."""

    async def authorize(scope, receive, send):
        if scope["type"] == "http":
            tenant = dict(scope["headers"])[b"x-tenant"].decode()
            scope.setdefault("state", {})["verdict_registry_tenant"] = tenant
        await app(scope, receive, send)

    return authorize


@pytest.mark.parametrize("prefix", ["/admin/verdict", "/dashboard"])
@pytest.mark.parametrize("framework", ["fastapi", "starlette", "litestar"])
def test_links_and_forms_keep_the_hosts_prefix_and_tenant(sqlite_url, framework, prefix):
    dashboard = create_app(storage=sqlite_url)
    if framework == "litestar":
        mount = asgi(prefix, is_mount=True, copy_scope=True)(dashboard)
        host = Litestar([mount], middleware=[authorizing], logging_config=None)
    else:
        host = {"fastapi": FastAPI, "starlette": Starlette}[framework](routes=[Mount(prefix, dashboard)])
        host.add_middleware(authorizing)
    with TestClient(host, headers={"x-tenant": "ours", "accept": "text/html, */*"}) as client:
        web = Visitor(client, prefix)
        assert "Welcome" in client.get(prefix).text
        done = web.post("settings", "import_file", **hidden(web.post("settings", "preview_file", file=CALLS)))
        listed = web.get("explore")
        assert "1 record imported" in done.text and "Where is my parcel?" in listed.text
        for address in set(re.findall(r'(?:href|src|action)="(/[^"]*)"', done.text + listed.text)):
            assert address.startswith(f"{prefix}/") and client.get(unescape(address)).status_code == 200, (
                address
            )
        assert client.post(f"{prefix}/graphql", json=QUERY).json() == {"data": {"__typename": "Query"}}
        client.headers["x-tenant"] = "theirs"
        assert "No traces yet" in web.get("explore").text
        client.portal.call(dashboard.aclose)


@contextmanager
def hosted(storage, state, host=None, **options):
    """A mounted dashboard, whose host adds `state` to each request."""
    dashboard, host = create_app(storage=storage, **options), host or FastAPI()
    host.mount("/verdict", dashboard)

    async def authorize(scope, receive, send):
        await host({**scope, "state": dict(state)}, receive, send)

    with TestClient(authorize) as client:
        yield Visitor(client, "/verdict")
        client.portal.call(dashboard.aclose)


def statuses(web):
    """Of a page, the downloads, a form and a GraphQL mutation."""
    client, token = web.client, {"_csrf_token": web.client.cookies.get("verdict_csrf", "")}
    answers = [client.get(f"/verdict/dashboard/{page}") for page in ("explore", "report/csv", "report/html")]
    answers += [
        client.post("/verdict/dashboard/settings/retention", data={"do": "preview", "days": "9", **token}),
        client.post("/verdict/graphql", json={"query": "mutation { previewPrune(days: 9) { traces } }"}),
    ]
    return {each.status_code for each in answers}


def test_a_visitor_without_a_tenant_is_refused(storage_url):
    name, state = "verdict_registry_tenant", {}
    with hosted(storage_url, state) as web:
        upload(web, export(2))
        assert statuses(web) == {200}
        for nobody in None, "", 0:
            state[name] = nobody
            assert statuses(web) == {403}
        state[name] = "acme"
        upload(web, export(1))
        assert statuses(web) == {200}
        state.clear()
        assert statuses(web) == {403}
        refusal = web.get("explore", 403).text
        assert "several tenants" in refusal and "Question" not in refusal
        web.get("static/base.css")
        assert web.client.get("/verdict/api/health").status_code == 200
    with hosted(storage_url, state, tenant_id=LOCAL_TENANT) as web:
        assert "Question 1" in web.get("explore").text
        state[name] = None
        assert statuses(web) == {403}


def test_a_sign_in_that_never_runs_lets_nobody_in(sqlite_url):
    state = {}
    with hosted(sqlite_url, state, FastAPI(dependencies=[Depends(lambda: None)]), tenant_id="acme") as web:
        assert "in middleware" in web.get("explore", 403).text
        state["verdict_registry_tenant"] = "acme"
        web.get("explore")


def test_an_outage_admits_nobody_and_keeps_its_graphql_code(refusing_port):
    with hosted(f"postgresql://verdict@127.0.0.1:{refusing_port}/verdict", {}) as web:
        web.get("evaluate/inspect", 503)
        answer = web.client.post("/verdict/graphql", json=QUERY)
        assert answer.status_code == 200
        assert answer.json()["errors"][0]["extensions"] == {"code": "STORE_UNAVAILABLE"}
