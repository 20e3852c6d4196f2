import pytest
from scipy import stats

from tests.support.records import trace
from verdict.domain.drift.compare import Thresholds, compare
from verdict.domain.drift.frame import MetricFrame
from verdict.domain.drift.model import TRACE_METRICS


def compared(reference, current, **thresholds):
    return compare(
        MetricFrame.of(reference), MetricFrame.of(current), TRACE_METRICS, Thresholds(**thresholds)
    )


def cell(comparison, metric):
    return next(each for each in comparison.cells if each.metric == metric)


def failing(start, calls, errors, **fields):
    return [trace(start + n, error="down" if n < errors else None, **fields) for n in range(calls)]


def test_independent_calls_give_fishers_p_and_a_small_rate_can_alert():
    errors = cell(compared(failing(0, 1000, 7), failing(1000, 500, 30)), "provider_error")
    assert errors.p_value == pytest.approx(stats.fisher_exact([[7, 993], [30, 470]]).pvalue, rel=1e-9)
    assert (errors.alert, errors.direction, errors.effect) == (True, "worse", pytest.approx(0.053))


def test_a_given_minimum_effect_is_a_difference_of_rates():
    assert compared(failing(0, 1000, 7), failing(1000, 500, 30), minimum_effect=0.1).status == "no_alert"


def test_one_long_bad_conversation_is_one_piece_of_evidence():
    current = failing(1000, 470, 3) + failing(2000, 30, 30, session_id="stuck")
    errors = cell(compared(failing(0, 1000, 7), current), "provider_error")
    assert not errors.alert and errors.design_effect > 20


def test_one_shared_session_is_insufficient_and_says_so():
    result = compared(failing(0, 200, 0, session_id="all"), failing(200, 200, 100, session_id="all"))
    assert (result.status, result.reference_units) == ("insufficient", 1)
    assert "200 calls in only 1 conversation" in result.reason


@pytest.mark.parametrize(("factor", "direction"), [(1.1, None), (1.5, "worse"), (0.5, "better")])
def test_a_measure_must_move_by_a_fifth_and_is_shown_once(factor, direction):
    before = [trace(n, latency_ms=1000.0 + n % 100, response_redacted="ok") for n in range(500)]
    after = [trace(500 + n, latency_ms=factor * (1000 + n % 100), response_redacted="ok") for n in range(500)]
    assert [each.direction for each in compared(before, after).changes] == ([direction] if direction else [])


def test_unknown_values_are_untested_and_not_zero():
    result = compared(failing(0, 50, 0, cost_usd=0.1), failing(50, 50, 0))
    assert result.status == "no_alert"
    assert "current side has 0 calls with a cost" in next(
        u.reason for u in result.untested if u.metric == "cost_usd"
    )
