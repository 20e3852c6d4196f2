"""The approved reference: its groups, the thresholds of its measures and its sums. None of them changes."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.cohorts.compare import period_of
from verdict.domain.cohorts.facts import Facts, Floats, Ints, Mask
from verdict.domain.cohorts.metrics import Metric
from verdict.domain.cohorts.rates import Rate, rates_of, spread_of, trials
from verdict.domain.cohorts.results import Period, Spread
from verdict.domain.monitor.ledger import Tally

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
    def of(cls, reference: Facts, metrics: Sequence[Metric], group_by: str | None) -> "Baseline":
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

    def group_numbers(self, facts: Facts) -> Ints:
        """Each row's position in `groups`, or -1."""
        if self.group_by is None:
            return np.zeros(len(facts), np.int64)
        numbers = {group: number for number, group in enumerate(self.groups)}
        labels = facts.labels[self.group_by]
        return np.array([numbers.get(value, -1) for value in labels.values], np.int64)[labels.codes]

    def holds(self, facts: Facts) -> Mask:
        return self.group_numbers(facts) >= 0

    def tally(self, facts: Facts) -> Tally:
        groups = self.group_numbers(facts)
        if (groups < 0).any():
            facts, groups = facts.take(groups >= 0), groups[groups >= 0]
        edges = self.edges[groups]
        calls = np.stack([trials(rate.metric, facts) for rate in self.rates], axis=1) * ~np.isnan(edges)
        hits = np.stack([rate.hits(facts, edges[:, at]) for at, rate in enumerate(self.rates)], axis=1)
        return Tally.of(facts.units, groups, calls, hits)

    def unseen(self, cohort: Facts) -> Unseen:
        """Runs count only in a cohort without traces, since many runs have no model or cluster to go by."""
        if self.group_by is None or not len(cohort):
            return Unseen()
        counted = cohort if cohort.runs().all() else cohort.take(~cohort.runs())
        outside = counted.labels[self.group_by].take(~self.holds(counted))
        sizes = {group: len(rows) for group, rows in outside.positions()}
        new = {group: size for group, size in sizes.items() if group is not None}
        return Unseen(len(outside.codes) / len(counted), new, sizes.get(None, 0))


def _groups(facts: Facts, group_by: str | None) -> Iterator[tuple[str | None, Facts]]:
    if group_by is None:
        yield None, facts
    else:
        rows = dict(facts.labels[group_by].positions())
        yield from ((group, facts.take(rows[group])) for group in sorted(g for g in rows if g is not None))


def _spreads(facts: Facts, metrics: Sequence[Metric]) -> dict[str, Spread]:
    columns = {metric.name: facts.column(metric.name) for metric in metrics if metric.unit}
    return {name: spread_of(values) for name, values in columns.items() if not np.isnan(values).all()}


def _edge(rate: Rate, spreads: dict[str, Spread]) -> float:
    if not rate.tail:
        return 0.0
    return rate.edge(spreads[rate.metric.name]) if rate.metric.name in spreads else np.nan
