"""A monitor's state, and the tests that it makes on each new cohort."""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace
from numpy.typing import NDArray

from verdict.domain.drift.baseline import WIDEST, WINDOWS, Baseline, Recent, WindowSums
from verdict.domain.drift.compare import (
    MINIMUM_COHENS_H,
    MINIMUM_PERCENTILE_SHIFT,
    Thresholds,
    percentile_moved,
    spread_of,
    tested_cell,
    worst_first,
)
from verdict.domain.drift.explain import Evidence
from verdict.domain.drift.frame import Ints, Mask, MetricFrame
from verdict.domain.drift.model import Cell, Metric
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.statistics import UnitSums, benjamini_hochberg, clustered_fisher, cohens_h, design_effects

# A window's position in WINDOWS, a group and a rate.
Test = tuple[int, int, int]
CellSums = tuple[UnitSums, UnitSums, UnitSums]


class Family:
    """The sums have the axes (window, group, field of UnitSums, rate). `held` cells are left out."""

    def __init__(
        self, reference: Ints, current: Ints, together: Ints, held: Mask, thresholds: Thresholds
    ) -> None:
        # Axes: field of UnitSums, side, window, group, rate.
        self._sums = np.moveaxis(np.stack(np.broadcast_arrays(reference, current, together)), 3, 0)
        units, calls = self._sums[:2]
        # A window that adds no call to the next narrower one is the same test again.
        distinct = np.diff(calls[1], axis=0, prepend=0) > 0
        enough = (units[0] >= thresholds.minimum_reference) & (units[1] >= thresholds.minimum_current)
        self.testable: Mask = enough & distinct & ~held

    def sums(self, test: Test) -> CellSums:
        reference, current, together = (UnitSums(*each) for each in self._sums[:, :, *test].T.tolist())
        return reference, current, together

    def adjusted(self, level: float = 1.0) -> dict[Test, float]:
        """Adjusted p-values: all of those within the level, and perhaps some others."""
        tests = np.argwhere(self.testable)
        floors, size = self._least_p_values(), len(tests)
        # Benjamini-Hochberg cannot pass a test that it would not pass with every p-value at its floor.
        passed = np.flatnonzero(np.sort(floors) <= level * np.arange(1, size + 1) / max(size, 1))
        if level < 1:
            tests = tests[np.argsort(floors)[: passed[-1] + 1 if len(passed) else 0]]
        chosen = [(window, group, rate) for window, group, rate in tests.tolist()]
        p_values = [_p_value(self.sums(test)) for test in chosen]
        return dict(zip(chosen, benjamini_hochberg(p_values, size), strict=True))

    def _least_p_values(self) -> NDArray[np.float64]:
        """Fisher's p is at least the chance of the observed table, which is far cheaper to find."""
        sums = self._sums[:, :, self.testable].astype(np.float64)
        effect = design_effects(sums).max(axis=0)
        hits, misses = np.round(sums[2, :2] / effect), np.round((sums[1, :2] - sums[2, :2]) / effect)
        sides = _log_choose(hits, misses).sum(axis=0)
        return np.asarray(np.exp(sides - _log_choose(hits.sum(axis=0), misses.sum(axis=0))) * 0.999)


def _p_value(sums: CellSums) -> float:
    return clustered_fisher(sums[0], sums[1], max(each.design_effect for each in sums))


def _log_choose(hits: NDArray[np.float64], misses: NDArray[np.float64]) -> NDArray[np.float64]:
    from scipy.special import gammaln

    return np.asarray(gammaln(hits + misses + 1) - gammaln(hits + 1) - gammaln(misses + 1))


# Recovery is looked for at every look and in every window, so its bound must rarely be passed by luck.
_STANDARD_ERRORS = 3.5
_CALLS_FOR_A_PERCENTILE = 400


class CellAlert(Struct):
    """The change began about `first_look`. Both tails of a measure that move one way share an `incident`."""

    incident: str
    group: int
    rate: int
    reference: UnitSums
    cohens_h: float
    p_adjusted: float
    first_look: int
    opened_look: int
    leads: bool
    released_look: int | None = None
    # The most that the change has been shown to be, as Cohen's h. Its estimate at the opening runs high.
    proven: float = 0.0

    def note(self, so_far: Cell) -> None:
        size, reach = self._bounds(so_far)
        self.proven = max(self.proven, size - reach)

    def has_recovered(self, since: Cell, thresholds: Thresholds) -> bool:
        """`since` sets the reference against some of the newest cohorts after the opening.

        The change must be shown to be too small to alert on, or clearly less than it was shown to be.
        """
        calls = since.current_n / since.design_effect
        measure = since.measure if calls >= _CALLS_FOR_A_PERCENTILE else None
        if measure and not percentile_moved(since.metric, measure, MINIMUM_PERCENTILE_SHIFT / 2):
            return True
        margin = max(self._gate(since.reference_value, thresholds), self.proven * 2 / 3)
        size, reach = self._bounds(since)
        return size < min(margin, MINIMUM_COHENS_H) / 2 and size + reach < margin

    def _bounds(self, cell: Cell) -> tuple[float, float]:
        """The cell's change in the direction of the incident, and how far off that may be."""
        reach = _STANDARD_ERRORS * math.sqrt(cell.design_effect / cell.current_n)
        return cell.cohens_h * math.copysign(1, self.cohens_h), reach

    def _gate(self, usual: float, thresholds: Thresholds) -> float:
        if thresholds.minimum_effect is None:
            return MINIMUM_COHENS_H
        moved = usual + math.copysign(thresholds.minimum_effect, self.cohens_h)
        return abs(cohens_h(usual, min(max(moved, 0), 1)))


# An explanation is renewed this many looks after the opening, as more of the change comes into view.
_EXPLAINED_AFTER = (0, 1, 2, 4, 8, 16)
_LAST_OF_WINDOW = np.array(WINDOWS) - 1


class LookResult(Struct, frozen=True):
    """What one look found. Incidents are named by the `incident` of their holds."""

    family: Family
    opened: dict[str, Cell]
    resolved: list[str]


class CohortState(Struct):
    settings: MonitorSettings
    baseline: Baseline
    ledger: WindowSums
    recent: Recent
    holds: list[CellAlert] = []

    @classmethod
    def of(
        cls,
        settings: MonitorSettings,
        reference: MetricFrame,
        metrics: Sequence[Metric],
        previewed: MetricFrame | None = None,
    ) -> Self:
        baseline = Baseline.of(reference, metrics, settings.group_by)
        recent = Recent.of(reference, previewed or reference.take(slice(0)))
        unfinished = baseline.tally(reference.take(np.isin(reference.units, recent.cohorts[0].facts.units)))
        return cls(settings, baseline, WindowSums.starting_from(baseline.sums, unfinished), recent)

    @property
    def looks(self) -> int:
        return self.ledger.looks

    @property
    def open_holds(self) -> list[CellAlert]:
        return [hold for hold in self.holds if hold.released_look is None]

    def look(self, cohort: MetricFrame) -> LookResult:
        self.ledger.add(self.baseline.tally(self.recent.add(self.looks + 1, cohort)))
        family = self._family()
        resolved = self._release_recovered()
        level, thresholds = self.settings.level(self.looks), self.settings.thresholds
        alerts: dict[tuple[int, int], tuple[Test, Cell]] = {}
        for test, p_adjusted in family.adjusted(level).items():
            if p_adjusted <= level:
                cell = thresholds.judged(self.cell(test, family.sums(test)), p_adjusted, level)
                if cell.alert and (test[1:] not in alerts or cell.p_value < alerts[test[1:]][1].p_value):
                    alerts[test[1:]] = test, cell
        tests = {cell: test for test, cell in alerts.values()}
        holds = [(self._hold(tests[cell], cell), cell) for cell in worst_first(tests)]
        return LookResult(family, {hold.incident: cell for hold, cell in holds if hold.leads}, resolved)

    def cell(self, test: Test, sums: CellSums) -> Cell:
        window, group, rate = test
        released = (
            hold.released_look or 0 for hold in self.holds if (hold.group, hold.rate) == (group, rate)
        )
        return self._cell(group, rate, min(WINDOWS[window], self.looks - max(released, default=0)), sums)

    def held_cell(self, hold: CellAlert, cohorts: int | None = None) -> Cell | None:
        """The hold's reference against the newest cohorts: by default, those since the change began."""
        cohorts = min(cohorts or self.looks - hold.first_look + 1, WIDEST)
        sums = self.ledger.newest[cohorts - 1, hold.group, :, hold.rate]
        current = UnitSums(*sums.tolist())
        if current.units < self.settings.minimum_current:
            return None
        together = UnitSums(*(sums + astuple(hold.reference)).tolist())
        cell = self._cell(hold.group, hold.rate, cohorts, (hold.reference, current, together))
        return replace(cell, alert=True, p_adjusted=max(hold.p_adjusted, cell.p_value))

    def to_explain(self, step: LookResult) -> Iterator[tuple[str, Cell, Evidence]]:
        """The incidents that just opened, and young ones whose change is still in full view."""
        for hold in self.open_holds:
            age = self.looks - hold.opened_look
            if not hold.leads or age not in _EXPLAINED_AFTER:
                continue
            if cell := step.opened.get(hold.incident):
                yield hold.incident, cell, self._evidence(hold, cell)
            elif (lately := self.held_cell(hold, (age + 1) // 2)) and lately.cohens_h / hold.cohens_h > 0.5:
                cell = self.held_cell(hold) or lately
                yield hold.incident, cell, self._evidence(hold, cell)

    def _family(self) -> Family:
        held = np.zeros(self.baseline.edges.shape, bool)
        for hold in self.open_holds:
            held[hold.group, hold.rate] = True
        ledger, thresholds = self.ledger, self.settings.thresholds
        if self.settings.pools_windows:
            windows = ledger.before[_LAST_OF_WINDOW], ledger.newest[_LAST_OF_WINDOW]
            return Family(*windows, ledger.total, held, thresholds)
        newest = ledger.newest[:1]
        return Family(self.baseline.sums, newest, self.baseline.sums + newest, held, thresholds)

    def _cell(self, group: int, rate_number: int, cohorts: int, sums: CellSums) -> Cell:
        rate, group_id = self.baseline.rates[rate_number], self.baseline.groups[group]
        measure = None
        if rate.tail:
            values = self.recent.values(cohorts, rate.metric.name, self.baseline.group_by, group_id)
            measure = rate.measure(self.baseline.spreads[group][rate.metric.name], spread_of(values))
        return replace(tested_cell(rate, group_id, sums, measure), window=cohorts)

    def _hold(self, test: Test, cell: Cell) -> CellAlert:
        _, group, rate = test
        moving = {self._movement(each.group, each.rate, each.cohens_h): each for each in self.open_holds}
        joined = moving.get(self._movement(group, rate, cell.cohens_h))
        hold = CellAlert(
            incident=joined.incident if joined else f"{self.looks}/{group}/{cell.metric}",
            group=group,
            rate=rate,
            reference=self._untouched_reference(test),
            cohens_h=cell.cohens_h,
            p_adjusted=cell.p_adjusted,
            first_look=self.looks - (cell.window or 1) + 1,
            opened_look=self.looks,
            leads=joined is None,
        )
        hold.note(cell)
        self.holds.append(hold)
        return hold

    def _untouched_reference(self, test: Test) -> UnitSums:
        window, group, rate = test
        if not self.settings.pools_windows:
            return UnitSums(*self.baseline.sums[group, :, rate].tolist())
        # The change may have begun before the window that showed it, so if it can, this ends earlier still.
        earlier, tested = (
            UnitSums(*self.ledger.before[min(cohorts, WIDEST) - 1, group, :, rate].tolist())
            for cohorts in (2 * WINDOWS[window], WINDOWS[window])
        )
        return earlier if earlier.units >= self.settings.minimum_reference else tested

    def _movement(self, group: int, rate_number: int, change: float) -> tuple[int, str, bool]:
        rate = self.baseline.rates[rate_number]
        return group, rate.metric.name, rate.metric_rose(change > 0)

    def _release_recovered(self) -> list[str]:
        """Returns the incidents that have no hold left."""
        was_open = dict.fromkeys(hold.incident for hold in self.open_holds)
        for hold in self.open_holds:
            spans = {min(window, self.looks - hold.opened_look) for window in WINDOWS}
            cells = [cell for span in sorted(spans) if (cell := self.held_cell(hold, span))]
            if cells:
                hold.note(cells[-1])
            if any(hold.has_recovered(cell, self.settings.thresholds) for cell in cells):
                hold.released_look = self.looks
                self.ledger.restart(hold.group, hold.rate, np.array(astuple(hold.reference)))
        oldest = self.recent.cohorts[0].number
        self.holds = [hold for hold in self.holds if (hold.released_look or self.looks) >= oldest]
        still_open = {hold.incident for hold in self.open_holds}
        return [incident for incident in was_open if incident not in still_open]

    def _evidence(self, hold: CellAlert, cell: Cell) -> Evidence:
        earlier_incidents = {
            look
            for each in self.holds
            if each.released_look and (each.group, each.rate) == (hold.group, hold.rate)
            for look in range(each.first_look - 1, each.released_look + 1)
        }
        sides = self.recent.around(hold.first_look, earlier_incidents - {0})
        return Evidence.of(cell, self.baseline.rates[hold.rate], sides, self.baseline.group_by)
