import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks import monitor as simulation
from benchmarks.monitor import CONVERSATIONS, INDEPENDENT
from benchmarks.traffic import SIX_METRICS, Traffic
from verdict.adapters.sql.monitors import pack, unpack
from verdict.domain.drift.baseline import WINDOWS
from verdict.domain.drift.frame import LabelColumn
from verdict.domain.drift.model import TRACE_METRICS
from verdict.domain.drift.monitor import CohortState
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.statistics import UnitSums


def watched(facts, baseline, cohort, metrics=SIX_METRICS, **settings):
    watch = CohortState.of(MonitorSettings(**settings), facts.take(slice(baseline)), metrics)
    for start in range(baseline, len(facts), cohort):
        yield watch, watch.look(facts.take(slice(start, start + cohort)))


def recount(facts, column):
    values = facts.columns[column]
    _, units = np.unique(facts.units, return_inverse=True)
    return UnitSums.of(
        *(np.bincount(units, each).astype(np.int64) for each in (~np.isnan(values), values > 0))
    )


def test_every_window_equals_a_recount_though_conversations_straddle_cohorts():
    traffic = Traffic(3, 300 + 130 * 20, 8, 0.3, 20)
    traffic.units[::7] = 0  # One conversation never ends.
    patchy = np.where(traffic.random.random(len(traffic.units)) < 0.4, np.nan, traffic.flags(0.3))
    groups = LabelColumn(traffic.random.integers(2, size=len(patchy), dtype=np.int32), ("a", "b"))
    facts = traffic.facts(tool_call=patchy, labels={"provider_model": groups})
    for watch, step in watched(facts, 300, 20, grouping_mode="provider_model", p_threshold=1e-9):
        if watch.looks not in (1, 3, 64, 65, 81, 130):
            continue
        rate = [each.name for each in watch.baseline.rates].index("tool_call")
        end = 300 + 20 * watch.looks
        for window, size in enumerate(WINDOWS):
            start = max(300, end - 20 * size)
            parts = (facts.take(each) for each in (slice(start), slice(start, end), slice(end)))
            in_b = (part.take(part.labels["provider_model"].having("b")) for part in parts)
            assert step.family.sums((window, 1, rate)) == tuple(recount(part, "tool_call") for part in in_b)


def test_screening_loses_no_test_that_the_whole_family_would_pass():
    passed = 0
    for _, step in simulation.steps(1, (4, 0.1, 1), full=True, rates=[(5, 0.08)], looks=25):
        for level in (0.3, 0.01):
            screened, whole = (
                {test: p for test, p in adjusted.items() if p <= level}
                for adjusted in (step.family.adjusted(level), step.family.adjusted())
            )
            assert screened == whole
            passed += len(whole)
    assert passed > 20


def test_memory_stops_growing_and_survives_packing():
    traffic = Traffic(5, 500 + 320 * 30, 4, 0.1, 10)
    traffic.units[::5] = 0
    sizes = {}
    for watch, _ in watched(traffic.facts(), 500, 30, p_threshold=1e-9):
        if watch.looks in (160, 320):
            sizes[watch.looks] = len(pack(watch))
    assert sizes[320] < 1.1 * sizes[160]
    assert pack(unpack(pack(watch), CohortState)) == pack(watch)


def test_the_documented_rule_tests_only_the_newest_cohort_against_the_baseline():
    facts = Traffic(1, 2000).facts()
    *_, (watch, step) = watched(facts, 1000, 200, sequential_method="quadratic_alpha_spending_v1")
    reference, current, _ = step.family.sums((0, 0, 0))
    assert (step.family.testable.sum(), reference.n, current.n) == (6, 1000, 200)
    assert watch.settings.level(5) == pytest.approx(0.05 * 6 / (np.pi**2 * 25))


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


def test_the_cohorts_of_an_incident_never_join_the_reference():
    *_, (_, step) = simulation.steps(0, INDEPENDENT, rates=[(5, 0.5), (25, 0.05)], looks=40)
    rate = [metric.name for metric in SIX_METRICS].index(simulation.METRIC)
    assert step.family.sums((0, 0, rate))[0].rate == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("shape", [INDEPENDENT, (5, 0.8, 1), (20, 0.5, 60)])
def test_unchanged_traffic_rarely_alarms(shape):
    # Most of the level is spent on the first looks, so short lives see most of the false alarms.
    assert simulation.false_alarms(range(60), shape, full=True, looks=8) <= 3


def test_a_small_late_shift_is_caught():
    delays = simulation.delays(range(11), INDEPENDENT, 0.08)
    assert len(delays) >= 10
    assert np.median(delays) <= 14


def test_an_incident_stays_open_while_its_change_lasts():
    caught, early, reopened, waits = simulation.recoveries(range(3), CONVERSATIONS, 0.3)
    assert (caught, early, reopened, len(waits)) == (3, 0, 0, 3)
