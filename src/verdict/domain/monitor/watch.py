"""A monitor's memory, and the look that it takes at each new cohort. Its size does not grow with age."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from verdict.domain.cohorts.compare import tested_cell, worst_first
from verdict.domain.cohorts.evidence import Evidence
from verdict.domain.cohorts.facts import Facts
from verdict.domain.cohorts.metrics import Metric
from verdict.domain.cohorts.rates import spread_of
from verdict.domain.cohorts.results import Cell
from verdict.domain.cohorts.statistics import UnitSums
from verdict.domain.monitor.baseline import Baseline
from verdict.domain.monitor.family import Family, Sums, Test
from verdict.domain.monitor.holds import Hold
from verdict.domain.monitor.ledger import WIDEST, WINDOWS, Ledger
from verdict.domain.monitor.policy import Settings
from verdict.domain.monitor.recent import Recent

# An explanation is renewed this many looks after the opening, as more of the change comes into view.
_EXPLAINED_AFTER = (0, 1, 2, 4, 8, 16)
_LAST_OF_WINDOW = np.array(WINDOWS) - 1


class Step(Struct, frozen=True):
    """What one look found. Incidents are named by the `incident` of their holds."""

    family: Family
    opened: dict[str, Cell]
    resolved: list[str]


class Watch(Struct):
    settings: Settings
    baseline: Baseline
    ledger: Ledger
    recent: Recent
    holds: list[Hold] = []

    @classmethod
    def of(
        cls, settings: Settings, reference: Facts, metrics: Sequence[Metric], previewed: Facts | None = None
    ) -> Self:
        baseline = Baseline.of(reference, metrics, settings.group_by)
        recent = Recent.of(reference, previewed or reference.take(slice(0)))
        unfinished = baseline.tally(reference.take(np.isin(reference.units, recent.cohorts[0].facts.units)))
        return cls(settings, baseline, Ledger.starting_from(baseline.sums, unfinished), recent)

    @property
    def looks(self) -> int:
        return self.ledger.looks

    @property
    def open_holds(self) -> list[Hold]:
        return [hold for hold in self.holds if hold.released_look is None]

    def look(self, cohort: Facts) -> Step:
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
        return Step(family, {hold.incident: cell for hold, cell in holds if hold.leads}, resolved)

    def cell(self, test: Test, sums: Sums) -> Cell:
        window, group, rate = test
        released = (
            hold.released_look or 0 for hold in self.holds if (hold.group, hold.rate) == (group, rate)
        )
        return self._cell(group, rate, min(WINDOWS[window], self.looks - max(released, default=0)), sums)

    def held_cell(self, hold: Hold, cohorts: int | None = None) -> Cell | None:
        """The hold's reference against the newest cohorts: by default, those since the change began."""
        cohorts = min(cohorts or self.looks - hold.first_look + 1, WIDEST)
        sums = self.ledger.newest[cohorts - 1, hold.group, :, hold.rate]
        current = UnitSums(*sums.tolist())
        if current.units < self.settings.minimum_current:
            return None
        together = UnitSums(*(sums + astuple(hold.reference)).tolist())
        cell = self._cell(hold.group, hold.rate, cohorts, (hold.reference, current, together))
        return replace(cell, alert=True, p_adjusted=max(hold.p_adjusted, cell.p_value))

    def to_explain(self, step: Step) -> Iterator[tuple[str, Cell, Evidence]]:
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

    def _cell(self, group: int, rate_number: int, cohorts: int, sums: Sums) -> Cell:
        rate, group_id = self.baseline.rates[rate_number], self.baseline.groups[group]
        measure = None
        if rate.tail:
            values = self.recent.values(cohorts, rate.metric.name, self.baseline.group_by, group_id)
            measure = rate.measure(self.baseline.spreads[group][rate.metric.name], spread_of(values))
        return replace(tested_cell(rate, group_id, sums, measure), window=cohorts)

    def _hold(self, test: Test, cell: Cell) -> Hold:
        _, group, rate = test
        moving = {self._movement(each.group, each.rate, each.cohens_h): each for each in self.open_holds}
        joined = moving.get(self._movement(group, rate, cell.cohens_h))
        hold = Hold(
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

    def _evidence(self, hold: Hold, cell: Cell) -> Evidence:
        earlier_incidents = {
            look
            for each in self.holds
            if each.released_look and (each.group, each.rate) == (hold.group, hold.rate)
            for look in range(each.first_look - 1, each.released_look + 1)
        }
        sides = self.recent.around(hold.first_look, earlier_incidents - {0})
        return Evidence.of(cell, self.baseline.rates[hold.rate], sides, self.baseline.group_by)
