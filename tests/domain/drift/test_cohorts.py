import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.traffic import SIX_METRICS, Traffic
from verdict.adapters.sql.monitors import pack, unpack
from verdict.domain.drift.cohorts import CohortState
from verdict.domain.drift.compare import Thresholds, compare
from verdict.domain.drift.model import TRACE_METRICS
from verdict.domain.drift.policy import MonitorSettings


def watched(facts, baseline, cohort, metrics=SIX_METRICS, **settings):
    settings = MonitorSettings(sequential_method="quadratic_alpha_spending_v1", **settings)
    watch = CohortState.of(settings, facts.take(slice(baseline)), metrics, facts.take(slice(0)))
    for start in range(baseline, len(facts), cohort):
        yield watch, watch.look(facts.take(slice(start, start + cohort)))


def test_a_look_is_a_comparison_of_the_newest_cohort_with_the_baseline():
    facts = Traffic(1, 2000).facts()
    *_, (watch, step) = watched(facts, 1000, 200)
    sides = facts.take(slice(1000)), facts.take(slice(1800, 2000))
    expected = {cell.metric: cell.p_adjusted for cell in compare(*sides, SIX_METRICS, Thresholds()).cells}
    assert {cell.metric: cell.p_adjusted for cell in step.cells.values()} == pytest.approx(expected)
    assert watch.settings.level(5) == pytest.approx(0.05 * 6 / (np.pi**2 * 25))


def test_memory_stops_growing_and_survives_packing():
    sizes = {}
    for watch, _ in watched(Traffic(5, 500 + 200 * 30, 4, 0.1, 10).facts(), 500, 30, p_threshold=1e-9):
        if watch.looks in (100, 200):
            sizes[watch.looks] = len(pack(watch))
    assert sizes[200] < 1.1 * sizes[100]
    assert pack(unpack(pack(watch), CohortState)) == pack(watch)


def test_both_tails_of_a_measure_are_one_incident_that_ends_when_it_is_back():
    facts = Traffic(2, 8000).facts(full=True)
    slowdown = np.where((facts.rows > 3000) & (facts.rows <= 5000), 2.5, 1).astype(np.float32)
    facts = replace(facts, columns={**facts.columns, "latency_ms": facts.columns["latency_ms"] * slowdown})
    events = [
        (watch.looks, len(step.opened), len(step.resolved))
        for watch, step in watched(facts, 2000, 200, TRACE_METRICS)
        if step.opened or step.resolved
    ]
    assert events[0] == (6, 1, 0)
    assert [(15 < look <= 22, opened, resolved) for look, opened, resolved in events[1:]] == [(True, 0, 1)]


@pytest.mark.parametrize("shape", [(1, 0.0, 1), (5, 0.8, 1)])
def test_unchanged_traffic_rarely_alarms(shape):
    # Most of the level is spent on the first looks, so short lives see most of the false alarms.
    lives = (watched(Traffic(seed, 3000, *shape).facts(), 2000, 200) for seed in range(40))
    assert sum(any(step.opened for _, step in life) for life in lives) <= 2
