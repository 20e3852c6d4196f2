"""What a probe's run does to its monitor."""

from datetime import datetime

from msgspec.structs import replace

from verdict.domain.drift import incidents
from verdict.domain.drift.model import Cell, Explanation
from verdict.domain.drift.policy import Incident, IncidentEvent, Monitor
from verdict.domain.replay import wording
from verdict.domain.replay.model import Replay
from verdict.domain.values import count, stable_id

# The time of day moves the first, and a prompt cache the second.
_NOT_THE_ANSWERS = ("latency_ms", "cost_usd")


def monitor_name(probe: str) -> str:
    return f"probe.{probe}"


def after(old: Monitor, replay: Replay, has_baseline: bool) -> tuple[Monitor, list[IncidentEvent]]:
    """The questions are fixed, so any change in the answers is an alert, unless it is for the better."""
    said = f"{count(replay.pairs, 'call')} of {replay.source} to {replay.candidate}"
    new = replace(
        old,
        status="no_alert",
        reason=f"A probe: it sends {said}.",
        waiting_for=None,
        looks=old.looks + 1,
        watched_through=replay.updated_at,
        baseline_replay_id=old.baseline_replay_id if has_baseline else replay.replay_id,
    )
    changed = [cell for cell in replay.cells if cell.alert and cell.change[0] not in _NOT_THE_ANSWERS]
    cells = [_explained(cell, replay, old.watched_through) for cell in changed if has_baseline]
    # An incident ends only when its lead is plainly gone, or a change near the threshold would come and go.
    lingering = {cell.metric for cell in replay.cells if cell.p_value < 0.05 and has_baseline}
    if not cells:
        if any(each.metric in lingering for each in old.incidents):
            return new.with_incidents(old.incidents), []
        ended = [
            incidents.resolution(each, "recovered", new.looks, replay.updated_at) for each in old.incidents
        ]
        return new.with_incidents([]), ended
    if any(cell.direction == "better" for cell in cells):
        # Fewer refusals make longer answers, which is no second change.
        cells = [replace(cell, severity="alert" if cell.direction == "worse" else "note") for cell in cells]
    else:
        cells = [replace(cell, severity="alert") for cell in cells]
    lead, before = cells[0], next(iter(old.incidents), None)
    assert lead.explanation
    key = "inc_" + stable_id(replay.replay_id)
    incident = before or Incident(
        *(key, old.name, "", lead.metric, None, lead.direction, "open", replay.updated_at, new.looks),
        *(lead.explanation, lead),
        severity="note",
    )
    if before:
        cells = [_explained(cell, replay, before.explanation.onset) for cell in cells]
    incident = replace(incidents.renewed(incident, cells, None), replay_id=replay.replay_id)
    events = [] if before else [IncidentEvent(stable_id(key, "opened"), "opened", incident)]
    if before and before.severity != incident.severity:
        events = [incidents.worsening(incident, replay.updated_at)]
        incident = events[0].incident
    return new.with_incidents([incident]), events


def stopped(old: Monitor, now: datetime) -> tuple[Monitor, list[IncidentEvent]]:
    ended = [incidents.resolution(each, "stopped", old.looks, now) for each in old.incidents]
    return Monitor(old.name, "stopped", "This probe has no baseline. Its next run, if any, makes one."), ended


def _explained(cell: Cell, replay: Replay, onset: datetime | None) -> Cell:
    movement = f"{wording.movement(cell)} on the same {count(replay.pairs, 'question')} to {replay.candidate}"
    why = Explanation(onset, "within", None, [], cell.reference_value, cell.current_value, movement=movement)
    return replace(cell, explanation=replace(why, summary=f"{movement}."))
