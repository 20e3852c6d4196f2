"""Comparing two cohorts once: test every cell, adjust for their number, and gate on the size of the effect."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.cohorts import statistics
from verdict.domain.cohorts.facts import Facts, Ints
from verdict.domain.cohorts.metrics import Metric
from verdict.domain.cohorts.rates import HIGH, Counts, Rate, rates_of, spread_of, trials
from verdict.domain.cohorts.results import Cell, Comparison, Measure, Period, Untested
from verdict.domain.cohorts.statistics import UnitSums
from verdict.domain.errors import InputError
from verdict.domain.times import from_micros

MAX_GROUPS = 250
MINIMUM_COHENS_H = 0.1
MINIMUM_PERCENTILE_SHIFT = 0.2

_RANK = {"worse": 0, "changed": 1, "better": 2}


class Thresholds(Struct, frozen=True):
    """The minimums count independent units. A `minimum_effect` replaces the gate on Cohen's h."""

    p_threshold: float = 0.05
    minimum_effect: float | None = None
    minimum_reference: int = 30
    minimum_current: int = 30

    def __post_init__(self) -> None:
        if not 0 < self.p_threshold < 1:
            raise InputError("p_threshold must be above 0 and below 1")
        if self.minimum_effect is not None and not 0 <= self.minimum_effect <= 1:
            raise InputError("minimum_effect is a difference of rates, from 0 to 1")
        if not all(1 <= each <= 10**9 for each in (self.minimum_reference, self.minimum_current)):
            raise InputError(
                "minimum_reference and minimum_current must be at least 1, and at most a billion"
            )

    def judged(self, cell: Cell, p_adjusted: float, level: float) -> Cell:
        return replace(cell, p_adjusted=p_adjusted, alert=p_adjusted <= level and self.is_large(cell))

    def is_large(self, cell: Cell) -> bool:
        if cell.measure and not percentile_moved(cell.metric, cell.measure):
            return False
        if self.minimum_effect is None:
            return abs(cell.cohens_h) >= MINIMUM_COHENS_H
        return round(abs(cell.effect), 12) >= self.minimum_effect


def compare(
    reference: Facts,
    current: Facts,
    metrics: Sequence[Metric],
    thresholds: Thresholds,
    group_by: str | None = None,
) -> Comparison:
    """`group_by` names labels of the facts. Groups are tested apart and adjusted together, never pooled."""
    results = list(_test_groups(reference, current, metrics, thresholds, group_by))
    cells = decide([each for each in results if isinstance(each, Cell)], thresholds, thresholds.p_threshold)
    units = reference.unit_count(), current.unit_count()
    runs = int(reference.runs().sum()), int(current.runs().sum())
    sizes = len(reference), len(current)
    noun = "call" if not any(runs) else "run" if runs == sizes else "record"
    reason = shortfall(sizes, units, thresholds, noun)
    return Comparison(
        status="alert" if any(cell.alert for cell in cells) else "no_alert" if cells else "insufficient",
        reference_units=units[0],
        current_units=units[1],
        reference_traces=sizes[0] - runs[0],
        current_traces=sizes[1] - runs[1],
        reference_runs=runs[0],
        current_runs=runs[1],
        reference_period=period_of(reference),
        current_period=period_of(current),
        cells=cells,
        untested=[each for each in results if isinstance(each, Untested)],
        reason=None if cells else reason or "no metric has enough eligible calls on both sides",
    )


def decide(cells: Sequence[Cell], thresholds: Thresholds, level: float) -> list[Cell]:
    """The cells adjusted as one family, with their alerts set, worst first."""
    adjusted = statistics.benjamini_hochberg([cell.p_value for cell in cells])
    return worst_first(thresholds.judged(cell, p, level) for cell, p in zip(cells, adjusted, strict=True))


def worst_first(cells: Iterable[Cell]) -> list[Cell]:
    return sorted(cells, key=lambda cell: (not cell.alert, _RANK[cell.direction], -abs(cell.cohens_h)))


def tested_cell(
    rate: Rate,
    group_id: str | None,
    sums: tuple[UnitSums, UnitSums, UnitSums],
    measure: Measure | None = None,
) -> Cell:
    """A cell from the sums of the reference, the current cohort and both together, not yet adjusted."""
    reference, current, _ = sums
    design_effect = max(each.design_effect for each in sums)
    before, after = reference.hits / reference.n, current.hits / current.n
    before_interval = statistics.wilson_interval(before, reference.n / design_effect)
    after_interval = statistics.wilson_interval(after, current.n / design_effect)
    p_value = statistics.clustered_fisher(reference, current, design_effect)
    return Cell(
        metric=rate.name,
        label=rate.metric.label,
        group_id=group_id,
        reference_n=reference.n,
        current_n=current.n,
        reference_hits=reference.hits,
        current_hits=current.hits,
        reference_value=before,
        current_value=after,
        reference_interval=before_interval,
        current_interval=after_interval,
        effect=after - before,
        effect_interval=statistics.difference_interval(before, before_interval, after, after_interval),
        cohens_h=statistics.cohens_h(before, after),
        design_effect=design_effect,
        p_value=p_value,
        p_adjusted=p_value,
        alert=False,
        direction="changed" if after == before else rate.direction(after > before),
        measure=measure,
    )


def shortfall(
    calls: tuple[int, int], units: tuple[int, int], thresholds: Thresholds, what: str
) -> str | None:
    """Why cohorts with these counts of `what` cannot be tested, or None if they can."""
    if not any(calls):
        return f"there is no {what}"
    minimums = thresholds.minimum_reference, thresholds.minimum_current
    for side, count, independent, minimum in zip(
        ("reference", "current"), calls, units, minimums, strict=True
    ):
        if independent < minimum:
            noun, joint, condition = what.partition(" with ")
            counted = f"{count:,} {noun}{'s' * (count != 1)}{joint}{condition}"
            if independent < count:
                counted += f" in only {independent:,} conversation{'s' * (independent > 1)}"
            return f"the {side} side has {counted}, and {minimum} independent ones are needed"
    return None


class _Pair:
    """The two cohorts of one group. A conversation that straddles them is one unit."""

    def __init__(self, group_id: str | None, reference: Facts, current: Facts) -> None:
        self._group_id = group_id
        self._sides = reference, current
        distinct, codes = np.unique(np.concatenate((reference.units, current.units)), return_inverse=True)
        self._unit_count = len(distinct)
        self._units = codes[: len(reference)], codes[len(reference) :]

    def test(self, metrics: Sequence[Metric], thresholds: Thresholds) -> Iterator[Cell | Untested]:
        for metric in metrics:
            calls = self._by_unit(*(trials(metric, side) for side in self._sides))
            totals = int(calls[0].sum()), int(calls[1].sum())
            units = int(np.count_nonzero(calls[0])), int(np.count_nonzero(calls[1]))
            if reason := shortfall(totals, units, thresholds, metric.counted):
                yield Untested(metric.name, metric.label, self._group_id, reason)
                continue
            spreads = [spread_of(side.column(metric.name)) for side in self._sides if metric.unit]
            for rate in rates_of([metric]):
                measure = rate.measure(*spreads) if spreads else None
                edge = measure.threshold if measure else 0
                hits = self._by_unit(*(rate.hits(side, edge) for side in self._sides))
                sums = (
                    UnitSums.of(calls[0], hits[0]),
                    UnitSums.of(calls[1], hits[1]),
                    UnitSums.of(calls[0] + calls[1], hits[0] + hits[1]),
                )
                yield tested_cell(rate, self._group_id, sums, measure)

    def _by_unit(self, before: Counts, after: Counts) -> tuple[Ints, Ints]:
        return (
            np.bincount(self._units[0], before, self._unit_count).astype(np.int64),
            np.bincount(self._units[1], after, self._unit_count).astype(np.int64),
        )


def _test_groups(
    reference: Facts, current: Facts, metrics: Sequence[Metric], thresholds: Thresholds, group_by: str | None
) -> Iterator[Cell | Untested]:
    if group_by is None:
        yield from _Pair(None, reference, current).test(metrics, thresholds)
        return
    before, after = (dict(side.labels[group_by].positions()) for side in (reference, current))
    groups = sorted(group for group in before.keys() | after.keys() if group is not None)
    if len(groups) > MAX_GROUPS:
        raise InputError(f"{group_by} has {len(groups):,} groups, and at most {MAX_GROUPS} can be compared")
    for group in groups:
        if group in before and group in after:
            pair = _Pair(group, reference.take(before[group]), current.take(after[group]))
            yield from pair.test(metrics, thresholds)
        else:
            reason = "it has no current calls" if group in before else "it is new, with no reference calls"
            yield Untested("*", "Every metric", group, reason)
    if unassigned := len(before.get(None, ())) + len(after.get(None, ())):
        yield Untested("*", "Every metric", None, f"{unassigned:,} calls belong to no group")


def percentile_moved(metric: str, measure: Measure, share: float = MINIMUM_PERCENTILE_SHIFT) -> bool:
    now = measure.current.p90 if metric.endswith(HIGH) else measure.current.p10
    return now != measure.threshold and abs(now - measure.threshold) >= share * measure.threshold


def period_of(facts: Facts) -> Period | None:
    if not len(facts):
        return None
    return Period(from_micros(int(facts.started_at.min())), from_micros(int(facts.started_at.max())))
