"""Filling cohorts in the order in which traces and runs were stored, whatever their own times."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.cohorts.facts import Facts, Ints
from verdict.domain.monitor.results import Monitor


class Intake(Struct, frozen=True):
    """The next cohort. If it is `full` it ends at the position `through`, and else nothing of it precedes that."""

    facts: Facts
    full: bool
    through: int

    @classmethod
    def of(cls, traces: Facts, runs: Facts, revisions: Ints, target: int, last_position: int) -> "Intake":
        """Given the first `target` of each. A cohort is full with that many traces, or that many runs."""
        kinds = traces.rows, revisions
        if ends := [int(positions[target - 1]) for positions in kinds if len(positions) >= target]:
            end = min(ends)
            return cls(
                Facts.joined([traces.take(traces.rows <= end), runs.take(revisions <= end)]), True, end
            )
        first = np.concatenate(kinds).min(initial=last_position + 1)
        return cls(Facts.joined([traces, runs]), False, int(first) - 1)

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
