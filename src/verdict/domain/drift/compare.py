"""Comparing two sets of calls: test every metric, adjust for their number, and require a large enough effect."""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from verdict.domain import statistics
from verdict.domain.drift.frame import Floats, Ints, Mask, MetricFrame, Selection, Sides
from verdict.domain.drift.model import (
    Cell,
    Comparison,
    Direction,
    Measure,
    Metric,
    Period,
    Severity,
    Spread,
    Untested,
)
from verdict.domain.drift.parts import Parts
from verdict.domain.errors import InputError
from verdict.domain.statistics import UnitSums
from verdict.domain.values import from_micros

HIGH, LOW = ".high", ".low"

_REFUSALS = "refusal_signature"
RowCounts = NDArray[np.int32]


class Rate(Struct, frozen=True):
    """A metric, or one tail of a numeric measure."""

    metric: Metric
    tail: str = ""

    @property
    def name(self) -> str:
        return self.metric.name + self.tail

    def direction(self, rose: bool) -> Direction:
        return self.metric.direction(self.metric_rose(rose))

    def metric_rose(self, rate_rose: bool) -> bool:
        return rate_rose != (self.tail == LOW)

    def edge(self, reference: Spread) -> float:
        return reference.p90 if self.tail == HIGH else reference.p10

    def measure(self, reference: Spread, current: Spread) -> Measure:
        return Measure(self.metric.name, self.metric.unit or "", self.edge(reference), reference, current)

    def hits(self, frame: MetricFrame, edge: float | Floats) -> RowCounts:
        values = frame.column(self.metric.name)
        if self.tail:
            return (values > edge if self.tail == HIGH else values < edge).astype(np.int32)
        return np.fmax(values, 0).astype(np.int32)


def rates_of(metrics: Iterable[Metric]) -> list[Rate]:
    return [Rate(metric, tail) for metric in metrics for tail in ((HIGH, LOW) if metric.unit else ("",))]


def trials(metric: Metric, frame: MetricFrame) -> RowCounts:
    """What each row adds to the metric's denominator."""
    if metric.out_of:
        return np.fmax(frame.column(metric.out_of), 0).astype(np.int32)
    return (~np.isnan(frame.column(metric.name))).astype(np.int32)


def spread_of(values: Floats) -> Spread:
    known = values[~np.isnan(values)]
    # With vector instructions, sorting is quicker than the selection that finds a percentile.
    known.sort()
    percentiles = np.percentile(known, (10, 50, 90, 95), overwrite_input=True)
    # Rounded to the digits that a frame holds, so that a threshold equals the values that it was read from.
    return Spread(*(float(str(np.float32(each))) for each in percentiles))


def arcsine(rates: Floats) -> Floats:
    """The scale of Cohen's h, on which a rate seen in n calls has the variance 1/n, whatever the rate."""
    return 2 * np.arcsin(np.sqrt(np.clip(rates, 0, 1)))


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
        alert = p_adjusted <= level and self.is_large(cell)
        severity: Severity = "alert" if cell.direction == "worse" else "note"
        return replace(cell, p_adjusted=p_adjusted, alert=alert, severity=severity if alert else None)

    def is_large(self, cell: Cell) -> bool:
        if cell.measure and not percentile_moved(cell.metric, cell.measure):
            return False
        if self.minimum_effect is None:
            return abs(cell.cohens_h) >= MINIMUM_COHENS_H
        return round(abs(cell.effect), 12) >= self.minimum_effect


def compare(
    reference: MetricFrame,
    current: MetricFrame,
    metrics: Sequence[Metric],
    thresholds: Thresholds,
    group_by: str | None = None,
) -> Comparison:
    """`group_by` names labels of the sides. Groups are tested apart and adjusted together, never pooled."""
    return compare_parts([(reference, current)], metrics, thresholds, group_by)


def compare_parts(
    parts: Parts[Sides], metrics: Sequence[Metric], thresholds: Thresholds, group_by: str | None = None
) -> Comparison:
    """The same result as if the parts were joined."""
    results = list(_test_groups(parts, metrics, thresholds, group_by))
    cells = decide([each for each in results if isinstance(each, Cell)], thresholds, thresholds.p_threshold)
    counts, periods = np.zeros((2, 3), int), (list[Period](), list[Period]())
    for sides in parts:
        for side, own, times in zip(sides, counts, periods, strict=True):
            # A negative row is only there for its scores.
            stored = side.runs()[side.rows >= 0]
            own += side.unit_count(), len(stored), np.count_nonzero(stored)
            times += filter(None, [period_of(side)])
    units, sizes, runs = ((before, after) for before, after in counts.T.tolist())
    noun = "call" if not any(runs) else "run" if runs == sizes else "record"
    reason = shortfall(sizes, units, thresholds, noun)
    return Comparison(
        status=status_of(cells),
        reference_units=units[0],
        current_units=units[1],
        reference_traces=sizes[0] - runs[0],
        current_traces=sizes[1] - runs[1],
        reference_runs=runs[0],
        current_runs=runs[1],
        reference_period=_spanning(periods[0]),
        current_period=_spanning(periods[1]),
        cells=cells,
        untested=[each for each in results if isinstance(each, Untested)],
        reason=None if cells else reason or "no metric has enough eligible calls on both sides",
    )


def _spanning(periods: list[Period]) -> Period | None:
    return (
        Period(min(each.first for each in periods), max(each.last for each in periods)) if periods else None
    )


def decide(cells: Sequence[Cell], thresholds: Thresholds, level: float) -> list[Cell]:
    """The cells adjusted as one family, with their alerts set, worst first."""
    adjusted = statistics.benjamini_hochberg([cell.p_value for cell in cells])
    return worst_first(thresholds.judged(cell, p, level) for cell, p in zip(cells, adjusted, strict=True))


def worst_first(cells: Iterable[Cell]) -> list[Cell]:
    def rank(cell: Cell) -> tuple[bool, bool, int, bool, float]:
        is_size = cell.measure is not None and cell.measure.unit in ("tokens", "characters")
        return not cell.alert, cell.severity != "alert", _RANK[cell.direction], is_size, -abs(cell.cohens_h)

    return sorted(cells, key=rank)


def status_of(cells: Sequence[Cell]) -> Literal["alert", "no_alert", "insufficient"]:
    return "alert" if any(cell.alert for cell in cells) else "no_alert" if cells else "insufficient"


def tested_cell(
    rate: Rate,
    group_id: str | None,
    sums: Sequence[UnitSums],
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


class UnitCounter:
    """Adds up the two sides of one group by unit. A conversation that straddles them is one unit."""

    def __init__(self, reference: MetricFrame, current: MetricFrame) -> None:
        self._sides = reference, current
        distinct, codes = np.unique(np.concatenate((reference.units, current.units)), return_inverse=True)
        self._unit_count = len(distinct)
        self._units = codes[: len(reference)], codes[len(reference) :]
        self._sizes = [np.bincount(units, minlength=len(distinct)) for units in self._units]

    def sums(self, rate: Rate, measure: Measure | None) -> tuple[UnitSums, UnitSums, UnitSums]:
        """Of the reference, of the current side and of both together."""
        calls, hits = [], []
        for side, units, sizes in zip(self._sides, self._units, self._sizes, strict=True):
            # Most calls count once and are no hit, so only the others are added up.
            calls.append(sizes + self._by_unit(units, trials(rate.metric, side) - 1))
            hits.append(self._by_unit(units, rate.hits(side, measure.threshold if measure else 0)))
        before, after = map(UnitSums.of, calls, hits)
        return before, after, UnitSums.of(calls[0] + calls[1], hits[0] + hits[1])

    def _by_unit(self, units: Ints, counts: RowCounts) -> Ints:
        some = np.flatnonzero(counts != 0)
        return np.bincount(units[some], counts[some], self._unit_count).astype(np.int64)


Group = str | None


def _test_groups(
    parts: Parts[Sides], metrics: Sequence[Metric], thresholds: Thresholds, group_by: str | None
) -> Iterator[Cell | Untested]:
    sizes: tuple[Counter[Group], Counter[Group]] = Counter(), Counter()
    for sides in parts if group_by else ():
        for side, own in zip(sides, sizes, strict=True):
            own.update({group: len(rows) for group, rows in side.labels[str(group_by)].positions()})
    named = sorted(group for group in sizes[0] | sizes[1] if group is not None)
    if len(named) > MAX_GROUPS:
        raise InputError(f"{group_by} has {len(named):,} groups, and at most {MAX_GROUPS} can be compared")
    groups: list[Group] = (
        [each for each in named if sizes[0][each] and sizes[1][each]] if group_by else [None]
    )
    measures = {
        (group, rate): rate.measure(*spreads)
        for metric in metrics
        for group, spreads in (_spreads(parts, metric, group_by, groups) if metric.unit else ())
        for rate in rates_of([metric])
    }
    sums = defaultdict[tuple[Group, Rate], Sequence[UnitSums]](lambda: [UnitSums()] * 3)
    for sides in parts:
        for group, rows in _rows_by_group(sides, group_by, groups):
            counter = UnitCounter(*(side.take(own) for side, own in zip(sides, rows, strict=True)))
            for rate in rates_of(metrics):
                more = counter.sums(rate, measures.get((group, rate)))
                sums[group, rate] = tuple(map(operator.add, sums[group, rate], more))

    for group in named if group_by else groups:
        if group not in groups:
            reason = "it has no current calls" if sizes[0][group] else "it is new, with no reference calls"
            yield Untested("*", "Every metric", group, reason)
            continue
        for metric in metrics:
            rates = rates_of([metric])
            before, after, _ = sums[group, rates[0]]
            if few := shortfall((before.n, after.n), (before.units, after.units), thresholds, metric.counted):
                yield Untested(metric.name, metric.label, group, few)
            else:
                yield from (
                    tested_cell(each, group, sums[group, each], measures.get((group, each))) for each in rates
                )
    if unassigned := sizes[0][None] + sizes[1][None]:
        yield Untested("*", "Every metric", None, f"{unassigned:,} calls belong to no group")


def _rows_by_group(
    sides: Sides, group_by: str | None, groups: list[Group]
) -> list[tuple[Group, list[Selection]]]:
    if group_by is None:
        return [(None, [slice(None)] * 2)]
    found = [dict(side.labels[group_by].positions()) for side in sides]
    return [(group, [each.get(group, slice(0)) for each in found]) for group in groups]


def _spreads(
    parts: Parts[Sides], metric: Metric, group_by: str | None, groups: list[Group]
) -> Iterator[tuple[Group, list[Spread]]]:
    """Of the groups that have values on both sides. Percentiles do not add up, so one measure is held whole."""
    values: dict[Group, tuple[bytearray, bytearray]] = {group: (bytearray(), bytearray()) for group in groups}
    for sides in parts:
        columns = [side.column(metric.name) for side in sides]
        for group, rows in _rows_by_group(sides, group_by, groups):
            for found, column, own in zip(values[group], columns, rows, strict=True):
                found.extend(column[own][~np.isnan(column[own])].astype(np.float32, copy=False).data)
    for group, both in values.items():
        if all(both):
            yield group, [spread_of(np.frombuffer(each, np.float32)) for each in both]


def percentile_moved(metric: str, measure: Measure, share: float = MINIMUM_PERCENTILE_SHIFT) -> bool:
    now = measure.current.p90 if metric.endswith(HIGH) else measure.current.p10
    return now != measure.threshold and abs(now - measure.threshold) >= share * measure.threshold


def period_of(frame: MetricFrame) -> Period | None:
    if not len(frame):
        return None
    return Period(from_micros(int(frame.started_at.min())), from_micros(int(frame.started_at.max())))


def mostly_unreadable(sides: Sides) -> bool:
    """Whether, on either side, the rules for refusals cannot read most of the answers."""
    return any(_unreadable(side).sum() > (side.column(_REFUSALS) >= 0).sum() for side in sides)


def counting_unreadable(frame: MetricFrame) -> MetricFrame:
    """Counts an unreadable answer as no refusal.

    Without them, the few refusals that were declared or written in English would be a rate of 100%.
    """
    column = np.where(_unreadable(frame), np.float32(0), frame.column(_REFUSALS))
    return replace(frame, columns={**frame.columns, _REFUSALS: column})


def unless_refusals_rose(comparison: Comparison) -> Comparison:
    """Where most answers are unreadable, a rise in refusals is real, but finding none shows nothing."""
    reason = "most responses were not captured, or are in a language that the rules do not know"
    blind = [
        cell
        for cell in comparison.cells
        if cell.metric == _REFUSALS and not (cell.alert and cell.direction == "worse")
    ]
    cells = [cell for cell in comparison.cells if cell not in blind]
    untested = [Untested(cell.metric, cell.label, cell.group_id, reason) for cell in blind]
    return replace(
        comparison,
        status=status_of(cells),
        cells=cells,
        untested=[*comparison.untested, *untested],
        reason=comparison.reason if cells or not blind else reason,
    )


def _unreadable(frame: MetricFrame) -> Mask:
    finished_in_words = (frame.column("truncated") >= 0) & (frame.column("tool_call") == 0)
    answered = (frame.column("response_empty") >= 0) | finished_in_words
    return np.asarray(answered & np.isnan(frame.column(_REFUSALS)))
