"""What a monitor would have said about past traffic. These field names are the JSON that scripts read."""

from collections.abc import Mapping
from datetime import datetime

import numpy as np
from msgspec import Struct

from verdict.domain.drift import wording
from verdict.domain.drift.changes import TRAFFIC, Change, Event, Severity
from verdict.domain.drift.detection import Rules, advance, blind_spots, detectable, start
from verdict.domain.drift.model import Coincidence, Direction, Explanation, Metric, Period, TrafficSegment
from verdict.domain.drift.policy import IncidentState, Resolution
from verdict.domain.drift.rollups import DAY, MODEL, SLOT_MICROS, WEEK, Rollups
from verdict.domain.values import amount, from_micros, percent, stable_id


class Figures(Struct, frozen=True):
    """`reference_value` is what was expected of these same calls. A measure's values are geometric means."""

    metric: str
    label: str
    direction: Direction
    segment: TrafficSegment | None
    current_n: int
    reference_value: float
    current_value: float
    summary: str


class PastIncident(Struct, frozen=True):
    """`cell` is its headline, and `related` the other metrics and scopes that moved with it."""

    incident_id: str
    monitor: str
    metric: str
    group_id: str | None
    direction: Direction
    severity: Severity
    state: IncidentState
    look: int
    opened_at: datetime
    worsened_at: list[datetime]
    explanation: Explanation
    cell: Figures
    related: list[Figures]
    resolved_at: datetime | None
    resolved_look: int | None
    resolution: Resolution | None


class Backtest(Struct, frozen=True):
    """`alerts_per_week` counts the days that had calls, and is None if no call came after the baseline.

    `detectable` is, for each rate, the smallest lasting rise that would be caught within a day, if any.
    """

    baseline: Period | None
    watched: Period | None
    calls: int
    incidents: list[PastIncident]
    alerts_per_week: float | None
    detectable: dict[str, float | None]
    blind_spots: list[str]


def default_start(rollups: Rollups) -> int:
    """The baseline is the first week, or the first half of a shorter history."""
    first, last = int(rollups.slots[0]), int(rollups.slots[-1])
    return first + min(WEEK, (last - first + 1) // 2)


def backtest(rollups: Rollups, rules: Rules, started: int, name: str, names: Mapping[str, str]) -> Backtest:
    """Replays the calls from the slot `started` on. `names` are what people call the groups."""
    born, until = min(int(rollups.slots[0]), started), int(rollups.slots[-1]) + 1
    state, events = advance(start(born, started), rollups, rules, until)
    stories: dict[int, list[Event]] = {}
    for event in events:
        stories.setdefault(event.changes[0].incident, []).append(event)
    incidents = [_incident(story, rules, started, name, names) for story in stories.values()]
    watched = rollups.between(started, until)
    days = min(len(np.unique(watched.slots // DAY)), (until - started) / DAY)
    alerts = sum(incident.severity == "alert" for incident in incidents)
    return Backtest(
        baseline=_period(rollups.between(born, started)),
        watched=_period(watched),
        calls=int(watched.calls.sum()),
        incidents=incidents,
        alerts_per_week=round(7 * alerts / days, 2) if watched else None,
        detectable=detectable(state, rollups, rules),
        blind_spots=blind_spots(state, rollups, rules),
    )


def sentence(change: Change, metric: Metric, names: Mapping[str, str]) -> str:
    """Such as: Refusals rose from 2.0% to 11.0% since 21 Dec 09:10 UTC, within step=answer."""
    since, reading = wording.moment(_time(change.onset)), change.reading
    if metric is TRAFFIC:
        said = f"No calls since {since}, where earlier days had about {reading.expected:,.0f} by then."
        return said if change.severity == "alert" else f"{said} Where calls arrive live, this is an alert."
    values = reading.expected, reading.observed
    old, new = (amount(each, metric.unit) if metric.unit else percent(each) for each in values)
    subject = f"Typical {metric.label.lower()}" if metric.unit else metric.label
    said = f"{subject} {'rose' if change.rose else 'fell'} from {old} to {new} since {since}"
    if scope := _named(change.scope, names):
        said += f", within {wording.segment_name(scope)}"
    if cause := _named(change.cause, names):
        field = wording.field_name(cause.field)
        said += f". {field[0].upper()}{field[1:]} {cause.value} first appeared then"
    return f"{said}."


def _incident(
    events: list[Event], rules: Rules, started: int, name: str, names: Mapping[str, str]
) -> PastIncident:
    metrics = {metric.name: metric for metric in (*rules.metrics, TRAFFIC)}
    first, last, lead = events[0], events[-1], events[-1].changes[0]
    cell, *related = (_figures(change, metrics[change.metric], names) for change in last.changes)
    cause = [Coincidence(lead.cause.field, lead.cause.value)] if lead.cause else []
    values = cell.reference_value, cell.current_value
    resolved = last.kind == "resolved"
    return PastIncident(
        incident_id="inc_" + stable_id(name, *first.changes[0].key),
        monitor=name,
        metric=lead.metric,
        group_id=lead.scope.value if lead.scope and lead.scope.field == rules.group_by else None,
        direction=lead.direction,
        severity=lead.severity,
        state="resolved" if resolved else "open",
        look=first.slot - started + 1,
        opened_at=from_micros(first.changes[0].opened_at),
        worsened_at=[_time(event.slot + 1) for event in events if event.kind == "worsened"],
        explanation=Explanation(
            _time(lead.onset), "within", cell.segment, cause, *values, summary=cell.summary
        ),
        cell=cell,
        related=related,
        resolved_at=_time(last.slot + 1) if resolved else None,
        resolved_look=last.slot - started + 1 if resolved else None,
        resolution=None if not resolved else "new_baseline" if lead.accepted else "recovered",
    )


def _figures(change: Change, metric: Metric, names: Mapping[str, str]) -> Figures:
    return Figures(
        metric=metric.name,
        label=metric.label,
        direction=change.direction,
        segment=_named(change.scope, names),
        current_n=change.reading.calls,
        reference_value=change.reading.expected,
        current_value=change.reading.observed,
        summary=sentence(change, metric, names),
    )


def _named(segment: TrafficSegment | None, names: Mapping[str, str]) -> TrafficSegment | None:
    if segment is None:
        return None
    field = "model" if segment.field == MODEL else segment.field.partition("@")[0]
    return TrafficSegment(field, segment.value, names.get(segment.value) if field == "cluster_id" else None)


def _period(rollups: Rollups) -> Period | None:
    return Period(_time(int(rollups.slots[0])), from_micros(int(rollups.newest.max()))) if rollups else None


def _time(slot: int) -> datetime:
    return from_micros(slot * SLOT_MICROS)
