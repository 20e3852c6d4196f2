"""Tests and intervals for pairs. The independent unit is the conversation."""

import math

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from verdict.domain.drift.frame import Floats, Ints
from verdict.domain.statistics import Z_95, Interval

# Ranks are put in this many classes, so that their exact distribution is cheap at any size.
_RANK_CLASSES = 8
_MOST_PAIRS = 1_000_000


def sign_flip(sums: NDArray[np.int64]) -> float:
    """The exact two-sided p-value of a total whose parts are as likely to have either sign.

    With parts of 1 and -1, this is McNemar's exact test.
    """
    chances = np.ones(1)
    for size, times in zip(*np.unique(np.abs(sums[sums != 0]), return_counts=True), strict=True):
        logs = np.concatenate(([0], np.cumsum(np.log(np.arange(times, 0, -1) / np.arange(1, times + 1)))))
        spread = np.zeros(size * times + 1)
        spread[::size] = np.exp(logs - times * math.log(2))
        chances = np.convolve(chances, spread)
    smaller = min(sums[sums > 0].sum(), -sums[sums < 0].sum())
    return min(1.0, 2 * float(chances[: smaller + 1].sum()))


def mcnemar(differences: Floats, units: Ints) -> float:
    return sign_flip(np.bincount(units, differences).round().astype(np.int64))


def signed_rank(differences: Floats, units: Ints) -> float:
    """Wilcoxon's test of the conversations' mean differences."""
    means = (np.bincount(units, differences) / np.maximum(np.bincount(units), 1)).round(12)
    means = means[means != 0]
    ranks = np.searchsorted(np.sort(np.abs(means)), np.abs(means))
    return sign_flip((np.sign(means) * (1 + _RANK_CLASSES * ranks // max(len(means), 1))).astype(np.int64))


class Shift(Struct, frozen=True):
    """The shares of pairs in which a value between 0 and 1 rose and fell, and how many independent pairs that is."""

    rose: float
    fell: float
    pairs: float

    @classmethod
    def of(cls, differences: Floats, units: Ints) -> "Shift":
        n, sizes = len(differences), np.bincount(units)
        mean, moved = float(differences.mean()), float(np.abs(differences).sum())
        # One imagined conversation that changed as a whole. Without it, a few long ones that happen to agree
        # would pass for many independent pairs.
        typical = float(sizes @ sizes) / n
        together = float(((np.bincount(units, differences) - sizes * mean) ** 2).sum()) + typical**2
        design_effect = together / (moved - n * mean**2 + typical)
        if np.isin(differences, (-1, 0, 1)).all():
            design_effect = max(1.0, round(design_effect, 6))
        return cls((moved / n + mean) / 2, (moved / n - mean) / 2, n / design_effect)

    def interval(self, times: float = 1) -> Interval:
        """Tango's 95% interval of the difference, with `times` as many pairs."""
        n = self.pairs * times
        return -_upper(self.fell, self.rose, n), _upper(self.rose, self.fell, n)

    def times_to_settle(self, margin: float) -> float | None:
        """How many times the pairs would show a rise to be under the margin, or else to be real."""
        times = 1.0
        while (times := times * 1.05) * self.pairs < _MOST_PAIRS:
            low, high = self.interval(times)
            if high < margin or (low > margin / 2):
                return times
        return None


def _upper(rose: float, fell: float, n: float) -> float:
    low, high = rose - fell, 1.0
    for _ in range(40):
        delta = (low + high) / 2
        b = -rose - fell + (2 - rose + fell) * delta
        falls = (math.sqrt(max(0.0, b * b + 8 * fell * delta * (1 - delta))) - b) / 4
        variance = max(0.0, 2 * falls + delta * (1 - delta)) / n
        low, high = (delta, high) if delta - rose + fell < Z_95 * math.sqrt(variance) else (low, delta)
    return high
