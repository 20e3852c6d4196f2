"""Consecutive looks of one monitor, and all that they leave to be saved together."""

from collections.abc import Mapping

from msgspec.structs import replace

from verdict.domain.cohorts.compare import period_of
from verdict.domain.cohorts.evidence import Evidence
from verdict.domain.cohorts.facts import Facts
from verdict.domain.cohorts.results import Cell, Coverage
from verdict.domain.ids import stable_id
from verdict.domain.monitor import incidents
from verdict.domain.monitor.intake import Intake
from verdict.domain.monitor.policy import Policy
from verdict.domain.monitor.results import CellCount, Cursor, IncidentEvent, Look, Monitor
from verdict.domain.monitor.snapshot import finding, newest_counts, snapshot
from verdict.domain.monitor.watch import Step, Watch


class Batch:
    def __init__(self, monitor: Monitor, policy: Policy, watch: Watch) -> None:
        self.monitor = monitor
        self.watch = watch
        self.looks: list[tuple[Look, list[CellCount]]] = []
        self.events: list[IncidentEvent] = []
        self._policy = policy
        self._open = {each.incident_id: each for each in monitor.incidents}
        self._latest: tuple[Step, Facts, list[Coverage]] | None = None

    def look(self, intake: Intake, coverage: list[Coverage]) -> dict[str, tuple[Cell, Evidence]]:
        """Returns what needs explaining, to be handed back to `explained`."""
        watch, cohort, cursor = self.watch, intake.facts, self.monitor.cursor
        step = watch.look(cohort)
        period, runs = period_of(cohort), int(cohort.runs().sum())
        assert period
        look = Look(
            number=watch.looks,
            snapshot_id=stable_id(self._policy.policy_id, watch.looks),
            status=finding(watch, step, cohort),
            period=period,
            traces=len(cohort) - runs,
            runs=runs,
            units=cohort.unit_count(),
            late_units=intake.late(cursor.newest_time),
            level=watch.settings.level(watch.looks),
            tests=int(step.family.testable.sum()),
            alerts=len({hold.incident for hold in watch.open_holds}),
            opened=len(step.opened),
            resolved=len(step.resolved),
        )
        self.looks.append((look, newest_counts(watch)))
        for key in step.resolved:
            ended = self._open.pop(incidents.incident_id(self._policy, key))
            self.events.append(incidents.resolution(ended, "recovered", look.number, period.last))
        newest_time = max(cursor.newest_time, int(cohort.started_at.max()))
        cursor = Cursor(intake.through, newest_time, cursor.late_units + look.late_units)
        self.monitor = replace(self.monitor, cursor=cursor)
        self._latest = step, cohort, coverage
        return {key: (cell, evidence) for key, cell, evidence in watch.to_explain(step)}

    def explained(self, cells: Mapping[str, Cell]) -> None:
        look, _ = self.looks[-1]
        for key, cell in cells.items():
            if known := self._open.get(incidents.incident_id(self._policy, key)):
                incident = incidents.renewed(known, cell)
            else:
                self.events.append(incidents.opening(self._policy, key, cell, look.number, look.period.last))
                incident = self.events[-1].incident
            self._open[incident.incident_id] = incident

    def finish(self, group_names: Mapping[str, str]) -> Monitor:
        """Only the last look is spelled out cell by cell."""
        if self._latest is None:
            return self.monitor
        (step, cohort, coverage), (look, _) = self._latest, self.looks[-1]
        comparison = snapshot(self.watch, step, cohort).with_group_names(group_names)
        explanations = {each.cell.change: each.explanation for each in self._open.values()}
        cells = [
            replace(cell, explanation=explanations.get(cell.change)) if cell.alert else cell
            for cell in comparison.cells
        ]
        return replace(
            self.monitor,
            snapshot_id=look.snapshot_id,
            current_units=look.units,
            alerts=look.alerts,
            looks=look.number,
            incidents=list(self._open.values()),
            comparison=replace(comparison, cells=cells, coverage=coverage),
        )
