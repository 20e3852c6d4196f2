"""What a monitor would have said about past traffic. These field names are the JSON that scripts read."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from verdict.domain.drift.changes import TRAFFIC, Event
from verdict.domain.drift.model import Period
from verdict.domain.drift.policy import Incident, MonitorSettings
from verdict.domain.drift.rollups import DAY, WEEK, Rollups
from verdict.domain.errors import InputError
from verdict.domain.values import count

# The policy ID of a backtest's incidents.
BACKTEST = "backtest"


class Backtest(Struct, frozen=True):
    """The incidents that a monitor would have had, oldest first.

    `alerts_per_week` counts the days that had calls, and is None if no call could be judged.
    `detectable` is, for each rate, the smallest lasting rise that would be caught within a day, if any.
    """

    baseline: Period | None
    watched: Period | None
    calls: int
    incidents: list[Incident]
    alerts_per_week: float | None
    detectable: dict[str, float | None]
    blind_spots: list[str]


def first_judged(rollups: Rollups, settings: MonitorSettings, *, by_ratio: bool) -> int:
    """The slot after the baseline: the older share of the calls, or the first week or half of the time."""
    first, last = int(rollups.slots[0]), int(rollups.slots[-1])
    if not by_ratio:
        return first + min(WEEK, (last - first + 1) // 2)
    if not 0 <= settings.reference_ratio < 1:
        raise InputError("reference_ratio must be at least 0 and below 1")
    calls = np.cumsum(np.maximum(rollups.calls, 1))
    return int(rollups.slots[np.searchsorted(calls, settings.reference_ratio * calls[-1])])


def alerts_per_week(
    incidents: Sequence[Incident], watched: Rollups, started: int, *, has_range: bool
) -> float | None:
    """Without a range only outages are seen, so finding nothing says nothing of false alarms."""
    if not watched or not (has_range or incidents):
        return None
    days = min(len(np.unique(watched.slots // DAY)), (int(watched.slots[-1]) + 1 - started) / DAY)
    return round(7 * sum(incident.severity == "alert" for incident in incidents) / days, 2)


def pauses(events: Sequence[Event]) -> list[str]:
    """Where no monitor has seen calls arrive live, a gap may be only what was not imported."""
    found = sum(each.kind == "opened" and each.changes[0].metric == TRAFFIC.name for each in events)
    said = f"Traffic paused {count(found, 'time')} when it is usually busy. Where calls arrive live, that is an alert."
    return [said] if found else []
