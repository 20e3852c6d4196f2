"""Stored monitors on a normal range, followed as a person on call would."""

import asyncio
import math
import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.support.clusters import fit_and_activate
from tests.support.records import START, TENANT, trace
from tests.support.runs import event, run, turn
from verdict.app.drift import sources
from verdict.domain.drift import tags
from verdict.domain.drift.notices import drift_notice
from verdict.domain.drift.policy import MonitorSettings, PolicyConflictError
from verdict.domain.errors import InputError
from verdict.domain.scores.model import DimensionScore, Judgment
from verdict.domain.values import Verdict
from verdict.entrypoints.services import open_store

JUDGE = "f" * 64
REFUSAL = "I'm sorry, but I can't help with that."
on_sqlite = pytest.mark.parametrize("storage_url", ["sqlite"], indirect=True)


class Application:
    """Calm traffic, a call every `seconds`, and its monitor. The clock stands long after it unless it is `live`."""

    def __init__(self, store):
        self.store, self.random, self.number = store, random.Random(1), 0
        self.time, self.seconds, self.live = START - timedelta(days=20), 120, False
        self.policies, self.reads = store.monitors.policies, store.monitors.reads
        store.monitors.runner._watcher._clock = lambda: self.time + timedelta(days=0 if self.live else 9)

    def make(self, size, errors=0.008, refusals=0.02, slow=1, vary=lambda chance: {}, **fields):
        made = []
        for _ in range(size):
            own = {
                "errors": errors,
                "refusals": refusals,
                "slow": slow,
                **fields,
                **vary(self.random.random()),
            }
            failed, refused = (
                self.random.random() < own.pop("errors"),
                self.random.random() < own.pop("refusals"),
            )
            outcome = {
                "response_redacted": REFUSAL if refused else "Your parcel arrives on Monday, as you asked."
            }
            if failed:
                outcome = {"error": "overloaded", "response_redacted": None, "response_model": None}
            latency = own.pop("slow") * self.random.lognormvariate(math.log(900), 0.35)
            own = {"prompt_redacted": "Where is it?", "latency_ms": latency, **own, **outcome}
            made.append(trace(self.number, started_at=self.time, **own))
            self.number, self.time = self.number + 1, self.time + timedelta(seconds=self.seconds)
        return made

    async def send(self, size, **how):
        """Stores calls, and returns the monitor after a run, if there is one."""
        await self.store.ingest.store(self.make(size, **how))
        return next(iter(await self.store.monitors.runner.run_all(TENANT)), None)

    async def start(self, history=1000, vary=lambda chance: {}, **settings):
        await self.store.ingest.store(self.make(history, vary=vary))
        return await self.policies.start(TENANT, MonitorSettings(**settings))

    async def run(self):
        return await self.store.monitors.runner.run(TENANT)

    async def alerts(self):
        """The news that is sent at once."""
        events = await self.reads.events(TENANT)
        return [
            (each.kind, each.incident.cell.change[0]) for each in events if each.incident.severity == "alert"
        ]


@pytest.fixture
def app(store):
    return Application(store)


def regions(refusals=0.02):
    return lambda chance: (
        {"tags": {"region": "eu"}, "refusals": refusals} if chance < 0.3 else {"tags": {"region": "us"}}
    )


def release(share, **change):
    return lambda chance: (
        {"tags": {"release": "r42"}, **change} if chance < share else {"tags": {"release": "r41"}}
    )


async def test_an_outage_alerts_at_once_and_recovers(app):
    started = await app.start()
    assert started.status == "insufficient"
    assert sum("traffic stop" in each for each in started.blind_spots) == 1
    assert (await app.send(200)).status == "no_alert"
    began = app.time
    monitor = await app.send(15, errors=1)
    (incident,) = monitor.incidents
    assert (monitor.status, incident.severity, incident.explanation.onset) == ("alert", "alert", began)
    assert (incident.cell.current_hits, incident.cell.current_n) == (15, 15)
    assert await app.run() == monitor

    assert (await app.send(150)).status == "no_alert"
    (ended,) = await app.reads.incidents(TENANT)
    assert (ended.incident_id, ended.resolution, ended.cell.current_n) == (
        incident.incident_id,
        "recovered",
        15,
    )
    assert await app.alerts() == [("opened", "provider_error"), ("resolved", "provider_error")]
    assert await app.reads.monitors("another") == await app.reads.events("another") == []
    with pytest.raises(InputError, match="no incident"):
        await app.policies.accept("another", incident_id=incident.incident_id)


@pytest.mark.parametrize("history", [0, 400])
async def test_an_outage_is_seen_when_all_calls_share_a_few_minutes(app, history):
    app.seconds, app.live = 0.2, True
    await app.start(history)
    assert (await app.send(300)).status == "insufficient"
    (incident,) = (await app.send(40, errors=1)).incidents
    assert incident.cell.current_value > 0.9 > 0.05 > incident.cell.reference_value
    assert len(incident.explanation.example_trace_ids) == 5


@on_sqlite
async def test_failures_from_the_very_first_call_claim_no_earlier_rate(app):
    assert "No call has arrived yet" in (await app.start(0)).reason
    (incident,) = (await app.send(12, errors=1)).incidents
    assert incident.explanation.summary.startswith("Provider errors reached 100.0% of 12 calls since")


async def test_a_much_worse_incident_tells_again_and_keeps_its_onset(app):
    await app.start()
    (first,) = (await app.send(500, errors=0.15)).incidents
    (worse,) = (await app.send(100, errors=1)).incidents
    assert await app.alerts() == [("opened", "provider_error"), ("worsened", "provider_error")]
    assert (worse.incident_id, worse.explanation.onset) == (first.incident_id, first.explanation.onset)
    assert "It got much worse: 100.0% in the latest" in worse.explanation.summary


@on_sqlite
async def test_errors_of_one_customer_among_many_that_become_an_outage_are_told_as_everyones(app):
    def customers(errors=0.008):
        return lambda chance: (
            {"tags": {"customer": "big"}, "errors": errors}
            if chance < 0.2
            else {"tags": {"customer": f"c{chance:.2f}"}}
        )

    await app.start(vary=customers())
    (first,) = (await app.send(400, vary=customers(0.5))).incidents
    assert first.explanation.segment.value == "big"
    (worse,) = (await app.send(20, errors=1)).incidents
    assert (worse.explanation.segment, worse.explanation.onset) == (None, first.explanation.onset)
    assert [kind for kind, _ in await app.alerts()] == ["opened", "worsened"]


@on_sqlite
async def test_a_change_that_was_first_underrated_is_not_called_worse(app):
    app.seconds, app.random = 60, random.Random(5)
    await app.start(3000, vary=regions())
    await app.store.ingest.store(app.make(500, vary=regions()))
    (incident,) = (await app.send(700, vary=regions(0.3))).incidents
    assert (await app.alerts(), incident.explanation.lately) == ([("opened", "refusal_signature")], None)


async def test_headline_counts_chart_and_examples_describe_the_same_calls(app):
    await app.start(vary=regions())
    await app.send(200, vary=regions())
    (incident,) = (await app.send(500, vary=regions(0.35))).incidents
    cell, why = incident.cell, incident.explanation
    assert f"to {cell.current_hits / cell.current_n:.1%} since" in why.summary
    assert "within region=eu" in why.summary
    assert await app.alerts() == [("opened", "refusal_signature")]
    since = [each for each in await app.reads.series(TENANT, incident) if each.period.first >= why.onset]
    assert [sum(each.hits for each in since), sum(each.n for each in since)] == [
        cell.current_hits,
        cell.current_n,
    ]
    refused = f"{await app.reads.where(TENANT, incident)} refusal_signature=true started_at>={why.onset.isoformat()}"
    assert await app.store.explore.count(TENANT, refused) == cell.current_hits
    assert await app.store.explore.count(TENANT, f"{refused} trace_id={'|'.join(why.example_trace_ids)}") == 5


@on_sqlite
async def test_metrics_that_move_together_are_one_story_that_ends_with_a_rollback(app):
    await app.start(vary=release(0))
    (incident,) = (await app.send(300, vary=release(0.5, slow=3, refusals=0.4))).incidents
    assert sorted(cell.change[0] for cell in incident.cells) == ["latency_ms", "refusal_signature"]
    assert "Release r42 first appeared then" in incident.explanation.summary
    assert (await app.send(200, vary=release(0))).status == "no_alert"
    assert [kind for kind, _ in await app.alerts()] == ["opened", "resolved"]


@on_sqlite
async def test_a_slow_tail_and_a_shift_in_the_mix_are_described(app):
    def plans(free, slow_share=0):
        return lambda chance: {
            "tags": {"plan": "free" if chance < free else "paid"},
            "slow": 12 if app.random.random() < slow_share else 1,
        }

    app.seconds = 300
    await app.start(1200, vary=plans(0.1))
    await app.send(600, vary=plans(0.6))
    await app.send(300, vary=plans(0.6, 0.08))
    found = {each.severity: each for each in await app.reads.incidents(TENANT)}
    assert any(cell.explanation.summary.startswith("Latency above 2.") for cell in found["alert"].cells)
    assert "UTC, for plan=free" in found["note"].explanation.summary
    assert (await app.reads.series(TENANT, found["note"]))[-1].value > 0.3


async def test_good_news_is_one_note(app):
    await app.store.ingest.store(app.make(1000, errors=0.1, input_tokens=100))
    await app.start(0)
    monitor = await app.send(600, errors=0.005, slow=0.4, input_tokens=300)
    assert (monitor.status, monitor.alerts, await app.alerts()) == ("no_alert", 0, [])
    assert "latency_ms" in {cell.change[0] for each in monitor.incidents for cell in each.cells}


async def test_accepting_a_staged_rollout_leaves_the_rest_of_it_quiet(app):
    await app.start(vary=release(0))
    for size, share in ((300, 0.1), (300, 0.5), (150, 1)):
        monitor = await app.send(size, vary=release(share, slow=2))
    (change,) = (await app.policies.acceptance(TENANT)).changes
    assert "for release r42 and those after it" in change
    assert (await app.run()).incidents == monitor.incidents != []
    assert (await app.policies.accept(TENANT)).status == "no_alert"
    assert (await app.send(500, vary=release(1, slow=2))).incidents == []


async def test_accepting_a_few_calls_blinds_nothing(app):
    await app.start()
    await app.send(60, slow=3)
    await app.policies.accept(TENANT)
    assert [each.metric for each in (await app.send(600, slow=3, errors=0.12)).incidents] == [
        "provider_error"
    ]


@on_sqlite
@pytest.mark.parametrize("change", [{"errors": 1}, {"errors": 0.3}, {"slow": 3}])
async def test_an_accepted_change_that_ends_and_returns_alerts_again(app, change):
    await app.start()
    await app.send(200, **change)
    await app.policies.accept(TENANT)
    assert (await app.send(300)).status == "no_alert"
    assert (await app.send(150, **change)).status == "alert"
    assert [kind for kind, _ in await app.alerts()] == ["opened", "resolved", "opened"]


@on_sqlite
async def test_a_second_outage_in_one_incident_is_told_and_counted(app):
    await app.start()
    for size, errors in [(300, 0.15), (40, 1), (200, 0.15), (40, 1), (150, 0.2), (300, 0.008)]:
        await app.send(size, errors=errors)
    assert [kind for kind, _ in await app.alerts()] == ["opened", "worsened", "worsened", "resolved"]
    (incident,) = await app.reads.incidents(TENANT)
    assert incident.cell.current_n == pytest.approx(730, abs=50)


async def test_accepting_one_incident_leaves_another_open(app):
    await app.start()
    await app.send(300, slow=3)
    slow, failing = (await app.send(400, slow=3, errors=0.2)).incidents
    with pytest.raises(
        InputError, match=f"(?s)2 incidents are open.*{slow.incident_id}.*{failing.incident_id}"
    ):
        await app.policies.accept(TENANT)
    assert (await app.policies.acceptance(TENANT, incident_id=slow.incident_id)).still_open == [failing]
    await app.policies.accept(TENANT, incident_id=slow.incident_id)
    (still,) = (await app.send(300, slow=3, errors=0.2)).incidents
    assert still.incident_id == failing.incident_id
    with pytest.raises(InputError, match="already resolved"):
        await app.policies.accept(TENANT, incident_id=slow.incident_id)


@on_sqlite
async def test_the_tag_of_an_open_or_accepted_alert_is_watched_however_many_cells_there_are(app, monkeypatch):
    await app.start(vary=regions())
    await app.send(400, vary=regions(0.6))
    monkeypatch.setattr(tags, "MOST_CELLS", 100)
    monitor = await app.send(50, vary=regions(0.6))
    assert [each.scope and each.scope.value for each in monitor.checkpoint.state.changes] == ["eu"]
    await app.policies.accept(TENANT)
    assert (await app.send(400, vary=regions(0.6))).incidents == []
    assert await app.alerts() == [("opened", "refusal_signature"), ("resolved", "refusal_signature")]


def many_regions(refusals=0.02):
    """As `regions`, but the calls outside the EU have 70 regions."""
    return lambda chance: (
        regions(refusals)(0) if chance < 0.3 else {"tags": {"region": f"r{int(chance * 1e4) % 70}"}}
    )


@pytest.mark.parametrize("where", ["", "trace_id!=none"])
async def test_an_alert_goes_on_and_recovers_after_its_tag_has_grown_past_fifty_values(app, where):
    await app.start(vary=regions(), where=where)
    (opened,) = (await app.send(400, vary=regions(0.6))).incidents
    monitor = await app.send(400, vary=many_regions(0.6))
    (still,) = monitor.incidents
    assert [each.scope and each.scope.value for each in monitor.checkpoint.state.changes] == ["eu"]
    assert (still.incident_id, still.explanation.segment.value) == (opened.incident_id, "eu")
    assert any("each value of tags.region" in each for each in monitor.blind_spots)
    assert (await app.send(400, vary=many_regions())).incidents == []
    assert [each.resolution for each in await app.reads.incidents(TENANT)] == ["recovered"]


@on_sqlite
@pytest.mark.parametrize("ending", ["recovered", "new_baseline"])
async def test_an_alert_ends_once_although_its_tag_then_grows_past_fifty_values(app, ending):
    await app.start(vary=regions())
    await app.send(400, vary=regions(0.6))
    if ending == "new_baseline":
        await app.policies.accept(TENANT)
    assert (await app.send(400, vary=many_regions(0.02 if ending == "recovered" else 0.6))).incidents == []
    assert [each.resolution for each in await app.reads.incidents(TENANT)] == [ending]


@on_sqlite
async def test_an_alert_is_followed_after_its_group_has_ceased_to_be_among_the_busiest(app, monkeypatch):
    await app.start(vary=regions(), group_by="tags.region")
    (opened,) = (await app.send(400, vary=regions(0.6))).incidents
    monkeypatch.setattr(sources, "MAX_GROUPS", 1)
    (still,) = (await app.send(400, vary=regions(0.6))).incidents
    assert (still.incident_id, still.group_id) == (opened.incident_id, "eu")
    assert (await app.send(400, vary=regions())).incidents == []


async def test_new_settings_keep_what_was_accepted_and_what_is_open(app):
    first = await app.start()
    assert await app.policies.start(TENANT, MonitorSettings()) == first
    await app.send(300, slow=3)
    await app.policies.accept(TENANT)
    await app.start(0, prospective_target=100)
    (failing,) = (await app.send(400, slow=3, errors=0.2)).incidents
    (kept,) = (await app.start(0, p_threshold=0.01)).incidents
    assert (kept.incident_id, kept.metric) == (failing.incident_id, "provider_error")

    assert (await app.start(0, where="provider=openai")).incidents == []
    assert (await app.reads.incident(TENANT, kept.incident_id)).resolution == "settings_changed"
    assert [each.metric for each in (await app.send(400, slow=3, errors=0.2)).incidents] == ["provider_error"]


@on_sqlite
async def test_a_new_baseline_from_a_date_outlasts_new_settings(app):
    await app.start()
    since = app.time
    await app.send(400, slow=3)
    assert (await app.policies.accept(TENANT, since=since)).incidents == []
    assert (await app.start(0, p_threshold=0.1)).policy.settings.reference_start == since
    assert (await app.send(300, slow=3)).status == "no_alert"


@on_sqlite
async def test_a_new_baseline_from_the_date_of_the_old_one_starts_afresh_too(app):
    began = app.time
    await app.start(reference_start=began)
    await app.send(300, slow=3)
    assert (await app.policies.accept(TENANT, since=began)).incidents == []
    assert [each.resolution for each in await app.reads.incidents(TENANT)] == ["new_baseline"]


@pytest.mark.parametrize("afresh", [False, True])
async def test_an_acceptance_is_saved_only_together_with_its_audit_entry(app, afresh):
    async def rename(old, new):
        async with app.store.database.write(TENANT) as tx:
            await tx.execute(f"ALTER TABLE {old} RENAME TO {new}")

    await app.start(400)
    since = app.time if afresh else None
    (incident,) = (await app.send(20, errors=1)).incidents
    await rename("audit_events", "elsewhere")
    with pytest.raises(Exception, match="audit_events"):
        await app.policies.accept(TENANT, since=since)
    assert await app.reads.incidents(TENANT, state="open") == [incident]
    await rename("elsewhere", "audit_events")
    await app.policies.accept(TENANT, since=since)
    assert [each.action for each in await app.store.audit.events(TENANT, 10)] == ["accept"]


@on_sqlite
async def test_a_regression_that_began_before_the_start_is_not_learned_as_normal(app):
    await app.store.ingest.store(app.make(1000))
    began = app.time
    await app.store.ingest.store(app.make(150, slow=3))
    (incident,) = (await app.start(0)).incidents
    assert abs(incident.explanation.onset - began) < timedelta(minutes=10)


async def test_a_cluster_may_be_renamed_and_is_named_as_a_group(app):
    def intents(errors=0.008):
        tags = ({"verdict.intent_key": key} for key in ("billing", "shipping"))
        billing, shipping = ({"tags": each} for each in tags)
        return lambda chance: {**billing, "errors": errors} if chance < 0.5 else shipping

    app.time = START - timedelta(days=2)
    await app.store.ingest.store(app.make(600, vary=intents()))
    await fit_and_activate(app.store)
    await app.start(0, where="cluster=billing")
    await app.start(0, name="grouped", group_by="cluster")
    with pytest.raises(InputError, match="No cluster is named 'biling'"):
        await app.start(0, where="cluster=biling")
    names = await app.store.cluster_repository.names(TENANT)
    billing = next(key for key, name in names.items() if name == "billing")
    await app.store.clusters.lifecycle.rename(TENANT, "ada", billing, "Payments")
    assert (await app.send(300, vary=intents(0.5))).status == "alert"
    (grouped,) = (await app.reads.status(TENANT, "grouped")).incidents
    assert grouped.group_id == billing
    assert grouped.explanation.summary.startswith("Provider errors in Payments rose")


@on_sqlite
async def test_no_part_of_a_notice_has_a_clusters_default_name(app):
    def topics(errors=0.008):
        okapi = {"prompt_redacted": "zanzibar okapi diagnosis", "errors": errors}
        return lambda chance: okapi if chance < 0.4 else {}

    app.time = START - timedelta(days=2)
    await app.store.ingest.store(app.make(300, vary=topics()))
    await fit_and_activate(app.store, "semantic")
    await app.start(0, group_by="cluster")
    began = app.time
    await app.store.ingest.store(app.make(100, vary=topics(1)))
    # With no earlier call to count, the first sentence is kept in `movement` too.
    await app.store.retention.prune(TENANT, began)
    (incident,) = (await app.run()).incidents
    assert "okapi" in incident.explanation.movement
    for each in await app.reads.events(TENANT):
        assert "okapi" not in repr(drift_notice(TENANT, each, {}))


async def test_a_new_model_is_watched_from_its_first_calls(app):
    await app.start(group_by="provider_model")
    (incident,) = (await app.send(200, errors=0.5, request_model="gpt-5")).incidents
    assert (incident.severity, incident.group_id) == ("alert", "openai/gpt-5")


async def test_failed_calls_stay_with_their_model_whatever_it_is_called(app):
    def one_name(calls):
        return [
            replace(each, request_model="gpt-4o-mini" + "-2024-07-18" * (not each.error)) for each in calls
        ]

    await app.store.ingest.store(one_name(app.make(1000)))
    await app.start(0, grouping_mode="provider_model")
    await app.store.ingest.store(one_name(app.make(500, errors=0.15)))
    (incident,) = (await app.run()).incidents
    assert 0.1 < incident.cell.current_value < 0.2
    why = incident.explanation
    assert (why.kind, why.segment, why.coincided) == ("within", None, [])
    await app.store.ingest.store(one_name(app.make(600, errors=1)))
    (incident,) = (await app.run()).incidents
    assert "gpt-4o-mini" not in incident.explanation.summary


async def test_any_tag_may_be_the_group_and_erasure_reaches_its_value(app):
    def customers(errors=0.008):
        ada = {"tags": {"customer": "lovelace"}, "user_id_hash": "ada", "errors": errors}
        return lambda chance: ada if chance < 0.3 else {"tags": {"customer": "babbage"}}

    await app.start(vary=customers(), group_by="tags.customer")
    (incident,) = (await app.send(300, vary=customers(0.5))).incidents
    assert incident.group_id == "lovelace"
    assert "lovelace" in await stored_text(app.store)
    await app.store.retention.delete(TENANT, "user_id_hash=ada")
    assert "lovelace" not in await stored_text(app.store)
    await app.send(30, vary=lambda chance: customers()(1))
    assert "lovelace" not in await stored_text(app.store)


@on_sqlite
async def test_erasure_reaches_the_releases_before_an_accepted_one(app):
    await app.start(vary=lambda chance: {"tags": {"release": "for-lovelace"}, "user_id_hash": "ada"})
    await app.send(200, vary=release(1, slow=3))
    await app.policies.accept(TENANT)
    assert "lovelace" in await stored_text(app.store)
    await app.store.retention.delete(TENANT, "user_id_hash=ada")
    assert "lovelace" not in await stored_text(app.store)


async def stored_text(store):
    async with store.database.read() as tx:
        tables = "monitors", "monitor_policies", "monitor_incidents", "monitor_events", "monitor_looks"
        return str([tuple(row) for table in tables for row in await tx.fetch(f"SELECT * FROM {table}")])


async def test_a_backfill_opens_and_resolves_nothing(app):
    async def backfill(days, **how):
        now, app.time = app.time, app.time - timedelta(days)
        calls, app.time = app.make(500, **how), now
        await app.store.ingest.store(calls)
        return await app.run()

    app.seconds = 10
    await app.start()
    assert (await backfill(200, slow=2)).incidents == []
    app.time += timedelta(days=10)
    await app.send(100)
    await backfill(3, errors=1)
    assert await app.reads.events(TENANT) == []
    incidents = (await app.send(300, slow=2.2)).incidents
    assert (await backfill(200)).incidents == incidents != []


async def test_calls_that_come_late_count_at_their_own_time(app):
    await app.start()
    calls = app.make(30) + (late := app.make(12, errors=1)) + app.make(30)
    await app.store.ingest.store(each for each in calls if each not in late)
    assert (await app.run()).status == "no_alert"
    await app.store.ingest.store(late)
    assert (await app.run()).late_units == 12
    (incident,) = await app.reads.incidents(TENANT)
    assert incident.explanation.onset == late[0].started_at
    assert incident.opened_at <= late[-1].started_at


@on_sqlite
async def test_a_call_dated_in_the_future_moves_nothing(app):
    app.live = True
    await app.start()
    await app.store.ingest.store([trace(10**6, started_at=app.time + timedelta(hours=9))])
    assert (await app.send(10)).watched_through < app.time
    assert (await app.send(15, errors=1)).status == "alert"


@on_sqlite
@pytest.mark.parametrize("batch", [5, 30])
async def test_traffic_that_stops_is_an_alert_only_where_calls_arrive_live(app, batch):
    app.time = START - timedelta(days=5)  # A Thursday, after three weekdays.
    app.time -= timedelta(days=3)
    await app.start(2160)
    app.live = True
    for _ in range(4):
        calls, end = app.make(batch), app.time
        app.time -= timedelta(minutes=10)
        await app.run()
        app.time = end
        await app.store.ingest.store(calls)
        monitor = await app.run()
    assert any("arrive live" in each for each in monitor.blind_spots) == (batch == 30)
    app.time += timedelta(hours=6)
    stopped = (await app.run()).incidents
    assert [(each.metric, each.severity) for each in stopped] == [("traffic", "alert")] * (batch == 5)
    assert all([(await app.reads.series(TENANT, each))[-1].n == 0 for each in stopped])
    assert (await app.send(5)).incidents == []


@on_sqlite
async def test_light_traffic_is_watched_and_says_what_it_cannot_see(app):
    app.seconds = 7200
    monitor = await app.start(60)
    assert any("too few calls to judge" in each for each in monitor.blind_spots)
    assert "valid JSON" in " ".join(monitor.blind_spots)
    assert (await app.send(12, errors=1)).status == "alert"


async def test_judgments_count_however_late_they_come(app):
    def judged(calls, passing):
        identity = {"evaluator_fingerprint": JUDGE, "rubric_name": "tone", "expected_dimensions": ["polite"]}
        verdicts = (Verdict.PASS if app.random.random() < passing else Verdict.FAIL for _ in calls)
        return [
            Judgment(
                trace_id=call.trace_id,
                tenant_id=TENANT,
                dimensions=[DimensionScore("polite", each)],
                **identity,
            )
            for call, each in zip(calls, verdicts, strict=True)
        ]

    past, new = app.make(600), app.make(200)
    await app.store.ingest.store([*past, *judged(past, 0.9)])
    await app.start(0, evaluator_fingerprint="tone")
    await app.store.ingest.store(new)
    assert (await app.run()).status == "no_alert"
    assert new[1].trace_id in await app.store.monitors.runner.awaited_trace_ids(TENANT, JUDGE)
    await app.store.ingest.store(judged(new, 0.3))
    (incident,) = (await app.run()).incidents
    assert (incident.metric, incident.severity) == ("judge.polite.pass", "alert")


async def test_agent_runs_alone_are_watched(app):
    def agents(numbers, one_in):
        tools = ((turn(event("tool_result", is_error=n % one_in == 0)), n) for n in numbers)
        return [run(each, run_id=f"r{n}", started_at=START + timedelta(minutes=5 * n)) for each, n in tools]

    app.time = START + timedelta(days=2)
    await app.store.ingest.store(agents(range(200), 25))
    await app.start(0)
    await app.store.ingest.store(agents(range(200, 300), 2))
    (incident,) = (await app.run()).incidents
    assert (incident.metric, len(incident.explanation.example_run_ids)) == ("agent.tool_error", 5)


async def test_an_incident_is_muted_for_a_time(app):
    await app.start()
    (incident,) = (await app.send(15, errors=1)).incidents
    until = START + timedelta(days=10_000)
    await app.policies.mute(TENANT, incident.incident_id, until)
    monitor = await app.send(15, errors=1)
    assert (monitor.status, monitor.incidents[0].muted_until) == ("alert", until)
    assert (await app.policies.mute(TENANT, incident.incident_id, None)).muted_until is None
    with pytest.raises(InputError, match="in the future"):
        await app.policies.mute(TENANT, incident.incident_id, START - timedelta(days=10_000))


async def test_rivals_start_one_monitor_and_tell_each_thing_once_as_a_backtest_does(app, storage_url):
    await app.store.ingest.store(app.make(800))
    rivals = [open_store(storage_url) for _ in range(3)]
    starts = (each.monitors.policies.start(TENANT, MonitorSettings(), "none") for each in rivals)
    outcomes = await asyncio.gather(*starts, return_exceptions=True)
    assert sum(isinstance(each, PolicyConflictError) for each in outcomes) == 2
    await app.store.ingest.store(app.make(200) + app.make(200, slow=3) + app.make(400))
    await asyncio.gather(*(each.monitors.runner.run(TENANT) for each in rivals))
    for each in rivals:
        await each.close()
    assert await app.alerts() == [("opened", "latency_ms"), ("resolved", "latency_ms")]
    (live,), (look,) = (
        await app.reads.incidents(TENANT),
        await app.reads.looks(TENANT, (await app.run()).policy_id),
    )
    assert (look.traces, look.opened, look.resolved) == (800, 1, 1)
    (replayed,) = (await app.store.monitors.backtests.run(TENANT, MonitorSettings())).incidents
    assert (replayed.opened_at, replayed.explanation, replayed.cell) == (
        live.opened_at,
        live.explanation,
        live.cell,
    )


async def test_the_range_outlives_the_pruning_of_its_calls(app):
    await app.start()
    assert await app.store.retention.prune(TENANT, app.time)
    (incident,) = (await app.send(200, refusals=0.4)).incidents
    assert incident.cell.reference_n == 0
    assert incident.explanation.summary.startswith("Refusals rose from an expected ")


@pytest.mark.parametrize("ending", ["recovered", "new_baseline"])
async def test_a_monitor_stored_with_pooled_windows_follows_its_open_incident(app, ending):
    quadratic = "quadratic_alpha_spending_v1"
    await app.start(sequential_method=quadratic)
    (opened,) = (await app.send(200, slow=3)).incidents
    async with app.store.database.write(TENANT) as tx:
        await tx.execute(
            "UPDATE monitors SET monitor = REPLACE(monitor, ?, ?)", quadratic, "pooled_windows_v1"
        )
    if ending == "new_baseline":
        await app.policies.accept(TENANT)
    else:
        assert [each.incident_id for each in (await app.send(100, slow=3)).incidents] == [opened.incident_id]
    monitor = await app.send(200, slow=3 if ending == "new_baseline" else 1)
    assert (monitor.status, monitor.policy_id) == ("no_alert", opened.policy_id)
    assert [each.resolution for each in await app.reads.incidents(TENANT)] == [ending]
