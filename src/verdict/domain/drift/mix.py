"""A shift in the mix of traffic. It moves no expectation, so it is only a note."""

import numpy as np

from verdict.domain.drift.model import Metric, TrafficSegment
from verdict.domain.drift.normal_range import Deviation
from verdict.domain.drift.rollups import DAY, Rollups, grid
from verdict.domain.drift.strata import Strata, is_version

MIX = Metric("traffic_share", "Share of calls", "a time")

# A day's share must pass that of every earlier day by this much. People would not remark on less.
_LEAST_GAIN = 0.2
# Fewer days do not show how shares vary, and fewer calls do not show a day's shares.
_FEWEST_DAYS = 2
_FEWEST_CALLS = 100


def grown_share(
    rollups: Rollups, strata: Strata, history_end: int, end: int
) -> tuple[TrafficSegment, Deviation] | None:
    """The part of the traffic that had a far larger share in the day before the slot `end` than ever in history."""
    past = rollups.slots < end
    days_ago = (end - 1 - rollups.slots[past]) // DAY
    shape = len(rollups.strata), int(days_ago.max(initial=0)) + 1
    calls = strata.members @ grid(rollups.codes[past], days_ago, rollups.calls[past], shape)
    shares, enough = calls / np.maximum(calls[0], 1), calls[0] >= _FEWEST_CALLS
    earlier = enough & (np.arange(shape[1]) >= max(1, (end - history_end) / DAY))
    if not enough[0] or earlier.sum() < _FEWEST_DAYS:
        return None
    # Every release takes over from the last.
    lasting = [scope is not None and not is_version(scope.field) for scope in strata.scopes]
    gains = (shares[:, 0] - shares[:, earlier].max(axis=1)) * lasting
    best = int(gains.argmax())
    if gains[best] < _LEAST_GAIN or not (scope := strata.scopes[best]):
        return None
    usual = calls[best, earlier].sum() / calls[0, earlier].sum()
    return scope, Deviation(int(calls[0, 0]), float(usual), float(shares[best, 0]))
