"""How soon a metric's hits and misses are scored, and so how many of the sooner kind may count yet."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from verdict.domain.drift.frame import Floats, Ints, Mask, shuffled

# Delays from a minute to 45 days in microseconds, each a fifth longer than the last.
_DELAYS = 60e6 * 2 ** (np.arange(65) / 4)
_SIZE = len(_DELAYS) + 1
# Targets are taken to be as young as the end of their ten minutes.
_STEP = 600_000_000
# How many scores it takes to show that one value comes sooner than the others.
_PRIOR_SCORES = 5


class Delays(Struct, frozen=True):
    """Counts of scores by a key made of their target's time, their delay, and whether they are hits."""

    keys: Ints
    counts: Ints
    latest: int

    @classmethod
    def of(cls, target_at: Ints, given_at: Ints, hits: Mask) -> "Delays":
        keys = (target_at // _STEP * _SIZE + np.searchsorted(_DELAYS, given_at - target_at)) * 2 + hits
        return cls(*np.unique(keys, return_counts=True), int(np.maximum(given_at, target_at).max(initial=0)))


class Lateness(Struct, frozen=True):
    """For each delay, the logarithm of the share of misses that has come by then, less that of the hits."""

    latest: int
    lags: Floats

    @classmethod
    def of(cls, parts: Sequence[Delays]) -> "Lateness":
        latest = max((part.latest for part in parts), default=0)
        newly, outgrown = np.zeros((2, 2 * _SIZE + 2))
        for part in parts:
            times, came = np.divmod(part.keys // 2, _SIZE)
            reached = np.searchsorted(_DELAYS, latest - (times + 1) * _STEP, side="right") - 1
            told, hits = part.counts * (came <= reached), part.keys % 2
            newly += np.bincount(2 * came + hits, told, len(newly))
            outgrown += np.bincount(2 * (reached + 1) + hits, told, len(newly))
        # For each delay: of the scores of targets that old, how many came within it, and within the one before.
        within = np.cumsum((newly - outgrown).reshape(-1, 2), axis=0)[1 : len(_DELAYS)]
        sooner = within - newly.reshape(-1, 2)[1 : len(_DELAYS)]
        usual = np.maximum(sooner.sum(1, keepdims=True), 0.5) / np.maximum(within.sum(1, keepdims=True), 0.5)
        of_misses, of_hits = ((sooner + _PRIOR_SCORES * usual) / (within + _PRIOR_SCORES)).T
        # The product of these steps, from the longest delay down, is the share that has come within each.
        return cls(latest, np.append(np.cumsum(np.log(of_misses / of_hits)[::-1])[::-1], 0))

    def share(self, target_at: Ints, *, of_hits: bool) -> Floats:
        """The part of the hits, or of the misses, that counts so far: as large a part as has come of the others.

        So the rate among new targets is what it will be when all of their scores are in.
        """
        lags = np.interp(self.latest - target_at, _DELAYS, self.lags)
        return np.exp(np.minimum(lags if of_hits else -lags, 0))


def draws(keys: Ints) -> Floats:
    """A fixed number from 0 to 1 for each key, so that a score that counts goes on counting."""
    return (shuffled(keys) >> np.uint64(11)) / 2.0**53
