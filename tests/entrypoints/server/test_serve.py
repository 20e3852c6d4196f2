"""The server's schedule, its metrics, and how it stops."""

import asyncio
import re
import socket
from collections import Counter
from contextlib import asynccontextmanager
from unittest.mock import patch

import httpx
import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from tests.docs.pages import text_of
from tests.support.outage import calls, start_and_break
from tests.support.records import TENANT, trace
from tests.support.runs import run, turn
from tests.support.servers import client, serve_process, served
from tests.support.spools import line
from tests.support.webhook import Webhook
from verdict.app.scheduler import ScheduleSteps
from verdict.entrypoints.services import open_store

BATCH = {"X-Verdict-Batch-Id": "b1", "X-Verdict-Producer-Id": "p1"}


async def until(happened):
    async with asyncio.timeout(120):
        while not await happened():
            await asyncio.sleep(0.05)


async def has_run(store, tenant_id, step="retention"):
    return step in (await store.scheduling.status(tenant_id)).steps


@asynccontextmanager
async def running(work):
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_two_servers_run_each_step_and_send_each_notice_once(postgres_url):
    store = open_store(postgres_url)
    await start_and_break(store)
    keys = {tenant: (await store.keys.create(tenant, "admin")).key for tenant in (TENANT, "later")}
    with Webhook() as hook:
        flags = postgres_url, "--poll-seconds", "0.2"
        with (
            serve_process(*flags, VERDICT_WEBHOOK_URL=hook.url) as one,
            serve_process(*flags, VERDICT_WEBHOOK_URL=hook.url) as two,
        ):
            async with httpx.AsyncClient(trust_env=False, timeout=60) as web:
                await web.post(f"{one.url}/dashboard/sign-in", data={"key": keys[TENANT]})
                assert (await web.get(f"{two.url}/dashboard/explore")).status_code == 200
                # Both are running by now, and both find this tenant.
                headers = BATCH | {"authorization": f"Bearer {keys['later']}"}
                sent = await web.post(f"{two.url}/v1/ingest", content=line(trace(1)), headers=headers)
                assert sent.json()["accepted"] == 1
            await until(lambda: has_run(store, "later"))
            await until(lambda: has_run(store, TENANT))
            logs = []
            for server in one, two:
                while "later monitor done" not in (said := await asyncio.to_thread(server.stderr.readline)):
                    assert said
                    logs.append(said)
                server.terminate()
                logs += server.stderr.readlines()
                assert server.wait() == 0
    await store.close()
    once = Counter(re.findall(r"(\w+) (?:capture|analysis|evaluation|retention) ", "".join(logs)))
    assert once == {TENANT: 4, "later": 4}
    assert [each["metric"] for each in hook.notices()] == ["provider_error"]
    assert "Traceback" not in "".join(logs)


async def test_an_upload_in_flight_is_stored_and_answered_after_sigterm(sqlite_url):
    body = line(trace(1))
    head = "".join(f"{name}: {value}\r\n" for name, value in BATCH.items())
    head += f"Host: 127.0.0.1\r\nContent-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n"
    with serve_process(sqlite_url, "--tenant-id", TENANT) as server:
        address = "127.0.0.1", int(server.url.rpartition(":")[2])

        async def is_closed():
            with socket.socket() as probe:
                return probe.connect_ex(address)

        with socket.create_connection(address, timeout=60) as upload:
            upload.sendall(f"POST /v1/ingest HTTP/1.1\r\n{head}".encode())
            assert b"100 Continue" in upload.recv(100)
            server.terminate()
            await until(is_closed)
            upload.sendall(body)
            assert b'"accepted":1' in upload.makefile("rb").read()
        assert server.wait() == 0
    store = open_store(sqlite_url)
    assert (await store.explore.traces(TENANT, ["t1"]))[0].response_redacted == "Answer 1"
    await store.close()


async def test_a_tenant_that_fails_stops_no_other_and_is_tried_again(store, monkeypatch, caplog):
    await store.ingest.store([trace(1, tenant_id="broken")])
    change, broken = store.job_repository.change_schedule, {"broken"}

    async def failing(tenant_id, changed):
        if tenant_id in broken:
            raise RuntimeError("a damaged row")
        return await change(tenant_id, changed)

    monkeypatch.setattr(store.job_repository, "change_schedule", failing)
    async with running(store.scheduler(print).keep_all_running(0.02, lambda *_: None)):
        await store.ingest.store([run(turn())], "only-agents")
        await until(lambda: has_run(store, "only-agents"))
        assert not await has_run(store, "broken", "capture")
        broken.clear()
        await until(lambda: has_run(store, "broken"))
    assert "a damaged row" in caplog.text


async def test_slow_steps_of_many_tenants_hold_up_no_alert(store, monkeypatch):
    await store.ingest.store([trace(1, tenant_id=f"a{n}") for n in range(4)])
    await start_and_break(store)
    monkeypatch.setattr(store.runs, "analyse", lambda _: asyncio.Event().wait())
    alerted = asyncio.Event()
    async with running(store.scheduler(lambda _: alerted.set()).keep_all_running(0.05, lambda *_: None)):
        await asyncio.wait_for(alerted.wait(), 60)
    assert not await has_run(store, TENANT)


async def scrape(web):
    answer = await web.get("/metrics")
    families = list(text_string_to_metric_families(answer.raise_for_status().text))
    samples = [each for family in families for each in family.samples]
    values = {
        (
            each.name.removeprefix("verdict_"),
            *(v for k, v in sorted(each.labels.items()) if k != "tenant"),
        ): each.value
        for each in samples
    }
    return {each.labels["tenant"] for each in samples}, values


async def test_metrics_follow_one_tenant_from_ingest_to_a_failing_notice(
    store, storage_url, monkeypatch, refusing_port
):
    monkeypatch.setenv("VERDICT_WEBHOOK_URL", f"http://127.0.0.1:{refusing_port}/hook")
    await start_and_break(store)
    odd = 'a "b"\\'
    ours, theirs = [(await store.keys.create(tenant, "admin")).key for tenant in (TENANT, odd)]
    async with served("serve", "--storage", storage_url) as app:
        web = client(app, ours)
        batch = [line(replace(each, tenant_id="elsewhere")) for each in calls(700, 703, 3)]
        await web.post("/v1/ingest", content=b"".join(batch) + b"{}\n", headers=BATCH)
        await web.post("/v1/scores", json="no list")
        _, before = await scrape(web)
        await store.scheduler(print).run_pass(TENANT, forced=True)
        tenants, after = await scrape(web)
        others, seen = await scrape(client(app, theirs))
        names = set(re.findall(r"# TYPE (\w+)", (await web.get("/metrics")).text))

    assert (tenants, others) == ({TENANT}, {odd}) and not any(seen.values())
    expected = {
        ("ingest_records_total", "accepted", "spool"): (3, 3),
        ("ingest_records_total", "rejected", "spool"): (1, 1),
        ("ingest_refusals_total", "400"): (1, 1),
        ("monitor_backlog_records", "default"): (203, 0),
        ("open_incidents", "default", "alert"): (0, 1),
        ("notices_waiting",): (0, 1),
        ("destination_failing", "webhook"): (0, 1),
        ("step_failed", "notifications"): (None, 1),
    }
    assert {name: (before.get(name), after.get(name)) for name in expected} == expected
    look = ("monitors_last_look_timestamp_seconds",)
    assert look not in before and after[look] == after["step_last_run_timestamp_seconds", "monitor"]
    newest = after["monitor_watched_through_timestamp_seconds", "default"]
    assert newest == trace(702).started_at.timestamp()
    assert names <= set(re.findall(r"verdict_\w+", text_of("docs/deployment.md")))


@pytest.mark.parametrize(
    ("stopped_in", "taken_up"),
    [("analysis", ["analysis", "evaluation", "retention"]), ("evaluation", ["retention"])],
)
async def test_the_next_server_finishes_an_interval_and_spends_no_budget_twice(store, stopped_in, taken_up):
    begun, ran = asyncio.Event(), []

    async def endless(steps):
        begun.set()
        await asyncio.Event().wait()

    with patch.object(ScheduleSteps, stopped_in, endless):
        async with running(store.scheduler(print).keep_all_running(60, lambda *_: None, TENANT)):
            await begun.wait()
    judged = (await store.scheduling.status(TENANT)).steps.get("evaluation")
    assert (judged and judged.status) == ("failed" if stopped_in == "evaluation" else None)
    servers = [
        store.scheduler(print).keep_running(TENANT, 0.01, lambda name, _: ran.append(name)) for _ in range(2)
    ]
    async with running(servers[0]), running(servers[1]):
        await until(lambda: asyncio.sleep(0, "retention" in ran))
    assert [name for name in ran if name not in ("monitor", "notifications")] == taken_up
