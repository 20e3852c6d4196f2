import numpy as np
import pytest
from scipy.stats import binomtest

from tests.support.replays import REFUSAL, call
from verdict.domain.replay import paired
from verdict.domain.replay.model import Answer, Pair
from verdict.domain.replay.results import PairedRules, compare_pairs, monthly_cost, ranked
from verdict.domain.traces.model import ToolCall

FINE, REFUSED = Answer(text="It is on the way to you."), Answer(text=REFUSAL)
LOOKUP = Answer(tool_calls=(ToolCall("lookup", {}),))


def pairs(*runs, session=lambda number: None):
    both = [(original, candidate) for times, original, candidate in runs for _ in range(times)]
    return [Pair(at, call(at, session_id=session(at)), *each) for at, each in enumerate(both)]


def outcome(*runs, rules=None, **more):
    return compare_pairs(pairs(*runs, **more), rules or PairedRules())


def cell(found, metric):
    return next(each for each in found.cells if each.metric == metric)


def scored(value):
    return Answer(text="Fine.", scores={"score.quality": value})


@pytest.mark.parametrize(("rose", "fell"), [(0, 0), (6, 0), (12, 3), (40, 41), (900, 1100)])
def test_single_calls_get_mcnemars_exact_test(rose, fell):
    expected = binomtest(rose, rose + fell).pvalue if rose + fell else 1
    assert paired.sign_flip(np.array([1] * rose + [-1] * fell + [0])) == pytest.approx(expected)


def test_the_interval_without_any_difference_is_the_score_bound():
    assert paired.Shift(0, 0, 100).interval() == pytest.approx(
        (-3.8415 / 103.8415, 3.8415 / 103.8415), abs=1e-5
    )


def test_more_refusals_are_a_regression():
    found = outcome((176, FINE, FINE), (20, FINE, REFUSED), (4, REFUSED, FINE))
    refusals = found.cells[0]
    assert (found.result, refusals.metric, refusals.severity) == ("regression", "refusal_signature", "alert")
    assert (refusals.reference_value, refusals.current_value) == (0.02, 0.1)
    assert refusals.p_value == pytest.approx(binomtest(20, 24).pvalue)


def test_few_pairs_are_inconclusive_and_say_how_many_would_do():
    few = outcome((20, FINE, FINE))
    assert (few.result, few.pairs_needed) == ("inconclusive", 80)
    assert outcome((80, FINE, FINE)).result == "no_regression"


def test_two_sides_that_say_nothing_do_not_pass():
    empty = Answer(text="", finish_reason="length")
    found = outcome((200, empty, empty))
    assert (found.result, found.reason) == ("inconclusive", "most of the candidate's answers are empty")
    assert outcome((200, empty, FINE)).result == outcome((200, LOOKUP, LOOKUP)).result == "no_regression"


def test_a_conversation_is_one_piece_of_evidence():
    def of_twenty(number):
        return f"s{number // 20}"

    assert outcome((20, FINE, REFUSED), (180, FINE, FINE), session=of_twenty).result == "inconclusive"
    assert outcome((200, FINE, FINE), session=of_twenty).result == "inconclusive"


def test_a_refusal_in_place_of_a_tool_call_counts():
    assert cell(outcome((30, LOOKUP, REFUSED), (70, LOOKUP, LOOKUP)), "refusal_signature").severity == "alert"


@pytest.mark.parametrize(
    ("original", "reason"), [(LOOKUP, "other tools"), (Answer(text="It is on the way. " * 40), "shrank")]
)
def test_a_change_that_no_check_can_judge_is_not_a_pass(original, reason):
    found = outcome((100, original, FINE))
    assert found.result == "inconclusive"
    assert reason in found.reason


def test_a_number_is_compared_in_its_direction():
    runs = (60, scored(4), scored(3)), (40, scored(5), scored(5))
    worse = outcome(*runs)
    assert (worse.result, cell(worse, "score.quality").effect) == ("regression", pytest.approx(-0.6))
    assert outcome(*runs, rules=PairedRules(lower_is_better=["quality"])).result == "no_regression"


@pytest.mark.parametrize(
    ("field", "before", "after", "expected", "result"),
    [
        ("latency_ms", 800, 1600, (), "regression"),
        ("latency_ms", 2, 8, (), "no_regression"),
        ("cost_usd", 0.01, 0.015, (), "no_regression"),
        ("cost_usd", 0.01, 0.03, (), "regression"),
        ("cost_usd", 0.01, 0.03, ("cost_usd",), "no_regression"),
    ],
)
def test_a_measure_must_move_enough_to_matter(field, before, after, expected, result):
    both = (Answer(text="Fine.", **{field: each}) for each in (before, after))
    assert outcome((100, *both), rules=PairedRules(expected=expected)).result == result


def test_pairs_are_ranked_worst_first():
    all_pairs = pairs((50, FINE, FINE), (1, REFUSED, FINE), (1, FINE, Answer(text="")), (15, FINE, REFUSED))
    order = ranked(all_pairs, compare_pairs(all_pairs, PairedRules()).cells, ())
    assert [(each.worse, each.better) for each in order[14:18]] == [
        (["Refusals"], []),
        (["Empty responses"], []),
        ([], ["Refusals"]),
        ([], []),
    ]


def test_an_unknown_price_gives_no_monthly_cost():
    cost = monthly_cost(pairs((4, Answer(text="a", cost_usd=0.002), Answer(text="a"))), 1000)
    assert (cost.original_usd, cost.candidate_usd) == (pytest.approx(2), None)
