"""The fixed baseline of a monitor of cohorts, and the newest cohorts since."""

from collections.abc import Container, Iterator, Sequence
from typing import Any, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from verdict.domain.drift.compare import Rate, period_of, rates_of, spread_of, trials
from verdict.domain.drift.frame import RUN_COLUMN, Floats, Ints, Mask, MetricFrame
from verdict.domain.drift.model import Metric, Period, Spread


def _binned(bins: NDArray[np.intp], values: NDArray[Any], size: int) -> NDArray[Any]:
    """Sums the rows of `values` that share a bin."""
    totals = np.zeros((size, *values.shape[1:]), values.dtype)
    if len(bins):
        order = np.argsort(bins, kind="stable")
        starts = np.flatnonzero(np.diff(bins[order], prepend=-1))
        totals[bins[order[starts]]] = np.add.reduceat(values[order], starts)
    return totals


# Enough to show a recovery, and what came before a change.
REMEMBERED_COHORTS = 96
_PREVIEW_ROWS = 5000


class Cohort(Struct, frozen=True):
    """The calls and runs of one look. Number 0 is a sample of the preview."""

    number: int
    facts: MetricFrame


class Recent(Struct):
    """The newest cohorts. Agent runs up to the row `run_horizon` began before them, and are not counted again."""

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

    def newest(self, cohorts: int) -> MetricFrame:
        return MetricFrame.joined([cohort.facts for cohort in self.cohorts[-cohorts:]])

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
    """The approved calls, as sums with the axes (group, field of UnitSums, rate).

    `spreads` and the rows of `edges` follow `groups`. An edge is NaN where a measure was never seen.
    """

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
        sums = (empty.tally(reference.take(parts == part)) for part in range(count))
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

    def tally(self, facts: MetricFrame) -> Ints:
        """The sums of these calls, shaped as the baseline's."""
        groups = self.group_numbers(facts)
        if (groups < 0).any():
            facts, groups = facts.take(groups >= 0), groups[groups >= 0]
        edges = self.edges[groups]
        calls = np.stack([trials(rate.metric, facts) for rate in self.rates], axis=1) * ~np.isnan(edges)
        hits = np.stack([rate.hits(facts, edges[:, at]) for at, rate in enumerate(self.rates)], axis=1)
        size = max(len(self.groups), 1)
        keys, units = np.unique(facts.units % 2**55 * size + groups, return_inverse=True)
        m, x = (_binned(units, each.astype(np.int64), len(keys)) for each in (calls, hits))
        return _binned(keys % size, np.stack((m > 0, m, x, m * m, x * x, x * m), axis=1), len(self.groups))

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
