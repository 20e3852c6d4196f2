"""Since when: the split of a sequence that best separates two rates."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from verdict.domain.cohorts.facts import Ints, Mask
from verdict.domain.cohorts.rates import Counts

# Splits within this log-likelihood of the best make a set that holds the true one about 99% of the time.
_PLAUSIBLE = 5.0


class Onset(Struct, frozen=True):
    """Positions of the first row after the change: the likeliest, and the range of the plausible."""

    at: int
    earliest: int
    latest: int


def find_onset(
    times: Ints, calls: Counts, hits: Counts | Mask, rose: bool, design_effect: float
) -> Onset | None:
    """`times` ascend. Calls of the same instant are never parted."""
    n, x = np.cumsum(calls, dtype=np.float32), np.cumsum(hits, dtype=np.float32)
    n_after, x_after = n[-1] - n, x[-1] - x
    shift = x_after * n - x * n_after
    splits = np.flatnonzero(((shift > 0) if rose else (shift < 0))[:-1] & (np.diff(times) > 0))
    if not len(splits):
        return None
    fit = _log_likelihood(n[splits], x[splits]) + _log_likelihood(n_after[splits], x_after[splits])
    plausible = splits[fit >= fit.max() - _PLAUSIBLE * design_effect] + 1
    earliest, latest = int(plausible[0]), int(plausible[-1])
    # Where a long silence is a plausible place for the change, it came during the silence.
    gaps = np.diff(times[earliest - 1 : latest + 1])
    at = earliest + int(gaps.argmax()) if gaps.max() > gaps.sum() / 2 else int(splits[fit.argmax()]) + 1
    return Onset(at, earliest, latest)


def _log_likelihood(n: NDArray[np.float32], x: NDArray[np.float32]) -> NDArray[np.float64]:
    total = np.zeros(len(n))
    for count, sign in ((x, 1), (n - x, 1), (n, -1)):
        total += sign * count * np.log(np.maximum(count, 1), dtype=np.float64)
    return total
