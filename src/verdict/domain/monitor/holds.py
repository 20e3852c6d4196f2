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

    def has_recovered(self, since: Cell, thresholds: Thresholds) -> bool:
        """`since` sets the reference against some of the newest cohorts after the opening.

        The change must be shown to be too small to alert on, or less than a third of what it was.
        """
        calls = since.current_n / since.design_effect
        measure = since.measure if calls >= _CALLS_FOR_A_PERCENTILE else None
        if measure and not percentile_moved(since.metric, measure, MINIMUM_PERCENTILE_SHIFT / 2):
            return True
        margin = max(self._gate(since.reference_value, thresholds), abs(self.cohens_h) / 3)
        left = since.cohens_h * math.copysign(1, self.cohens_h)
        return (
            left < min(margin, MINIMUM_COHENS_H) / 2 and left + _STANDARD_ERRORS / math.sqrt(calls) < margin
        )

    def _gate(self, usual: float, thresholds: Thresholds) -> float:
        if thresholds.minimum_effect is None:
            return MINIMUM_COHENS_H
        moved = usual + math.copysign(thresholds.minimum_effect, self.cohens_h)
        return abs(cohens_h(usual, min(max(moved, 0), 1)))
