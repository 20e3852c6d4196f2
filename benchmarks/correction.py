"""How often each interval holds the true pass rate: python -m benchmarks.correction [TRIALS]"""

import sys
from dataclasses import dataclass

import numpy as np

from verdict.domain.scores.calibration import corrected_rate, rate_interval
from verdict.domain.statistics import UnitSums


@dataclass(frozen=True)
class Scenario:
    true_rate: float = 0.8
    judged: int = 2000
    labels: int = 200
    false_fail: float = 0.15
    false_pass: float = 0.15
    calls_per_conversation: int = 1
    # The share of conversations whose calls all pass or all fail together.
    correlation: float = 1.0


SCENARIOS = {
    "80% true, judge wrong 15%, 200 labels": Scenario(),
    "the same, 100 labels": Scenario(labels=100),
    "the same, 30 labels": Scenario(labels=30),
    "60% true": Scenario(true_rate=0.6),
    "95% true": Scenario(true_rate=0.95),
    "judge wrong 2%": Scenario(false_fail=0.02, false_pass=0.02),
    "judge passes half of the failures": Scenario(false_fail=0, false_pass=0.5),
    "judge tosses a coin": Scenario(false_fail=0.5, false_pass=0.5),
    "conversations of 8 calls that pass or fail together": Scenario(calls_per_conversation=8),
    "conversations of 8 calls, correlation 0.3": Scenario(calls_per_conversation=8, correlation=0.3),
}


def simulate(scenario, trials, seed=0):
    """For the raw, labels-only and corrected intervals: the share that hold the truth, and the mean width."""
    random = np.random.default_rng(seed)
    units = np.arange(scenario.judged) // scenario.calls_per_conversation
    intervals = []
    for _ in range(trials):
        shared, alike = random.random((2, units[-1] + 1))[:, units]
        truth = np.where(alike < scenario.correlation, shared, random.random(len(units))) < scenario.true_rate
        verdicts = truth ^ (
            random.random(len(truth)) < np.where(truth, scenario.false_fail, scenario.false_pass)
        )
        judged = UnitSums.of(np.bincount(units), np.bincount(units, verdicts).astype(np.int64))
        drawn = random.choice(scenario.judged, scenario.labels, replace=False)
        result = corrected_rate(judged, truth[drawn], verdicts[drawn], units[drawn])
        intervals.append((rate_interval(judged), result.labels_only_interval, result.interval))
    low, high = np.array(intervals).T
    covered = ((low <= scenario.true_rate) & (scenario.true_rate <= high)).mean(axis=1)
    return dict(
        zip(("raw", "labels", "corrected"), zip(covered, (high - low).mean(axis=1), strict=True), strict=True)
    )


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 4000
    print("| Case | Judge alone | Labels alone | Corrected |\n|---|---|---|---|")
    for name, scenario in SCENARIOS.items():
        cells = (
            f"{covered:.1%} ({100 * width:.1f})" for covered, width in simulate(scenario, trials).values()
        )
        print(f"| {name} | {' | '.join(cells)} |")
