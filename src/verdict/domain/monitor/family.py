"""The tests of one look: every window of every cell, adjusted as one family."""

import numpy as np
from numpy.typing import NDArray

from verdict.domain.cohorts.compare import Thresholds
from verdict.domain.cohorts.facts import Ints, Mask
from verdict.domain.cohorts.statistics import UnitSums, benjamini_hochberg, clustered_fisher, design_effects

# A window's position in WINDOWS, a group and a rate.
Test = tuple[int, int, int]
Sums = tuple[UnitSums, UnitSums, UnitSums]


class Family:
    """The sums have the axes (window, group, field of UnitSums, rate). `held` cells are left out."""

    def __init__(
        self, reference: Ints, current: Ints, together: Ints, held: Mask, thresholds: Thresholds
    ) -> None:
        # Axes: field of UnitSums, side, window, group, rate.
        self._sums = np.moveaxis(np.stack(np.broadcast_arrays(reference, current, together)), 3, 0)
        units, calls = self._sums[:2]
        # A window that adds no call to the next narrower one is the same test again.
        distinct = np.diff(calls[1], axis=0, prepend=0) > 0
        enough = (units[0] >= thresholds.minimum_reference) & (units[1] >= thresholds.minimum_current)
        self.testable: Mask = enough & distinct & ~held

    def sums(self, test: Test) -> Sums:
        reference, current, together = (UnitSums(*each) for each in self._sums[:, :, *test].T.tolist())
        return reference, current, together

    def adjusted(self, level: float = 1.0) -> dict[Test, float]:
        """Adjusted p-values: all of those within the level, and perhaps some others."""
        tests = np.argwhere(self.testable)
        floors, size = self._least_p_values(), len(tests)
        # Benjamini-Hochberg cannot pass a test that it would not pass with every p-value at its floor.
        passed = np.flatnonzero(np.sort(floors) <= level * np.arange(1, size + 1) / max(size, 1))
        if level < 1:
            tests = tests[np.argsort(floors)[: passed[-1] + 1 if len(passed) else 0]]
        chosen = [(window, group, rate) for window, group, rate in tests.tolist()]
        p_values = [_p_value(self.sums(test)) for test in chosen]
        return dict(zip(chosen, benjamini_hochberg(p_values, size), strict=True))

    def _least_p_values(self) -> NDArray[np.float64]:
        """Fisher's p is at least the chance of the observed table, which is far cheaper to find."""
        sums = self._sums[:, :, self.testable].astype(np.float64)
        effect = design_effects(sums).max(axis=0)
        hits, misses = np.round(sums[2, :2] / effect), np.round((sums[1, :2] - sums[2, :2]) / effect)
        sides = _log_choose(hits, misses).sum(axis=0)
        return np.asarray(np.exp(sides - _log_choose(hits.sum(axis=0), misses.sum(axis=0))) * 0.999)


def _p_value(sums: Sums) -> float:
    return clustered_fisher(sums[0], sums[1], max(each.design_effect for each in sums))


def _log_choose(hits: NDArray[np.float64], misses: NDArray[np.float64]) -> NDArray[np.float64]:
    from scipy.special import gammaln

    return np.asarray(gammaln(hits + misses + 1) - gammaln(hits + 1) - gammaln(misses + 1))
