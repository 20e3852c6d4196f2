"""Calls that took far longer than others of their kind: the tail that a typical latency does not show."""

import numpy as np
from msgspec.structs import replace

from verdict.domain.drift.frame import Floats, Ints, Mask
from verdict.domain.drift.model import Metric
from verdict.domain.drift.rollups import LATENCY, PAIRS, RUNGS, SLOWNESS, TOTAL, N, Rollups, add_up

SLOW_CALLS = Metric("slow_call", "Very slow calls", "a latency", worse="up")

# A call is very slow if at most this share of its kind's history took as long...
_RARE = 0.01
# ...and it took this many times the typical latency, which no busy hour of a provider does.
_TIMES_TYPICAL = 3


def with_slow_calls(rollups: Rollups, kinds: Ints, history: Mask) -> Rollups:
    """Adds the sums of `SLOW_CALLS`. `kinds` has each stratum's kind, and `history` marks the cells to learn from.

    A call must be slow both outright and for its tokens, so that neither longer nor shorter answers count.
    """
    ladders, latency = rollups.of(SLOWNESS), rollups.of(LATENCY)
    kind_of, cells = kinds[rollups.codes], np.arange(len(rollups))

    def by_kind(values: Floats) -> Floats:
        """The mean for a call of each kind. A kind without history has that of all."""
        calls, totals = (add_up(kind_of, each * history, kinds.max() + 1) for each in (ladders[N], values))
        return np.where(calls > 0, totals / np.maximum(calls, 1), totals.sum() / max(calls.sum(), 1))

    def beyond(ladder: Floats, floors: Floats) -> Floats:
        rare = np.array([by_kind(row) <= _RARE for row in ladder]) & (RUNGS[:, None] >= floors)
        return np.asarray(ladder[rare.argmax(axis=0)[kind_of], cells] * rare.any(axis=0)[kind_of])

    outright, for_tokens = np.split(ladders[1:], 2)
    floors = _TIMES_TYPICAL * np.exp(by_kind(latency[TOTAL] * (ladders[N] > 0)))
    n, hits = ladders[N], np.minimum(beyond(outright, floors), beyond(for_tokens, 0 * floors))
    # How slow calls gather in conversations is not kept, so the worst is assumed.
    squares = hits * latency[PAIRS] / np.maximum(latency[N], 1)
    sums = np.array([n, hits, squares, latency[PAIRS] * (n > 0), 0 * n])
    return replace(rollups, sums={**rollups.sums, SLOW_CALLS.name: sums})
