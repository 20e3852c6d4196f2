"""What a comparison says. These field names are the JSON that scripts read."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from verdict.domain.cohorts.metrics import Direction
from verdict.domain.cohorts.statistics import Interval
from verdict.domain.judgment import Evaluator


class Spread(Struct, frozen=True):
    p10: float
    median: float
    p90: float
    p95: float


class Measure(Struct, frozen=True):
    """The values behind the `.high` and `.low` rates of a numeric measure."""

    name: str
    unit: str
    threshold: float
    reference: Spread
    current: Spread


class Cell(Struct, frozen=True):
    """One metric in one group. Intervals are 95%, and allow for calls of one conversation being alike."""

    metric: str
    label: str
    group_id: str | None
    reference_n: int
    current_n: int
    reference_hits: int
    current_hits: int
    reference_value: float
    current_value: float
    reference_interval: Interval
    current_interval: Interval
    effect: float
    effect_interval: Interval
    cohens_h: float
    design_effect: float
    p_value: float
    p_adjusted: float
    alert: bool
    direction: Direction
    measure: Measure | None = None


class Untested(Struct, frozen=True):
    metric: str
    label: str
    group_id: str | None
    reason: str


class Coverage(Struct, frozen=True):
    """How many traces of one cohort an evaluator left outside a dimension's pass rate."""

    dimension: str
    cohort: Literal["reference", "current"]
    decided: int
    unclear: int
    errors: int
    missing: int


class Period(Struct, frozen=True):
    first: datetime
    last: datetime


class Comparison(Struct, frozen=True):
    """Cells are ranked worst first. `reason` says why a comparison is `insufficient`."""

    status: Literal["alert", "no_alert", "insufficient"]
    reference_units: int
    current_units: int
    reference_traces: int
    current_traces: int
    reference_period: Period | None
    current_period: Period | None
    cells: list[Cell]
    untested: list[Untested]
    reason: str | None = None
    evaluator: Evaluator | None = None
    coverage: list[Coverage] = []

    @property
    def changes(self) -> list[Cell]:
        """The alerts as people count them: the two tails of a numeric measure are one change."""
        first: dict[tuple[str, str | None], Cell] = {}
        for cell in self.cells:
            if cell.alert:
                first.setdefault((cell.measure.name if cell.measure else cell.metric, cell.group_id), cell)
        return list(first.values())

    @property
    def regressed(self) -> bool:
        return any(cell.alert and cell.direction == "worse" for cell in self.cells)
