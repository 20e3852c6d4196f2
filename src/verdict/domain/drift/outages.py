"""Outages and silences: calls that mostly fail, and traffic that stops. Short bursts of errors are neither."""

import numpy as np

from verdict.domain.drift.frame import Floats, Ints, Mask
from verdict.domain.drift.normal_range import Totals, binomial_score, is_weekend
from verdict.domain.drift.rollups import (
    CALLS,
    DAY,
    ERRORS,
    HOUR,
    PAIRS,
    SQUARES,
    TOTAL,
    N,
    Rollups,
    add_up,
    running,
)

# From one slot for busy traffic to a day for a trickle.
OUTAGE_WINDOWS = np.array([1, 2, 3, HOUR, 2 * HOUR, 6 * HOUR, DAY])
# A provider that sheds load fails about a third of calls for some minutes. An outage fails most of them.
_BURST_RATE = 0.3
OUTAGE_RATE = 0.6
# Six failures in a row, or nine of ten, are this many standard errors above a burst.
_OUTAGE_SCORE = 3.7
# One conversation's failures count as this many at most, so that one user's retries are no outage...
_FAILURES_EACH = 4
# ...until there are this many, as when a long agent session is all the traffic there is.
_RETRIES = 120

# A burst touches at most two slots. The two half hours before them show the rate that has lasted.
_BURST_SLOTS = 2
_LASTING_SLOTS = 3

# Real applications pause for an hour now and then. A silence counts once earlier days had this many calls
# at its time, and this many conversations.
_SHORTEST_SILENCE = HOUR // 2
_BUSY_CALLS = 100
_BUSY_CONVERSATIONS = 15
# Weekdays and weekends are told apart, but with fewer than four days like this one the others count too.
_FEWEST_DAYS = 2
_ENOUGH_DAYS = 4
# It must also cost this many times the calls of the worst silence in history.
_SILENCE_MARGIN = 3
# And it must last this many times as long as history's longest pause at a time that had calls on other days.
_PAUSE_MARGIN = 4
_CHANCE_CALLS = 10
# A silence shorter than a lunch break must cost this many times the calls.
_BRIEF_SILENCE = 2 * HOUR
_BRIEF_MARGIN = 5


def is_outage(totals: Totals) -> Mask:
    """Whether most of these calls failed, far beyond a burst and beyond what is expected of them."""
    n = np.maximum(totals.n, 1)
    rate, burst = totals.observed / n, np.minimum(_BURST_RATE + totals.expected / n, 0.999)
    each = np.where(totals.observed < _RETRIES, totals.squares / np.maximum(totals.observed, 1), 1)
    score = binomial_score(totals.n / np.maximum(1, each / _FAILURES_EACH), rate, burst)
    return np.asarray((rate >= OUTAGE_RATE) & (score >= _OUTAGE_SCORE))


def without_bursts(rollups: Rollups) -> Floats:
    """The sums of errors, with each slot's cut down to what the rate of the hour before it can explain."""
    sums = rollups.of(ERRORS)
    slots = rollups.by_slot()[1]
    n, failed = np.bincount(slots, sums[N]), np.bincount(slots, sums[TOTAL])
    totals, rates = running(np.array([n, failed])), []
    for back in (_BURST_SLOTS - 1, _BURST_SLOTS - 1 + _LASTING_SLOTS):
        ends = np.maximum(np.arange(len(n)) - back, 0)
        calls, hits = totals[:, ends] - totals[:, np.maximum(ends - _LASTING_SLOTS, 0)]
        rates.append(np.where(calls > 0, hits / np.maximum(calls, 1), 1))
    lasting = n * np.minimum(*rates)
    kept = np.minimum(1, (lasting + 3 * np.sqrt(lasting) + 1) / np.maximum(failed, 1))[slots]
    sums[TOTAL] *= kept
    sums[SQUARES] *= kept
    return sums


def past_outages(rollups: Rollups, history: Mask) -> Mask:
    """The cells of history's own outages, which must not pass for normal."""
    n, failed = rollups.of(ERRORS, slice(2)) * history
    slots = rollups.by_slot()[1]
    down = (np.bincount(slots, failed) >= OUTAGE_RATE * np.maximum(np.bincount(slots, n), 3))[slots]
    return np.asarray(down & (n[down].sum() < n.sum() / 2))


def first_silence(rollups: Rollups, history_end: int, looks: range) -> tuple[int, int, float] | None:
    """The first look at which traffic has stopped, the slot when it did, and the calls that are missing."""
    active = np.unique(rollups.slots[rollups.calls > 0])
    if not len(active) or history_end - active[0] < _FEWEST_DAYS * DAY:
        return None
    ends = np.append(active[1:], looks.stop)
    gaps = np.array([active + 1, ends]).T[ends - active > _SHORTEST_SILENCE]
    current = gaps[(gaps[:, 1] > looks.start) & (gaps[:, 0] >= history_end)]
    if not len(current):
        return None
    past = rollups.between(active[0], history_end)
    calls = add_up(past.slots - active[0], past.calls, history_end - active[0])
    totals, busy = running(calls), _BUSY_CONVERSATIONS * past.of(CALLS, PAIRS).sum() / calls.sum()
    times = _time_of_week(np.arange(active[0], history_end))
    usual = np.bincount(times, calls, 2 * DAY) / np.maximum(np.bincount(times, minlength=2 * DAY), 1)
    pauses = gaps[gaps[:, 1] <= history_end]
    missed = np.array([usual[_time_of_week(np.arange(*gap))].sum() for gap in pauses])
    longest = int(np.diff(pauses)[missed >= _CHANCE_CALLS].max(initial=0))
    shortest = max(_SHORTEST_SILENCE, min(_PAUSE_MARGIN * longest, DAY))
    for start, end in current.tolist():
        for look in range(max(start + shortest - 1, looks.start), min(end, start + DAY)):
            starts = np.arange(start - DAY, active[0] - 1, -DAY)
            starts = starts[starts + look - start < history_end]
            earlier = totals[starts - active[0] + look - start + 1] - totals[starts - active[0]]
            alike = earlier[is_weekend(starts) == is_weekend(np.array(start))]
            if len(alike) < _FEWEST_DAYS:
                continue
            # The calls of the quietest day are expected, and fewer the more the days differ.
            expected = (
                (alike if len(alike) >= _ENOUGH_DAYS else earlier).min() * alike.min() / max(alike.max(), 1)
            )
            least = _BUSY_CALLS * (_BRIEF_MARGIN if look + 1 - start < _BRIEF_SILENCE else 1)
            if expected >= max(least, busy, _SILENCE_MARGIN * missed.max(initial=0)):
                return look, start, float(np.median(alike))
    return None


def _time_of_week(slots: Ints) -> Ints:
    """The slot of the day, with weekends apart."""
    return is_weekend(slots) * DAY + slots % DAY
