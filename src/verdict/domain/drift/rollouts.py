"""Finding in the sums of calls when a release, a prompt version or a model began to take traffic, and from what."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from verdict.domain.drift.frame import (
    Floats,
    Ints,
    LabelColumn,
    Mask,
    MetricFrame,
    numbered,
    undated,
    with_likely_snapshots,
)
from verdict.domain.drift.rollups import ERRORS, HOUR, TOTAL, Rollups, Stratum
from verdict.domain.drift.strata import KNOWN_CALLS
from verdict.domain.traces.filters import TAG_PREFIX
from verdict.domain.traces.model import RELEASE_TAG

RELEASE, PROMPT_VERSION, MODEL_NAME = TAG_PREFIX + RELEASE_TAG, "prompt_version", "model"

_DEPLOYMENT = ("service_name", "environment")
_STEP = (*_DEPLOYMENT, "operation", "step", TAG_PREFIX + "step")
# The fields that make a place, where one value of each field replaces another.
PLACES = {RELEASE: _DEPLOYMENT, PROMPT_VERSION: _STEP, MODEL_NAME: _STEP}

# A value that reaches another place this soon, or within so few of that place's calls, is the same rollout.
_TOGETHER = 6 * HOUR
_CALLS_BETWEEN = 50
# Shares of the traffic are measured on this many calls before and after a value arrives.
_CALLS_AROUND = 2_000


class Rollout(Struct, frozen=True):
    """A value's arrival. `replaced` has the value that it took calls from in each place, if there was one.

    `slots` and `calls` are its cells in order of time, and `earlier` the slot of the last call before it.
    """

    field: str
    value: str
    places: list[Stratum]
    replaced: dict[Stratum, str | None]
    slots: Ints
    calls: Floats
    newest: int
    earlier: int

    @property
    def start(self) -> int:
        return int(self.slots[0])

    @property
    def reach(self) -> dict[str, list[str | None]]:
        """The values that each field has in its places."""
        columns = zip(*self.places, strict=True)
        return {
            field: sorted(set(each), key=str) for field, each in zip(PLACES[self.field], columns, strict=True)
        }

    def cells(self, rollups: Rollups) -> Mask:
        """The cells within its reach, whatever their own value."""
        return np.asarray(np.all([rollups.having(*each) for each in self.reach.items()], axis=0))

    def is_in_use(self, rollups: Rollups) -> bool:
        """Whether too few calls have passed it by for it to have been withdrawn."""
        calls, last = rollups.calls * self.cells(rollups), int(self.slots[-1])
        share = self.calls.sum() / calls[(rollups.slots >= self.start) & (rollups.slots <= last)].sum()
        return bool(calls[rollups.slots > last].sum() * share < _CALLS_BETWEEN)

    def marks(self, calls: MetricFrame) -> tuple[Mask, Mask, Mask]:
        """The calls in its places, and among them its own and those of what it replaced."""
        labels = _as_answered(calls) if self.field == MODEL_NAME else calls.labels[self.field]
        inside, replaced = np.zeros((2, len(calls)), bool)
        for place in self.places:
            wanted = zip(PLACES[self.field], place, strict=True)
            here = np.all([calls.labels[field].having(value) for field, value in wanted], axis=0)
            inside |= here
            if place in self.replaced:
                replaced |= here & labels.having(self.replaced[place])
        return inside, inside & labels.having(self.value), replaced


class _Arrival(NamedTuple):
    """A value's first calls in one place. `others` are the slots of the last calls of the place before them."""

    place: Stratum
    cells: Ints
    replaced: tuple[str | None, ...]
    others: Ints


def failing_models(rollups: Rollups) -> dict[str, bool]:
    """The names under which no call was answered, and whether a snapshot of that name was."""
    names = rollups.values(MODEL_NAME)
    answered = rollups.calls > rollups.of(ERRORS)[TOTAL]
    working = {names[code] for code in np.unique(rollups.codes[answered])}
    families = {undated(name) for name in working if name}
    return {name: name in families for name in set(names) - working if name}


def rollouts(
    rollups: Rollups, aliases: Collection[str] = (), by_release: Rollups | None = None
) -> list[Rollout]:
    """Newest first. `aliases` are names that only failed calls have, for models that answer under another.

    `by_release` are the same calls' sums by release, if `rollups` lack that field.
    """
    rollups = rollups.take((rollups.calls > 0) & ~rollups.having(MODEL_NAME, aliases))
    found = [each for field in PLACES for each in _of_field(rollups, field)]
    found += _of_field(by_release, RELEASE) if by_release else ()
    return sorted(found, key=lambda each: (-each.start, -each.newest, each.field, each.value))


def _of_field(rollups: Rollups, field: str) -> Iterator[Rollout]:
    values = LabelColumn.of(rollups.values(field)).take(rollups.codes)
    numbers, distinct = numbered(rollups.keys(PLACES[field]))
    places = numbers[rollups.codes]
    arrivals: dict[str, list[_Arrival]] = {}
    for number, place in enumerate(distinct):
        cells = np.flatnonzero(places == number)
        slots, calls, labels = rollups.slots[cells], rollups.calls[cells], values.take(cells)
        for value, own in labels.positions():
            if value:
                replaced = _replaced(slots, calls, labels, own, rollups.newest[cells])
                # Calls without a release tag are a release. Calls without a model or a prompt are other work.
                replaced = () if replaced == (None,) and field != RELEASE else replaced
                arrival = _Arrival(place, cells[own], replaced, slots[_last(calls[: own[0]], _CALLS_BETWEEN)])
                arrivals.setdefault(value, []).append(arrival)
    for value, each in arrivals.items():
        for group in _grouped(rollups, each):
            cells = np.sort(np.concatenate([one.cells for one in group]))
            yield Rollout(
                field,
                value,
                [one.place for one in group],
                {one.place: one.replaced[0] for one in group if one.replaced},
                rollups.slots[cells],
                rollups.calls[cells],
                int(rollups.newest[cells].max()),
                min(int(one.others[-1] if len(one.others) else rollups.slots[cells[0]]) for one in group),
            )


def _last(calls: Floats, count: int) -> slice:
    """The last cells, which hold this many calls."""
    tail = calls[-count:]
    return slice(max(0, len(calls) - 1 - int(np.searchsorted(np.cumsum(tail[::-1]), count))), len(calls))


def _replaced(
    slots: Ints, calls: Floats, labels: LabelColumn, own: Ints, newest: Ints
) -> tuple[str | None, ...]:
    """Of the values in use when the cells `own` begin, the one whose share then fell most."""
    code, (begin, end) = labels.codes[own[0]], np.searchsorted(slots, (slots[own[0]], slots[own[0]] + 1))
    # Sums cannot say which of one slot's values came first, unless it is the first slot of all.
    others = calls[:end] * (labels.codes[:end] != code)
    if not begin:
        others = others * (newest[:end] <= newest[own[own < end]].max())
        others = others if others.any() else calls[:end] * (labels.codes[:end] != code)
    elif others[:begin].sum() >= KNOWN_CALLS:
        others = others[:begin]
    if others.sum() < KNOWN_CALLS:
        return ()
    stop = end + 1 + int(np.searchsorted(np.cumsum(calls[end : end + _CALLS_AROUND]), _CALLS_AROUND))
    stop = min(stop, int(np.searchsorted(slots, slots[own[-1]] + 1)))
    lately, before, after = (
        np.bincount(labels.codes[part], weights[part], len(labels.values)) / max(weights[part].sum(), 1)
        for weights, part in (
            (others, _last(others, KNOWN_CALLS)),
            (others, _last(others, _CALLS_AROUND)),
            (calls, slice(end, stop)),
        )
    )
    # A value was gone already if another's first call came after its last.
    near = _last(others, _CALLS_AROUND)
    codes = labels.codes[near][others[near] > 0]
    lately[np.setdiff1d(codes, codes[np.unique(codes, return_index=True)[1].max() :])] = 0
    return (labels.values[int(np.where(lately > 0, before + lately - 2 * after, -np.inf).argmax())],)


def _grouped(rollups: Rollups, arrivals: list[_Arrival]) -> list[list[_Arrival]]:
    """One value's arrivals, by rollout. A place where it replaced nothing counts only if all are such."""
    replacing = sorted((each for each in arrivals if each.replaced), key=lambda each: each.cells[0])
    groups: list[list[_Arrival]] = []
    for each in replacing:
        began = rollups.slots[groups[-1][0].cells[0]] if groups else -np.inf
        if rollups.slots[each.cells[0]] - began <= _TOGETHER or (len(each.others) and each.others[0] < began):
            groups[-1].append(each)
        else:
            groups.append([each])
    return groups or [arrivals]


def _as_answered(calls: MetricFrame) -> LabelColumn:
    """A failed call has only the name that was asked for. It gets the model that last answered to that name."""
    models, failed = calls.labels[MODEL_NAME], calls.column(ERRORS) == 1
    codes = models.codes.copy()
    for name, rows in calls.labels["request_model"].positions():
        answered, own = rows[~failed[rows]], rows[failed[rows] & models.having(name)[rows]]
        if name and len(answered):
            codes[own] = codes[answered[np.maximum(np.searchsorted(answered, own) - 1, 0)]]
    return with_likely_snapshots(LabelColumn(codes, models.values), failed)
