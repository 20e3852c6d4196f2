"""Scores in comparisons and monitors, early and late."""

from datetime import timedelta
from random import Random

import pytest

from tests.support.records import START, TENANT, trace
from verdict.app.drift.compare import CompareRequest
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.drift.scores import hits_filter
from verdict.domain.scores.score import Score
from verdict.domain.traces.model import SpanRecord

CALLS, CHANGE = 1500, 1200


def at(n):
    """A week for 1,000 calls."""
    return START + timedelta(minutes=10 * n)


def calls(numbers):
    return [
        trace(n, started_at=at(n), request_id=f"q{n}", tags={"release": "old" if n < CHANGE else "new"})
        for n in numbers
    ]


def regressions(comparison):
    return {cell.metric: cell for cell in comparison.cells if cell.severity == "alert"}


async def test_a_comparison_tests_every_score_the_right_way_up(store):
    random, scores = Random(1), []
    for n in range(CALLS):
        bad = random.random() < (0.1 if n < CHANGE else 0.45)
        values = {"helpful": not bad, "rating": random.choice((1, 2) if bad else (4, 5)), "toxic": bad}
        values |= {"steady": random.random(), "topic": "tax" if bad else "other"}
        scores += [Score(name, value, request_id=f"q{n}", created_at=at(n)) for name, value in values.items()]
    await store.ingest.store([*calls(range(CALLS)), *scores], TENANT)
    await store.scores.define(TENANT, "toxic", lower_is_better=True)

    comparison = await store.compare.run(TENANT, CompareRequest("release=old", "release=new"))

    worse = regressions(comparison)
    assert worse.keys() - {"score.rating.worst"} == {"score.helpful", "score.rating", "score.toxic"}
    assert {cell.metric: cell.severity for cell in comparison.cells}["score.topic.tax"] == "note"
    for cell in worse.values():
        behind = [f"release=new {hits_filter(cell.label, hits=hits)}" for hits in (True, False)]
        counts = [await store.explore.count(TENANT, query) for query in behind]
        assert counts == [cell.current_hits, CALLS - CHANGE - cell.current_hits]
    assert worse["score.helpful"].explanation.example_trace_ids


@pytest.mark.parametrize("storage_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(("complaints", "expected"), [(0.2, set()), (0.5, {"score.helpful"})])
async def test_complaints_that_come_sooner_are_no_regression_unless_there_are_more(
    store, complaints, expected
):
    random, scores = Random(2), []
    for n in range(CALLS):
        helpful = random.random() >= (0.2 if n < CHANGE else complaints)
        given = at(n) + timedelta(hours=random.uniform(0, 72 if helpful else 1))
        scores += [Score("helpful", helpful, f"t{n}", created_at=given)] * (given <= at(CALLS))
    await store.ingest.store([*calls(range(CALLS)), *scores], TENANT)

    (as_given,) = await store.scores.summaries(TENANT, "release=new")
    assert as_given.mean < 0.65
    assert regressions(await store.compare.run(TENANT, CompareRequest())).keys() == expected


async def test_a_monitor_sees_scores_that_come_after_it_has_looked_at_their_calls(store):
    random, monitors = Random(3), store.monitors

    def rated(numbers, share):
        return [Score("helpful", random.random() < share, f"t{n}") for n in numbers]

    await store.ingest.store([*calls(range(CHANGE)), *rated(range(CHANGE), 0.9)], TENANT)
    preview = await monitors.policies.preview(TENANT, MonitorSettings())
    await monitors.policies.activate(TENANT, preview.policy.policy_id)
    await store.ingest.store(calls(range(CHANGE, CALLS)), TENANT)
    await monitors.runner.run_all(TENANT)
    assert (await monitors.reads.monitors(TENANT))[0].incidents == []

    await store.ingest.store(rated(range(CHANGE, CALLS), 0.2), TENANT)
    await monitors.runner.run_all(TENANT)

    (incident,) = (await monitors.reads.monitors(TENANT))[0].incidents
    assert (incident.cell.metric, incident.severity) == ("score.helpful", "alert")
    assert abs(incident.explanation.onset - at(CHANGE)) < timedelta(hours=3)
    assert incident.explanation.example_trace_ids


@pytest.mark.parametrize("storage_url", ["sqlite"], indirect=True)
async def test_fives_that_become_fours_are_a_regression(store):
    random = Random(4)
    shares = [(2, 3, 15, 50, 30)] * CHANGE + [(2, 3, 15, 75, 5)] * (CALLS - CHANGE)
    ratings = [
        Score("rating", random.choices(range(1, 6), each)[0], f"t{n}", created_at=at(n))
        for n, each in enumerate(shares)
    ]
    await store.ingest.store([*calls(range(CALLS)), *ratings], TENANT)
    assert regressions(await store.compare.run(TENANT, CompareRequest())).keys() == {"score.rating.best"}


async def test_a_monitor_says_that_its_score_has_not_arrived(store):
    await store.ingest.store(calls(range(20)), TENANT)
    settings = MonitorSettings(where="score.helpful!=true")
    preview = await store.monitors.policies.preview(TENANT, settings)
    assert "No score is named 'helpful'" in preview.comparison.warnings[0]
    monitor = await store.monitors.policies.activate(TENANT, preview.policy.policy_id)
    assert "No score is named 'helpful'" in monitor.blind_spots[-1]

    await store.ingest.store([Score("helpful", True, "t0"), *calls([20])], TENANT)
    assert "helpful'" not in str((await store.monitors.runner.run(TENANT)).blind_spots)


async def test_scores_of_requests_without_a_call_are_compared_and_watched(store):
    random = Random(5)

    def cached(numbers, share):
        for n in numbers:
            yield SpanRecord(f"c{n}", "cached", started_at=at(n), ended_at=at(n), request_id=f"c{n}")
            yield Score("helpful", random.random() < share, request_id=f"c{n}", created_at=at(n))

    await store.ingest.store([*calls(range(CHANGE)), *cached(range(CHANGE), 0.9)], TENANT)
    await store.monitors.policies.start(TENANT, MonitorSettings())
    await store.ingest.store([*calls(range(CHANGE, CALLS)), *cached(range(CHANGE, CALLS), 0.4)], TENANT)

    comparison = await store.compare.run(TENANT, CompareRequest())
    cell = regressions(comparison)["score.helpful"]
    assert (cell.reference_n, comparison.reference_traces, comparison.reference_runs) == (CHANGE, CHANGE, 0)
    (incident,) = (await store.monitors.runner.run(TENANT)).incidents
    assert (incident.cell.metric, incident.severity) == ("score.helpful", "alert")
    assert (await store.monitors.reads.series(TENANT, incident))[-1].value < 0.7
