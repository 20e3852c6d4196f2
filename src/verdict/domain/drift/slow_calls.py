"""Calls that took far longer than others of their kind: the tail that a typical latency does not show."""

import numpy as np
from msgspec.structs import replace

from verdict.domain.drift.frame import Floats, Ints, Mask
from verdict.domain.drift.model import Metric
from verdict.domain.drift.rollups import LATENCY, PAIRS, RUNGS, SLOWNESS, TOTAL, N, Rollups, Table, add_up

SLOW_CALLS = Metric("slow_call", "Very slow calls", "a latency", worse="up")

# A call is very slow if at most this share of its kind's history took as long...
_RARE = 0.01
# ...and it took this many times the typical latency, which no busy hour of a provider does.
_TIMES_TYPICAL = 3
# Fewer calls of a kind do not show what is rare for it.
_FEWEST_CALLS = 100


def with_slow_calls(rollups: Rollups, kinds: Ints, history: Mask, slowdowns: Floats | float = 1) -> Rollups:
    """Adds the sums of `SLOW_CALLS`. A call must be slow both outright and for its number of tokens.

    `kinds` has each stratum's kind, and `history` marks the cells to learn from. `slowdowns` are the factors by
    which the cells' latency is known to have moved, or NaN for cells that are not to be counted.
    """
    latency, kind_of = rollups.of(LATENCY), kinds[rollups.codes]
    n = rollups.of(SLOWNESS, N) * ~np.isnan(slowdowns)
    lifts = np.ceil(np.log2(np.fmax(slowdowns, 1))).astype(np.uint8)
    rungs = np.minimum(np.arange(len(RUNGS), dtype=np.uint8)[:, None] + lifts, len(RUNGS) - 1)
    learned = history & (n > 0)
    calls = add_up(kind_of, n * learned, kinds.max() + 1)

    def mean_by_kind(values: Floats) -> Floats:
        return add_up(kind_of, values * learned, len(calls)) / np.maximum(calls, 1)

    def beyond(ladder: Table, floors: Floats) -> Floats:
        ladder = np.take_along_axis(ladder, rungs, axis=0) if lifts.any() else ladder
        rare = np.array([mean_by_kind(row) <= _RARE for row in ladder]) & (RUNGS[:, None] >= floors)
        return np.asarray(
            ladder[rare.argmax(axis=0)[kind_of], np.arange(len(n))] * np.any(rare, axis=0)[kind_of], float
        )

    outright, for_tokens = np.split(rollups.table(SLOWNESS)[1:], 2)
    floors = _TIMES_TYPICAL * np.exp(mean_by_kind(latency[TOTAL] - n * lifts * np.log(2)))
    counted = (n > 0) & (calls >= _FEWEST_CALLS)[kind_of]
    hits = np.minimum(beyond(outright, floors), beyond(for_tokens, 0 * floors))
    # How slow calls gather in conversations is not kept, so the worst is assumed.
    squares = hits * latency[PAIRS] / np.maximum(latency[N], 1)
    sums = np.array([n, hits, squares, latency[PAIRS], 0 * n]) * counted
    return replace(rollups, sums={**rollups.sums, SLOW_CALLS.name: sums})
