"""A monitor's reference, and the sums that it keeps of the cohorts since."""

from collections.abc import Container, Iterator, Sequence
from typing import Any, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from verdict.domain.drift.compare import Rate, RowCounts, period_of, rates_of, spread_of, trials
from verdict.domain.drift.frame import RUN_COLUMN, Floats, Ints, Mask, MetricFrame, Selection
from verdict.domain.drift.model import Metric, Period, Spread

WINDOWS = (1, 2, 4, 8, 16, 32, 64)
WIDEST = WINDOWS[-1]

_GROUP_BITS = 8
_FORGET_EVERY = 16


class UnitCounts(Struct, frozen=True):
    """Calls and hits of each rate, with a row for each conversation in each group."""

    keys: Ints
    calls: RowCounts
    hits: RowCounts

    @classmethod
    def of(cls, units: Ints, groups: Ints, calls: RowCounts, hits: RowCounts) -> "UnitCounts":
        return cls((units % 2**55) << _GROUP_BITS | groups, calls, hits).merged()

    @classmethod
    def joined(cls, *parts: "UnitCounts") -> "UnitCounts":
        return cls(
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.calls for part in parts]),
            np.concatenate([part.hits for part in parts]),
        )

    @property
    def groups(self) -> Ints:
        return self.keys & ((1 << _GROUP_BITS) - 1)

    def take(self, selection: Selection) -> "UnitCounts":
        return UnitCounts(self.keys[selection], self.calls[selection], self.hits[selection])

    def holds(self, keys: Ints) -> Mask:
        """Needs a merged tally, and is then several times faster than np.isin."""
        return np.asarray(np.append(self.keys, -1)[np.searchsorted(self.keys, keys)] == keys)

    def merged(self) -> "UnitCounts":
        """One row for each key, ascending."""
        keys, bins = np.unique(self.keys, return_inverse=True)
        return UnitCounts(keys, _binned(bins, self.calls, len(keys)), _binned(bins, self.hits, len(keys)))

    def sums(self, group_count: int) -> Ints:
        m, x = self.calls.astype(np.int64), self.hits.astype(np.int64)
        return _binned(self.groups, np.stack((m > 0, m, x, m * m, x * x, x * m), axis=1), group_count)


class WindowSums(Struct):
    """`newest[w - 1]` sums the newest w cohorts, `before[w - 1]` all that preceded them, and `total` both.

    `entries` are the tallies of conversations that may go on, from the looks `entered` and last `seen`.
    """

    looks: int
    newest: Ints
    before: Ints
    total: Ints
    entries: UnitCounts
    entered: Ints
    seen: Ints

    @classmethod
    def starting_from(cls, baseline: Ints, unfinished: UnitCounts) -> Self:
        before = np.repeat(baseline[None], WIDEST, axis=0)
        seen = np.zeros(len(unfinished.keys), np.int64)
        return cls(0, np.zeros_like(before), before, baseline.copy(), unfinished, seen - WIDEST, seen)

    def add(self, cohort: UnitCounts) -> None:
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

    def _gain(self, cohort: UnitCounts, past: NDArray[np.intp]) -> Ints:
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

    def _enter(self, tally: UnitCounts, look: int) -> None:
        self.entries = UnitCounts.joined(self.entries, tally)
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


# The widest window, the looks for which an explanation is renewed, and some of what came before them.
REMEMBERED_COHORTS = 96
_PREVIEW_ROWS = 5000


class Cohort(Struct, frozen=True):
    number: int
    facts: MetricFrame


class Recent(Struct):
    """Agent runs up to the row `run_horizon` began before what is remembered, and are not counted again."""

    cohorts: list[Cohort]
    run_horizon: int = 0

    @classmethod
    def of(cls, reference: MetricFrame, previewed: MetricFrame) -> Self:
        """What was previewed joins no test, but a change that began in it should be dated there."""
        end = reference.take(np.argsort(reference.started_at, kind="stable")[-_PREVIEW_ROWS:])
        sample = previewed.take(np.arange(0, len(previewed), len(previewed) // _PREVIEW_ROWS + 1))
        return cls([Cohort(0, MetricFrame.joined([end, sample]))])

    def add(self, number: int, arrived: MetricFrame) -> MetricFrame:
        """Returns what is new in the cohort."""
        facts = self._new_in(arrived) if arrived.runs().any() else arrived
        self.cohorts.append(Cohort(number, facts))
        if len(self.cohorts) > REMEMBERED_COHORTS:
            self.run_horizon = int(self.cohorts.pop(0).facts.rows.max(initial=self.run_horizon))
        return facts

    def values(self, cohorts: int, column: str, group_by: str | None, group_id: str | None) -> Floats:
        parts = [cohort.facts for cohort in self.cohorts[-cohorts:]]
        if group_by is None:
            return np.concatenate([facts.column(column) for facts in parts])
        return np.concatenate(
            [facts.column(column)[facts.labels[group_by].having(group_id)] for facts in parts]
        )

    def around(self, first_look: int, left_out: Container[int]) -> tuple[MetricFrame, MetricFrame]:
        """What came before this look, and what came from it on."""
        before = [
            each.facts for each in self.cohorts if each.number < first_look and each.number not in left_out
        ]
        current = MetricFrame.joined([each.facts for each in self.cohorts if each.number >= first_look])
        reference = MetricFrame.joined([current.take(slice(0)), *before])
        middle = np.median(current.started_at) if len(current) else 0
        if not len(reference) or middle < np.quantile(reference.started_at, 0.9):
            return reference, current
        # A few calls that arrived out of their time are left out, so that the change can still be dated.
        reference = reference.take(reference.started_at <= middle)
        return reference, current.take(current.started_at >= reference.started_at.max())

    def _new_in(self, arrived: MetricFrame) -> MetricFrame:
        """A run that grows arrives again, and then counts only for what it has added."""
        facts = arrived.take(~arrived.runs() | (arrived.rows > self.run_horizon))
        columns = {name: values.copy() for name, values in facts.columns.items()}
        for earlier in (cohort.facts for cohort in self.cohorts):
            _, here, there = np.intersect1d(facts.rows, earlier.rows, assume_unique=True, return_indices=True)
            for name in columns.keys() - {RUN_COLUMN} if len(here) else ():
                added = columns[name][here] - np.nan_to_num(earlier.column(name)[there])
                columns[name][here] = np.maximum(added, 0)
        return replace(facts, columns=columns)


_ROWS_AT_ONCE = 20_000


class Unseen(Struct, frozen=True):
    """The part of a cohort that no group of the baseline holds."""

    share: float = 0.0
    new_groups: dict[str, int] = {}
    unassigned: int = 0


class Baseline(Struct, frozen=True):
    """`spreads` and the rows of `edges` follow `groups`. An edge is NaN where a measure was never seen."""

    rates: list[Rate]
    group_by: str | None
    groups: list[str | None]
    spreads: list[dict[str, Spread]]
    edges: Floats
    sums: Ints
    traces: int
    runs: int
    units: int
    period: Period | None

    @classmethod
    def of(cls, reference: MetricFrame, metrics: Sequence[Metric], group_by: str | None) -> "Baseline":
        rates, runs = rates_of(metrics), int(reference.runs().sum())
        spreads = {group: _spreads(facts, metrics) for group, facts in _groups(reference, group_by)}
        edges = [[_edge(rate, each) for rate in rates] for each in spreads.values()]
        empty = cls(
            rates=rates,
            group_by=group_by,
            groups=list(spreads),
            spreads=list(spreads.values()),
            edges=np.array(edges, np.float32).reshape(len(spreads), len(rates)),
            sums=np.zeros((len(spreads), 6, len(rates)), np.int64),
            traces=len(reference) - runs,
            runs=runs,
            units=reference.unit_count(),
            period=period_of(reference),
        )
        # Sums of separate conversations add up, so a large reference is tallied a part at a time.
        count = len(reference) // _ROWS_AT_ONCE + 1
        parts = reference.units % count
        sums = (empty.tally(reference.take(parts == part)).sums(len(spreads)) for part in range(count))
        return replace(empty, sums=sum(sums, empty.sums))

    def group_numbers(self, facts: MetricFrame) -> Ints:
        """Each row's position in `groups`, or -1."""
        if self.group_by is None:
            return np.zeros(len(facts), np.int64)
        numbers = {group: number for number, group in enumerate(self.groups)}
        labels = facts.labels[self.group_by]
        return np.array([numbers.get(value, -1) for value in labels.values], np.int64)[labels.codes]

    def holds(self, facts: MetricFrame) -> Mask:
        return self.group_numbers(facts) >= 0

    def tally(self, facts: MetricFrame) -> UnitCounts:
        groups = self.group_numbers(facts)
        if (groups < 0).any():
            facts, groups = facts.take(groups >= 0), groups[groups >= 0]
        edges = self.edges[groups]
        calls = np.stack([trials(rate.metric, facts) for rate in self.rates], axis=1) * ~np.isnan(edges)
        hits = np.stack([rate.hits(facts, edges[:, at]) for at, rate in enumerate(self.rates)], axis=1)
        return UnitCounts.of(facts.units, groups, calls, hits)

    def unseen(self, cohort: MetricFrame) -> Unseen:
        """Runs count only in a cohort without traces, since many runs have no model or cluster to go by."""
        if self.group_by is None or not len(cohort):
            return Unseen()
        counted = cohort if cohort.runs().all() else cohort.take(~cohort.runs())
        outside = counted.labels[self.group_by].take(~self.holds(counted))
        sizes = {group: len(rows) for group, rows in outside.positions()}
        new = {group: size for group, size in sizes.items() if group is not None}
        return Unseen(len(outside.codes) / len(counted), new, sizes.get(None, 0))


def _groups(facts: MetricFrame, group_by: str | None) -> Iterator[tuple[str | None, MetricFrame]]:
    if group_by is None:
        yield None, facts
    else:
        rows = dict(facts.labels[group_by].positions())
        yield from ((group, facts.take(rows[group])) for group in sorted(g for g in rows if g is not None))


def _spreads(facts: MetricFrame, metrics: Sequence[Metric]) -> dict[str, Spread]:
    columns = {metric.name: facts.column(metric.name) for metric in metrics if metric.unit}
    return {name: spread_of(values) for name, values in columns.items() if not np.isnan(values).all()}


def _edge(rate: Rate, spreads: dict[str, Spread]) -> float:
    if not rate.tail:
        return 0.0
    return rate.edge(spreads[rate.metric.name]) if rate.metric.name in spreads else np.nan
