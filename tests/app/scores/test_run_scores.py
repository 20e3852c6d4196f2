"""An agent run's feedback and outcomes, which are scores like any other."""

from datetime import timedelta

import pytest

from tests.support.records import START, TENANT, trace
from tests.support.runs import event, run, turn
from verdict.adapters.sql.scores import sums
from verdict.app.drift.compare import CompareRequest
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.drift.scores import MOST_RUN_SERIES
from verdict.domain.scores.score import Score
from verdict.domain.traces.model import AGENT_RUN_TAG

sqlite_only = pytest.mark.parametrize("storage_url", ["sqlite"], indirect=True)


def outcome(name, value):
    return event("outcome", name=name, value=value)


def runs(numbers, events, **fields):
    return [
        run(
            turn(*events(n)),
            run_id=f"r{n}",
            started_at=START + timedelta(minutes=10 * n),
            service_name="old" if n < 160 else "new",
            **fields,
        )
        for n in numbers
    ]


async def counts(store, *sides):
    cells = (await store.compare.run(TENANT, CompareRequest(*sides))).cells
    return {
        each.metric: (each.reference_hits, each.reference_n, each.current_hits, each.current_n)
        for each in cells
        if each.metric != "agent.tool_loop" and each.metric.startswith(("agent.", "score."))
    }


async def test_every_event_counts_in_the_metric_the_list_and_the_filter(store):
    def events(n):
        feedback = ("thumbs_down", n % 4 == 0), ("thumbs_up", True)
        said = [event("feedback", kind=kind, value=value) for kind, value in feedback]
        return *said, outcome("resolved", False), outcome("resolved", True)

    calls = [
        trace(n, started_at=START + timedelta(minutes=10 * n), tags={AGENT_RUN_TAG: f"r{n}"})
        for n in range(200)
    ]
    await store.ingest.store([*calls, *runs(range(200), events)], TENANT)

    assert await counts(store) == {
        "agent.outcome.resolved": (160, 320, 40, 80),
        "agent.negative_feedback": (40, 320, 10, 80),
    }
    assert {each.key: each.count for each in await store.scores.summaries(TENANT)} == {
        "feedback@run": 400,
        "resolved@run": 400,
    }
    assert await store.explore.count(TENANT, "score.feedback=thumbs_down") == 50


@pytest.mark.parametrize("defined_first", [True, False])
async def test_an_outcome_may_be_better_when_false(store, defined_first):
    stored = runs(range(200), lambda n: [outcome("escalated", n % (10 if n < 160 else 2) == 0)])
    await store.ingest.store([trace(0, tags={AGENT_RUN_TAG: "r0"}), *stored * (not defined_first)], TENANT)
    await store.scores.define(TENANT, "escalated", lower_is_better=True)
    await store.ingest.store(stored * defined_first, TENANT)

    (cell,) = (await store.compare.run(TENANT, CompareRequest())).changes
    assert (cell.metric, cell.direction, cell.severity) == ("agent.outcome.escalated", "worse", "alert")
    assert await store.explore.count(TENANT, "score.escalated=true") == 1


async def test_no_value_of_an_outcome_is_lost_for_its_kind(store):
    await store.ingest.store(
        runs(range(200), lambda n: [outcome("resolved", "pending"), outcome("resolved", n % 2 == 0)]), TENANT
    )
    assert await counts(store) == {
        "agent.outcome.resolved": (80, 160, 20, 40),
        "score.resolved.pending": (160, 160, 40, 40),
    }


async def test_a_run_without_calls_counts_once_and_on_its_own_side(store):
    scores = [Score("helpful", n % 2 == 0, run_id=f"r{n}", created_at=START) for n in range(200)]
    await store.ingest.store([*runs(range(200), lambda n: [outcome("resolved", True)]), *scores], TENANT)
    assert await counts(store, "service_name=old", "service_name=new") == {
        "agent.outcome.resolved": (160, 160, 40, 40),
        "score.helpful": (80, 160, 20, 40),
    }
    assert [each.count for each in await store.scores.summaries(TENANT, "service_name=new")] == [40, 40]
    assert [each.count for each in await store.scores.summaries(TENANT, "model=gpt-4o")] == [0, 0]
    worst = (await store.scores.history(TENANT, "helpful", "service_name=old")).examples
    assert worst[0].score.run_id == "r159"


@sqlite_only
async def test_of_very_many_names_the_commonest_are_tested(store):
    stored = runs(
        range(200), lambda n: [outcome(f"ticket {n}", True), *[outcome("resolved", True)] * (n > 99)]
    )
    await store.ingest.store(stored, TENANT)
    comparison = await store.compare.run(TENANT, CompareRequest())
    assert "agent.outcome.resolved" in {each.metric for each in comparison.cells}
    assert sum("ticket" in each.metric for each in comparison.untested) == MOST_RUN_SERIES - 1


@pytest.mark.parametrize("method", [{}, {"sequential_method": "quadratic_alpha_spending_v1"}])
async def test_a_monitor_sees_outcomes_fall_in_runs_that_are_analysed_late(store, method, monkeypatch):
    monkeypatch.setattr(sums, "_KEPT_SCORES", 20)
    await store.ingest.store(runs(range(1200), lambda n: [outcome("resolved", n % 10 != 0)]), TENANT)
    await store.monitors.policies.start(TENANT, MonitorSettings(**method))
    still_open = runs(range(1200, 1500), lambda n: [outcome("resolved", n % 3 == 0)], status="unknown")
    await store.ingest.store(still_open, TENANT)
    if not method:  # a monitor of cohorts reads each run only as it arrives
        assert (await store.monitors.runner.run(TENANT)).incidents == []

    await store.runs.analyse(TENANT)

    (incident,) = (await store.monitors.runner.run(TENANT)).incidents
    assert incident.cell.metric == "agent.outcome.resolved"
    assert incident.cell.current_value == pytest.approx(1 / 3, abs=0.05)
    assert incident.explanation.example_run_ids


async def test_a_runs_events_replace_no_score_of_a_source_with_a_like_name(store):
    sources = ["Verdict:Run", "verdict:runner"]
    await store.ingest.store([Score("safe", True, run_id="r0", source=each) for each in sources], TENANT)
    await store.ingest.store(runs([0], lambda n: [outcome("resolved", True)]), TENANT)
    assert {each.key: each.count for each in await store.scores.summaries(TENANT)} == {
        "safe": 2,
        "resolved@run": 1,
    }


@sqlite_only
async def test_a_defined_outcome_has_its_kind_and_is_listed_once(store):
    await store.ingest.store(runs([0], lambda n: [outcome("escalated", True)]), TENANT)
    assert (await store.scores.define(TENANT, "escalated", lower_is_better=True)).kind == "flag"
    (listed,) = await store.scores.summaries(TENANT)
    assert (listed.count, listed.lower_is_better) == (1, True)


@sqlite_only
@pytest.mark.parametrize("method", [{}, {"sequential_method": "quadratic_alpha_spending_v1"}])
async def test_a_running_monitor_follows_what_is_defined_later(store, method):
    await store.ingest.store(runs(range(600), lambda n: [outcome("escalated", n % 10 == 0)]), TENANT)
    await store.monitors.policies.start(TENANT, MonitorSettings(**method))
    await store.scores.define(TENANT, "escalated", lower_is_better=True)
    await store.ingest.store(runs(range(600, 800), lambda n: [outcome("escalated", n % 3 != 0)]), TENANT)

    (incident,) = (await store.monitors.runner.run(TENANT)).incidents
    assert (incident.metric, incident.severity) == ("agent.outcome.escalated", "alert")


async def test_a_deletion_counts_the_scores_of_the_turns_and_runs_that_go(store):
    turns = (
        turn(outcome("resolved", True), outcome("stars", 5), user_request_redacted=word)
        for word in ("one", "two")
    )
    await store.ingest.store([run(*turns)], TENANT)
    for word, runs_gone in ("one", 0), ("two", 1):
        deleted = await store.retention.delete(TENANT, word)
        assert (deleted.runs, deleted.scores) == (runs_gone, 2)
