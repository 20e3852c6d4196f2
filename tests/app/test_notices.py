"""Which news becomes a notice, and its delivery. The events are made from one real incident."""

import asyncio
import json
from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.support.outage import start_and_break
from tests.support.records import TENANT
from tests.support.webhook import Webhook
from verdict.adapters.channels import channels_of
from verdict.app.notices import Notifier
from verdict.domain.drift.model import TrafficSegment
from verdict.domain.drift.policy import IncidentEvent
from verdict.domain.errors import InputError
from verdict.domain.ports.monitors import MonitorChanges
from verdict.domain.values import new_id, utc_now
from verdict.entrypoints.services import open_store


class Team:
    """A tenant with an alert that it has been told of, a webhook, and a clock."""

    def __init__(self, store, hook):
        self.store, self.hook, self.now = store, hook, utc_now()

    async def happens(self, kind, name, summary=None, **fields):
        repository = self.store.monitor_repository
        why = replace(self.alert.explanation, summary=summary or f"{name} moved.")
        state = "resolved" if kind == "resolved" else "open"
        fields = {"related": [], **fields}
        incident = replace(self.alert, incident_id=name, state=state, explanation=why, **fields)
        (monitor,) = await repository.monitors(TENANT)
        changes = MonitorChanges(events=[IncidentEvent(new_id(), kind, incident)])
        assert await repository.save(TENANT, replace(monitor, revision=monitor.revision + 1), changes)

    async def run(self, store=None):
        store = store or self.store
        notifier = Notifier(
            store.job_repository, store.monitors.reads, lambda each: channels_of(each, None), lambda: self.now
        )
        return await notifier.run(TENANT, with_findings=False, backing_off=True)

    async def told(self, **later):
        self.now += timedelta(**later)
        self.hook.posts.clear()
        self.step = await self.run()
        return self.hook.notices()

    async def failing(self):
        status = await self.store.scheduling.status(TENANT)
        return [(each.destination, each.waiting) for each in status.failing_destinations]


@pytest.fixture
async def team(store, monkeypatch):
    await start_and_break(store)
    with Webhook() as hook:
        monkeypatch.setenv("VERDICT_WEBHOOK_URL", hook.url)
        team = Team(store, hook)
        (team.alert,) = (await store.monitors.runner.run(TENANT)).incidents
        assert len(await team.told()) == 1
        yield team


def events(notices):
    return [(each["incident_id"], each["event"]) for each in notices]


async def test_a_story_is_one_notice_and_another_when_it_gets_much_worse(team):
    def related(summary):
        return replace(team.alert.cell, explanation=replace(team.alert.explanation, summary=summary))

    cause = "Release r2\nfirst appeared then."
    await team.happens("opened", "a", "Errors rose.")
    await team.happens("worsened", "a", f"Errors soared. {cause}", related=[related(f"Cost rose. {cause}")])
    (notice,) = await team.told()
    assert (notice["event"], notice["related"][0]["summary"]) == ("opened", "Cost rose.")
    assert notice["text"] == (
        "Monitor default: Errors soared. Release r2 first appeared then. Cost rose. "
        "/dashboard/monitor/incident?id=a"
    )
    await team.happens("worsened", "a")
    await team.happens("resolved", "a", resolution="recovered")
    worse, ended = await team.told()
    assert ("got much worse" in worse["text"], "as it recovered" in ended["text"]) == (True, True)
    assert len({notice["id"], worse["id"], ended["id"]}) == 3


async def test_a_muted_incident_is_silent_and_its_latest_news_follows_the_mute(team):
    until = team.now + timedelta(hours=2)
    for kind, name in (("worsened", "a"), ("worsened", "a"), ("worsened", "b"), ("resolved", "b")):
        await team.happens(kind, name, muted_until=until)
    await team.happens("opened", "c")
    assert events(await team.told()) == [("c", "opened")]
    assert await team.told(hours=1) == []
    assert events(await team.told(hours=1)) == [("a", "worsened"), ("b", "resolved")]
    assert await team.told(hours=1) == []


async def test_notes_go_in_one_digest_a_day_however_many_services_run(team, storage_url):
    await team.happens("opened", "first", severity="note")
    (digest,) = await team.told()
    assert (digest["kind"], digest["url"]) == ("digest", "/dashboard/monitor")
    for name in ("ended", "grew", *map(str, range(12))):
        await team.happens("opened", name, severity="note")
    await team.happens("opened", "muted", severity="note", muted_until=team.now + timedelta(7))
    await team.happens("resolved", "ended", severity="note")
    await team.happens("resolved", "first", severity="note")
    await team.happens("worsened", "grew")
    assert events(await team.told(hours=23)) == [("grew", "worsened")]

    team.now += timedelta(hours=1)
    stores = [open_store(storage_url) for _ in range(3)]
    await asyncio.gather(*map(team.run, stores))
    await asyncio.gather(*(each.close() for each in stores))
    _, digest = team.hook.notices()
    assert [each["incident_id"] for each in digest["notes"]] == ["ended", *map(str, range(12))]
    assert "ended moved. It has ended." in digest["text"] and "And 3 more." in digest["text"]
    assert await team.told(days=3) == []


async def test_a_digest_tells_every_metric_of_a_note(team):
    why = replace(team.alert.explanation, summary="Cost doubled.")
    await team.happens(
        "opened", "Latency", severity="note", related=[replace(team.alert.cell, explanation=why)]
    )
    (digest,) = await team.told()
    assert "Latency moved. Cost doubled." in digest["text"]


async def test_an_ending_says_which_part_of_the_traffic_recovered(team):
    why = replace(team.alert.explanation, kind="within", segment=TrafficSegment("tags.region", "eu"))
    team.alert = replace(team.alert, explanation=why)
    await team.happens("resolved", "a", resolution="recovered")
    (notice,) = await team.told()
    assert "“Provider errors” within region=eu is resolved" in notice["text"]


async def test_a_failing_destination_shows_until_it_recovers(team):
    team.hook.statuses = [500, 500]
    await team.happens("opened", "a")
    await team.happens("opened", "b")
    assert (await team.told(), len(team.hook.posts)) == ([], 1)
    assert (await team.told(seconds=10), team.hook.posts) == ([], [])
    assert (team.step.status, await team.failing()) == ("failed", [("webhook", 2)])
    assert "answered 500" in team.step.summary
    assert (await team.store.scheduling.status("another")).failing_destinations == []
    assert await team.told(seconds=20) == []
    # New news does not wait for the next retry.
    await team.happens("opened", "c")
    assert [each["incident_id"] for each in await team.told()] == ["a", "b", "c"]
    assert (team.step.status, await team.failing()) == ("done", [])


async def test_a_rejected_notice_delays_no_other_and_can_be_discarded(team):
    team.hook.statuses = [400, 400]
    await team.happens("opened", "a")
    await team.told()
    await team.happens("opened", "b")
    assert (events(await team.told()), await team.failing()) == ([("b", "opened")], [("webhook", 1)])
    notifier = team.store.notifier()
    with pytest.raises(InputError, match="These are: webhook"):
        await notifier.discard(TENANT, "slack")
    assert await notifier.discard(TENANT, "webhook") == 1
    assert (await team.told(hours=2), await team.failing()) == ([], [])


async def test_a_test_that_arrives_takes_the_waiting_notices_with_it(team):
    team.hook.statuses = [500, 500]
    await team.happens("opened", "a")
    await team.told()
    failed, sent = [(await team.store.notifier().test(TENANT))[0] for _ in range(2)]
    assert ("answered 500" in failed.last_error, bool(sent.delivered_at)) == (True, True)
    assert [each["kind"] for each in team.hook.notices()] == ["test", "drift"]
    assert await team.failing() == []


async def test_the_service_sends_a_test_that_was_asked_for_once(team):
    for _ in range(2):
        await team.store.notifier().test_or_ask(TENANT, from_here=False)
    assert [each["kind"] for each in await team.told()] == ["test"]
    assert await team.told() == []


def test_the_command_tests_each_destination(verdict_cli, sqlite_url, monkeypatch):
    command = "notices", "test", "--storage", sqlite_url
    assert "No destination is set here" in verdict_cli(*command, exit_code=2).stderr
    with Webhook() as hook, Webhook(404, refusal=b"no_service") as slack:
        monkeypatch.setenv("VERDICT_WEBHOOK_URL", hook.url)
        monkeypatch.setenv("VERDICT_SLACK_WEBHOOK_URL", slack.url)
        result = verdict_cli(*command, exit_code=1)
    assert (result.stdout, "404 (no_service)" in result.stderr) == ("webhook: delivered\n", True)
    assert "This is a test" in json.dumps(hook.taken())
    monkeypatch.setenv("VERDICT_PUBLIC_URL", "verdict.test")
    assert "VERDICT_PUBLIC_URL" in verdict_cli("service", "--storage", sqlite_url, exit_code=2).stderr
