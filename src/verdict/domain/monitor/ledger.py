"""The sums behind every window of every cell, kept up to date one cohort at a time.

An array of sums has the axes (group, field of UnitSums, rate). A conversation may straddle cohorts, so its
squares cannot simply be added: each new cohort also adds its cross terms with that conversation's past.
"""

from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from verdict.domain.cohorts.facts import Ints, Mask, Selection
from verdict.domain.cohorts.rates import Counts

WINDOWS = (1, 2, 4, 8, 16, 32, 64)
WIDEST = WINDOWS[-1]

_GROUP_BITS = 8
_FORGET_EVERY = 16


class Tally(Struct, frozen=True):
    """Calls and hits of each rate, with a row for each conversation in each group."""

    keys: Ints
    calls: Counts
    hits: Counts

    @classmethod
    def of(cls, units: Ints, groups: Ints, calls: Counts, hits: Counts) -> "Tally":
        return cls((units % 2**55) << _GROUP_BITS | groups, calls, hits).merged()

    @classmethod
    def joined(cls, *parts: "Tally") -> "Tally":
        return cls(
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.calls for part in parts]),
            np.concatenate([part.hits for part in parts]),
        )

    @property
    def groups(self) -> Ints:
        return self.keys & ((1 << _GROUP_BITS) - 1)

    def take(self, selection: Selection) -> "Tally":
        return Tally(self.keys[selection], self.calls[selection], self.hits[selection])

    def holds(self, keys: Ints) -> Mask:
        """Needs a merged tally, and is then several times faster than np.isin."""
        return np.asarray(np.append(self.keys, -1)[np.searchsorted(self.keys, keys)] == keys)

    def merged(self) -> "Tally":
        """One row for each key, ascending."""
        keys, bins = np.unique(self.keys, return_inverse=True)
        return Tally(keys, _binned(bins, self.calls, len(keys)), _binned(bins, self.hits, len(keys)))

    def sums(self, group_count: int) -> Ints:
        m, x = self.calls.astype(np.int64), self.hits.astype(np.int64)
        return _binned(self.groups, np.stack((m > 0, m, x, m * m, x * x, x * m), axis=1), group_count)


class Ledger(Struct):
    """`newest[w - 1]` sums the newest w cohorts, `before[w - 1]` all that preceded them, and `total` both.

    `entries` are the tallies of conversations that may go on, from the looks `entered` and last `seen`.
    """

    looks: int
    newest: Ints
    before: Ints
    total: Ints
    entries: Tally
    entered: Ints
    seen: Ints

    @classmethod
    def starting_from(cls, baseline: Ints, unfinished: Tally) -> Self:
        before = np.repeat(baseline[None], WIDEST, axis=0)
        seen = np.zeros(len(unfinished.keys), np.int64)
        return cls(0, np.zeros_like(before), before, baseline.copy(), unfinished, seen - WIDEST, seen)

    def add(self, cohort: Tally) -> None:
        self.looks += 1
        past = np.flatnonzero(cohort.holds(self.entries.keys))
        gain = self._gain(cohort, past)
        self.before = np.concatenate((self.total[None], self.before[:-1]))
        self.newest = np.concatenate((gain[:1], self.newest[:-1] + gain[1:WIDEST]))
        self.total = self.total + gain[WIDEST]
        self.seen[past] = self.looks
        self._enter(cohort, self.looks)
        if self.looks % _FORGET_EVERY == 0:
            self._forget()

    def restart(self, group: int, rate: int, reference: Ints) -> None:
        """Leaves one cell with only this reference, as if its later cohorts had been empty."""
        self.newest[:, group, :, rate] = 0
        self.before[:, group, :, rate] = self.total[group, :, rate] = reference
        own = self.entries.groups == group
        self.entries.calls[own, rate] = self.entries.hits[own, rate] = 0

    def _gain(self, cohort: Tally, past: NDArray[np.intp]) -> Ints:
        """What the cohort adds to sums that reach back 0, 1, ... WIDEST or more looks."""
        group_count = len(self.total)
        old, ages = self.entries.take(past), self.looks - self.entered[past]
        units = np.searchsorted(cohort.keys, old.keys)
        m, x = cohort.calls[units].astype(np.int64), cohort.hits[units].astype(np.int64)
        # A conversation is one unit, so it stops being a new one at its youngest earlier entry.
        age_if_both = np.where((m > 0) & (old.calls > 0), ages[:, None], np.inf)
        youngest = np.full(cohort.calls.shape, np.finfo(float).max)
        np.minimum.at(youngest, units, age_if_both)
        known, nothing = (age_if_both == youngest[units]).astype(np.int64), np.zeros_like(m)
        terms = -known, nothing, nothing, 2 * m * old.calls, 2 * x * old.hits, m * old.hits + x * old.calls
        slots = np.minimum(ages, WIDEST) * group_count + old.groups
        gain = _binned(slots, np.stack(terms, axis=1), (WIDEST + 1) * group_count)
        gain[:group_count] += cohort.sums(group_count)
        return np.cumsum(gain.reshape(WIDEST + 1, *self.total.shape), axis=0)

    def _enter(self, tally: Tally, look: int) -> None:
        self.entries = Tally.joined(self.entries, tally)
        self.entered = np.append(self.entered, np.full(len(tally.keys), look))
        self.seen = np.append(self.seen, np.full(len(tally.keys), self.looks))

    def _forget(self) -> None:
        """Beyond the widest window, a conversation keeps one entry if it is still going, and else none."""
        horizon = self.looks - WIDEST
        young = self.entered > horizon
        going = self.entries.take(~young & (self.seen > horizon)).merged()
        self.entries, self.entered, self.seen = (
            self.entries.take(young),
            self.entered[young],
            self.seen[young],
        )
        self._enter(going, -WIDEST)


def _binned(bins: NDArray[np.intp], values: NDArray[Any], size: int) -> NDArray[Any]:
    """Sums the rows of `values` that share a bin."""
    totals = np.zeros((size, *values.shape[1:]), values.dtype)
    if len(bins):
        order = np.argsort(bins, kind="stable")
        starts = np.flatnonzero(np.diff(bins[order], prepend=-1))
        totals[bins[order[starts]]] = np.add.reduceat(values[order], starts)
    return totals
