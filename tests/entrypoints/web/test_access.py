import pytest
from fastapi import FastAPI
from litestar import Litestar, asgi
from litestar.testing import TestClient as LitestarClient
from starlette.testclient import TestClient

from verdict.dashboard import create_app

QUERY = {"query": "{ __typename }"}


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
    monkeypatch.setattr("verdict.entrypoints.cli.hosting.listen", lambda *_: pytest.fail("it listened"))
    assert (
        "VERDICT_PASS"
        in verdict_cli("dashboard", "--host", "0.0.0.0", "--storage", sqlite_url, exit_code=2).stderr
    )


@pytest.mark.parametrize(
    "url", ["//evil.test", "/\\evil.test", "api", "/api?x=1", "/api#x", "https://a.test/"]
)
def test_operations_url_must_be_a_path(url):
    with pytest.raises(ValueError, match="operations_url"):
        create_app(storage="memory://", operations_url=url)


@pytest.mark.parametrize("prefix", ["/admin/verdict", "/dashboard"])
@pytest.mark.parametrize("framework", ["fastapi", "litestar"])
def test_links_keep_the_hosts_prefix(sqlite_url, framework, prefix):
    dashboard = create_app(storage=sqlite_url)
    if framework == "fastapi":
        host = FastAPI()
        host.mount(prefix, dashboard)
        web = TestClient(host)
    else:
        web = LitestarClient(
            Litestar([asgi(prefix, is_mount=True, copy_scope=True)(dashboard)], logging_config=None)
        )
    with web:
        assert f'href="{prefix}/dashboard/static/base.css"' in web.get(prefix).text
        assert web.get(f"{prefix}/dashboard/static/base.css").status_code == 200
        assert web.post(f"{prefix}/graphql", json=QUERY).json() == {"data": {"__typename": "Query"}}
