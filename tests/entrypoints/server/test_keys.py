"""Keys, signing in, and the defences around them."""

import asyncio
import re
import shlex
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest
from fastapi import FastAPI

from tests.support.outage import start_and_break
from tests.support.records import TENANT, trace
from tests.support.servers import client, served
from verdict.app.keys import Keys
from verdict.dashboard import create_app
from verdict.domain.access import SIGN_IN_LIFETIME
from verdict.domain.errors import InputError
from verdict.domain.values import LOCAL_TENANT, utc_now
from verdict.entrypoints.auth import MAX_GUESSES, WINDOW_SECONDS, Throttle
from verdict.entrypoints.services import open_store

HTML = {"accept": "text/html"}
ROLE = {"query": "{ role tenantId }"}


@pytest.fixture
def login(monkeypatch):
    monkeypatch.setenv("VERDICT_USER", "ops")
    monkeypatch.setenv("VERDICT_PASS", "open: sésame")
    return {"user": "ops", "password": "open: sésame"}


@pytest.fixture
async def keys(sqlite_url):
    store = open_store(sqlite_url)
    yield store.keys
    await store.close()


async def status(web, path="/dashboard/explore", **options):
    return (await web.get(path, **options)).status_code


async def sign_in(web, **fields):
    return await web.post("/dashboard/sign-in", data=fields)


async def act(web, page, do, **fields):
    await web.get(f"/dashboard/{page}")
    return await web.post(
        f"/dashboard/{page}", data={"do": do, "_csrf_token": web.cookies["verdict_csrf"], **fields}
    )


def test_keys_on_the_command_line(verdict_cli, storage_url):
    at = "--storage", storage_url, "--tenant-id", TENANT
    made = verdict_cli.json("key", "create", "--role", "read", "--name", "Ada", *at)
    (listed,) = verdict_cli.json("key", "list", *at)["keys"]
    assert (listed["key_id"], listed["role"], listed["last_used_at"]) == (made["key_id"], "read", None)
    assert "key" not in listed
    assert verdict_cli.json("key", "list", *at[:2]) == {"keys": []}
    assert "no key with that ID" in verdict_cli("key", "revoke", made["key_id"], *at[:2], exit_code=2).stderr
    assert made["key"] not in verdict_cli("key", "revoke", made["key"], *at, exit_code=2).stderr
    revoked = [verdict_cli.json("key", "revoke", made["key_id"], *at)["revoked_at"] for _ in range(2)]
    assert revoked[0] and revoked[0] == revoked[1]
    assert [each["action"] for each in verdict_cli.json("audit", "--json", *at)["events"]] == [
        "revoke_key",
        "create_key",
    ]
    assert (
        "printable"
        in verdict_cli("key", "create", "--role", "read", "--name", "a\nb", *at, exit_code=2).stderr
    )


async def test_neither_a_key_nor_a_sign_in_is_stored(keys, tmp_path):
    made = await keys.create(TENANT, "admin")
    token = await keys.sign_in(await keys.holder(made.key), None)
    stored = b"".join(each.read_bytes() for each in Path(tmp_path).glob("verdict.db*"))
    assert made.key_id.encode() in stored
    assert made.key[-32:].encode() not in stored and token.encode() not in stored


async def test_last_use_is_kept_to_the_minute_and_sign_ins_expire(store):
    now = start = utc_now()
    keys = Keys(store.access_repository, store.audit, lambda: now)
    made = await keys.create(TENANT, "read")
    for seconds, noted in (0, 0), (30, 0), (61, 61):
        now = start + timedelta(seconds=seconds)
        key = await keys.holder(made.key)
        await keys.aclose()
        assert (await keys.of_tenant(TENANT))[0].last_used_at == start + timedelta(seconds=noted)
    token = await keys.sign_in(key, None)
    assert (await keys.signed_in(token, None)).key_id == made.key_id
    now += SIGN_IN_LIFETIME
    assert await keys.signed_in(token, None) is False


async def test_a_sign_in_holds_on_every_server_until_its_key_is_revoked(store, storage_url):
    async with (
        served("serve", "--storage", storage_url) as one,
        served("dashboard", "--storage", storage_url) as two,
    ):
        web = client(one)
        assert await status(web) == 200
        made = await store.keys.create(TENANT, "read", "Ada")
        asked = await web.get("/dashboard/explore?q=a%3Db", headers=HTML)
        back = re.search(r'name="back" value="(.*?)"', asked.text)[1]
        signed = await sign_in(web, key=f" {made.key}\n", back=back)
        assert (asked.status_code, signed.headers["location"]) == (401, "/dashboard/explore?q=a%3Db")
        assert {"HttpOnly", "SameSite=lax"} < set(signed.headers["set-cookie"].split("; "))
        elsewhere = client(two)
        elsewhere.cookies = web.cookies
        assert (await elsewhere.post("/graphql", json=ROLE)).json()["data"] == {
            "role": "READ",
            "tenantId": TENANT,
        }
        assert await status(web, "/metrics") == 401

        await store.keys.revoke(TENANT, made.key_id)
        # It was the last key, and a server that starts now is closed too.
        async with served("serve", "--storage", storage_url) as three:
            assert [await status(each) for each in (web, elsewhere, client(two), client(three))] == [401] * 4
            assert (await client(three).post("/v1/traces", json={})).status_code == 401


async def test_signing_out_ends_the_sign_in_and_not_only_its_cookie(keys, sqlite_url):
    made = await keys.create(TENANT, "read")
    async with served("serve", "--storage", sqlite_url) as app:
        web, copy = client(app), client(app)
        await sign_in(web, key=made.key)
        copy.cookies.update(web.cookies)
        assert "Sign out" in (await copy.get("/dashboard/explore")).text
        await web.post("/dashboard/sign-out")
        assert await status(copy) == 401


async def test_a_sign_in_leads_only_to_our_own_pages_and_takes_no_ingest_key(keys, sqlite_url):
    reader, sender = [(await keys.create(TENANT, role)).key for role in ("read", "ingest")]
    async with served("serve", "--storage", sqlite_url) as app:
        web = client(app)
        assert (await sign_in(web, key=sender)).status_code == 403 and "verdict_sign_in" not in web.cookies
        for back in (
            "//evil.test",
            "https://evil.test",
            "/\\evil.test",
            "/dashboard/../../x",
            "/dashboard?\r\nx: y",
        ):
            assert (await sign_in(web, key=reader, back=back)).headers["location"] == "/dashboard"
        behind_tls = client(app, origin="https://127.0.0.1:8000")
        assert "Secure" in (await sign_in(behind_tls, key=reader)).headers["set-cookie"]


async def test_the_login_works_beside_keys_until_its_password_changes(keys, sqlite_url, login, monkeypatch):
    async with served("serve", "--storage", sqlite_url) as app:
        web, basic = client(app), tuple(login.values())
        assert "Basic" in (await web.get("/dashboard", headers=HTML)).headers["www-authenticate"]
        assert (await web.post("/v1/traces", json={})).status_code == 401
        await keys.create(TENANT, "read")
        assert "Basic" not in (await web.get("/dashboard", headers=HTML)).headers["www-authenticate"]
        assert [await status(web, path, auth=basic) for path in ("/dashboard/explore", "/metrics")] == [
            200,
            401,
        ]
        await sign_in(web, **login)
        assert (await web.post("/graphql", json=ROLE)).json()["data"] == {
            "role": "ADMIN",
            "tenantId": LOCAL_TENANT,
        }
    for password in "another", "":
        monkeypatch.setenv("VERDICT_PASS", password)
        monkeypatch.setenv("VERDICT_USER", password and "ops")
        async with served("serve", "--storage", sqlite_url) as app:
            later = client(app)
            later.cookies = web.cookies
            assert await status(later) == 401


async def test_guessing_is_limited_and_locks_out_no_key(keys, sqlite_url, login):
    key = (await keys.create(TENANT, "admin")).key
    async with served("serve", "--storage", sqlite_url) as app:
        signed_in, stranger = client(app), client(app)
        await sign_in(signed_in, **login)
        assert {await status(client(app, "stale"), "/metrics") for _ in range(3 * MAX_GUESSES)} == {401}
        guesses = await asyncio.gather(
            *(status(stranger, auth=("ops", f"guess {n}")) for n in range(MAX_GUESSES)),
            *(status(client(app, f"guess {n}")) for n in range(MAX_GUESSES)),
        )
        assert sorted(guesses) == [401] * (MAX_GUESSES - 1) + [429] * (MAX_GUESSES + 1)
        refused = await sign_in(stranger, **login)
        assert refused.status_code == 429 and int(refused.headers["retry-after"]) <= WINDOW_SECONDS
        assert await status(stranger, auth=tuple(login.values())) == 429

        assert await status(signed_in) == await status(client(app, key), "/metrics") == 200
        assert await status(stranger, auth=("anyone", key)) == 200
        assert (await sign_in(stranger, key=key)).status_code == 303
        assert (await sign_in(client(app, address="192.0.2.7"), **login)).status_code == 303


def test_the_limit_passes_and_covers_an_ipv6_network():
    now = 0
    throttle = Throttle(lambda: now)
    for n in range(MAX_GUESSES):
        throttle.count(f"2001:db8::{n}", str(n))
    assert [throttle.wait(each) for each in ("2001:db8::ffff", "2001:db8:0:1::1")] == [WINDOW_SECONDS, 0]
    now = WINDOW_SECONDS
    assert throttle.wait("2001:db8::1") == 0


async def test_other_sites_and_host_names_are_refused(keys, sqlite_url):
    async with served("serve", "--storage", sqlite_url) as app:
        rebound = client(app, host="evil.test")
        assert await status(rebound) == await status(rebound, "/metrics") == 400
        assert (await rebound.post("/v1/traces", json={})).status_code == 400

        key = (await keys.create(TENANT, "admin")).key
        assert (await sign_in(client(app, origin="https://evil.test"), key=key)).status_code == 403
        web = client(app)
        await sign_in(web, key=key)
        assert (
            await web.post("/dashboard/settings/keys", data={"do": "create", "role": "read"})
        ).status_code == 403
        assert (await web.post("/v1/traces", json={})).status_code == 401
        assert await status(web, headers={"host": "evil.test"}) == 400
        web.headers["origin"] = "http://127.0.0.1:9000"
        assert (await act(web, "settings/keys", "create", role="read")).status_code == 403
        assert (await web.post("/graphql", json=ROLE)).status_code == 403
        assert len(await keys.of_tenant(TENANT)) == 1


@pytest.mark.parametrize("command", ["serve", "dashboard", "import receive-otlp"])
async def test_beyond_loopback_it_says_the_one_command_that_protects_it(
    verdict_cli, tmp_path, monkeypatch, command
):
    monkeypatch.setattr("verdict.entrypoints.serving.listen", lambda *_: pytest.fail("it listened"))
    asked = (
        *command.split(),
        "--host",
        "0.0.0.0",
        "--storage",
        str(tmp_path / "our store.db"),
        "--tenant-id",
        TENANT,
    )
    refusal = await asyncio.to_thread(verdict_cli, *asked, exit_code=2)
    made = await asyncio.to_thread(verdict_cli.json, *shlex.split(refusal.stderr.splitlines()[-1])[1:])
    assert made["tenant_id"] == TENANT
    path, body = ("/v1/traces", {}) if "otlp" in command else ("/graphql", ROLE)
    async with served(*asked) as app:
        answers = [
            await client(app, key, host="verdict.example.com").post(path, json=body)
            for key in (None, made["key"])
        ]
        assert [each.status_code for each in answers] == [401, 200]


async def test_a_key_opens_nothing_else_on_the_servers_machine(keys, sqlite_url):
    async with served("serve", "--storage", sqlite_url) as app:
        web = client(app, (await keys.create(TENANT, "admin")).key)
        answer = await web.post("/graphql", json={"query": 'mutation { openStore(storage: "other.db") }'})
        assert "your own machine" in answer.text


async def test_an_outage_admits_nobody_and_names_no_store(refusing_port):
    app = create_app(storage=f"postgresql://verdict@127.0.0.1:{refusing_port}/verdict")
    answer = await client(app).get("/dashboard/explore")
    assert answer.status_code == 503 and str(refusing_port) not in answer.text


async def test_the_first_key_of_an_open_server_signs_its_maker_in(sqlite_url):
    async with served("serve", "--storage", sqlite_url) as app:
        web = client(app)
        assert "admin key first" in (await act(web, "settings/keys", "create", role="ingest")).text
        refused = await web.post("/graphql", json={"query": "mutation { createKey(role: READ) { key } }"})
        assert "admin key first" in refused.json()["errors"][0]["message"]
        made = await act(web, "settings/keys", "create", role="admin", name="<b>Ada</b>")
        key = re.search(r"verdict_[0-9a-f]{64}", made.text)[0]
        assert [await status(each) for each in (web, client(app, key), client(app))] == [200, 200, 401]
        listed = (await web.get("/dashboard/settings/keys")).text
        assert "&lt;b&gt;Ada" in listed and "<b>" not in listed and key not in listed
        await act(web, "settings/keys", "revoke", key_id=re.search(r"revoke=(\w+)", listed)[1])
        assert await status(web) == 401


@pytest.mark.parametrize(
    ("state", "role", "expected"),
    [
        ({}, None, (200, 200, 400)),
        ({}, "read", (200, 403, 403)),
        ({"verdict_role": "admin"}, "read", (200, 200, 200)),
        ({"verdict_role": "read"}, None, (200, 403, 403)),
        *[
            ({"verdict_role": wrong}, "admin", (403, 403, 403))
            for wrong in (None, "", "Admin", "ingest", ["admin"])
        ],
    ],
)
async def test_a_host_names_the_role(keys, sqlite_url, state, role, expected):
    # The host's sign-in stays the only one, also once the store has keys.
    await keys.create(TENANT, "ingest")
    dashboard, host = create_app(storage=sqlite_url, tenant_id=TENANT, role=role), FastAPI()
    host.mount("/verdict", dashboard)
    web = client(lambda scope, *rest: host({**scope, "state": dict(state)}, *rest))
    changed = await web.post("/verdict/graphql", json={"query": "mutation { clearSchedule { saved } }"})
    pages = [await status(web, f"/verdict/dashboard/{page}") for page in ("explore", "settings/keys")]
    await dashboard.aclose()
    assert (pages[0], changed.status_code, pages[1]) == expected


def test_a_role_that_does_not_exist_is_refused():
    with pytest.raises(InputError, match="role"):
        create_app(storage="memory://", role="owner")


async def test_deletions_are_recorded_with_who_did_them_and_without_whose_they_were(store, storage_url):
    await store.ingest.store([trace(n, session_id=f"person-{n % 2}") for n in range(5)])
    admin = await store.keys.create(TENANT, "admin", "Ada")
    async with served("serve", "--storage", storage_url) as app:
        web = client(app, admin.key)
        for field in "previewErasure", "erase":
            chosen = "jobId" if field == "erase" else "previewId"
            query = f'mutation {{ {field}(where: "session_id=person-1") {{ {chosen} }} }}'
            answer = (await web.post("/graphql", json={"query": query})).json()["data"][field]
        waiting = f'{{ job(jobId: "{answer["jobId"]}", waitSeconds: 60) {{ status }} }}'
        assert "DONE" in (await web.post("/graphql", json={"query": waiting})).text
        await store.retention.delete_trace(TENANT, "t0")
        await store.retention.delete_trace(TENANT, "t0")
        await store.ingest.store([trace(9, started_at=trace().started_at.replace(year=2001))])
        await store.scheduling.update(TENANT, retention_days=7000)
        await store.scheduler(print).run_pass(TENANT, forced=True)
        page = (await web.get("/dashboard/settings/audit")).text

    pruned, deleted, erased, _ = await store.audit.events(TENANT, 10)
    assert (erased.actor, erased.action, erased.detail) == (f"Ada (key {admin.key_id})", "delete", "2 traces")
    assert deleted.actor.endswith("(system user)") and deleted.detail == "1 trace"
    assert pruned.actor == "the schedule" and pruned.detail.startswith("1 trace from before 20")
    assert "2 traces" in page and "person-1" not in page
    assert await store.audit.events("other", 10) == []


async def test_an_accepted_incident_is_recorded(store, storage_url):
    await start_and_break(store)
    (incident,) = (await store.monitors.runner.run(TENANT)).incidents
    admin = await store.keys.create(TENANT, "admin")
    async with served("serve", "--storage", storage_url) as app:
        query = f'mutation {{ acceptBaseline(incidentId: "{incident.incident_id}") {{ name }} }}'
        assert "errors" not in (await client(app, admin.key).post("/graphql", json={"query": query})).json()
    accepted = (await store.audit.events(TENANT, 1))[0]
    assert (accepted.actor, accepted.action) == (f"key {admin.key_id}", "accept")
    assert incident.incident_id in accepted.detail


def test_removing_a_dataset_is_recorded(verdict_cli, sqlite_url):
    at = "--storage", sqlite_url, "--tenant-id", TENANT
    verdict_cli("import", "file", "-", *at, input=msgspec.json.encode(trace(1)))
    verdict_cli("dataset", "add", "mine", *at)
    verdict_cli("dataset", "remove", "mine", *at)
    (removed,) = verdict_cli.json("audit", "--json", *at)["events"]
    assert (removed["action"], removed["detail"].split()[0]) == ("delete", "dataset")
