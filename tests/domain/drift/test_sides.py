import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.records import TENANT, trace
from tests.support.shaped import Calls
from verdict.app.drift.compare import CompareRequest
from verdict.domain.drift import wording
from verdict.domain.drift.compare import Thresholds, compare
from verdict.domain.drift.explain import explain
from verdict.domain.drift.frame import AttributeFrame, LabelColumn
from verdict.domain.drift.model import TRACE_METRICS, judge_metric
from verdict.domain.drift.rollups import ERRORS, LATENCY, MODEL, REFUSALS
from verdict.domain.drift.sides import judge_sides, settled

REFUSAL = "I'm sorry, but I can't help with that."


def judged(calls, current):
    frame = calls.facts()
    sides = frame.take(~current), frame.take(current)
    attributes = AttributeFrame(frame.rows, LabelColumn.of(map(str, frame.rows)), frame.labels)
    (cases,) = judge_sides(
        compare(*sides, TRACE_METRICS, Thresholds()).cells, [sides], TRACE_METRICS, Thresholds()
    )
    return settled(
        [replace(cell, explanation=found and explain(cell, found, attributes)) for cell, found in cases]
    )


def alerts(cells):
    return {cell.change[0] for cell in cells if cell.severity == "alert"}


def first(cells, metric):
    return next(cell for cell in cells if cell.change[0] == metric)


@pytest.mark.parametrize("how", ["days", "an hour", "side by side"])
def test_a_shift_in_the_mix_is_a_note_and_a_rise_within_it_an_alert(how):
    days = 1 / 24 if how == "an hour" else 3.5
    calls = Calls(days, per_day=5000 / days)
    current = calls.some(0.2) if how == "side by side" else calls.during(0.8 * days)
    free = calls.some(np.where(current, 0.55, 0.1))
    calls.label("tags.plan", free, "free", "paid")
    calls.refusals = np.where(free, 0.25, 0.01)
    cells = judged(calls, current)
    refusals = first(cells, REFUSALS)
    assert not alerts(cells)
    assert (refusals.severity, refusals.direction, refusals.explanation.kind) == ("note", "changed", "mix")

    calls.refusals[current & ~free] = 0.1
    cells = judged(calls, current)
    assert alerts(cells) == {REFUSALS}
    assert ", within plan=paid." in first(cells, REFUSALS).explanation.summary


def test_a_rise_that_a_shift_in_the_mix_hides_is_found():
    calls = Calls(3.5)
    current = calls.during(2.8)
    free = calls.some(np.where(current, 0.1, 0.55))
    calls.label("tags.plan", free, "free", "paid")
    calls.refusals = np.where(free, 0.25, np.where(current, 0.125, 0.01))
    refusals = first(judged(calls, current), REFUSALS)
    assert (refusals.severity, refusals.direction, refusals.explanation.segment.value) == (
        "alert",
        "worse",
        "paid",
    )


def test_the_busy_hours_are_compared_with_busy_hours():
    calls = Calls(6.4)
    calls.slow = 1 + 0.5 * np.sin(2 * np.pi * calls.day)
    latency = first(judged(calls, calls.during(6.1)), LATENCY)
    assert (latency.usual, latency.alert, latency.severity) == (True, False, None)
    calls.slow[calls.during(6.1)] *= 1.5
    assert alerts(judged(calls, calls.during(6.1))) == {LATENCY}


def test_a_change_that_began_inside_the_reference_does_not_excuse_itself():
    calls = Calls(7)
    calls.label(MODEL, calls.during(4), "openai/next")
    calls.slow[calls.during(4)] = 1.8
    assert alerts(judged(calls, calls.during(5.6))) == {LATENCY}


@pytest.mark.parametrize(("rate", "found"), [(0.45, set()), (1, {ERRORS})])
def test_a_burst_of_errors_is_no_regression_and_as_short_an_outage_is(rate, found):
    calls = Calls(3, per_day=20_000)
    calls.errors[calls.during(2.8, 2.81)] = rate
    assert alerts(judged(calls, calls.during(2.7))) == found


def test_a_slow_tail_under_an_unchanged_bulk_is_an_alert():
    calls = Calls(5)
    current = calls.during(4)
    calls.slow[current & calls.some(0.07)] = 10
    assert alerts(judged(calls, current)) == {LATENCY}


@pytest.mark.parametrize("share", [1, 0.3])
def test_a_broken_step_is_a_regression_and_gets_no_praise(share):
    calls = Calls(3.5)
    current, step = calls.during(2.8), calls.some(share)
    calls.label("tags.step", step, "answer", "route")
    broken = current & step
    calls.output[broken], calls.slow[broken], calls.refusals[broken] = 0.5, 0.2, 0
    cells = judged(calls, current)
    assert alerts(cells) == {"output_tokens", "response_characters"}
    assert "better" not in {cell.direction for cell in cells}


def test_a_few_hundred_calls_in_an_hour_are_judged_as_they_are():
    calls = Calls(1 / 24, per_day=600 * 24)
    current = calls.during(0.5 / 24)
    calls.label("tags.run", current, "second", "first")
    assert not alerts(judged(calls, current))
    calls.errors[current], calls.slow[current] = 0.08, 1.3
    assert alerts(judged(calls, current)) == {ERRORS, LATENCY}


def test_a_rise_in_cost_is_an_alert_only_with_a_model_or_release_to_answer_for_it():
    calls = Calls(1)
    current = calls.during(0.8)
    calls.price[current] = 1.5
    cost = first(judged(calls, current), "cost_usd")
    assert (cost.severity, wording.grade(cost)) == ("note", "changed")
    calls.label(MODEL, current, "openai/next")
    assert alerts(judged(calls, current)) == {"cost_usd"}


def test_large_sides_are_sampled_but_not_for_a_metric_that_few_calls_have():
    calls = Calls(4, per_day=100_000)
    current = calls.during(2)
    calls.slow[current] = 1.5
    frame, passing = calls.facts(), judge_metric("correct")
    passed = np.where(calls.some(0.002), calls.some(np.where(current, 0.75, 0.9)), np.nan)
    frame = replace(frame, columns={**frame.columns, passing.name: passed})
    sides, metrics = (frame.take(~current), frame.take(current)), (*TRACE_METRICS, passing)
    (cases,) = judge_sides(compare(*sides, metrics, Thresholds()).cells, [sides], metrics, Thresholds())
    assert alerts(cell for cell, _ in cases) == {LATENCY, passing.name}


async def test_stored_tags_are_the_strata_and_counts_describe_the_headlines_calls(store):
    def call(number):
        free = number % 20 < (11 if number >= 800 else 2)
        failed = number >= 900 and number % 2 and not free
        answer = REFUSAL if free and number // 20 % 2 else REFUSAL[::-1]
        tags = {"plan": "free" if free else "paid", "request": str(number)}
        return trace(
            number, response_redacted=None if failed else answer, error="down" if failed else None, tags=tags
        )

    await store.ingest.store(map(call, range(1000)))
    errors, refusals = (await store.compare.run(TENANT, CompareRequest())).changes
    assert (refusals.metric, refusals.severity, errors.severity) == (REFUSALS, "note", "alert")
    assert "rose from 0.0% to 55.6%" in errors.explanation.summary
    assert wording.counts(errors) == "0 of 765 → 25 of 45"


def test_a_small_segment_that_changed_well_before_the_split_is_found():
    calls = Calls(10)
    own = calls.some(np.where(calls.during(8), 0.08, 0.2))
    calls.label("tags.customer", own, "small", "large")
    calls.refusals[own & calls.during(6.3)] = 0.2
    refusals = first(judged(calls, calls.during(8)), REFUSALS)
    assert (refusals.severity, refusals.explanation.segment.value) == ("alert", "small")
