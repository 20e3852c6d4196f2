"""What a monitor remembers between looks: the changes that it found, and how they group into incidents."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.drift.frame import Mask
from verdict.domain.drift.mix import MIX
from verdict.domain.drift.model import Direction, Metric, Severity, TrafficSegment
from verdict.domain.drift.normal_range import Deviation
from verdict.domain.drift.rollups import DAY, HOUR, LATENCY, Rollups
from verdict.domain.drift.slow_calls import SLOW_CALLS
from verdict.domain.drift.strata import inside

TRAFFIC = Metric("traffic", "Calls", "a time", worse="down")
COST = "cost_usd"
# A rise in cost by this ratio counts if it starts with a release or a model.
RELEASE_COST_GATE = 1.2
# Answers have collapsed if they shrank to this part of their size, and to a few words at most.
_COLLAPSE = 0.1
_FEW_WORDS = {"output_tokens": 5, "response_characters": 25}
# Prompts within this ratio of the usual size are the usual work. Others are another job, with its own answers.
_SAME_INPUTS = 1.5
# So is this many times the calls of a busy slot.
_SURGE = 3
# Onsets are estimates. Changes that began this close together are one incident.
SAME_ONSET = 3 * HOUR
# These follow one another, so while one has moved the others' moves are no news.
_SIZES = ("input_tokens", "output_tokens", "response_characters", COST)


class Accepted(Struct, frozen=True):
    """A new normal: what was expected, and what the newest calls showed.

    It covers the change's scope. If the change came with a version, it covers all but the `earlier` ones instead.
    """

    deviation: Deviation
    earlier: tuple[str | None, ...] | None = None


class Change(Struct, frozen=True):
    """One metric outside its normal range in one scope. Times are slots, and `opened_at` is microseconds.

    `deviation` covers the scope's calls from `onset` through `reported`, or since it last got much worse.
    `cause` is a version or model that came with it. Changes that began together share an `incident`.
    """

    metric: str
    scope: TrafficSegment | None
    rose: bool
    direction: Direction
    severity: Severity
    onset: int
    opened: int
    opened_at: int
    reported: int
    deviation: Deviation
    cause: TrafficSegment | None = None
    outage: bool = False
    incident: int = 0
    ended: int | None = None
    accepted: Accepted | None = None

    @property
    def key(self) -> tuple[str, int, int]:
        return self.metric, self.onset, self.opened

    @property
    def sign(self) -> int:
        return 1 if self.rose else -1

    def cells(self, rollups: Rollups) -> Mask:
        """The calls that it was about."""
        during = rollups.slots >= self.onset
        if self.ended is not None:
            during &= rollups.slots <= self.ended
        return during & inside(rollups, self.scope)

    def accepted_cells(self, rollups: Rollups) -> Mask:
        """The calls that its new normal holds for."""
        if self.accepted is None or self.ended is None:
            return np.zeros(len(rollups), bool)
        after = rollups.slots > self.ended
        if self.accepted.earlier is None or self.cause is None:
            return after & inside(rollups, self.scope)
        newer = after & ~rollups.having(self.cause.field, self.accepted.earlier)
        return newer if self.scope == self.cause else newer & inside(rollups, self.scope)


class Event(Struct, frozen=True):
    """News of an incident, with its changes as they then were. The first of them is its headline."""

    kind: Literal["opened", "worsened", "updated", "resolved"]
    slot: int
    changes: tuple[Change, ...]


class MonitorState(Struct, frozen=True):
    """Calls from the slot `born` on are history, those from `started` are judged, and `next_look` is due."""

    born: int
    started: int
    next_look: int
    changes: tuple[Change, ...] = ()
    incidents: int = 0

    def changes_of(self, incident: int) -> tuple[Change, ...]:
        """An incident's changes, alerts first. If answers shrank to a few words, none counts as better."""
        own = sorted(
            (change for change in self.changes if change.incident == incident),
            key=lambda each: (each.severity != "alert", each.ended is not None, not each.outage, each.opened),
        )
        if any(is_collapse(change.metric, change.severity) for change in own):
            own = [replace(each, direction="changed") if each.direction == "better" else each for each in own]
        return tuple(own)

    def open_incidents(self) -> list[int]:
        return sorted({change.incident for change in self.changes if change.ended is None})

    def alert_scopes(self) -> list[TrafficSegment]:
        """The scopes without which an open alert could not recover, or an accepted one would be forgotten."""
        alerts = (each for each in self.changes if each.severity == "alert")
        return [each.scope for each in alerts if each.scope and (each.ended is None or each.accepted)]

    def with_change(self, change: Change, slot: int) -> tuple["MonitorState", Event]:
        """Takes in a change that opened, grew or ended at this look."""
        old = next((each for each in self.changes if each.key == change.key), None)
        incident = old.incident if old else self._incident_for(change) or self.incidents + 1
        before = [each for each in self.changes_of(incident) if each.ended is None]
        others = tuple(each for each in self.changes if each is not old)
        changes = (*others, replace(change, incident=incident))
        state = replace(self, changes=changes, incidents=max(self.incidents, incident))
        own = state.changes_of(incident)
        if not before:
            return state, Event("opened", slot, own)
        if own[0].ended is not None:
            return state._without_open_notes(incident), Event("resolved", slot, own)
        grew = old is not None and change.reported > old.reported
        escalated = change.outage or all(each.severity == "note" for each in before)
        is_worse = change.ended is None and change.severity == "alert" and (grew or (not old and escalated))
        return state, Event("worsened" if is_worse else "updated", slot, own)

    def _without_open_notes(self, incident: int) -> "MonitorState":
        """An incident ends with its last alert. Notes that outlast it go on under a number of their own."""
        left = [each for each in self.changes if each.incident == incident and each.ended is None]
        moved = (
            replace(each, incident=self.incidents + 1) if each in left else each for each in self.changes
        )
        return replace(self, changes=tuple(moved), incidents=self.incidents + bool(left))

    def _incident_for(self, new: Change) -> int | None:
        """The open incident that a new change belongs to, if any."""
        for change in self.changes:
            if change.ended is not None or {TRAFFIC.name, MIX.name} & {change.metric, new.metric}:
                continue
            together = abs(change.onset - new.onset) <= SAME_ONSET or (
                new.cause and new.cause == change.cause
            )
            if together and (change.metric == new.metric or not _apart(change.scope, new.scope)):
                return change.incident
            if all(each.metric in _SIZES and each.severity == "note" for each in (change, new)):
                return change.incident
            # While some calls are very slow, the typical latency goes in and out of its range.
            if {change.metric, new.metric} == {LATENCY, SLOW_CALLS.name} and change.rose and new.rose:
                return change.incident
        return None


def graded(
    metric: Metric, deviation: Deviation, *, with_release: bool, same_inputs: bool
) -> tuple[Direction, Severity]:
    """A change's direction and severity. Only worse behaviour is an alert, and cost only with a release."""
    collapsed = deviation.observed <= min(_COLLAPSE * deviation.expected, _FEW_WORDS.get(metric.name, -1))
    if collapsed and (same_inputs or with_release):
        return "worse", "alert"
    direction = metric.direction(deviation.observed > deviation.expected)
    is_alert = direction == "worse" and (metric.name != COST or with_release)
    return direction, "alert" if is_alert else "note"


def is_collapse(metric: str, severity: Severity | None) -> bool:
    return metric in _FEW_WORDS and severity == "alert"


def have_same_inputs(rollups: Rollups, before: Mask, after: Mask) -> bool:
    """Whether the later cells hold the usual work: no surge of calls, and prompts of much the same size."""
    usual, now = (
        np.bincount(np.unique(rollups.slots[cells], return_inverse=True)[1], rollups.calls[cells])
        for cells in (before, after)
    )
    if len(usual) >= DAY and now.mean() > _SURGE * np.quantile(usual, 0.95):
        return False
    (old_n, old), (new_n, new) = (
        rollups.of("input_tokens")[:2, cells].sum(axis=1) for cells in (before, after)
    )
    return not (old_n and new_n) or bool(abs(new / new_n - old / old_n) < np.log(_SAME_INPUTS))


def masked(changes: Iterable[Change], rollups: Rollups) -> Mask:
    """The cells of any of these changes."""
    cells = [np.zeros(len(rollups), bool), *(change.cells(rollups) for change in changes)]
    return np.asarray(np.any(cells, axis=0))


def _apart(one: TrafficSegment | None, other: TrafficSegment | None) -> bool:
    return one is not None and other is not None and one.field == other.field and one.value != other.value
