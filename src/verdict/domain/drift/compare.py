"""Comparing two sets of calls: test every metric, adjust for their number, and require a large enough effect."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from verdict.domain import statistics
from verdict.domain.drift.frame import Floats, Ints, Mask, MetricFrame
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
from verdict.domain.errors import InputError
from verdict.domain.statistics import UnitSums
from verdict.domain.values import DAY_MICROS, from_micros

HIGH, LOW = ".high", ".low"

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
    # Rounded to the digits that a frame holds, so that a threshold equals the values that it was read from.
    return Spread(*(float(str(np.float32(each))) for each in np.percentile(known, (10, 50, 90, 95))))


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
    results = list(_test_groups(reference, current, metrics, thresholds, group_by))
    cells = decide([each for each in results if isinstance(each, Cell)], thresholds, thresholds.p_threshold)
    units = reference.unit_count(), current.unit_count()
    # A negative row is only there for its scores.
    stored = reference.runs()[reference.rows >= 0], current.runs()[current.rows >= 0]
    sizes, runs = (len(stored[0]), len(stored[1])), (int(stored[0].sum()), int(stored[1].sum()))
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
    def rank(cell: Cell) -> tuple[bool, bool, int, bool, float]:
        is_size = cell.measure is not None and cell.measure.unit in ("tokens", "characters")
        return not cell.alert, cell.severity != "alert", _RANK[cell.direction], is_size, -abs(cell.cohens_h)

    return sorted(cells, key=rank)


def status_of(cells: Sequence[Cell]) -> Literal["alert", "no_alert", "insufficient"]:
    return "alert" if any(cell.alert for cell in cells) else "no_alert" if cells else "insufficient"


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


class Pair:
    """The two sides of one group. A conversation that straddles them is one unit."""

    def __init__(self, group_id: str | None, reference: MetricFrame, current: MetricFrame) -> None:
        self._group_id = group_id
        self._sides = reference, current
        distinct, codes = np.unique(np.concatenate((reference.units, current.units)), return_inverse=True)
        self._unit_count = len(distinct)
        self._units = codes[: len(reference)], codes[len(reference) :]

    def test(self, metrics: Sequence[Metric], thresholds: Thresholds) -> Iterator[Cell | Untested]:
        for metric in metrics:
            calls = self.trials(metric)
            totals = int(calls[0].sum()), int(calls[1].sum())
            units = int(np.count_nonzero(calls[0])), int(np.count_nonzero(calls[1]))
            if reason := shortfall(totals, units, thresholds, metric.counted):
                yield Untested(metric.name, metric.label, self._group_id, reason)
                continue
            spreads = [spread_of(side.column(metric.name)) for side in self._sides if metric.unit]
            for rate in rates_of([metric]):
                yield self.cell(rate, rate.measure(*spreads) if spreads else None, calls)

    def cell(self, rate: Rate, measure: Measure | None, calls: tuple[Ints, Ints]) -> Cell:
        """`calls` are the rate's trials, by unit."""
        hits = self._by_unit(*(rate.hits(side, measure.threshold if measure else 0) for side in self._sides))
        before, after = map(UnitSums.of, calls, hits)
        both = UnitSums.of(calls[0] + calls[1], hits[0] + hits[1])
        return tested_cell(rate, self._group_id, (before, after, both), measure)

    def trials(self, metric: Metric) -> tuple[Ints, Ints]:
        return self._by_unit(*(trials(metric, side) for side in self._sides))

    def _by_unit(self, before: RowCounts, after: RowCounts) -> tuple[Ints, Ints]:
        return (
            np.bincount(self._units[0], before, self._unit_count).astype(np.int64),
            np.bincount(self._units[1], after, self._unit_count).astype(np.int64),
        )


def _test_groups(
    reference: MetricFrame,
    current: MetricFrame,
    metrics: Sequence[Metric],
    thresholds: Thresholds,
    group_by: str | None,
) -> Iterator[Cell | Untested]:
    if group_by is None:
        yield from Pair(None, reference, current).test(metrics, thresholds)
        return
    before, after = (dict(side.labels[group_by].positions()) for side in (reference, current))
    groups = sorted(group for group in before.keys() | after.keys() if group is not None)
    if len(groups) > MAX_GROUPS:
        raise InputError(f"{group_by} has {len(groups):,} groups, and at most {MAX_GROUPS} can be compared")
    for group in groups:
        if group in before and group in after:
            pair = Pair(group, reference.take(before[group]), current.take(after[group]))
            yield from pair.test(metrics, thresholds)
        else:
            reason = "it has no current calls" if group in before else "it is new, with no reference calls"
            yield Untested("*", "Every metric", group, reason)
    if unassigned := len(before.get(None, ())) + len(after.get(None, ())):
        yield Untested("*", "Every metric", None, f"{unassigned:,} calls belong to no group")


def percentile_moved(metric: str, measure: Measure, share: float = MINIMUM_PERCENTILE_SHIFT) -> bool:
    now = measure.current.p90 if metric.endswith(HIGH) else measure.current.p10
    return now != measure.threshold and abs(now - measure.threshold) >= share * measure.threshold


def period_of(frame: MetricFrame) -> Period | None:
    if not len(frame):
        return None
    return Period(from_micros(int(frame.started_at.min())), from_micros(int(frame.started_at.max())))


_REFUSALS = "refusal_signature"
# More calls than this in the future are traffic with a wrong clock, which can still be compared.
_STRAY_SHARE = 0.05


def mostly_unreadable(sides: tuple[MetricFrame, MetricFrame]) -> bool:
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


def misdated_calls(frame: MetricFrame, now: int) -> Mask:
    """A few stray calls that lie more than a day after both now and the traffic before them."""
    later = np.sort(frame.started_at[frame.started_at > now])
    leaps = later[np.diff(later, prepend=now) > DAY_MICROS]
    strays = frame.started_at >= leaps[0] if len(leaps) else np.zeros(len(frame), np.bool_)
    return strays if strays.sum() <= _STRAY_SHARE * len(frame) else np.zeros_like(strays)


def _unreadable(frame: MetricFrame) -> Mask:
    finished_in_words = (frame.column("truncated") >= 0) & (frame.column("tool_call") == 0)
    answered = (frame.column("response_empty") >= 0) | finished_in_words
    return np.asarray(answered & np.isnan(frame.column(_REFUSALS)))
