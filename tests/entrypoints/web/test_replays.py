"""Replays on the dashboard: the price first, then the pairs."""

import asyncio
import html
import re

import pytest

from tests.support.forms import at_this_machine, hidden
from tests.support.providers import Answer, ProviderServer
from tests.support.replays import NEW, OLD, REFUSAL, asked, call
from verdict.domain.replay.model import ReplaySettings, Side
from verdict.domain.scores.planning import RunLimits
from verdict.domain.values import LOCAL_TENANT
from verdict.entrypoints.cli.running import with_services
from verdict.entrypoints.replays import replay_setup

DATASETS = "replay/datasets"


@pytest.fixture
def server(monkeypatch):
    with ProviderServer() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{running.url}/v1")
        yield running


@pytest.fixture
def web(sqlite_url, server):
    with_services(sqlite_url, lambda services: services.ingest.store(map(call, range(30))), create=True)
    with at_this_machine(sqlite_url) as visitor:
        yield visitor


def test_the_price_comes_first_and_then_the_worst_pairs(web, server):
    def model(request):
        refuses = request.body["model"] == NEW and asked(request).startswith("Question 2")
        return Answer(REFUSAL if refuses else "It is on the way. <script>alert(1)</script>")

    server.default = model
    assert "Preview exactly this" in web.post("replay", "run", 400, model=NEW).text
    preview = web.post("replay", "preview", model=NEW, base_url="http://127.0.0.1:1", target="os:system")
    assert "Estimate: 30 pairs, 60 model calls, about $" in preview.text
    assert not server.requests
    page = web.post("replay", "run", **hidden(preview)).text
    assert "<h2>Regression</h2>" in page
    assert "The candidate did worse in 11 of 30" in page
    assert all(each.startswith("2") for each in re.findall(r'<strong dir="auto">Question (\d+)', page)[:11])
    assert "<script>alert" not in page
    assert len(server.requests) == 60
    assert "regression" in web.get("replay").text
    assert page.count("See the call") == 20
    link = re.search(r'href="([^"]*metric=Refusals[^"#]*)#pairs">11 pairs', page)[1]
    differing = web.client.get(html.unescape(link))
    assert differing.text.count('<strong dir="auto">') == 11


def test_a_visitor_cannot_name_a_file_on_the_server(web, tmp_path):
    (tmp_path / "set.csv").write_text("prompt\nHello")
    refused = web.post("replay", "preview", 400, model=NEW, dataset=str(tmp_path / "set.csv"))
    assert "There is no dataset" in refused.text


def test_datasets_are_added_exported_and_removed(web):
    web.post(DATASETS, "add", name="mine", file=("set.csv", b"prompt\nWrite to ada@example.com"))
    web.post(DATASETS, "add", name="chosen", traces="t1, t2")
    assert "Write to <EMAIL>" in web.get(f"{DATASETS}/export", name="mine").text
    assert len(web.get(f"{DATASETS}/export", name="chosen").text.splitlines()) == 2
    assert "<th>mine</th>" not in web.post(DATASETS, "remove", dataset="mine").text


def test_a_probes_incident_is_shown_and_accepted(web, server, sqlite_url):
    web.post(DATASETS, "add", name="core")
    preview = web.post(DATASETS, "preview_probe", probe="core", dataset="core", model=OLD)
    web.post(DATASETS, "add_probe", **hidden(preview))

    async def run(services):
        (probe,) = (await services.scheduling.status(LOCAL_TENANT)).schedule.probes
        return await services.probes.run(LOCAL_TENANT, probe)

    with_services(sqlite_url, run)
    server.default = Answer(REFUSAL)
    (incident,) = with_services(sqlite_url, run).incidents
    said = "Refusals went from 0.0% to 100.0% on the same 30 questions"
    assert said in web.get("overview").text
    assert said in web.get("monitor", name="probe.core").text
    assert said in web.get("monitor/incident", id=incident.incident_id).text
    assert "accepted as normal" in web.post("monitor/incident", "accept", id=incident.incident_id).text
    assert with_services(sqlite_url, run).status == "no_alert"


async def test_a_cancelled_replay_keeps_what_it_paid_for(store, server):
    await store.ingest.store(map(call, range(20)))
    setup = replay_setup(ReplaySettings(Side(NEW), where="", limits=RunLimits(concurrency=4)))

    async def run(progress):
        return await store.replays.run(
            LOCAL_TENANT, setup, await store.replays.plan(LOCAL_TENANT, setup), progress
        )

    def stop_midway(state):
        if int(state.split()[0]) >= 10 and not task.cancelling():
            task.cancel()

    task = asyncio.create_task(run(stop_midway))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [each.status for each in await store.replays.recent(LOCAL_TENANT)] == ["interrupted"]
    assert 10 <= len(server.requests) < 40
    assert (await run(lambda state: None)).pairs == 20
    assert len(server.requests) == 40
