"""A cell that has alerted is held: its reference stands still until there is evidence of recovery."""

import math

from msgspec import Struct

from verdict.domain.cohorts.compare import (
    MINIMUM_COHENS_H,
    MINIMUM_PERCENTILE_SHIFT,
    Thresholds,
    percentile_moved,
)
from verdict.domain.cohorts.results import Cell
from verdict.domain.cohorts.statistics import UnitSums, cohens_h

# Recovery is looked for at every look and in every window, so its bound must rarely be passed by luck.
_STANDARD_ERRORS = 3.5
_CALLS_FOR_A_PERCENTILE = 400


class Hold(Struct):
    """The change began about `first_look`. Both tails of a measure that move one way share an `incident`."""

    incident: str
    group: int
    rate: int
    reference: UnitSums
    cohens_h: float
    p_adjusted: float
    first_look: int
    opened_look: int
    leads: bool
    released_look: int | None = None
    # The most that the change has been shown to be, as Cohen's h. Its estimate at the opening runs high.
    proven: float = 0.0

    def note(self, so_far: Cell) -> None:
        size, reach = self._bounds(so_far)
        self.proven = max(self.proven, size - reach)

    def has_recovered(self, since: Cell, thresholds: Thresholds) -> bool:
        """`since` sets the reference against some of the newest cohorts after the opening.

        The change must be shown to be too small to alert on, or clearly less than it was shown to be.
        """
        calls = since.current_n / since.design_effect
        measure = since.measure if calls >= _CALLS_FOR_A_PERCENTILE else None
        if measure and not percentile_moved(since.metric, measure, MINIMUM_PERCENTILE_SHIFT / 2):
            return True
        margin = max(self._gate(since.reference_value, thresholds), self.proven * 2 / 3)
        size, reach = self._bounds(since)
        return size < min(margin, MINIMUM_COHENS_H) / 2 and size + reach < margin

    def _bounds(self, cell: Cell) -> tuple[float, float]:
        """The cell's change in the direction of the incident, and how far off that may be."""
        reach = _STANDARD_ERRORS * math.sqrt(cell.design_effect / cell.current_n)
        return cell.cohens_h * math.copysign(1, self.cohens_h), reach

    def _gate(self, usual: float, thresholds: Thresholds) -> float:
        if thresholds.minimum_effect is None:
            return MINIMUM_COHENS_H
        moved = usual + math.copysign(thresholds.minimum_effect, self.cohens_h)
        return abs(cohens_h(usual, min(max(moved, 0), 1)))
