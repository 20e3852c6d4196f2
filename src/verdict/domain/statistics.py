"""Tests and intervals for rates. They avoid scipy.stats, whose import alone takes a second."""

import math
import operator
from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple
from numpy.typing import NDArray

Z_95 = 1.959963984540054
# Tables as likely as the observed one count as extreme; rounding must not decide that.
_TIE_TOLERANCE = 1e-7

Interval = tuple[float, float]


class UnitSums(Struct, frozen=True):
    """Sums over independent units of m eligible calls and x hits each. Sums of separate units add up."""

    units: int = 0
    n: int = 0
    hits: int = 0
    sum_mm: int = 0
    sum_xx: int = 0
    sum_xm: int = 0

    @classmethod
    def of(cls, calls: NDArray[np.int64], hits: NDArray[np.int64]) -> Self:
        return cls(
            int(np.count_nonzero(calls)),
            int(calls.sum()),
            int(hits.sum()),
            int(calls @ calls),
            int(hits @ hits),
            int(hits @ calls),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(operator.add, astuple(self), astuple(other)))

    @property
    def rate(self) -> float | None:
        return self.hits / self.n if self.n else None

    @property
    def design_effect(self) -> float:
        return float(design_effects(np.array(astuple(self), np.float64)))


def design_effects(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    """How many calls carry the evidence of one independent call: Σ(x − pm)² / np(1 − p), at least 1.

    The first axis holds the fields of UnitSums.
    """
    _, n, x, mm, xx, xm = sums
    p = x / np.maximum(n, 1)
    binomial = x * (1 - p)
    ratio = (xx - 2 * p * xm + p * p * mm) / np.where(binomial > 0, binomial, np.inf)
    # Rounded, so that independent calls give exactly 1.
    return np.asarray(np.maximum(1.0, np.round(ratio, 6)))


def fisher_exact(a: int, b: int, c: int, d: int) -> float:
    """The two-sided p-value of the table [[a, b], [c, d]]."""
    row, column, total = a + b, a + c, a + b + c + d
    lowest, highest = max(0, row + column - total), min(row, column)
    if lowest == highest:
        return 1.0
    k = np.arange(lowest, highest, dtype=np.float64)
    steps = np.log((row - k) * (column - k) / ((k + 1) * (total - row - column + k + 1)))
    log_weights = np.concatenate(([0.0], np.cumsum(steps)))
    weights = np.exp(log_weights - log_weights.max())
    extreme = log_weights <= log_weights[a - lowest] + _TIE_TOLERANCE
    return min(1.0, float(weights[extreme].sum() / weights.sum()))


def clustered_fisher(reference: UnitSums, current: UnitSums, design_effect: float) -> float:
    """Fisher's test on counts divided by the design effect, since a conversation's calls are related."""
    counts = (reference.hits, reference.n - reference.hits, current.hits, current.n - current.hits)
    return fisher_exact(*(round(count / design_effect) for count in counts))


def benjamini_hochberg(p_values: Sequence[float], family: int | None = None) -> list[float]:
    """P-values adjusted for the false discovery rate. `family` counts all tests if only the smallest are given."""
    family = family or len(p_values)
    adjusted = [1.0] * len(p_values)
    smallest = 1.0
    ranked = sorted(range(len(p_values)), key=p_values.__getitem__)
    for rank, position in reversed(list(enumerate(ranked, 1))):
        smallest = adjusted[position] = min(smallest, p_values[position] * family / rank)
    return adjusted


def cohens_h(reference: float, current: float) -> float:
    return 2 * (math.asin(math.sqrt(current)) - math.asin(math.sqrt(reference)))


def wilson_interval(rate: float, n: float) -> Interval:
    """The 95% interval of a rate seen in n independent trials."""
    pull = Z_95**2 / n
    centre = (rate + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * (rate * (1 - rate) + pull / 4)) / (1 + pull)
    return (0.0 if rate == 0 else centre - reach), (1.0 if rate == 1 else centre + reach)


def difference_interval(
    reference: float, reference_interval: Interval, current: float, current_interval: Interval
) -> Interval:
    """Newcombe's interval for current minus reference, from the two Wilson intervals."""
    below = math.hypot(current - current_interval[0], reference_interval[1] - reference)
    above = math.hypot(current_interval[1] - current, reference - reference_interval[0])
    return current - reference - below, current - reference + above
