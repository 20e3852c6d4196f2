"""Incidents: how a monitor's events open, change and end them, and what accepting one means."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.drift import wording
from verdict.domain.drift.changes import TRAFFIC, Change, Event
from verdict.domain.drift.figures import shown
from verdict.domain.drift.model import Cell, Metric, Period, TrafficSegment
from verdict.domain.drift.normal_range import Deviation
from verdict.domain.drift.policy import Incident, IncidentEvent, Monitor, Policy, Resolution
from verdict.domain.drift.rollups import slot_of
from verdict.domain.errors import InputError
from verdict.domain.values import count, stable_id, to_micros


class Phase(Struct, frozen=True):
    """An event with the quiet updates that followed it, up to the slot `through`."""

    event: Event
    through: int

    @property
    def number(self) -> int:
        return self.event.changes[0].incident

    @property
    def may_open(self) -> bool:
        """Whether it opens an incident if there is none. A gap in imported calls does not."""
        event, lead = self.event, self.event.changes[0]
        begins = event.kind == "worsened" or any(each.opened >= event.slot for each in event.changes)
        return begins and event.kind != "resolved" and (lead.metric, lead.severity) != (TRAFFIC.name, "note")


def phases(events: Iterable[Event], through: int) -> list[Phase]:
    """Groups events into one phase for each notice, so that a notice has all that is known of its phase."""
    found: list[Phase] = []
    latest: dict[int, int] = {}
    for event in events:
        number = event.changes[0].incident
        if (at := latest.get(number)) is not None:
            last = found[at].event
            merges = event.kind == "updated" or (event.kind, event.slot) == ("worsened", last.slot)
            if merges or event.kind == "resolved":
                found[at] = Phase(replace(last, changes=event.changes), through)
            else:
                found[at] = Phase(last, max(last.slot, event.slot - 1))
            if merges:
                continue
        latest[number] = len(found)
        found.append(Phase(event, through))
    return found


def incident_id(policy: Policy, *key: object) -> str:
    return "inc_" + stable_id(policy.policy_id, *key)


def opening(
    policy: Policy, incident_id: str, cells: Sequence[Cell], counted: Period | None, look: int, at: datetime
) -> IncidentEvent:
    """The event that opens an incident. `cells` must have explanations, and the first is the headline."""
    lead = cells[0]
    assert lead.explanation
    incident = Incident(
        *(incident_id, policy.settings.name, policy.policy_id, lead.metric, lead.group_id, lead.direction),
        *("open", at, look, lead.explanation, lead),
        severity="note",
    )
    return IncidentEvent(stable_id(incident_id, "opened"), "opened", renewed(incident, cells, counted))


def renewed(incident: Incident, cells: Sequence[Cell], counted: Period | None) -> Incident:
    lead, *related = cells
    assert lead.explanation
    return replace(
        incident,
        metric=lead.metric,
        group_id=lead.group_id,
        direction=lead.direction,
        severity="alert" if lead.severity == "alert" else incident.severity,
        explanation=lead.explanation,
        cell=replace(lead, explanation=None),
        related=related,
        counted=counted,
    )


def worsening(incident: Incident, at: datetime) -> IncidentEvent:
    worse = replace(incident, worsened_at=[*incident.worsened_at, at])
    return IncidentEvent(stable_id(worse.incident_id, "worsened", len(worse.worsened_at)), "worsened", worse)


def resolution(incident: Incident, how: Resolution, look: int, at: datetime) -> IncidentEvent:
    resolved = replace(incident, state="resolved", resolution=how, resolved_look=look, resolved_at=at)
    return IncidentEvent(stable_id(incident.incident_id, "resolved"), "resolved", resolved)


def as_change(incident: Incident, number: int, grouping: str | None) -> Change:
    """An incident that cohorts opened, as the normal range follows it. All its calls count as already reported."""
    cell = incident.cell
    before, after = cell.reference_value, cell.current_value
    if measure := cell.measure:
        edge = "p90" if cell.metric.endswith(".high") else "p10"
        before, after = (max(getattr(each, edge), 1e-9) for each in (measure.reference, measure.current))
    onset = slot_of(incident.began_at)
    return Change(
        metric=cell.change[0],
        scope=TrafficSegment(grouping, cell.group_id) if grouping and cell.group_id else None,
        rose=after > before,
        direction=incident.direction,
        severity=incident.severity,
        onset=onset,
        opened=onset,
        opened_at=to_micros(incident.opened_at),
        reported=onset,
        deviation=Deviation(cell.current_n, before, after),
        incident=number,
    )


def open_incident(monitor: Monitor, incident_id: str | None) -> Incident:
    """The open incident with this ID. Without one, the only open alert, or else the only open note."""
    alerts = [each for each in monitor.incidents if each.severity == "alert"]
    named = [each for each in monitor.incidents if each.incident_id == incident_id]
    found = named if incident_id else alerts or monitor.incidents
    if not found:
        raise InputError(f"{incident_id} is already resolved" if incident_id else "No incident is open")
    if len(found) > 1:
        listed = (
            f"  {each.incident_id}  {wording.sentences(each.cell, each.explanation)[0]}" for each in found
        )
        ask = f"{len(found)} incidents are open. Name the one to accept: verdict monitor accept ID"
        raise InputError("\n".join([ask, *listed]))
    return found[0]


def new_normal(change: Change, metric: Metric, names: Mapping[str, str]) -> str:
    """What accepting a change does, in a sentence. `names` are what people call the clusters."""
    if change.accepted is None:
        return f"{metric.label}: this is no longer an incident, and what is normal stays as it is."
    deviation, scope, cause = change.accepted.deviation, change.scope, change.cause
    subject = f"Typical {metric.label.lower()}" if metric.unit else metric.label
    new, old = shown(metric, deviation.observed), shown(metric, deviation.expected)
    said = f"{subject}: {new} becomes normal in place of {old}"
    if cause and change.accepted.earlier is not None:
        said += f", for {wording.field_name(cause.field)} {cause.value} and those after it"
        scope = None if scope == cause else scope
    if scope:
        named = TrafficSegment(scope.field.partition("@")[0], scope.value, names.get(scope.value))
        said += f", within {wording.segment_name(named)}"
    return f"{said}. That is the level of the newest {count(deviation.calls, 'call')}."


def latest_onset(monitor: Monitor) -> datetime | None:
    """Where a monitor of cohorts begins a new baseline: at its latest change, or else its latest cohort."""
    latest = monitor.comparison.current_period if monitor.comparison else None
    return max((each.began_at for each in monitor.incidents), default=latest.first if latest else None)


def new_baseline(monitor: Monitor) -> str:
    since = latest_onset(monitor)
    labels = ", ".join(dict.fromkeys(each.cell.label for each in monitor.incidents))
    return (
        f"The calls since {wording.moment(since) if since else 'the start'} become the baseline of every metric. "
        f"That resolves: {labels}."
    )
