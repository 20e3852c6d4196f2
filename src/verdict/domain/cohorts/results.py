"""What a comparison says. These field names are the JSON that scripts read."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.cohorts.metrics import Direction
from verdict.domain.cohorts.statistics import Interval
from verdict.domain.evaluation.semantic import SemanticComparison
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


class Segment(Struct, frozen=True):
    """The calls whose `field` has this value. `name` is what people call it, if not the value."""

    field: str
    value: str
    name: str | None = None


class Coincidence(Segment, frozen=True):
    how: Literal["appeared", "took_over"] = "appeared"


class Explanation(Struct, frozen=True):
    """What an alert looks like up close. It describes, and tests nothing anew.

    `kind` is `within` if like calls behave differently, and `mix` if the shares of unlike calls shifted,
    along `mixed_field`. The values and spreads lie either side of the onset, inside the segment if `within`.
    """

    onset: datetime | None
    kind: Literal["within", "mix"]
    segment: Segment | None
    coincided: list[Coincidence]
    before_value: float
    after_value: float
    example_trace_ids: list[str] = []
    before_trace_ids: list[str] = []
    example_run_ids: list[str] = []
    before_run_ids: list[str] = []
    before_spread: Spread | None = None
    after_spread: Spread | None = None
    mixed_field: str | None = None
    segment_shares: tuple[float, float] | None = None
    judge_warning: str | None = None
    summary: str = ""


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
    group_name: str | None = None
    # In a live look, how many of the newest cohorts the current side pools.
    window: int | None = None
    explanation: Explanation | None = None

    @property
    def change(self) -> tuple[str, str | None]:
        """What people count as one change: the two tails of a numeric measure share it."""
        return self.measure.name if self.measure else self.metric, self.group_id


class Untested(Struct, frozen=True):
    metric: str
    label: str
    group_id: str | None
    reason: str
    group_name: str | None = None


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
    """Cells are ranked worst first. `reason` says what is missing. Only a monitor's is `reference_stale`."""

    status: Literal["alert", "no_alert", "insufficient", "reference_stale"]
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
    reference_runs: int = 0
    current_runs: int = 0
    warnings: list[str] = []
    semantic: SemanticComparison | None = None

    @property
    def changes(self) -> list[Cell]:
        """The alerts as people count them: the two tails of a numeric measure are one change."""
        first: dict[tuple[str, str | None], Cell] = {}
        for cell in self.cells:
            if cell.alert:
                first.setdefault(cell.change, cell)
        return list(first.values())

    def with_group_names(self, names: Mapping[str, str]) -> "Comparison":
        return replace(
            self,
            cells=[replace(each, group_name=names.get(each.group_id or "")) for each in self.cells],
            untested=[replace(each, group_name=names.get(each.group_id or "")) for each in self.untested],
        )

    @property
    def regressed(self) -> bool:
        return any(cell.alert and cell.direction == "worse" for cell in self.cells)
