"""The rows behind one alerting cell, in order of time and bounded in number."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from verdict.domain.cohorts.facts import Facts, Floats, Ints, Selection
from verdict.domain.cohorts.onset import find_onset
from verdict.domain.cohorts.rates import Counts, Rate, trials
from verdict.domain.cohorts.results import Cell

# The smallest change that passes the effect gate is ten standard errors wide in a sample of this size.
SAMPLE_PER_SIDE = 20_000
_AROUND_ONSET = 2_000
_COLUMNS = ("rows", "started_at", "units", "values", "calls", "hits")
# Multiplying by 2⁶⁴ over the golden ratio shuffles row numbers the same way for every cell.
_SHUFFLE = np.uint64(0x9E3779B97F4A7C15)


class Evidence(Struct, frozen=True):
    """The current cohort starts at `boundary`. If it is `dated`, the whole is in order of time."""

    rate: Rate
    rows: Ints
    started_at: Ints
    units: Ints
    values: Floats
    calls: Counts
    hits: Counts
    boundary: int
    dated: bool

    def take(self, selection: Selection) -> "Evidence":
        """`selection` must keep the order."""
        columns = {name: getattr(self, name)[selection] for name in _COLUMNS}
        boundary = int(np.count_nonzero(np.arange(len(self.rows))[selection] < self.boundary))
        return replace(self, **columns, boundary=boundary)

    @classmethod
    def of(cls, cell: Cell, rate: Rate, sides: tuple[Facts, Facts], group_by: str | None) -> "Evidence":
        reference, current = (_eligible(cell, rate, side, group_by) for side in sides)
        both = Facts.joined([reference, current])
        dated = bool(len(reference) and len(current) and reference.started_at[-1] <= current.started_at[0])
        hits = rate.hits(both, cell.measure.threshold if cell.measure else 0)
        columns = both.rows, both.started_at, both.units, both.column(rate.metric.name)
        whole = cls(rate, *columns, trials(rate.metric, both), hits, len(reference), dated)
        return whole.take(whole._sample(cell))

    def _sample(self, cell: Cell) -> NDArray[np.bool_]:
        """A random sample of each side, and every row near the onset, so that it can be dated exactly."""
        shuffled = self.rows.astype(np.uint64) * _SHUFFLE
        shares = [SAMPLE_PER_SIDE / max(size, 1) for size in (self.boundary, len(self.rows) - self.boundary)]
        before, after = shuffled[: self.boundary], shuffled[self.boundary :]
        chosen = np.concatenate((before <= shares[0] * 2.0**64, after <= shares[1] * 2.0**64))
        if self.dated and not chosen.all():
            onset = find_onset(self.started_at, self.calls, self.hits, cell.effect > 0, cell.design_effect)
            if onset:
                chosen[max(0, onset.at - _AROUND_ONSET) : onset.at + _AROUND_ONSET] = True
        return chosen


def _eligible(cell: Cell, rate: Rate, facts: Facts, group_by: str | None) -> Facts:
    wanted = trials(rate.metric, facts) > 0
    if group_by:
        wanted &= facts.labels[group_by].among([cell.group_id])
    positions = np.flatnonzero(wanted)
    columns = {name: facts.column(name) for name in (rate.metric.name, rate.metric.out_of) if name}
    narrow = Facts(facts.rows, facts.started_at, facts.units, columns)
    return narrow.take(positions[np.argsort(facts.started_at[positions], kind="stable")])
