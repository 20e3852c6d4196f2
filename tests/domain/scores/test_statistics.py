import numpy as np
import pytest

from benchmarks.correction import Scenario, simulate
from verdict.domain.scores.calibration import Confusion, calibrate, corrected_rate
from verdict.domain.scores.model import Evaluator, Label, LabelledVerdict
from verdict.domain.statistics import UnitSums
from verdict.domain.values import Verdict


def independent(n, hits):
    return UnitSums(n, n, hits, n, hits, hits)


def calibration(*counts):
    outcomes = [("pass", "pass"), ("pass", "fail"), ("fail", "pass"), ("fail", "fail")]
    pairs = [pair for pair, count in zip(outcomes, counts, strict=True) for _ in range(count)]
    labelled = [
        LabelledVerdict(Label(f"t{n}", "d", Verdict(label), "ada"), judged, n)
        for n, (label, judged) in enumerate(pairs)
    ]
    return calibrate(Evaluator("f", "r", "p", ("m",), ("d",)), labelled, {}).dimensions[0]


def test_the_corrected_interval_holds_where_the_raw_one_fails():
    found = simulate(Scenario(), trials=2000)
    assert 0.93 <= found["corrected"][0] <= 0.97
    assert found["corrected"][1] < 0.9 * found["labels"][1]
    assert found["raw"][0] < 0.05


def test_it_holds_for_conversations_too():
    assert 0.93 <= simulate(Scenario(calls_per_conversation=8), trials=1000)["corrected"][0] <= 0.98


def test_a_judge_without_a_mistake_in_a_few_labels_is_not_taken_for_perfect():
    labels = np.arange(30) < 24
    low, high = corrected_rate(independent(100_000, 80_000), labels, labels, np.arange(30)).interval
    assert low < 0.75 and high > 0.85


@pytest.mark.parametrize("verdicts", [np.ones(40, bool), np.arange(40) >= 20], ids=["constant", "contrary"])
def test_a_useless_judge_leaves_the_labels_alone(verdicts):
    judged = independent(1000, int(1000 * verdicts.mean()))
    found = corrected_rate(judged, np.arange(40) < 20, verdicts, np.arange(40))
    assert (found.rate, found.judge_weight) == (0.5, 0)
    assert found.interval == pytest.approx(found.labels_only_interval)


def test_agreement_and_kappa():
    found = calibration(20, 5, 10, 15)
    assert (found.agreement, found.kappa, found.confusion) == (
        0.7,
        pytest.approx(0.4),
        Confusion(20, 5, 10, 15),
    )
    assert found.agreement_interval == pytest.approx((0.57, 0.83), abs=0.02)
    assert found.kappa_interval == pytest.approx((0.15, 0.65), abs=0.03)
    assert len(found.disagreements) == 15


def test_what_cannot_be_known_is_not_claimed():
    one_sided = calibration(10, 0, 0, 0)
    assert (one_sided.agreement, one_sided.kappa, one_sided.kappa_interval) == (1, None, None)
    assert one_sided.agreement_interval[0] == pytest.approx(0.722, abs=0.001)
    assert calibration(0, 0, 0, 0).agreement is None
