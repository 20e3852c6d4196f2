import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.traffic import Traffic
from tests.support.shaped import Calls, slot
from verdict.domain.drift.changes import MonitorState
from verdict.domain.drift.compare import Thresholds
from verdict.domain.drift.detection import Rules, accept, advance, first_needed, readiness, start
from verdict.domain.drift.frame import RUN_COLUMN
from verdict.domain.drift.model import RUN_METRICS, TRACE_METRICS, TrafficSegment, judge_metric
from verdict.domain.drift.rollups import ERRORS, HOUR, LATENCY, MODEL, REFUSALS, Rollups, roll_up
from verdict.domain.errors import InputError

RULES = Rules()
RELEASE = "tags.release"


class Watch:
    def __init__(self, calls, baseline=2, rules=RULES):
        self.rollups = calls if isinstance(calls, Rollups) else calls.rollups()
        self.rules, self.state = rules, start(slot(0), slot(baseline))

    def until(self, day=None):
        """The events that would be sent."""
        last = slot(day) if day else int(self.rollups.slots[-1]) + 1
        self.state, events = advance(self.state, self.rollups, self.rules, last)
        return [event for event in events if event.kind != "updated"]

    def accept(self, event):
        self.state, ended = accept(self.state, self.rollups, self.rules, event.changes[0].incident)
        assert ended.kind == "resolved"


def told(events):
    return [(event.kind, event.changes[0].metric, event.changes[0].severity) for event in events]


def test_a_rhythm_a_shift_in_the_mix_and_bursts_raise_nothing():
    calls = Calls(10)
    calls.slow = 1 + 0.3 * np.sin(2 * np.pi * calls.day)
    free = calls.some(np.where(calls.during(8), 0.6, 0.1))
    calls.label("tags.plan", free, "free", "paid")
    calls.refusals[free], calls.output[free] = 0.25, 30
    calls.errors[calls.during(8.5, 8.506) | calls.during(9.2, 9.206)] = 0.3
    assert told(Watch(calls, 7).until()) == [("opened", "traffic_share", "note")]

    del calls.labels["tags.plan"]
    assert ("opened", REFUSALS, "alert") in told(Watch(calls, 7).until())


def test_a_rise_is_dated_placed_and_recovers():
    calls = Calls(5)
    europe = calls.some(0.25)
    calls.label("tags.region", europe, "eu", "us")
    calls.refusals[europe & calls.during(2.5, 3.5)] = 0.3
    opened, resolved = Watch(calls).until()
    (change,) = opened.changes
    assert (change.metric, change.scope) == (REFUSALS, TrafficSegment("tags.region", "eu"))
    assert abs(change.onset - slot(2.5)) <= HOUR
    assert change.deviation.expected < 0.03 < 0.2 < change.deviation.observed
    assert resolved.kind == "resolved"
    assert slot(3.5) <= resolved.slot < slot(4)


def test_an_outage_is_seen_without_any_history():
    calls = Calls(0.1)
    calls.errors[calls.during(1 / 72)] = 1
    (event,) = Watch(calls, 0).until()
    assert event.changes[0].outage
    assert event.slot == slot(1 / 72)


def test_light_traffic_has_its_outage_seen():
    calls = Calls(4, per_day=24)
    calls.errors[calls.during(3)] = 1
    assert told(Watch(calls).until()) == [("opened", ERRORS, "alert")]


def test_one_conversation_that_retries_is_no_outage():
    calls = Calls(3)
    retries = calls.during(2.5, 2.51)
    calls.errors[retries], calls.units[retries] = 1, -1
    assert Watch(calls).until() == []


def test_an_outage_in_the_baseline_does_not_blind_the_monitor():
    calls = Calls(4)
    calls.errors[calls.during(1, 1.2)], calls.errors[calls.during(3)] = 1, 0.08
    assert told(Watch(calls).until()) == [("opened", ERRORS, "alert")]


def test_an_incident_that_gets_much_worse_tells_again_and_keeps_its_onset():
    calls = Calls(3.2)
    calls.errors[calls.during(2.3)], calls.errors[calls.during(2.75)] = 0.12, 1
    opened, worsened = Watch(calls).until()
    assert (worsened.kind, worsened.slot) == ("worsened", slot(2.75))
    assert worsened.changes[0].onset == opened.changes[0].onset
    assert worsened.changes[0].deviation.observed == 1


def test_a_slowdown_that_grows_tells_again():
    calls = Calls(4)
    calls.slow[calls.during(2.5)], calls.slow[calls.during(3)] = 1.7, 6
    assert told(Watch(calls).until()) == [("opened", LATENCY, "alert"), ("worsened", LATENCY, "alert")]


def test_traffic_that_stops_at_a_busy_time_and_not_at_night():
    calls = Calls(11)
    calls.kept = (calls.day % 1 > 0.3) & ~calls.during(9.5, 9.75)
    assert told(Watch(calls, 7).until())[0] == ("opened", "traffic", "note")
    stopped, resumed = Watch(calls, 7, Rules(live=True)).until()
    assert stopped.changes[0].severity == "alert"
    assert (stopped.changes[0].metric, stopped.changes[0].onset) == ("traffic", slot(9.5))
    assert stopped.slot <= slot(9.5) + 2 * HOUR
    assert (resumed.kind, resumed.slot) == ("resolved", slot(9.75))


def test_a_customer_that_pauses_for_hours_must_be_silent_for_longer():
    def alerts_after(hours):
        calls = Calls(11, per_day=5000)
        calls.kept = ~calls.during(3.1, 3.2) & ~calls.during(9.5, 9.5 + hours / 24)
        return bool(Watch(calls, 7, Rules(live=True)).until())

    assert (alerts_after(8.5), alerts_after(12)) == (False, True)


def test_a_slow_tail_under_an_unchanged_bulk_alerts_and_recovers():
    calls = Calls(6)
    calls.slow[calls.during(4, 5) & (np.arange(len(calls.day)) % 12 == 0)] = 10
    events = Watch(calls, 3).until()
    assert told(events) == [("opened", "slow_call", "alert"), ("resolved", "slow_call", "alert")]
    assert events[0].slot < slot(4) + 8 * HOUR


@pytest.mark.parametrize("output", [1500, 30])
def test_longer_or_shorter_answers_make_no_slow_calls(output):
    calls = Calls(5)
    changed = calls.during(4) & calls.some(0.15)
    calls.output[changed] = output
    calls.slow[changed] = max(1, 900 / (300 + 4 * output))
    assert not [each for each in told(Watch(calls, 3).until()) if each[2] == "alert"]


def test_when_everything_is_slow_that_is_one_change():
    calls = Calls(3, per_day=10_000)
    calls.slow[calls.during(2.5)] = 4
    watch = Watch(calls)
    watch.until()
    assert [each.metric for each in watch.state.changes if each.ended is None] == [LATENCY]


def test_a_shift_in_the_mix_is_one_note():
    calls = Calls(9)
    calls.label("tags.plan", calls.some(np.where(calls.during(5), 0.55, 0.1)), "free", "paid")
    opened, resolved = Watch(calls, 4).until()
    (note,) = opened.changes
    assert (note.metric, note.severity, note.scope.value) == ("traffic_share", "note", "free")
    assert (note.deviation.expected, note.deviation.observed) == pytest.approx((0.1, 0.55), abs=0.04)
    assert resolved.kind == "resolved"


def test_a_new_model_is_judged_against_the_one_it_replaced():
    calls = Calls(3)
    large = calls.some(0.5)
    calls.label(MODEL, large, "openai/large")
    calls.slow[large] = 5
    calls.label(MODEL, ~large & calls.during(2.5), "openai/next")
    assert Watch(calls).until() == []

    calls.slow[~large & calls.during(2.5)] = 2.5
    (event,) = Watch(calls).until()
    assert event.changes[0].scope == event.changes[0].cause == TrafficSegment(MODEL, "openai/next")


def test_a_new_customer_may_differ_but_not_fail():
    calls = Calls(3)
    new = calls.some(0.3) & calls.during(2.5)
    calls.label("tags.customer", new, "new", "old")
    calls.output[new], calls.refusals[new] = 900, 0.05
    assert Watch(calls).until() == []

    calls.errors[new] = 0.5
    assert told(Watch(calls).until())[0] == ("opened", ERRORS, "alert")


def test_a_tag_that_records_the_outcome_explains_nothing_away():
    calls = Calls(3)
    failing = calls.some(np.where(calls.during(2.5), 0.2, 0.02))
    calls.errors = failing.astype(float)
    calls.label("tags.status", failing, "failed", "ok")
    assert told(Watch(calls).until()) == [("opened", ERRORS, "alert")]


def test_good_news_is_one_note_and_becomes_normal():
    calls = Calls(7)
    calls.errors[~calls.during(2.5)], calls.slow[calls.during(2.5)] = 0.1, 0.4
    calls.slow[calls.during(6)] = 1
    events = Watch(calls).until()
    assert [(kind, severity) for kind, _, severity in told(events)] == [
        ("opened", "note"),
        ("resolved", "note"),
        ("opened", "alert"),
    ]
    assert {change.metric for change in events[1].changes} == {ERRORS, LATENCY}


def test_a_collapse_is_one_alert_and_nothing_in_it_is_better():
    calls = Calls(3)
    broken = calls.during(2.5)
    calls.output[broken], calls.slow[broken], calls.refusals[broken] = 0.5, 0.3, 0
    watch = Watch(calls)
    assert [severity for _, _, severity in told(watch.until())] == ["alert"]
    story = watch.state.changes_of(1)
    assert len(story) > 2
    assert "better" not in {change.direction for change in story}


@pytest.mark.parametrize(
    ("price", "released", "severity"), [(1.6, True, ["alert"]), (1.6, False, []), (3, False, ["note"])]
)
def test_cost_is_an_alert_only_if_it_comes_with_a_release(price, released, severity):
    calls = Calls(6)
    calls.price[calls.during(5.5)] = price
    calls.label(RELEASE, calls.during(5.5) & released, "r2", "r1")
    assert [each for _, _, each in told(Watch(calls, 5).until())] == severity


def test_a_slow_climb_does_not_take_the_range_with_it():
    calls = Calls(18, per_day=720)
    calls.slow = 1.05 ** np.maximum(calls.day - 7, 0)
    assert told(Watch(calls, 7).until())[0] == ("opened", LATENCY, "alert")


def test_an_alert_stays_open_for_as_long_as_it_lasts():
    calls = Calls(45, per_day=300)
    calls.errors[calls.during(8)] = 0.15
    assert told(Watch(calls, 7, Rules(TRACE_METRICS[:1])).until()) == [("opened", ERRORS, "alert")]


@pytest.mark.parametrize("tagged", [True, False])
def test_accepting_a_staged_rollout(tagged):
    calls = Calls(6)
    new = calls.some(np.select([calls.during(3.4), calls.during(2.7), calls.during(2)], [1, 0.5, 0.1], 0))
    calls.slow[new] = 2
    if tagged:
        calls.label(RELEASE, new, "r42", "r41")
        calls.label(RELEASE, calls.during(5), "r43")
    watch = Watch(calls)
    # With the release known, accepting half way covers the rest of the rollout, and the next release.
    watch.accept(watch.until(3.1 if tagged else 3.7)[0])
    assert watch.until() == []


def test_accepting_a_small_sample_blinds_nothing():
    calls = Calls(5)
    calls.slow[calls.during(2)], calls.errors[calls.during(2.15)], calls.slow[calls.during(4)] = 3, 0.1, 6
    watch = Watch(calls)
    watch.accept(*watch.until(2.03))
    assert told(watch.until()) == [("opened", ERRORS, "alert"), ("opened", LATENCY, "alert")]


def test_accepting_one_incident_leaves_another_open():
    calls = Calls(4)
    calls.slow[calls.during(2)], calls.errors[calls.during(2.4)] = 3, 0.15
    watch = Watch(calls)
    slow, failing = watch.until(2.8)
    watch.accept(slow)
    assert watch.until() == []
    assert watch.state.open_incidents() == [failing.changes[0].incident]
    with pytest.raises(InputError, match="open incident"):
        watch.accept(slow)


def test_an_accepted_rate_is_quiet_until_it_rises_again():
    calls = Calls(12, per_day=720)
    calls.refusals[calls.during(2)], calls.refusals[calls.during(11)] = 0.15, 0.35
    watch = Watch(calls)
    watch.accept(*watch.until(2.5))
    assert watch.until(11) == []
    assert told(watch.until()) == [("opened", REFUSALS, "alert")]


def test_stepping_through_stored_states_gives_what_a_replay_gives():
    calls = Calls(3.5)
    calls.units //= 3
    calls.label("tags.step", calls.some(0.4), "route", "answer")
    calls.label(RELEASE, calls.during(1.6), "r2", "r1")
    calls.label(MODEL, calls.during(2.2) & calls.some(0.3), "openai/next")
    calls.slow[calls.during(1.6, 2.4)], calls.errors[calls.during(2.6, 3)] = 2.5, 0.2
    calls.errors[calls.during(2.9, 3)] = 1
    facts, replay = calls.facts(), Watch(calls, 0.5)
    expected = advance(replay.state, replay.rollups, RULES, slot(3.5))
    state, events = replay.state, []
    for until in [*range(slot(0.5) + 1, slot(3.5), 17), slot(3.5)]:
        arrived = roll_up(facts.take(facts.started_at < until * 600_000_000), TRACE_METRICS)
        state, news = advance(state, arrived.between(first_needed(state), until), RULES, until)
        state = msgspec.json.decode(msgspec.json.encode(state), type=MonitorState)
        events += news
    kinds = [kind for kind, _, severity in told(events) if severity == "alert"]
    assert kinds == ["opened", "resolved", "opened", "worsened", "resolved"]
    assert [(each.kind, each.slot) for each in events] == [(each.kind, each.slot) for each in expected[1]]
    assert [each.key for each in state.changes] == [each.key for each in expected[0].changes]
    assert len(msgspec.json.encode(state)) < 2000


def test_calls_that_come_an_hour_late_still_count():
    calls = Calls(3)
    late = calls.some(0.5) & calls.during(2.5, 2.55)
    calls.errors[late], calls.kept = 1, ~late
    calls.label(MODEL, late, "openai/other")
    watch = Watch(calls)
    assert watch.until(2.6) == []
    calls.kept[:] = True
    watch.rollups = calls.rollups()
    assert told(watch.until(2.61)) == [("opened", ERRORS, "alert")]


def test_a_backfill_from_before_the_baseline_changes_nothing():
    calls, old = Calls(3), Calls(3, seed=1)
    calls.slow[calls.during(2.5)], old.slow[:] = 2.5, 2.5
    old.day -= 3
    both = Rollups.joined([calls.rollups(), old.rollups()], [MODEL])
    assert Watch(both).until() == Watch(calls).until() != []


def test_a_pass_rate_is_watched_like_any_other():
    calls, metric = Calls(4), judge_metric("helpful")
    passed = np.where(calls.some(0.2), calls.some(np.where(calls.during(3), 0.6, 0.9)), np.nan)
    facts = replace(calls.facts(), columns={metric.name: passed})
    assert told(Watch(roll_up(facts, [metric]), 2, Rules((metric,))).until()) == [
        ("opened", metric.name, "alert")
    ]


@pytest.mark.parametrize(
    "stricter",
    [
        {"minimum_effect": 0.1},
        {"p_threshold": 1e-200},
        {"minimum_current": 5000},
        {"minimum_reference": 9000},
    ],
)
def test_each_threshold_can_silence_a_modest_rise(stricter):
    calls = Calls(3.5)
    calls.refusals[calls.during(2.5)] = 0.08
    assert told(Watch(calls).until()) == [("opened", REFUSALS, "alert")]
    assert Watch(calls, rules=Rules(thresholds=Thresholds(**stricter))).until() == []


def test_what_is_called_detectable_is_caught_within_a_day_and_a_third_of_it_is_not():
    watch = Watch(Calls(7), 7)
    rises = readiness(watch.state, watch.rollups, RULES).detectable
    assert rises["valid_json"] is None

    def caught(rise, seed):
        calls = Calls(8, seed=seed)
        calls.refusals[calls.during(7)] += rise
        return bool(Watch(calls, 7, Rules(TRACE_METRICS[2:3])).until())

    assert sum(caught(rises[REFUSALS], seed) for seed in range(10)) >= 7
    assert sum(caught(rises[REFUSALS] / 3, seed) for seed in range(10)) <= 1


def test_a_monitor_says_what_it_cannot_see():
    def said(calls, baseline):
        watch = Watch(calls, baseline)
        return " ".join(readiness(watch.state, watch.rollups, RULES).blind_spots)

    assert "only outages" in said(Calls(1), 0)
    assert "still learning" in said(Calls(1), 1)
    assert "too few calls to judge: provider errors" in said(Calls(7, per_day=10), 7)
    assert "provider errors" not in said(Calls(7), 7)


def test_a_new_model_inherits_what_was_accepted_of_the_old_one():
    calls = Calls(4)
    calls.slow[calls.during(2)] = 3
    calls.label(MODEL, calls.during(3), "openai/next")
    watch = Watch(calls)
    watch.accept(*watch.until(2.3))
    assert watch.until() == []


def test_agent_runs_are_watched_by_their_events():
    calls, metric = Calls(4, per_day=200), RUN_METRICS["tool_errors"]
    results = calls.random.integers(1, 20, len(calls.day))
    failed = calls.random.binomial(results, np.where(calls.during(3), 0.25, 0.05))
    columns = {metric.name: failed, metric.out_of: results, RUN_COLUMN: np.ones(len(results))}
    runs = roll_up(replace(calls.facts(), columns=columns), [metric])
    assert told(Watch(runs, 2, Rules((metric,))).until()) == [("opened", metric.name, "alert")]


def test_one_bad_conversation_that_lasts_all_day_is_one_piece_of_evidence():
    calls = Calls(4)
    troubled = calls.during(3) & (np.arange(len(calls.day)) % 20 == 0)
    calls.refusals[troubled] = 1
    assert told(Watch(calls, 3).until()) == [("opened", REFUSALS, "alert")]
    calls.units[troubled] = -1
    assert Watch(calls, 3).until() == []


def test_one_session_id_for_all_calls_does_not_hide_an_outage():
    calls = Calls(2.2)
    calls.units[:], calls.errors[calls.during(2.09)] = 7, 1
    assert told(Watch(calls).until()) == [("opened", ERRORS, "alert")]


def test_good_news_about_errors_does_not_hide_an_outage():
    calls = Calls(3.2)
    calls.errors[~calls.during(2)], calls.errors[calls.during(3)] = 0.15, 1
    note, outage = Watch(calls).until()[:2]
    assert note.changes[0].direction == "better"
    assert outage.changes[0].outage
    assert outage.slot <= slot(3) + 1


@pytest.mark.parametrize(("mixed", "rate", "alerts"), [(1, 0.039, False), (1, 0.08, True), (0, 0.039, True)])
def test_a_mix_that_no_tag_names_excuses_only_a_modest_rise(mixed, rate, alerts):
    calls = Calls(9, per_day=6000)
    calls.output *= np.exp(mixed * np.sin(7 * calls.day))
    calls.refusals[calls.during(7.2)] = rate
    assert (("opened", REFUSALS, "alert") in told(Watch(calls, 7, only(REFUSALS)).until())) == alerts


def only(name):
    return Rules(tuple(each for each in TRACE_METRICS if each.name == name))


def test_a_rise_everywhere_is_not_placed_in_a_segment_that_its_first_calls_leant_to():
    for seed in range(12):
        calls = Calls(2.5, seed=seed)
        for field in ("tags.plan", "tags.region", "tags.channel"):
            calls.label(field, calls.some(0.7), "most", "few")
        calls.refusals[calls.during(2.2)] = 0.14
        opened, *_ = Watch(calls, 2, only(REFUSALS)).until()
        assert opened.changes[0].scope is None


@pytest.mark.parametrize("seed", [3026, 3035])
def test_a_few_long_and_slow_conversations_are_no_slowdown(seed):
    traffic = Traffic([seed, 20, 1], 22_000, 20, 0.5, 1)
    frame = traffic.facts(full=True, refusal_signature=traffic.flags(np.full(22_000, 0.05)))
    rules = only(LATENCY)
    rollups = roll_up(frame, rules.metrics)
    born = int(rollups.slots[0])
    _, events = advance(start(born, born + 200), rollups, rules, born + 600)
    assert [each for each in events if each.changes[0].severity == "alert"] == []
