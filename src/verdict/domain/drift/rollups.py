"""Sums of calls by ten-minute slot and stratum: all that the normal range needs of them."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from datetime import datetime
from typing import Any, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from verdict.domain.drift.compare import counting_unreadable
from verdict.domain.drift.frame import Floats, Ints, Mask, MetricFrame, Selection, combinations, undated
from verdict.domain.drift.model import Metric, Period, TrafficSegment
from verdict.domain.traces.filters import PROVIDER_MODEL
from verdict.domain.values import from_micros, to_micros

SLOT_MICROS = 600_000_000
# Lengths of time, in slots.
HOUR = 6
DAY = 24 * HOUR
WEEK = 7 * DAY

# Every slot of the years 1 to 9999.
ALL_TIME = range(-(2**27), 2**29)

MODEL = PROVIDER_MODEL
CALLS = "calls"
ERRORS = "provider_error"
LATENCY = "latency_ms"
REFUSALS = "refusal_signature"
# Every answer counts toward refusals. This is the share of them in which a written refusal could be recognised.
READABLE = "readable"
# Latency grows with log(1 + tokens / scale), where `scale` tokens take about as long as a call's fixed overhead.
LATENCY_DRIVERS = {"latency.input_tokens": 2000, "latency.output_tokens": 20}
# Not a metric's sums, but the calls with a latency, those above each rung, and those above it for their tokens.
SLOWNESS = "latency.slowness"
# From 32 ms to nine minutes.
RUNGS = 2.0 ** np.arange(5, 20)
# Zero has no logarithm, so smaller values count as these.
_SMALLEST = {"ms": 1.0, "tokens": 1.0, "characters": 1.0, "usd": 1e-7}

# The rows of a metric's sums. N counts eligible calls, and TOTAL their hits or the logarithms of their values.
# PAIRS is Σm² over conversations of m calls. SQUARES is Σx² over logarithms, or over conversations of x bad
# outcomes: hits, or misses where more is better. CULPRIT is no sum: it marks one conversation with a bad outcome.
N, TOTAL, SQUARES, PAIRS, CULPRIT = range(5)
# So few marks cannot identify a conversation, and two of one day's still rarely share one.
_MARKS = 2**20
_LONGEST_CONVERSATION = 2 * DAY
# More calls than this in the future are traffic with a wrong clock, which can still be watched.
_STRAY_SHARE = 0.05

Stratum = tuple[str | None, ...]
# A row for each sum and a column for each cell, in the smallest type that holds them.
Table = NDArray[Any]


class Rollups(Struct, frozen=True):
    """One cell for each slot and stratum that had calls, in order of time.

    A stratum is one value for each of `fields`, and `codes` are positions in `strata`. `newest` is the time of
    each cell's last call. A conversation is counted within each clock hour, so that hours add up.
    `left_out` are tags that would have made too many cells, or that have kept only some of their values.
    """

    fields: tuple[str, ...]
    strata: list[Stratum]
    slots: Ints
    codes: Ints
    newest: Ints
    sums: dict[str, Table]
    left_out: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def calls(self) -> Floats:
        return self.of(CALLS, N)

    def of(self, name: str, rows: int | slice = slice(None)) -> Floats:
        return self.table(name)[rows].astype(float)

    def table(self, name: str) -> Table:
        rows = 1 + 2 * len(RUNGS) if name == SLOWNESS else CULPRIT + 1
        return self.sums[name] if name in self.sums else np.zeros((rows, len(self)), np.uint8)

    def values(self, field: str) -> list[str | None]:
        """Each stratum's value of a field."""
        if field not in self.fields:
            return [None] * len(self.strata)
        position = self.fields.index(field)
        return [stratum[position] for stratum in self.strata]

    def by_slot(self) -> tuple[Ints, Ints]:
        """The slots that have cells, and each cell's position among them."""
        begins = np.diff(self.slots, prepend=self.slots[:1] - 1) > 0
        return self.slots[begins], np.cumsum(begins) - 1

    def newest_through(self, slot: int) -> int:
        """The time of the last call up to the end of a slot."""
        return int(self.newest[self.slots <= slot].max())

    def having(self, field: str, values: Iterable[str | None]) -> Mask:
        """The cells with one of these values."""
        wanted = set(values)
        return np.array([value in wanted for value in self.values(field)], bool)[self.codes]

    def take(self, cells: Selection) -> Self:
        sums = {name: each[:, cells] for name, each in self.sums.items()}
        return replace(
            self, slots=self.slots[cells], codes=self.codes[cells], newest=self.newest[cells], sums=sums
        )

    def only(self, metrics: Iterable[Metric]) -> Self:
        """These metrics' sums alone, to be joined to rollups that count the same calls already."""
        return replace(
            self, sums={each.name: self.sums[each.name] for each in metrics if each.name in self.sums}
        )

    def keeping(self, field: str, values: Container[str | None]) -> "Rollups":
        """With the calls that have any other value of the field counted as having none."""
        at = self.fields.index(field)
        strata = [each if each[at] in values else (*each[:at], None, *each[at + 1 :]) for each in self.strata]
        return Rollups.joined([replace(self, strata=strata)], self.fields)

    def between(self, start: int, end: int) -> Self:
        """The slots from `start` up to `end`, with only the strata that they hold."""
        part = self.take(slice(*np.searchsorted(self.slots, (start, end))))
        used = np.bincount(part.codes, minlength=len(self.strata)) > 0
        strata = [self.strata[code] for code in np.flatnonzero(used)]
        return part if used.all() else replace(part, strata=strata, codes=(np.cumsum(used) - 1)[part.codes])

    def across_hours(self, metrics: Iterable[Metric]) -> Self:
        """With the squares that a conversation's bad outcomes make with those of its earlier hours.

        This is exact while bad outcomes are rare, and an estimate from each cell's culprit once they are common.
        """
        sums = dict(self.sums)
        for metric in (each for each in metrics if each.name in sums and not each.unit):
            if not len(cells := np.flatnonzero(sums[metric.name][CULPRIT])):
                continue
            own = self.of(metric.name)
            keys = own[CULPRIT, cells].astype(np.int64) * len(ALL_TIME) + self.slots[cells]
            cells, keys = cells[np.argsort(keys)], np.sort(keys)
            bad = bad_outcomes(metric, own[N, cells], own[TOTAL, cells])
            # A cell's bad outcomes are all the culprit's if they are one conversation's. Else one is sure to be.
            culprits = np.where(own[SQUARES, cells] >= bad**2, bad, 1)
            hour_began = np.searchsorted(keys, keys - self.slots[cells] % HOUR)
            began = np.searchsorted(keys, keys - _LONGEST_CONVERSATION)
            totals = running(np.array([culprits, bad]))
            earlier, beside = totals[:, hour_began] - totals[:, began]
            # Two cells show a shared conversation only if it has the highest mark of all in both, so each pair
            # that shows stands for as many as they hold between them.
            own[SQUARES, cells] += 2 * (bad * earlier + culprits * (beside - earlier))
            sums[metric.name] = _narrowed(own)
        return replace(self, sums=sums)

    @classmethod
    def joined(cls, parts: Sequence["Rollups"], fields: Sequence[str], *, emptied: bool = False) -> "Rollups":
        """The parts added up, by these fields alone.

        With `emptied`, it takes the sums out of the parts as it goes, so that none is held twice.
        """
        none = np.zeros(0, np.int64)
        strata: dict[Stratum, int] = {}
        codes = [none]
        for part in parts:
            keys = part.strata if part.fields == tuple(fields) else part.keys(fields)
            codes.append(
                np.array([strata.setdefault(key, len(strata)) for key in keys], np.int64)[part.codes]
            )
        times = np.concatenate([none, *(part.newest for part in parts)])
        whole, cells = _cells(fields, list(strata), times, np.concatenate(codes))
        places = np.split(cells, np.cumsum([len(part) for part in parts]))
        for name in dict.fromkeys(name for part in parts for name in part.sums):
            holders = [(part, at) for part, at in zip(parts, places, strict=False) if name in part.sums]
            tables = [part.sums.pop(name) if emptied else part.sums[name] for part, _ in holders]
            table = np.concatenate(tables, axis=1) if tables[1:] else tables[0]
            _add(whole, name, table, np.concatenate([at for _, at in holders]))
        left_out = dict.fromkeys(field for part in parts for field in part.left_out)
        return replace(whole, left_out=tuple(left_out))

    def keys(self, fields: Sequence[str]) -> Iterable[Stratum]:
        """Each stratum's values of these fields."""
        return zip(*map(self.values, fields), strict=True) if fields else [()] * len(self.strata)


def _add(rollups: Rollups, name: str, rows: Table | Sequence[Floats], cells: Ints) -> None:
    """Gives the cells a further table, from values that each belong to one of `cells`."""
    if not rows[N].any():
        return
    if isinstance(rows, np.ndarray) and np.bincount(cells).max() == 1:
        # Nothing is added together, and large tables are mostly joined so.
        table = rows
        if len(cells) < len(rollups) or (cells[1:] < cells[:-1]).any():
            table = np.zeros((len(rows), len(rollups)), rows.dtype)
            for target, row in zip(table, rows, strict=True):
                target[cells] = row
    else:
        table = np.zeros((len(rows), len(rollups)))
        for position, row in ((position, row) for position, row in enumerate(rows) if row.any()):
            if position == CULPRIT and name != SLOWNESS:
                np.maximum.at(table[CULPRIT], cells[row > 0], row[row > 0].astype(float))
            else:
                table[position] = add_up(cells, row, len(rollups))
        table = _narrowed(table)
    rollups.sums[name] = table


def _cells(fields: Sequence[str], strata: list[Stratum], times: Ints, codes: Ints) -> tuple[Rollups, Ints]:
    """Rollups with no sums yet, and the cell for each of these times and strata."""
    count = max(len(strata), 1)
    keys, cells = np.unique(times // SLOT_MICROS * count + codes, return_inverse=True)
    newest = np.full(len(keys), np.iinfo(np.int64).min)
    np.maximum.at(newest, cells, times)
    return Rollups(tuple(fields), strata, keys // count, keys % count, newest, {}), cells


def _narrowed(sums: Floats) -> Table:
    """Counts stay exact. A sum of logarithms keeps seven digits, as a frame's values do."""
    if sums.min() >= 0 and np.array_equal(counts := sums.astype(np.min_scalar_type(int(sums.max()))), sums):
        return counts
    return sums.astype(np.float32)


def slot_of(time: datetime) -> int:
    return to_micros(time) // SLOT_MICROS


def period_covered(rollups: Rollups) -> Period | None:
    if not rollups:
        return None
    return Period(from_micros(int(rollups.slots[0]) * SLOT_MICROS), from_micros(int(rollups.newest.max())))


def without_strays(rollups: Rollups, now: int) -> Rollups:
    """Leaves out a few calls that lie over an hour after both the slot `now` and the traffic before them."""
    later = np.unique(rollups.slots[rollups.slots > now])
    calls = np.maximum(rollups.calls, 1)
    for leap in later[np.diff(later, prepend=now) > HOUR].tolist():
        if calls[rollups.slots >= leap].sum() <= max(1, _STRAY_SHARE * calls.sum()):
            return rollups.between(ALL_TIME.start, leap)
    return rollups


def values_in(segments: Iterable[TrafficSegment], field: str) -> set[str]:
    return {each.value for each in segments if each.field == field}


def with_busiest_groups(rollups: Rollups, field: str, most: int, needed: Iterable[TrafficSegment]) -> Rollups:
    """Beyond the `most` busiest values of a field and those that are `needed`, calls belong to no group."""
    values = rollups.values(field)
    sizes: Counter[str | None] = Counter()
    for value, calls in zip(values, np.bincount(rollups.codes, rollups.calls, len(values)), strict=True):
        sizes[value] += int(calls)
    del sizes[None]
    if len(sizes) <= most:
        return rollups
    return rollups.keeping(field, {*dict(sizes.most_common(most)), *values_in(needed, field)})


def bad_outcomes(metric: Metric, n: Floats, hits: Floats) -> Floats:
    return n - hits if metric.worse == "down" else hits


def roll_up(frame: MetricFrame, metrics: Iterable[Metric]) -> Rollups:
    """The sums of these calls or agent runs, with their labels as the strata."""
    hours = frame.started_at // (HOUR * SLOT_MICROS)
    order = np.lexsort((frame.started_at, frame.units, hours))
    readable, hours = frame.column(REFUSALS)[order], hours[order]
    frame = counting_unreadable(frame.take(order))
    begins = np.ones(len(frame), bool)
    begins[1:] = (np.diff(frame.units) != 0) | (np.diff(hours) != 0)
    first = np.maximum.accumulate(np.where(begins, np.arange(len(frame)), 0))
    marks = frame.units % _MARKS + 1.0

    def squared(counts: Floats) -> Floats:
        """What each call adds to the square of its conversation's count. Later calls never change it."""
        if not counts.any():
            return counts
        before = np.cumsum(counts) - counts
        return np.asarray(counts * (2 * (before - before[first]) + counts))

    def rate(hits: Floats, trials: Floats, *, hits_are_bad: bool = True) -> list[Floats]:
        trials = np.where(np.isnan(hits + trials), 0.0, trials.astype(float))
        hits = np.where(trials > 0, hits.astype(float), 0.0)
        bad = hits if hits_are_bad else trials - hits
        return [trials, hits, squared(bad), squared(trials), marks * (bad > 0)]

    def measure(logs: Floats) -> list[Floats]:
        # How fast a call failed says nothing of how fast calls are answered.
        known = (np.isfinite(logs) & (frame.column(ERRORS) != 1)).astype(float)
        logs = np.where(known, logs.astype(float), 0.0)
        return [known, logs, logs**2, squared(known), np.zeros(len(logs))]

    def sums() -> Iterable[tuple[str, Sequence[Floats]]]:
        ones = np.ones(len(frame))
        yield CALLS, rate(0 * ones, ones * ~frame.runs())
        yield READABLE, rate(np.where(np.isnan(frame.column(REFUSALS)), np.nan, readable >= 0), ones)
        for metric in metrics:
            values = frame.column(metric.name)
            if metric.unit:
                yield metric.name, measure(np.log(np.maximum(values, _SMALLEST[metric.unit])))
            else:
                trials = frame.column(metric.out_of) if metric.out_of else ones
                yield metric.name, rate(values, trials, hits_are_bad=metric.worse != "down")
        latency, work = np.where(frame.column(ERRORS) == 1, np.nan, frame.column(LATENCY)), ones
        for name, scale in LATENCY_DRIVERS.items():
            tokens = np.where(np.isnan(frame.column(LATENCY)), np.nan, frame.column(name.partition(".")[2]))
            yield name, measure(np.log1p(np.maximum(tokens, 0) / scale))
            work = work + np.fmax(tokens, 0) / scale
        yield (
            SLOWNESS,
            [1.0 * (latency >= 0), *(latency > RUNGS[:, None]), *(latency / work > RUNGS[:, None])],
        )

    labels = dict(frame.labels)
    if models := labels.get(MODEL):
        # A failed call may have only the name asked for, and an answered one only the dated snapshot.
        labels[MODEL] = models.mapped(undated)
    codes = combinations(labels.values(), len(frame))
    examples = np.unique(codes, return_index=True)[1]
    strata = [tuple(each.values[each.codes[row]] for each in labels.values()) for row in examples]
    rollups, cells = _cells(list(labels), strata, frame.started_at, codes)
    for name, rows in sums():
        _add(rollups, name, rows, cells)
    return rollups


def add_up(groups: Ints, values: Floats, count: int = 0) -> Floats:
    """The sum of the values in each of at least `count` groups."""
    return np.bincount(groups, values, count).astype(float, copy=False)


def grid(rows: Ints, columns: Ints, values: Floats, shape: tuple[int, int]) -> Floats:
    """The cells' values added up into a table."""
    return add_up(rows * shape[1] + columns, values, shape[0] * shape[1]).reshape(shape)


def running(table: Floats) -> Floats:
    """Running totals along the last axis, from zero: columns a up to b add up to `[..., b] - [..., a]`."""
    totals = np.zeros((*table.shape[:-1], table.shape[-1] + 1))
    np.cumsum(table, axis=-1, out=totals[..., 1:])
    return totals
