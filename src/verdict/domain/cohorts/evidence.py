"""The rows behind one alerting cell, in order of time and bounded in number."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.cohorts.facts import Facts, Floats, Ints, Selection
from verdict.domain.cohorts.onset import find_onset
from verdict.domain.cohorts.rates import Counts, Rate, trials
from verdict.domain.cohorts.results import Cell

# The smallest change that passes the effect gate is ten standard errors wide in a sample of this size.
SAMPLE_PER_SIDE = 20_000
_AROUND_ONSET = 2_000
_BLOCK = 100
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
        reference, current = (_Side(cell, rate, facts, group_by) for facts in sides)
        dated = bool(len(reference.order) and len(current.order) and reference.time(-1) <= current.time(0))
        onset = None
        if dated and max(len(reference.order), len(current.order)) > SAMPLE_PER_SIDE:
            onset = _rough_onset(cell, reference, current)
        before = reference.sample(onset)
        both = Facts.joined([before, current.sample(None if onset is None else onset - len(reference.order))])
        columns = both.rows, both.started_at, both.units, both.column(rate.metric.name)
        return cls(
            rate, *columns, trials(rate.metric, both), rate.hits(both, _edge(cell)), len(before), dated
        )


class _Side:
    """`order` has the positions of the rows that count in the cell, by time."""

    def __init__(self, cell: Cell, rate: Rate, facts: Facts, group_by: str | None) -> None:
        self._cell, self._rate = cell, rate
        wanted = trials(rate.metric, facts) > 0
        if group_by:
            wanted &= facts.labels[group_by].having(cell.group_id)
        columns = {name: facts.column(name) for name in (rate.metric.name, rate.metric.out_of) if name}
        self._facts = Facts(facts.rows, facts.started_at, facts.units, columns)
        order = np.argsort(facts.started_at, kind="stable")
        self.order = order[wanted[order]]

    def time(self, at: int) -> int:
        return int(self._facts.started_at[self.order[at]])

    def blocks(self) -> Ints:
        """Rows, trials and hits, summed over consecutive rows."""
        starts = np.arange(0, len(self.order), _BLOCK)
        counts = trials(self._rate.metric, self._facts), self._rate.hits(self._facts, _edge(self._cell))
        sums = (np.add.reduceat(each[self.order], starts, dtype=np.int32) for each in counts)
        return np.stack((np.diff(starts, append=len(self.order)), *sums))

    def sample(self, onset: int | None) -> Facts:
        """A random sample, and every row near the onset, so that it can be dated exactly."""
        shuffled = self._facts.rows[self.order].view(np.uint64)
        shuffled *= _SHUFFLE
        chosen = shuffled <= min(2**64 * SAMPLE_PER_SIDE // max(len(self.order), 1), 2**64 - 1)
        if onset is not None:
            chosen[max(0, onset - _AROUND_ONSET) : max(0, onset + _AROUND_ONSET)] = True
        return self._facts.take(self.order[chosen])


def _rough_onset(cell: Cell, reference: _Side, current: _Side) -> int | None:
    """How many rows precede the onset, to within a block."""
    rows, calls, hits = np.concatenate((reference.blocks(), current.blocks()), axis=1)
    onset = find_onset(np.arange(len(rows)), calls, hits, cell.effect > 0, cell.design_effect)
    return int(rows[: onset.at].sum()) if onset else None


def _edge(cell: Cell) -> float:
    return cell.measure.threshold if cell.measure else 0
