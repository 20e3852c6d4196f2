"""The method `quadratic_alpha_spending_v1`: each new cohort is tested against a fixed baseline."""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from verdict.domain.drift.baseline import Baseline, Recent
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
from verdict.domain.drift.frame import Ints, MetricFrame
from verdict.domain.drift.model import Cell, Metric
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.statistics import UnitSums, benjamini_hochberg, cohens_h

# Recovery is looked for at every look, in this many of the newest cohorts, so luck must rarely pass its bound.
_SPANS = (1, 4, 16, 64)
_STANDARD_ERRORS = 3.5
_CALLS_FOR_A_PERCENTILE = 400
# An explanation is renewed this many looks after the opening, as more of the change comes into view.
_EXPLAINED_AFTER = (0, 1, 2, 4, 8, 16)


class CellAlert(Struct):
    """An alert in one group and rate. Both tails of a measure that move one way share an `incident`."""

    incident: str
    group: int
    rate: int
    cohens_h: float
    p_adjusted: float
    opened_look: int
    leads: bool
    released_look: int | None = None
    # The least size that the change is known to have had, as Cohen's h. Its estimate at the opening runs high.
    proven: float = 0.0

    def observe(self, so_far: Cell) -> None:
        size, reach = self._bounds(so_far)
        self.proven = max(self.proven, size - reach)

    def has_recovered(self, since: Cell, thresholds: Thresholds) -> bool:
        """Whether later cohorts show the change to be too small to alert on, or clearly less than it was."""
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


class LookResult(Struct, frozen=True):
    """What one look found: the newest cohort's `sums`, its tests by group and rate, and incidents by their keys."""

    sums: Ints
    cells: dict[tuple[int, int], Cell]
    opened: dict[str, Cell]
    resolved: list[str]


class CohortState(Struct):
    """What a monitor of cohorts keeps between looks."""

    settings: MonitorSettings
    baseline: Baseline
    recent: Recent
    alerts: list[CellAlert] = field(default_factory=list, name="holds")

    @classmethod
    def of(
        cls,
        settings: MonitorSettings,
        reference: MetricFrame,
        metrics: Sequence[Metric],
        previewed: MetricFrame,
    ) -> Self:
        recent = Recent.of(reference, previewed)
        return cls(settings, Baseline.of(reference, metrics, settings.grouping), recent)

    @property
    def looks(self) -> int:
        return self.recent.cohorts[-1].number

    @property
    def open_alerts(self) -> list[CellAlert]:
        return [alert for alert in self.alerts if alert.released_look is None]

    def look(self, cohort: MetricFrame) -> LookResult:
        facts = self.recent.add(self.looks + 1, cohort)
        sums, level = self.baseline.tally(facts), self.settings.level(self.looks)
        testable = self.baseline.sums[:, 0] >= self.settings.minimum_reference
        testable &= sums[:, 0] >= self.settings.minimum_current
        for alert in self.open_alerts:
            testable[alert.group, alert.rate] = False
        tested = {
            (group, rate): self._cell(group, rate, facts, sums, 1)
            for group, rate in np.argwhere(testable).tolist()
        }
        adjusted = benjamini_hochberg([cell.p_value for cell in tested.values()])
        cells = {
            test: self.settings.thresholds.judged(cell, p_adjusted, level)
            for (test, cell), p_adjusted in zip(tested.items(), adjusted, strict=True)
        }
        resolved = self._release_recovered()
        alerts = {cell: test for test, cell in cells.items() if cell.alert}
        added = [(self._open(*alerts[cell], cell), cell) for cell in worst_first(alerts)]
        opened = {alert.incident: cell for alert, cell in added if alert.leads}
        return LookResult(sums, cells, opened, resolved)

    def cell_since(self, alert: CellAlert, cohorts: int | None = None) -> Cell | None:
        """The baseline against the newest cohorts: by default, those since the alert."""
        cohorts = min(cohorts or self.looks - alert.opened_look + 1, _SPANS[-1])
        facts = self.recent.newest(cohorts)
        sums = self.baseline.tally(facts)
        if sums[alert.group, 0, alert.rate] < self.settings.minimum_current:
            return None
        cell = self._cell(alert.group, alert.rate, facts, sums, cohorts)
        is_worse = self.baseline.rates[alert.rate].direction(alert.cohens_h > 0) == "worse"
        p_adjusted = max(alert.p_adjusted, cell.p_value)
        return replace(cell, alert=True, severity="alert" if is_worse else "note", p_adjusted=p_adjusted)

    def to_explain(self, result: LookResult) -> Iterator[tuple[str, Cell, Evidence]]:
        """The incidents that just opened, and young ones whose newer half still shows over half of the change."""
        for alert in self.open_alerts:
            age = self.looks - alert.opened_look
            if not alert.leads or age not in _EXPLAINED_AFTER:
                continue
            if cell := result.opened.get(alert.incident):
                yield alert.incident, cell, self._evidence(alert, cell)
            elif (last := self.cell_since(alert, (age + 1) // 2)) and last.cohens_h / alert.cohens_h > 0.5:
                cell = self.cell_since(alert) or last
                yield alert.incident, cell, self._evidence(alert, cell)

    def _cell(self, group: int, number: int, facts: MetricFrame, sums: Ints, cohorts: int) -> Cell:
        baseline = self.baseline
        rate, measure = baseline.rates[number], None
        if rate.tail:
            values = facts.column(rate.metric.name)[baseline.group_numbers(facts) == group]
            measure = rate.measure(baseline.spreads[group][rate.metric.name], spread_of(values))
        before, now = baseline.sums[group, :, number], sums[group, :, number]
        reference, current, both = (UnitSums(*each.tolist()) for each in (before, now, before + now))
        cell = tested_cell(rate, baseline.groups[group], (reference, current, both), measure)
        return replace(cell, window=cohorts)

    def _open(self, group: int, rate: int, cell: Cell) -> CellAlert:
        moving = {self._movement(each.group, each.rate, each.cohens_h): each for each in self.open_alerts}
        joined = moving.get(self._movement(group, rate, cell.cohens_h))
        key = joined.incident if joined else f"{self.looks}/{group}/{cell.metric}"
        alert = CellAlert(key, group, rate, cell.cohens_h, cell.p_adjusted, self.looks, leads=joined is None)
        alert.observe(cell)
        self.alerts.append(alert)
        return alert

    def _movement(self, group: int, rate_number: int, change: float) -> tuple[int, str, bool]:
        rate = self.baseline.rates[rate_number]
        return group, rate.metric.name, rate.metric_rose(change > 0)

    def _release_recovered(self) -> list[str]:
        """Returns the incidents that have no alert left."""
        was_open = dict.fromkeys(alert.incident for alert in self.open_alerts)
        for alert in self.open_alerts:
            spans = {min(span, self.looks - alert.opened_look) for span in _SPANS}
            cells = [cell for span in sorted(spans) if (cell := self.cell_since(alert, span))]
            if cells:
                alert.observe(cells[-1])
            if any(alert.has_recovered(cell, self.settings.thresholds) for cell in cells):
                alert.released_look = self.looks
        oldest = self.recent.cohorts[0].number
        self.alerts = [alert for alert in self.alerts if (alert.released_look or self.looks) >= oldest]
        still_open = {alert.incident for alert in self.open_alerts}
        return [incident for incident in was_open if incident not in still_open]

    def _evidence(self, alert: CellAlert, cell: Cell) -> Evidence:
        earlier_incidents = {
            look
            for each in self.alerts
            if each.released_look and (each.group, each.rate) == (alert.group, alert.rate)
            for look in range(each.opened_look - 1, each.released_look + 1)
        }
        sides = self.recent.around(alert.opened_look, earlier_incidents - {0})
        return Evidence.of(cell, self.baseline.rates[alert.rate], sides, self.baseline.group_by)
