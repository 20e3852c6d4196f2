"""Calls that are too many to hold at once, in parts. A conversation lies in one part, so the parts' sums add up."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

import numpy as np

from verdict.domain.drift.frame import Ints, Mask, MetricFrame, Sides, shuffled
from verdict.domain.values import DAY_MICROS

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# Up to this many calls are one part, which stays in memory. More are dealt into _PARTS parts.
MOST_HELD = 2**20
_PARTS = 32
# Of each side's calls, a sample holds about this many.
MOST_SAMPLED = 100_000
# More calls than this in the future are traffic with a wrong clock, which can still be compared.
_STRAY_SHARE = 0.05


class Parts(Protocol[T_co]):
    """Values that can be iterated over many times: a list, or what a `Spill` gives."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[T_co]: ...


class Spill(Protocol):
    """Keeps values out of memory until they are iterated over."""

    def __call__(self, values: Iterable[T], /) -> Parts[T]: ...


class Dealer:
    """Takes the calls of one or two sides, some at a time, and deals them into parts."""

    def __init__(self, sides: int, spill: Spill) -> None:
        self._spill = spill
        self._held: list[list[MetricFrame]] = [[] for _ in range(sides)]
        self._dealt: list[list[Parts[MetricFrame]]] = [[] for _ in range(sides)]

    def add(self, side: int, calls: MetricFrame) -> None:
        self._held[side].append(calls)
        if any(self._dealt) or sum(len(each) for held in self._held for each in held) >= MOST_HELD:
            for held, dealt in zip(self._held, self._dealt, strict=True):
                while held:
                    dealt.append(self._spill(_by_conversation(held.pop(0))))

    def parts(self) -> Parts[list[MetricFrame]]:
        """Each part has a frame for each side."""
        if not any(self._dealt):
            return [[MetricFrame.joined(held) for held in self._held]]
        sides = (map(_in_order, zip(*dealt, strict=True)) for dealt in self._dealt)
        return self._spill(map(list, zip(*sides, strict=True)))


def _by_conversation(calls: MetricFrame) -> Iterator[MetricFrame]:
    numbers = (calls.units % _PARTS).astype(np.uint8)
    return (calls.take(np.flatnonzero(numbers == number)) for number in range(_PARTS))


def _in_order(pieces: Sequence[MetricFrame]) -> MetricFrame:
    calls = MetricFrame.joined(pieces)
    return calls.take(np.lexsort((calls.rows, calls.started_at)))


def mapped(parts: Parts[T_co], change: Callable[[T_co], T], spill: Spill) -> Parts[T]:
    """Each part, changed. A single part stays in memory."""
    return spill(map(change, parts)) if len(parts) > 1 else list(map(change, parts))


def first_misdated(parts: Callable[[], Iterable[MetricFrame]], now: int) -> tuple[int, int] | None:
    """The first time and the number of a few stray calls, which lie over a day after now and after all others."""
    later = np.sort(np.concatenate([part.started_at[part.started_at > now] for part in parts()]))
    leaps = np.flatnonzero(np.diff(later, prepend=now) > DAY_MICROS)
    if len(leaps) and (strays := len(later) - int(leaps[0])) <= _STRAY_SHARE * sum(map(len, parts())):
        return int(later[leaps[0]]), strays
    return None


def sample(parts: Parts[Sides], *kinds: Callable[[MetricFrame], Mask]) -> tuple[Sides, bool]:
    """A random sample of the calls that each of `kinds` marks, and whether it leaves any of them out.

    Of a single part it takes all that are marked.
    """
    pieces: tuple[list[MetricFrame], list[MetricFrame]] = [], []
    is_thinned = False
    for sides in parts:
        for side, own in zip(sides, pieces, strict=True):
            chosen = np.zeros(len(side), bool)
            for kind in kinds:
                wanted = np.flatnonzero(kind(side))
                some = _drawn(wanted, side.rows, MOST_SAMPLED // len(parts)) if len(parts) > 1 else wanted
                chosen[some] = True
                is_thinned |= len(some) < len(wanted)
            own.append(side if chosen.all() else side.take(chosen))
    reference, current = (_in_order(own) if own[1:] else own[0] for own in pieces)
    return (reference, current), is_thinned


def _drawn(positions: Ints, rows: Ints, most: int) -> Ints:
    """At most `most` of the positions. A row has one draw, so the samples of several kinds overlap."""
    return positions[np.argsort(shuffled(rows[positions]))[:most]] if len(positions) > most else positions
