import csv

import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.primes import MARCH
from tests.support.records import START, trace
from tests.support.shaped import Calls
from verdict.domain.drift.detection import Rules
from verdict.domain.drift.frame import MetricFrame
from verdict.domain.drift.model import TRACE_METRICS, judge_metric
from verdict.domain.drift.rollups import ERRORS, LATENCY, MODEL, REFUSALS, roll_up
from verdict.domain.drift.sides import judge_sides


def judged(calls, current, concurrent=False):
    facts = calls.facts()
    sides = (roll_up(facts.take(side), TRACE_METRICS) for side in (~current, current))
    return judge_sides(*sides, Rules(), concurrent=concurrent)


def alerts(findings):
    return {each.metric for each in findings if each.severity == "alert"}


@pytest.mark.parametrize("concurrent", [False, True])
def test_a_shift_in_the_mix_is_no_regression_and_a_rise_within_it_is(concurrent):
    calls = Calls(3.5)
    current = calls.some(0.2) if concurrent else calls.during(2.8)
    free = calls.some(np.where(current, 0.55, 0.1))
    calls.label("tags.plan", free, "free", "paid")
    calls.refusals = np.where(free, 0.25, 0.01)
    assert not alerts(judged(calls, current, concurrent))

    calls.refusals[current & ~free] = 0.1
    assert alerts(judged(calls, current, concurrent)) == {REFUSALS}


def test_the_busy_hours_are_compared_with_busy_hours():
    calls = Calls(6.4)
    calls.slow = 1 + 0.5 * np.sin(2 * np.pi * calls.day)
    assert not alerts(judged(calls, calls.during(6.1)))
    assert alerts(judged(calls, calls.during(6.1), concurrent=True)) == {LATENCY}


def test_a_broken_step_is_a_regression_and_gets_no_praise():
    calls = Calls(3.5)
    current = calls.during(2.8)
    calls.output[current], calls.slow[current], calls.refusals[current] = 0.5, 0.2, 0
    findings = judged(calls, current)
    assert alerts(findings) == {"output_tokens", "response_characters"}
    assert "better" not in {each.direction for each in findings}


def test_two_periods_of_a_minute_each():
    calls = Calls(2 / 1440, per_day=300 * 1440)
    current = calls.during(1 / 1440)
    assert not alerts(judged(calls, current))
    calls.errors[current] = 0.2
    assert alerts(judged(calls, current)) == {ERRORS}


def test_another_model_side_by_side_answers_for_its_cost():
    calls = Calls(1)
    current = calls.some(0.3)
    calls.label(MODEL, current, "openai/next")
    calls.price[current] = 1.5
    assert alerts(judged(calls, current, concurrent=True)) == {"cost_usd"}


def test_too_few_calls_give_no_finding():
    calls = Calls(20 / 1440)
    assert judged(calls, calls.during(16 / 1440)) == []


def test_the_published_drift_of_gpt_4_is_found_and_halves_of_one_version_agree(shared):
    with (shared / "samples/llm-drift/primes.csv").open(encoding="utf-8", newline="") as source:
        rows = list(csv.DictReader(source))
    facts = MetricFrame.of(
        trace(
            number, started_at=START, latency_ms=1000 * float(row["latency"]), response_redacted=row["answer"]
        )
        for number, row in enumerate(rows)
    )
    correct = judge_metric("correct")
    passed = np.array([row["correct"].lower() in ("1", "true") for row in rows], float)
    facts, rules = (
        replace(facts, columns={**facts.columns, correct.name: passed}),
        Rules((*TRACE_METRICS, correct)),
    )
    march = np.array([row["model"] == MARCH for row in rows])

    def found(*sides):
        return alerts(
            judge_sides(
                *(roll_up(facts.take(each), rules.metrics) for each in sides), rules, concurrent=False
            )
        )

    assert found(march, ~march) == {correct.name, "response_characters"}
    half = np.random.default_rng(0).random(len(rows)) < 0.5
    assert not found(march & half, march & ~half)
