"""Where: whether a change comes from shifting shares of traffic, from one segment, or from everywhere."""

from collections.abc import Mapping
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from verdict.domain.cohorts.evidence import Evidence
from verdict.domain.cohorts.facts import Labels

Array = NDArray[np.float64]

# The chance of naming a segment that is no different, shared among all that are tried.
_SEARCH_LEVEL = 0.02
_FEWEST_CALLS = 10
# A failed call has no response model, and a new one may have no cluster yet. Neither is a kind of traffic.
_KNOWN_ONLY = ("response_model", "cluster_id")


class Place(Struct, frozen=True):
    """`code` is the value of `field` that carries most of the change, if one does."""

    kind: Literal["within", "mix"]
    field: str
    code: int | None
    strength: float
    is_new: bool = False


class Noise(Struct, frozen=True):
    """Design effects: of the rate, and of a share, which moves a whole conversation at a time."""

    rate: float
    share: float

    @classmethod
    def of(cls, evidence: Evidence, at: int) -> "Noise":
        _, units = np.unique(evidence.units, return_inverse=True)
        after = (np.arange(len(units)) >= at).astype(np.intp)
        rates = _ratio(np.bincount(after, evidence.hits), np.bincount(after, evidence.calls))[after]
        surprise = np.bincount(units, evidence.hits - rates * evidence.calls)
        sizes = np.bincount(units, evidence.calls)
        binomial = max(float((evidence.calls * rates * (1 - rates)).sum()), 1e-9)
        return cls(max(1.0, float(surprise @ surprise) / binomial), float(sizes @ sizes / sizes.sum()))


def locate(evidence: Evidence, labels: Mapping[str, Labels], at: int, noise: Noise) -> Place | None:
    """None if the change is everywhere. A mix is looked for first, as it can mimic a change in behaviour."""
    tables = [_Table(field, each, evidence, at, noise) for field, each in labels.items()]
    tables = [table for table in tables if table.candidates.any()]
    if not tables:
        return None
    bar = -NormalDist().inv_cdf(_SEARCH_LEVEL / sum(int(table.candidates.sum()) for table in tables))
    for search in (_Table.mix, _Table.within):
        if places := [place for table in tables if (place := search(table, bar))]:
            return max(places, key=lambda place: place.strength)
    return None


class _Table:
    """Calls `n` and hits `x` of one field: a row for before and one for after, and a column for each value."""

    def __init__(self, field: str, labels: Labels, evidence: Evidence, at: int, noise: Noise) -> None:
        self._field, self._noise = field, noise
        known = np.array([value is not None for value in labels.values])

        def sums(counts: NDArray[np.int32], *parts: slice) -> Array:
            table = [np.bincount(labels.codes[part], counts[part], len(known)) for part in parts]
            return np.array(table, np.float64) * (known if field in _KNOWN_ONLY else 1)

        sides = slice(at), slice(at, None)
        self.n, self.x = sums(evidence.calls, *sides), sums(evidence.hits, *sides)
        self.totals = self.n.sum(1, keepdims=True)
        self.shares = _ratio(self.n, self.totals)
        self.overall = _ratio(self.x.sum(1), self.totals[:, 0])
        self.change = float(self.overall[1] - self.overall[0])

        # A value that arrives shortly before the onset, as in a gradual release, has no past of its own.
        (early,) = sums(evidence.calls, slice(at // 2 if evidence.dated else at))
        expected = self.shares[1] * early.sum() / noise.share
        self.is_new = (self.n[0] == 0) | ((early == 0) & (expected > 5))
        self.rates = _ratio(self.x, self.n)
        self.rates[0, self.is_new] = self.overall[0]

        after_others = self.totals[1] - self.n[1]
        sized = (self.n.sum(0) >= _FEWEST_CALLS) & (self.n.sum() - self.n.sum(0) >= _FEWEST_CALLS)
        self.candidates = known & sized & bool(self.change and self.totals.all())
        self._comparable = (self.n[1] >= _FEWEST_CALLS) & (after_others >= _FEWEST_CALLS)

    def mix(self, bar: float) -> Place | None:
        """What is left of the change once like is compared with like, by Mantel-Haenszel weights."""
        new = self.is_new & (self._field != "cluster_id")  # A new topic is new traffic, not new behaviour.
        moves = self.rates[1] - self.rates[0]
        weights = _harmonic(*self.n) * ~self.is_new
        among_old = float(_ratio(weights @ moves, weights.sum()))
        within = among_old * (1 - self.shares[1] @ new) + (self.shares[1] * moves) @ new
        mixed = 1 - within / self.change
        if mixed <= 0.5:
            return None

        others_n, others_x = self.totals - self.n, self.x.sum(1, keepdims=True) - self.x
        weights = _harmonic(self.n, others_n)
        rates, others = _ratio(self.x, self.n), _ratio(others_x, others_n)
        gap = _ratio((weights * (rates - others)).sum(0), weights.sum(0))
        gap_z = _ratio(
            (weights * (_angle(rates) - _angle(others))).sum(0), np.sqrt(weights.sum(0) * self._noise.rate)
        )
        shift = self.shares[1] - self.shares[0]
        shift_z = np.diff(_angle(self.shares), axis=0)[0] * np.sqrt(
            _harmonic(*self.totals) / self._noise.share
        )
        carried = shift * gap / self.change
        real = self.candidates & ~new & (np.minimum(abs(gap_z), abs(shift_z)) > bar) & (carried > 0)
        if not real.any():
            return None
        # Of two values that trade places, people think of the one that grew.
        code = int(np.where(real, carried + 1e-6 * (shift > 0), -np.inf).argmax())
        named = carried[code] > 0.5
        return Place("mix", self._field, code if named else None, min(mixed, 1) * abs(gap_z[code]))

    def within(self, bar: float) -> Place | None:
        """Each value's change against that of the others, on the scale of Cohen's h."""
        sign = np.sign(self.change)
        parts = self.shares[1] * (self.rates[1] - self.rates[0])
        others_n = self.totals - self.n
        # The others' earlier rates are weighted as they are now, so that a shift among them is no change.
        weighted = self.shares[1] * self.rates
        others = _ratio(weighted.sum(1, keepdims=True) - weighted, 1 - self.shares[1])
        own, rest = (sign * np.diff(_angle(rates), axis=0)[0] for rates in (self.rates, others))
        earlier = np.where(self.is_new, 0, _ratio(1.0, self.n[0]) + 1 / np.maximum(others_n[0], 1))
        variance = self._noise.rate * (earlier + _ratio(1.0, self.n[1]) + _ratio(1.0, others_n[1]))
        z = _ratio(own - rest, np.sqrt(variance))
        carries_most = sign * parts > 0.5 * abs(self.change)
        real = self.candidates & self._comparable & carries_most & (rest < own / 2) & (z > bar)
        if not real.any():
            return None
        code = int(np.where(real, z, -np.inf).argmax())
        return Place("within", self._field, code, float(z[code]), bool(self.is_new[code]))


def _ratio(top: NDArray[Any] | float, bottom: NDArray[Any]) -> Array:
    """Zero where there is nothing to divide by."""
    return np.asarray(top / np.where(bottom > 1e-12, bottom, np.inf))


def _harmonic(one: Array, other: Array) -> Array:
    return _ratio(one * other, one + other)


def _angle(rates: Array) -> Array:
    """The scale on which a rate seen in n calls has the variance 1/n, whatever the rate."""
    return 2 * np.arcsin(np.sqrt(np.clip(rates, 0, 1)))
