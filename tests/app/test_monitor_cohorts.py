"""Monitors under quadratic_alpha_spending_v1."""

import asyncio
from datetime import timedelta

import pytest

from tests.support.clusters import fit_and_activate, keyed
from tests.support.records import START, TENANT, trace
from tests.support.runs import event, run, turn
from verdict.app.drift import cohorts, runner, sources
from verdict.domain.drift.policy import MonitorSettings, NotReadyError, PolicyConflictError
from verdict.domain.errors import InputError
from verdict.domain.scores.calibration import EvaluatorHealthRecord, HealthStatus
from verdict.domain.scores.model import DimensionScore, Judgment, JudgmentStatus
from verdict.domain.scores.planning import PipelineConfig, Sampling, in_uniform_sample
from verdict.domain.values import Verdict
from verdict.entrypoints.services import open_store

QUADRATIC = "quadratic_alpha_spending_v1"
JUDGE = "f" * 64
on_sqlite = pytest.mark.parametrize("storage_url", ["sqlite"], indirect=True)


@pytest.fixture
def monitors(store):
    return store.monitors


def calls(start, stop, failing=False, **fields):
    """One call in 25 fails, or else every second one."""
    release = {"release": "bad" if failing else "good"}
    return [
        trace(n, error="overloaded" if n % (2 if failing else 25) == 0 else None, tags=release, **fields)
        for n in range(start, stop)
    ]


def judged(traces, failing=False):
    def one(number, call):
        verdict = Verdict.FAIL if number % (2 if failing else 25) == 0 else Verdict.PASS
        identity = {"evaluator_fingerprint": JUDGE, "rubric_name": "tone", "expected_dimensions": ["polite"]}
        scores = [DimensionScore("polite", verdict)]
        return Judgment(trace_id=call.trace_id, tenant_id=TENANT, dimensions=scores, **identity)

    return [one(number, call) for number, call in enumerate(traces)]


async def start(monitors, **settings):
    preview = await monitors.policies.preview(
        TENANT, MonitorSettings(**{"prospective_target": 50, "sequential_method": QUADRATIC, **settings})
    )
    return await monitors.policies.activate(TENANT, preview.policy.policy_id)


async def test_an_incident_opens_once_is_explained_and_recovers(ingest, monitors):
    await ingest.store(calls(0, 250))
    assert (await start(monitors)).status == "insufficient"
    await ingest.store([*calls(250, 350), *calls(350, 570, failing=True)])
    alerting = await monitors.runner.run(TENANT)
    (incident,) = alerting.incidents
    assert (alerting.status, alerting.looks, alerting.filling) == ("alert", 6, 20)
    assert (incident.metric, incident.state, incident.look) == ("provider_error", "open", 3)
    assert incident.explanation.onset == START + timedelta(minutes=350)
    assert "Release bad first appeared then" in incident.explanation.summary
    assert alerting.comparison.cells[0].explanation == incident.explanation
    assert await monitors.runner.run(TENANT) == alerting

    await ingest.store(calls(570, 800))
    assert (await monitors.runner.run(TENANT)).status == "no_alert"
    (ended,) = (await monitors.reads.status(TENANT)).incidents
    assert (ended.incident_id, ended.resolution) == (incident.incident_id, "recovered")
    opened, resolved = await monitors.reads.events(TENANT)
    assert (opened.kind, resolved.kind) == ("opened", "resolved")
    assert await monitors.reads.events(TENANT, after=opened.position) == [resolved]
    series = await monitors.reads.series(TENANT, ended)
    assert [point.value for point in series if point.period.first == ended.explanation.onset] == [0.5]
    assert [look.number for look in await monitors.reads.looks(TENANT, ended.policy_id, 4, 2)] == [3, 2]
    assert await monitors.reads.monitors("another") == await monitors.reads.events("another") == []
    assert await monitors.reads.incident("another", ended.incident_id) is None


async def test_rival_runners_and_a_crash_leave_what_one_run_would(storage_url, ingest, monitors, monkeypatch):
    await ingest.store(calls(0, 250))
    await start(monitors, name="alone")
    await start(monitors, name="raced")
    await ingest.store([*calls(250, 350), *calls(350, 500, failing=True), *calls(500, 720)])
    await monitors.runner.run(TENANT, "alone")

    def crash(state):
        raise KeyError

    for module in (runner, cohorts):
        monkeypatch.setattr(module, "LOOKS_A_COMMIT", 2)
    with pytest.raises(KeyError):
        await monitors.runner.run(TENANT, "raced", crash)
    rivals = [open_store(storage_url) for _ in range(3)]
    await asyncio.gather(*(each.monitors.runner.run(TENANT, "raced") for each in rivals))
    for each in rivals:
        await each.close()

    async def outcome(name):
        status = await monitors.reads.status(TENANT, name)
        events = [each for each in await monitors.reads.events(TENANT) if each.incident.monitor == name]
        looks = await monitors.reads.looks(TENANT, status.policy_id)
        return (
            (status.comparison, status.cursor, [(look.period, look.status) for look in looks]),
            [(each.kind, each.incident.look, each.incident.explanation) for each in events],
        )

    alone = await outcome("alone")
    assert alone == await outcome("raced")
    assert len(alone[1]) == 2


async def test_no_trace_is_skipped_while_several_writers_commit(storage_url, ingest, monitors):
    await ingest.store(calls(0, 100))
    await start(monitors)

    async def write(first):
        store = open_store(storage_url)
        for at in range(first, first + 100, 10):
            await store.ingest.store(calls(at, at + 10))
        await store.close()

    writing = asyncio.gather(*map(write, (100, 200, 300)))
    while not writing.done():
        await monitors.runner.run(TENANT)
    await writing
    done = await monitors.runner.run(TENANT)
    assert (done.looks, done.filling) == (6, 0)


async def test_late_arrivals_join_the_open_cohort_and_the_baseline_outlives_pruning(store, ingest, monitors):
    await ingest.store(calls(100, 350))
    await start(monitors, where="request_model=gpt-4o")
    assert await store.retention.prune(TENANT, START + timedelta(days=1))
    await ingest.store([*calls(0, 20, True), *calls(400, 500, request_model="other"), *calls(500, 530, True)])
    monitor = await monitors.runner.run(TENANT)
    assert (monitor.status, monitor.looks, monitor.late_units) == ("alert", 1, 20)
    assert (monitor.incidents[0].cell.reference_hits, monitor.incidents[0].cell.reference_n) == (8, 200)
    assert monitor.incidents[0].explanation.summary.startswith("Provider errors rose from 4.0% to 50.0%")


@on_sqlite
async def test_accepting_a_change_resolves_it_and_watches_the_new_level(ingest, monitors):
    await ingest.store(calls(0, 250))
    first = await start(monitors)
    await ingest.store(calls(250, 450, failing=True))
    await monitors.runner.run(TENANT)
    accepted = await monitors.policies.accept(TENANT)
    assert accepted.reference_units == 160
    assert (await monitors.policies.accept(TENANT)).reference_units == 160
    await ingest.store(calls(450, 600, failing=True))
    assert (await monitors.runner.run(TENANT)).status == "no_alert"
    assert [each.resolution for each in await monitors.reads.incidents(TENANT)] == ["new_baseline"]
    with pytest.raises(InputError, match="retired"):
        await monitors.policies.activate(TENANT, first.policy_id)


async def test_activation_checks_the_expected_policy_and_the_tenant(ingest, monitors):
    await ingest.store(calls(0, 100))
    assert (await monitors.reads.status(TENANT)).status == "not_configured"
    one, two = [
        (await monitors.policies.preview(TENANT, MonitorSettings())).policy.policy_id for _ in range(2)
    ]
    assert (await monitors.reads.status(TENANT)).status == "candidate"
    with pytest.raises(InputError, match="no policy"):
        await monitors.policies.activate("another", one)
    active = await monitors.policies.activate(TENANT, one, "none")
    assert await monitors.policies.activate(TENANT, one, "none") == active
    with pytest.raises(PolicyConflictError):
        await monitors.policies.activate(TENANT, two, "none")
    await monitors.policies.activate(TENANT, two, one)
    assert [(await monitors.reads.preview(TENANT, each)).state for each in (one, two)] == [
        "retired",
        "active",
    ]
    await monitors.policies.stop(TENANT)
    assert await monitors.runner.run_all(TENANT) == []


@on_sqlite
async def test_explicit_windows_exclude_their_ends_and_an_empty_baseline_is_refused(ingest, monitors):
    await ingest.store(calls(0, 200))

    def windows(*minutes):
        names = "reference_start", "reference_end", "current_start", "current_end"
        edges = {name: START + timedelta(minutes=at) for name, at in zip(names, minutes, strict=True)}
        return {"window_mode": "explicit", **edges}

    comparison = (
        await monitors.policies.preview(TENANT, MonitorSettings(**windows(10, 90, 100, 150)))
    ).comparison
    assert (comparison.reference_traces, comparison.current_traces) == (80, 50)
    with pytest.raises(InputError, match="Each window"):
        MonitorSettings(**windows(10, 90, 80, 150))
    with pytest.raises(InputError, match="too small"):
        await start(monitors, **windows(-90, -10, 0, 150))


@on_sqlite
async def test_groups_alert_apart_and_a_new_one_makes_the_reference_stale(ingest, monitors):
    await ingest.store(
        [each for n in range(0, 400, 10) for each in calls(n, n + 10, request_model=f"m{n % 20}")]
    )
    await start(monitors, grouping_mode="provider_model", minimum_current=20)
    await ingest.store([*calls(400, 430, request_model="m0"), *calls(430, 450, request_model="new")])
    stale = await monitors.runner.run(TENANT)
    assert stale.status == "reference_stale"
    assert stale.reason.startswith("40.0% of the current calls are in 1 new group")
    assert stale.reason.endswith("verdict monitor accept")
    assert "openai/new" in {each.group_id for each in stale.comparison.untested}
    for n in (450, 500):
        await ingest.store(
            [*calls(n, n + 30, request_model="m0"), *calls(n + 30, n + 50, True, request_model="m10")]
        )
    (incident,) = (await monitors.runner.run(TENANT)).incidents
    assert (incident.group_id, incident.cell.current_n) == ("openai/m10", 40)


async def test_a_pinned_cluster_version_is_projected_before_any_look(store, ingest, monitors, monkeypatch):
    await ingest.store(keyed(n, ("billing", "refund")[n % 2]) for n in range(200))
    version = await fit_and_activate(store)
    active = await start(monitors, grouping_mode="cluster", prospective_target=80)
    assert active.policy.settings.cluster_registry_version_id == version
    await ingest.store(
        keyed(n, ("billing", "refund")[n % 2], error="x" * (n % 2) or None) for n in range(200, 280)
    )
    monkeypatch.setattr(sources, "PROJECTED_AT_ONCE", 50)
    pending = await monitors.runner.run(TENANT)
    assert (pending.status, pending.looks) == ("projection_pending", 0)
    (incident,) = (await monitors.runner.run(TENANT)).incidents
    assert incident.explanation.summary.startswith("Provider errors in refund rose")


async def test_a_cohort_waits_for_its_judgments_and_names_a_doubtful_judge(store, ingest, monitors):
    past, live = [trace(n) for n in range(200)], [trace(n) for n in range(200, 260)]
    await ingest.store([*past, *judged(past[:-3])])
    with pytest.raises(NotReadyError, match="3 sampled traces") as waiting:
        await start(monitors, evaluator_fingerprint="tone")
    assert (waiting.value.status, await monitors.reads.monitors(TENANT)) == ("evaluator_pending", [])
    await ingest.store(judged(past[-3:]))
    await start(monitors, evaluator_fingerprint="tone")

    await ingest.store([*live, *judged(live[:45], failing=True)])
    pending = await monitors.runner.run(TENANT)
    assert (pending.status, pending.waiting_for, pending.looks) == ("insufficient", "judgments", 0)
    assert await monitors.runner.awaited_trace_ids(TENANT, JUDGE) == [f"t{n}" for n in range(245, 260)]
    failed = {
        "status": JudgmentStatus.ERROR,
        "evaluator_fingerprint": JUDGE,
        "expected_dimensions": ["polite"],
    }
    await ingest.store(Judgment(trace_id=f"t{n}", tenant_id=TENANT, **failed) for n in range(245, 250))
    health = EvaluatorHealthRecord(evaluator_fingerprint=JUDGE, status=HealthStatus.DEGRADED)
    await store.score_repository.add_health(TENANT, health)
    monitor = await monitors.runner.run(TENANT)
    (incident,), (coverage,) = monitor.incidents, monitor.comparison.coverage
    assert (incident.metric, coverage.decided, coverage.errors) == ("judge.polite.pass", 45, 5)
    assert "The judge itself may have changed" in incident.explanation.summary


@on_sqlite
async def test_only_the_uniform_sample_is_awaited(store, ingest, monitors):
    traces = [trace(n) for n in range(400)]
    sample = [each for each in traces if in_uniform_sample(each.trace_id, 0.5)]
    async with store.database.write(TENANT) as tx:
        await tx.execute("INSERT INTO evaluator_samples VALUES (?, ?, ?)", TENANT, JUDGE, 0.5)
    await ingest.store([*traces[:300], *judged([each for each in sample if each in traces[:300]])])
    await start(monitors, evaluator_fingerprint=JUDGE, prospective_target=100)
    live = [each for each in sample if each in traces[300:]]
    await ingest.store([*traces[300:], *judged(live)])
    (coverage,) = (await monitors.runner.run(TENANT)).comparison.coverage
    assert (coverage.decided, coverage.missing) == (len(live), 100 - len(live))


async def test_only_what_the_evaluators_filter_matches_is_awaited(store, ingest, monitors):
    traces = [trace(n, service_name=("shop", "bank")[n % 2]) for n in range(400)]
    own = PipelineConfig(sampling=Sampling(where="service_name=shop"))
    await store.score_repository.keep_evaluator(TENANT, JUDGE, own)
    await ingest.store([*traces[:300], *judged(traces[:300:2])])
    await start(monitors, evaluator_fingerprint=JUDGE, prospective_target=100)
    await ingest.store([*traces[300:], *judged(traces[300:398:2])])
    assert await monitors.runner.awaited_trace_ids(TENANT, JUDGE) == ["t398"]
    await ingest.store(judged([traces[398]]))
    (coverage,) = (await monitors.runner.run(TENANT)).comparison.coverage
    assert coverage.decided == 50


@on_sqlite
@pytest.mark.parametrize("loss", ["changed", "deleted"])
async def test_losing_pending_evidence_needs_a_new_preview(store, ingest, monitors, loss):
    past = [trace(n) for n in range(100)]
    await ingest.store([*past, *judged(past)])
    await start(monitors, evaluator_fingerprint=JUDGE)
    await ingest.store(trace(n) for n in range(100, 160))
    await monitors.runner.run(TENANT)
    if loss == "changed":
        await ingest.store([trace(120, response_redacted="Something else")])
    else:
        await store.retention.prune(TENANT, START + timedelta(minutes=101))
    assert (await monitors.runner.run(TENANT)).status == "requires_rebootstrap"


async def test_runs_alone_are_watched_and_a_run_that_grows_counts_each_event_once(ingest, monitors):
    def agent(n, *errors):
        turns = (turn(event("tool_result", is_error=error)) for error in errors)
        return run(*turns, run_id=f"r{n}", started_at=START + timedelta(minutes=n))

    await ingest.store(agent(n, n % 20 == 0) for n in range(100))
    await start(monitors, prospective_target=40)
    await ingest.store(agent(n, n % 20 == 0) for n in range(100, 140))
    assert (await monitors.runner.run(TENANT)).status == "no_alert"
    await ingest.store(agent(n, n % 20 == 0, True) for n in range(100, 140))
    (incident,) = (await monitors.runner.run(TENANT)).incidents
    assert incident.metric == "agent.tool_error"
    assert (incident.cell.current_hits, incident.cell.current_n) == (40, 40)


@on_sqlite
async def test_a_change_that_began_before_activation_is_dated_where_it_began(ingest, monitors):
    await ingest.store([*calls(0, 220), *calls(220, 250, failing=True)])
    await start(monitors)
    await ingest.store(calls(250, 300, failing=True))
    (incident,) = (await monitors.runner.run(TENANT)).incidents
    assert incident.explanation.onset == START + timedelta(minutes=220)


@on_sqlite
async def test_a_filter_by_cluster_misses_no_trace_that_was_not_yet_assigned(store, ingest, monitors):
    await ingest.store(keyed(n, ("billing", "refund")[n % 2]) for n in range(100))
    await fit_and_activate(store)
    await start(monitors, where="cluster=refund")
    await ingest.store(keyed(n, ("billing", "refund")[n % 2]) for n in range(100, 120))
    assert (await monitors.runner.run(TENANT)).filling == 10
