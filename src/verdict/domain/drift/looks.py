"""The looks of a monitor of cohorts: filling them, testing them in turn, and saying where it stands."""

from collections.abc import Iterator, Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.drift import incidents
from verdict.domain.drift.baseline import Unseen
from verdict.domain.drift.cohorts import CohortState, LookResult
from verdict.domain.drift.compare import period_of, shortfall, worst_first
from verdict.domain.drift.explain import Evidence
from verdict.domain.drift.frame import Ints, MetricFrame
from verdict.domain.drift.model import Cell, Comparison, JudgeCoverage, Untested
from verdict.domain.drift.policy import (
    IncidentEvent,
    Look,
    LookStatus,
    Monitor,
    MonitorPosition,
    MonitorSettings,
    Policy,
    command,
)
from verdict.domain.values import count, from_micros, percent, stable_id


class NextCohort(Struct, frozen=True):
    """The next cohort. If it is `full` it ends at the position `through`, and else nothing of it precedes that."""

    facts: MetricFrame
    full: bool
    through: int

    @classmethod
    def of(
        cls, traces: MetricFrame, runs: MetricFrame, revisions: Ints, target: int, last_position: int
    ) -> "NextCohort":
        """Given the first `target` of each. A cohort is full with that many traces, or that many runs."""
        kinds = traces.rows, revisions
        if ends := [int(positions[target - 1]) for positions in kinds if len(positions) >= target]:
            end = min(ends)
            return cls(
                MetricFrame.joined([traces.take(traces.rows <= end), runs.take(revisions <= end)]), True, end
            )
        first = np.concatenate(kinds).min(initial=last_position + 1)
        return cls(MetricFrame.joined([traces, runs]), False, int(first) - 1)

    def late(self, newest_time: int) -> int:
        """How many traces started before one that an earlier cohort, or the preview, already held."""
        return int(np.count_nonzero(self.facts.started_at[~self.facts.runs()] < newest_time))

    def left_open(self, monitor: Monitor) -> Monitor:
        """The monitor with this as its next cohort."""
        runs = int(self.facts.runs().sum())
        return replace(
            monitor,
            filling=max(runs, len(self.facts) - runs),
            late_units=monitor.cursor.late_units + self.late(monitor.cursor.newest_time),
            current_units=monitor.current_units if monitor.looks else self.facts.unit_count(),
            cursor=monitor.cursor if self.full else replace(monitor.cursor, position=self.through),
        )

    def left_waiting(self, monitor: Monitor, digest: str) -> Monitor:
        """The monitor with this cohort's membership fixed."""
        cursor = replace(monitor.cursor, pending_through=self.through, pending_digest=digest)
        return replace(self.left_open(monitor), cursor=cursor)


def staleness(unseen: Unseen, settings: MonitorSettings) -> str | None:
    if unseen.share <= settings.maximum_unseen_group_share:
        return None
    parts = [count(len(unseen.new_groups), "new group")] if unseen.new_groups else []
    parts += ["no group"] if unseen.unassigned else []
    return (
        f"{percent(unseen.share)} of the current calls are in {' or in '.join(parts)}, over the "
        f"limit of {percent(settings.maximum_unseen_group_share)}. Take a baseline that includes them"
        + (", after a cluster refit" if settings.grouping_mode == "cluster" else "")
    )


def look_status(state: CohortState, result: LookResult, cohort: MetricFrame) -> LookStatus:
    if _alerts(state):
        return "alert"
    if staleness(state.baseline.unseen(cohort), state.settings):
        return "reference_stale"
    return "no_alert" if result.cells or result.resolved or state.open_alerts else "insufficient"


def _alerts(state: CohortState) -> int:
    rates = state.baseline.rates
    return len(
        {
            each.incident
            for each in state.open_alerts
            if rates[each.rate].direction(each.cohens_h > 0) == "worse"
        }
    )


def snapshot(state: CohortState, result: LookResult, cohort: MetricFrame) -> Comparison:
    """The look that gave `result`, cell by cell."""
    baseline, unseen = state.baseline, state.baseline.unseen(cohort)
    cells = dict(result.cells)
    for alert in state.open_alerts:
        if cell := state.cell_since(alert):
            cells[alert.group, alert.rate] = cell
    untested = [*_untested(state, result, cells), *_outside(unseen)]
    status, reason = look_status(state, result, cohort), staleness(unseen, state.settings)
    if status == "insufficient":
        first = f" ({untested[0].label}: {untested[0].reason})" if untested else ""
        reason = f"no metric has enough independent calls on both sides{first}. Use larger cohorts"
    runs = int(cohort.runs().sum())
    return Comparison(
        status=status,
        reference_units=baseline.units,
        current_units=cohort.unit_count(),
        reference_traces=baseline.traces,
        current_traces=len(cohort) - runs,
        reference_runs=baseline.runs,
        current_runs=runs,
        reference_period=baseline.period,
        current_period=period_of(cohort),
        cells=worst_first(cells.values()),
        untested=untested,
        reason=reason,
    )


def _untested(
    state: CohortState, result: LookResult, cells: dict[tuple[int, int], Cell]
) -> Iterator[Untested]:
    for group, group_id in enumerate(state.baseline.groups):
        reasons = {}
        for number, rate in enumerate(state.baseline.rates):
            if (group, number) not in cells:
                before, now = (sums[group, :, number].tolist() for sums in (state.baseline.sums, result.sums))
                counts = (before[1], now[1]), (before[0], now[0])
                reason = shortfall(*counts, state.settings.thresholds, rate.metric.counted)
                if np.isnan(state.baseline.edges[group, number]):
                    reason = f"the baseline has no {rate.metric.counted}"
                reasons[rate.metric] = reason or "it has just recovered"
        yield from (Untested(each.name, each.label, group_id, reason) for each, reason in reasons.items())


def _outside(unseen: Unseen) -> Iterator[Untested]:
    for group, size in unseen.new_groups.items():
        yield Untested("*", "Every metric", group, f"it is new, with {count(size, 'call')} and no reference")
    if unseen.unassigned:
        yield Untested("*", "Every metric", None, f"{unseen.unassigned:,} calls belong to no group")


class LookBatch:
    """Looks that are committed together."""

    def __init__(self, monitor: Monitor, policy: Policy, state: CohortState) -> None:
        self.monitor = monitor
        self.state = state
        self.looks: list[Look] = []
        self.events: list[IncidentEvent] = []
        self._policy = policy
        self._open = {each.incident_id: each for each in monitor.incidents}
        self._latest: tuple[LookResult, MetricFrame, list[JudgeCoverage]] | None = None

    def look(
        self, next_cohort: NextCohort, coverage: list[JudgeCoverage]
    ) -> dict[str, tuple[Cell, Evidence]]:
        """Returns what needs explaining, to be handed back to `explained`."""
        state, cohort, cursor = self.state, next_cohort.facts, self.monitor.cursor
        result = state.look(cohort)
        period, runs = period_of(cohort), int(cohort.runs().sum())
        assert period
        look = Look(
            number=state.looks,
            snapshot_id=stable_id(self._policy.policy_id, state.looks),
            status=look_status(state, result, cohort),
            period=period,
            traces=len(cohort) - runs,
            runs=runs,
            units=cohort.unit_count(),
            late_units=next_cohort.late(cursor.newest_time),
            level=state.settings.level(state.looks),
            tests=len(result.cells),
            alerts=_alerts(state),
            opened=len(result.opened),
            resolved=len(result.resolved),
        )
        self.looks.append(look)
        for key in result.resolved:
            ended = self._open.pop(incidents.incident_id(self._policy, key))
            self.events.append(incidents.resolution(ended, "recovered", look.number, period.last))
        newest_time = max(cursor.newest_time, int(cohort.started_at.max()))
        cursor = MonitorPosition(next_cohort.through, newest_time, cursor.late_units + look.late_units)
        self.monitor = replace(self.monitor, cursor=cursor)
        self._latest = result, cohort, coverage
        return {key: (cell, evidence) for key, cell, evidence in state.to_explain(result)}

    def explained(self, cells: Mapping[str, Cell]) -> None:
        look = self.looks[-1]
        for key, cell in cells.items():
            incident_id = incidents.incident_id(self._policy, key)
            counted = period_of(self.state.recent.newest(cell.window or 1))
            if known := self._open.get(incident_id):
                incident = incidents.renewed(known, [cell], counted)
            else:
                at = look.number, look.period.last
                self.events.append(incidents.opening(self._policy, incident_id, [cell], counted, *at))
                incident = self.events[-1].incident
            self._open[incident.incident_id] = incident

    def finish(self, group_names: Mapping[str, str]) -> Monitor:
        """The monitor after these looks. Only the last look's comparison is kept."""
        if self._latest is None:
            return self.monitor
        (result, cohort, coverage), look = self._latest, self.looks[-1]
        comparison = snapshot(self.state, result, cohort).with_group_names(group_names)
        explanations = {each.cell.change: each.explanation for each in self._open.values()}
        cells = [
            replace(cell, explanation=explanations.get(cell.change)) if cell.alert else cell
            for cell in comparison.cells
        ]
        return replace(
            self.monitor.with_incidents(list(self._open.values())),
            watched_through=from_micros(self.monitor.cursor.newest_time),
            snapshot_id=look.snapshot_id,
            current_units=look.units,
            looks=look.number,
            comparison=replace(comparison, cells=cells, coverage=coverage),
        )


def collecting(monitor: Monitor, settings: MonitorSettings) -> Monitor:
    """The latest look stands while the next cohort fills."""
    latest = monitor.comparison
    reason = (
        f"The next cohort has {monitor.filling:,} of the {settings.prospective_target:,} calls that it needs."
    )
    if latest and latest.reason:
        reason = f"{latest.reason[0].upper()}{latest.reason[1:]}."
        if latest.status != "insufficient":
            reason = f"{reason[:-1]}: {command('accept', monitor.name)}"
    status = latest.status if latest else "insufficient"
    return replace(monitor, status=status, reason=reason, waiting_for="traffic").with_incidents(
        monitor.incidents
    )


def awaiting_judgments(monitor: Monitor, settings: MonitorSettings, traces: int) -> Monitor:
    reason = (
        f"The next cohort is full, and waits for evaluator {(settings.evaluator_fingerprint or '')[:12]} to judge "
        f"{count(traces, 'sampled trace')}. Run verdict pipeline with that judge, which does these first."
    )
    status = "alert" if monitor.alerts else "insufficient"
    return replace(monitor, status=status, reason=reason, waiting_for="judgments")


def evidence_lost(monitor: Monitor) -> Monitor:
    reason = (
        "Traces of the cohort that was waiting for judgments were changed or deleted. "
        f"Review and activate a new preview: {command('preview', monitor.name)}"
    )
    return replace(monitor, status="requires_rebootstrap", reason=reason, waiting_for="preview")
