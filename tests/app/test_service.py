import asyncio
import json
from collections import Counter

import pytest

from tests.support.clusters import fit_and_activate
from tests.support.outage import calls, start_and_break
from tests.support.records import TENANT, trace
from tests.support.runs import event, run, turn
from tests.support.webhook import Webhook
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.errors import InputError
from verdict.domain.redaction import Redactor
from verdict.entrypoints.services import open_store


@pytest.fixture
async def broken(store):
    await start_and_break(store)


async def one_pass(store, forced=True, log=lambda text: None):
    return await store.using(redactor=Redactor()).scheduler(log).run_pass(TENANT, forced=forced)


async def test_an_incident_reaches_each_destination_once_with_no_schedule(store, broken, monkeypatch):
    logged = []
    with Webhook() as hook, Webhook() as slack:
        monkeypatch.setenv("VERDICT_WEBHOOK_URL", hook.url)
        monkeypatch.setenv("VERDICT_SLACK_WEBHOOK_URL", slack.url)
        results = [await one_pass(store, log=logged.append) for _ in range(2)]
    assert [each["notifications"].counts["delivered"] for each in results] == [3, 0]
    assert results[0]["capture"].status == "skipped"
    ((key, body, _),) = hook.posts
    notice = body["notification"]
    assert (body["source"], notice["kind"], notice["metric"], notice["id"]) == (
        "verdict",
        "drift",
        "provider_error",
        key,
    )
    assert logged == [notice["text"]] and "<!channel>" in notice["text"]
    assert "Question" not in json.dumps(body) and "Answer" not in json.dumps(body)
    assert "&lt;!channel&gt;" in slack.taken()[0]["text"]


async def test_the_service_starts_a_first_monitor_that_sees_an_outage_and_never_a_second(store, storage_url):
    stores = [open_store(storage_url) for _ in range(3)]
    passes = await asyncio.gather(*(one_pass(each, forced=False) for each in stores))
    await asyncio.gather(*(each.close() for each in stores))
    assert [each["monitor"].counts for each in passes] == [{"monitors": 1, "alerts": 0}] * 3

    logged = []
    await store.ingest.store(calls(1, 60, 100) + calls(60, 100, 1))
    await one_pass(store, forced=False, log=logged.append)
    assert ["Provider errors" in each for each in logged] == [True]

    await store.monitors.policies.stop(TENANT)
    assert (await one_pass(store))["monitor"].summary == "no monitor is active"


async def test_the_service_starts_no_monitor_beside_a_named_one_or_when_told_not_to(store):
    await store.scheduling.update(TENANT, run_monitor=False)
    await one_pass(store)
    await store.monitors.policies.start(TENANT, MonitorSettings(name="mine"))
    await store.scheduling.update(TENANT, run_monitor=True)
    await one_pass(store)
    assert [each.name for each in await store.monitors.reads.monitors(TENANT)] == ["mine"]


async def test_a_dead_webhook_loses_nothing(store, broken, monkeypatch, refusing_port):
    monkeypatch.setenv("VERDICT_WEBHOOK_URL", f"http://127.0.0.1:{refusing_port}/private-path")
    failed = (await one_pass(store))["notifications"]
    assert (failed.status, failed.counts["waiting"]) == ("failed", 1)
    assert "private-path" not in repr(await store.scheduling.status(TENANT))
    with Webhook(503) as hook:
        monkeypatch.setenv("VERDICT_WEBHOOK_URL", hook.url)
        assert (await one_pass(store))["notifications"].status == "failed"
        assert (await one_pass(store))["notifications"].counts == {"delivered": 1, "waiting": 0}
    assert [status for _, _, status in hook.posts] == [503, 200]
    assert len({key for key, _, _ in hook.posts}) == 1


async def test_a_rejected_notice_does_not_block_the_next(store, ingest, broken, monkeypatch):
    await ingest.store([run(turn(event("tool_result", "failed", is_error=True)))])
    with Webhook(400) as hook:
        monkeypatch.setenv("VERDICT_WEBHOOK_URL", hook.url)
        await one_pass(store)
        assert [body["notification"]["runs_by_finding"] for body in hook.taken()] == [{"tool_error": 1}]
        await one_pass(store)
    assert [body["notification"]["kind"] for body in hook.taken()] == ["finding", "drift"]


async def test_services_side_by_side_share_the_work(store, storage_url, broken, monkeypatch):
    stores = [open_store(storage_url) for _ in range(3)]
    with Webhook() as hook:
        monkeypatch.setenv("VERDICT_WEBHOOK_URL", hook.url)
        passes = await asyncio.gather(*(one_pass(each, forced=False) for each in stores))
    await asyncio.gather(*(each.close() for each in stores))
    assert sorted("capture" in each for each in passes) == [False, False, True]
    assert len(hook.posts) == 1


async def test_an_alert_does_not_wait_for_a_slow_step(store, monkeypatch):
    release, alerted, catch_up = asyncio.Event(), asyncio.Event(), store.runs.analyse
    begun, finished = asyncio.Event(), asyncio.Event()

    async def slow(tenant_id):
        begun.set()
        await release.wait()
        return await catch_up(tenant_id)

    monkeypatch.setattr(store.runs, "analyse", slow)
    await start_and_break(store)
    service = asyncio.create_task(
        store.scheduler(lambda text: alerted.set()).keep_running(
            TENANT, 0.01, lambda name, result: name == "retention" and finished.set()
        )
    )
    async with asyncio.timeout(60):
        await asyncio.gather(begun.wait(), alerted.wait())
        assert not finished.is_set()
        release.set()
        await finished.wait()
    service.cancel()
    await asyncio.wait([service])


async def test_a_failed_step_stops_no_other(store, ingest, tmp_path, monkeypatch):
    await ingest.store(
        [trace(started_at=trace().started_at.replace(year=2001)), run(turn(event("command", "failed")))]
    )
    monkeypatch.setenv("HOOK", "ftp://127.0.0.1/")
    scheduling = store.scheduling
    await scheduling.update(TENANT, claude_root=str(tmp_path / "gone"), webhook_variable="HOOK")
    await scheduling.update(TENANT, retention_days=7300)
    await one_pass(store)
    steps = (await scheduling.status(TENANT)).steps
    assert "No such folder" in steps["capture"].summary and "https" in steps["notifications"].summary
    assert (steps["retention"].counts["traces"], await store.explore.count(TENANT)) == (1, 0)
    with pytest.raises(InputError, match="not the URL"):
        await scheduling.update(TENANT, slack_variable="https://127.0.0.1/x")


def test_the_saved_schedule_rescans_and_judges(verdict_cli, sqlite_url, shared):
    storage = ("--storage", sqlite_url)
    assert {"capture", "analysis", "monitor", "notifications"} <= verdict_cli.json(
        "service", "--once", *storage
    ).keys()
    root = shared / "samples/claude-code/real/v1.0-inline-sidechains"
    verdict_cli("schedule", "set", "--claude-root", root, "--interval-hours", 6, *storage)
    verdict_cli("pipeline", "--judge-provider", "fake", "--schedule", *storage)
    assert verdict_cli.export("judgments", sqlite_url) == []
    first, second = (verdict_cli.json("service", "--once", *storage) for _ in range(2))
    assert first["capture"]["counts"]["stored"] > second["capture"]["counts"]["stored"] == 0
    assert first["evaluation"]["counts"]["judged"] == len(verdict_cli.export("judgments", sqlite_url)) > 0
    verdict_cli("schedule", "set", "--unset", "claude-root", *storage)
    schedule = verdict_cli.json("schedule", "show", *storage)["schedule"]
    assert (schedule["intervalHours"], schedule["claudeRoot"]) == (6, None)


def test_each_scheduled_judge_runs_with_its_own_settings(verdict_cli, storage_url, tmp_path):
    storage = "--storage", storage_url
    (table := tmp_path / "calls.csv").write_text(
        "timestamp,prompt,response\n" + "".join(f"2026-01-01T00:0{n}:00Z,Q{n},A{n}\n" for n in range(9))
    )
    verdict_cli("import", "file", table, *storage)

    def schedule(name, *flags, judge=("--judge-provider", "fake")):
        (path := tmp_path / f"{name}.toml").write_text(
            f'name = "{name}"\nversion = "1"\n[[dimensions]]\nname = "{name}"\ndescription = "Good."'
        )
        return verdict_cli("pipeline", *judge, "--rubric", path, "--schedule", *flags, *storage).stderr

    def judged():
        return Counter(each["rubric_name"] for each in verdict_cli.export("judgments", storage_url))

    schedule("keyless", judge=("--judge-provider", "anthropic", "--judge-model", "m"))
    schedule("tone")
    assert "Also scheduled, with its own budget: tone" in schedule("policy", "--limit", 2)
    assert "It replaces tone" in schedule("tone", "--limit", 3)
    step = json.loads(verdict_cli("service", "--once", *storage, exit_code=1).stdout)["evaluation"]
    assert (step["status"], step["counts"]["judged"], "needs a key" in step["summary"]) == ("failed", 5, True)
    assert judged() == {"tone": 3, "policy": 2}

    assert "Name one" in verdict_cli("schedule", "remove-judge", "fake", *storage, exit_code=2).stderr
    verdict_cli("schedule", "remove-judge", "keyless", *storage)
    verdict_cli("service", "--once", *storage)
    assert judged() == {"tone": 6, "policy": 4}
    verdict_cli("schedule", "set", "--unset", "pipeline", *storage)
    assert verdict_cli.json("service", "--once", *storage)["evaluation"]["status"] == "skipped"


@pytest.mark.parametrize("given_name", [None, "Clinic"])
async def test_a_notice_names_a_cluster_only_as_a_person_did(store, ingest, given_name):
    def traffic(numbers, error_every):
        prompts = "zanzibar okapi diagnosis", "where is my parcel delivery"
        return [
            trace(n, prompt_redacted=prompts[n % 2], error=None if n % error_every else "down")
            for n in numbers
        ]

    await ingest.store(traffic(range(500), 100))
    await fit_and_activate(store, "semantic")
    names = await store.cluster_repository.names(TENANT)
    (cluster_id,) = (key for key, name in names.items() if "okapi" in name)
    if given_name:
        await store.clusters.lifecycle.rename(TENANT, "ops", cluster_id, given_name)
    policies = store.monitors.policies
    await policies.activate(TENANT, (await policies.preview(TENANT, MonitorSettings())).policy.policy_id)
    await ingest.store(traffic(range(500, 700), 2))
    await one_pass(store)
    (delivery,) = (await store.scheduling.status(TENANT)).recent_notices
    assert (given_name or cluster_id) in delivery.notice.text
    assert "okapi" not in repr(delivery)
