"""What a normal-range monitor keeps between runs, to follow a store that has late data and live traffic."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.drift.changes import Change, Event, MonitorState
from verdict.domain.drift.detection import HISTORY, Rules, advance, first_needed, start
from verdict.domain.drift.frame import Ints, Mask, MetricFrame
from verdict.domain.drift.model import Comparison, Metric
from verdict.domain.drift.rollups import (
    ALL_TIME,
    DAY,
    ERRORS,
    HOUR,
    SLOT_MICROS,
    TOTAL,
    WEEK,
    N,
    Rollups,
    slot_of,
)

# An hour is looked at again for judgments and scores this late. Calls over a day late are a backfill.
_LATENESS = WEEK
_LATE_CALLS = DAY
# Calls are live once they have come on time in this many slots, with the monitor there to see it.
_LIVE_SLOTS = 3
_ON_TIME = 2
# The newest calls count on their own once they are this many, and about a minute of the recent traffic.
_FEWEST_IN_TAIL = 20
_RECENT = 6 * HOUR


class HourCounts(Struct, frozen=True, array_like=True):
    """An hour's values of all metrics, their hits, and its calls."""

    values: int = 0
    hits: int = 0
    calls: int = 0

    def is_news(self, seen: "HourCounts", age: int) -> bool:
        """Whether the hour is worth another look. It is not if it only lost values, to pruning or erasure."""
        is_backfill = self.calls > seen.calls and age > _LATE_CALLS
        return self != seen and self.values >= seen.values and not is_backfill


class Followed(Struct, frozen=True):
    """An open incident, and how many calls it had when it was last described."""

    incident_id: str
    calls: int = 0


class Checkpoint(Struct, frozen=True):
    """What a monitor on a normal range keeps between runs. Times are slots.

    `state` is None until there is a call. `hours` holds each recent hour's counts as the last run saw them, and
    `followed` the open incidents by their numbers in the state. No look is taken before `first_look`.
    """

    state: MonitorState | None = None
    first_look: int = ALL_TIME.start
    hours: dict[int, HourCounts] | None = None
    followed: dict[int, Followed] = {}
    last_run: int | None = None
    on_time: int = 0
    # By a hash of each recent release, the calls that it had when it was last checked, or None once that is final.
    releases: dict[str, int | None] = {}

    @classmethod
    def after(cls, preview: Comparison, split: bool, since: datetime | None) -> "Checkpoint":
        """Starts at a preview's newest call, with all of its calls as history.

        If it is `split`, or found a regression that nobody accepted `since`, only the reference is history,
        and of that only what came before the regression.
        """
        periods = list(filter(None, (preview.reference_period, preview.current_period)))
        if not periods:
            return cls()
        newest = max(slot_of(period.last) for period in periods)
        is_split = split or (preview.regressed and not since)
        started = min(slot_of(periods[-1].first), newest) if is_split else newest
        if is_split and not split:
            causes = (cell.explanation for cell in preview.cells if cell.severity == "alert")
            started = min([started, *(slot_of(why.onset) for why in causes if why and why.onset)])
        born = min(max(slot_of(periods[0].first), started - HISTORY), started)
        return cls(replace(start(born, started), next_look=newest), newest)

    def resumed(
        self, newest_time: int, changes: Sequence[Change], followed: dict[int, Followed]
    ) -> "Checkpoint":
        """Moved on to a later call, with incidents that another method opened."""
        look = newest_time // SLOT_MICROS
        state = self.state or start(look, look)
        state = replace(
            state, next_look=max(look, state.started), changes=tuple(changes), incidents=len(changes)
        )
        return replace(self, state=state, first_look=state.next_look, followed=followed)

    @property
    def is_live(self) -> bool:
        return self.on_time >= _LIVE_SLOTS

    def needed(self, earliest: int) -> range:
        """The slots that the next run reads. A monitor that has had no call reads from `earliest`."""
        if self.state is None:
            return range(earliest, ALL_TIME.stop)
        again = max(self.first_look, self.state.next_look - _LATENESS)
        return range(first_needed(replace(self.state, next_look=again)), ALL_TIME.stop)

    def having_seen(self, times: Ints, newest_time: int, now: int) -> "Checkpoint":
        """Notes whether the calls since the last run came on time. A batch import brings some that did not."""
        slots, on_time = times[times > newest_time] // SLOT_MICROS, self.on_time
        if len(slots) and self.last_run is not None:
            if slots.min() < self.last_run - _ON_TIME:
                on_time = 0
            elif now - self.last_run <= _ON_TIME and newest_time // SLOT_MICROS < slots.max() <= now:
                on_time = min(on_time + 1, _LIVE_SLOTS)
        return replace(self, last_run=now, on_time=on_time)

    def advanced(self, rollups: Rollups, rules: Rules, now: int) -> tuple["Checkpoint", list[Event]]:
        """Takes the looks that are due, and again those whose hours have changed since they were taken."""
        first, last = int(rollups.slots[0]), int(rollups.slots[-1])
        state = self.state or start(first, max(first, last - HISTORY))
        if self.hours is None:
            # A range is learned often while its history is short, so its age counts from a real call.
            state = replace(state, born=min(max(state.born, first), state.started))
        first_look = self.first_look if self.state else state.next_look
        until = max(last + 1, state.next_look, now if rules.live else last)
        hours = _hourly_counts(rollups.between(state.next_look - _LATENESS, until), rules.metrics)
        changed = (
            hour * HOUR
            for hour, counts in hours.items()
            if self.hours is not None
            and counts.is_news(self.hours.get(hour, HourCounts()), state.next_look - hour * HOUR)
        )
        again = max(first_look, min(changed, default=until))
        state, events = advance(replace(state, next_look=min(again, state.next_look)), rollups, rules, until)
        kept = {hour: counts for hour, counts in hours.items() if hour >= (until - _LATENESS) // HOUR}
        return replace(self, state=state, first_look=first_look, hours=kept), events

    def without(self, incidents: list[int]) -> "Checkpoint":
        """With these incidents ended. Their calls stay out of the range, so a change that goes on opens again."""
        if self.state is None:
            return self
        look = self.state.next_look - 1

        def ended(change: Change) -> Change:
            return (
                replace(change, ended=look)
                if change.incident in incidents and change.ended is None
                else change
            )

        followed = {number: each for number, each in self.followed.items() if number not in incidents}
        state = replace(self.state, changes=tuple(map(ended, self.state.changes)))
        return replace(self, state=state, followed=followed)


def _hourly_counts(rollups: Rollups, metrics: tuple[Metric, ...]) -> dict[int, HourCounts]:
    hours, positions = np.unique(rollups.slots // HOUR, return_inverse=True)
    counts = np.zeros((3, len(hours)), np.int64)
    counts[2] = np.bincount(positions, rollups.calls).round()
    for metric in metrics:
        sums = rollups.of(metric.name)
        for row in (N,) if metric.unit else (N, TOTAL):
            counts[row] += np.bincount(positions, sums[row]).round().astype(np.int64)
    return {hour: HourCounts(*own) for hour, own in zip(hours.tolist(), counts.T.tolist(), strict=True)}


def may_hide_outage(state: MonitorState, rollups: Rollups) -> bool:
    """Whether the last two slots have enough failures for a run of them to hide among their other calls."""
    is_known = any(each.outage and each.ended is None and each.metric == ERRORS for each in state.changes)
    failures = rollups.of(ERRORS, TOTAL)[rollups.slots >= state.next_look - 2].sum()
    return not is_known and failures > _shortest_tail(rollups) / 2


def failing_tail(calls: MetricFrame, rollups: Rollups) -> Mask | None:
    """The newest of these calls, from where most of them fail, if they are enough to count."""
    order = np.lexsort((calls.rows, calls.started_at))[::-1]
    lead = np.cumsum(np.nan_to_num(calls.column(ERRORS)[order] - 0.5))
    if not len(lead) or lead.max() <= 0 or (size := int(lead.argmax()) + 1) < _shortest_tail(rollups):
        return None
    return np.isin(np.arange(len(order)), order[:size])


def _shortest_tail(rollups: Rollups) -> float:
    recent = rollups.calls[rollups.slots > rollups.slots[-1] - _RECENT].sum()
    return max(_FEWEST_IN_TAIL, float(recent) / _RECENT / 10)
