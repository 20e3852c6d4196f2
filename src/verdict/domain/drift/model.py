"""The metrics that are compared, and the results of a comparison. The results' field names are public JSON."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.drift.text import SemanticComparison
from verdict.domain.scores.model import Evaluator
from verdict.domain.statistics import Interval
from verdict.domain.traces.filters import JUDGE_PREFIX, SCORE_PREFIX

Direction = Literal["worse", "better", "changed"]
# An alert wakes someone or fails a gate. A note goes to the page and the daily digest.
Severity = Literal["alert", "note"]


class Metric(Struct, frozen=True):
    """A rate read from one column of a frame, whose known values are the denominator.

    A numeric measure has a `unit`, and gives two rates: `NAME.high`, the share of values above the
    reference's 90th percentile, and `NAME.low`, the share below its 10th. Where a row holds many
    events, as an agent run does, the column counts the hits and the column `out_of` the events.
    """

    name: str
    label: str
    eligible: str
    worse: Literal["up", "down"] | None = None
    unit: Literal["ms", "tokens", "usd", "characters"] | None = None
    out_of: str | None = None
    # Whether the rows with events are agent runs. Those with scores are usually calls.
    of_runs: bool = True

    @property
    def counted(self) -> str:
        """One member of the denominator, in words."""
        return self.eligible if self.out_of else f"call with {self.eligible}"

    def direction(self, rose: bool) -> Direction:
        if self.worse is None:
            return "changed"
        return "worse" if rose == (self.worse == "up") else "better"


TRACE_METRICS = (
    Metric("provider_error", "Provider errors", "a known outcome", worse="up"),
    Metric("response_empty", "Empty responses", "a captured response", worse="up"),
    Metric("refusal_signature", "Refusals", "a response in a language that the rules know", worse="up"),
    Metric("valid_json", "Valid JSON", "a captured response", worse="down"),
    Metric("truncated", "Truncated responses", "a finish reason", worse="up"),
    Metric("tool_call", "Tool calls", "a response or a finish reason"),
    Metric("code_fence", "Code blocks", "a captured response"),
    Metric("latency_ms", "Latency", "a latency", worse="up", unit="ms"),
    Metric("input_tokens", "Input tokens", "an input token count", unit="tokens"),
    Metric("output_tokens", "Output tokens", "an output token count", unit="tokens"),
    Metric("cost_usd", "Cost per call", "a cost", worse="up", unit="usd"),
    Metric("response_characters", "Response length", "a captured response", unit="characters"),
)

# By the field of RunCounts that counts the hits. `out_of` is such a field too.
RUN_METRICS = {
    "tool_errors": Metric("agent.tool_error", "Tool errors", "tool result", "up", out_of="tool_results"),
    "failed_commands": Metric("agent.command_failed", "Failed commands", "command", "up", out_of="commands"),
    "failed_tests": Metric("agent.test_failed", "Failed test runs", "test run", "up", out_of="tests"),
    "looping_turns": Metric("agent.tool_loop", "Turns with a tool loop", "turn", "up", out_of="turns"),
}
NEGATIVE_FEEDBACK = Metric(
    "agent.negative_feedback", "Negative feedback", "feedback event", "up", out_of="feedback"
)
OUTCOME_PREFIX = "agent.outcome."
# How the names begin of the metrics that are read from scores.
OF_SCORES = (SCORE_PREFIX, JUDGE_PREFIX, OUTCOME_PREFIX, NEGATIVE_FEEDBACK.name)

FACT_COLUMNS = tuple(metric.name for metric in TRACE_METRICS)


def judge_metric(dimension: str) -> Metric:
    return Metric(f"judge.{dimension}.pass", f"Pass rate ({dimension})", "a PASS or FAIL", worse="down")


def outcome_metric(name: str) -> Metric:
    """The share of the outcomes of this name that are true."""
    return Metric(
        OUTCOME_PREFIX + name, f"Outcome ({name})", "recorded outcome", "down", out_of=f"recorded.{name}"
    )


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


class TrafficSegment(Struct, frozen=True):
    """The calls whose `field` has this value. `name` is what people call it, if not the value."""

    field: str
    value: str
    name: str | None = None


class Coincidence(TrafficSegment, frozen=True):
    """A value that arrived with a change. A prompt version has the one that it `replaced`, and their `diff`."""

    how: Literal["appeared", "took_over"] = "appeared"
    replaced: str | None = None
    diff: str | None = None


class Explanation(Struct, frozen=True):
    """What an alert looks like up close. It describes, and tests nothing anew.

    `kind` is `within` if like calls behave differently, and `mix` if the shares of unlike calls shifted,
    along `mixed_field`. The values and spreads lie either side of the onset, inside the segment if `within`.
    """

    onset: datetime | None
    kind: Literal["within", "mix"]
    segment: TrafficSegment | None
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
    # Said in place of "X rose from a to b", where the cell's figures cannot tell it.
    movement: str | None = None
    # A sentence on how it got much worse.
    lately: str | None = None
    # The calls behind the two values. If `sampled`, they are a sample of a very large side.
    before_n: int | None = None
    after_n: int | None = None
    sampled: bool = False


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
    # None where nothing changed.
    severity: Severity | None = None
    # The sides differ, but no more than the mix of calls, the time and the reference's own wander explain.
    usual: bool = False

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


class JudgeCoverage(Struct, frozen=True):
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


class Quote(Struct, frozen=True):
    """Excerpts of one call's question and answer, and the tools that it asked for."""

    trace_id: str
    question: str
    answer: str
    tools: list[str]


class AnswerPair(Struct, frozen=True):
    before: Quote
    after: Quote
    same_question: bool


class Difference(Struct, frozen=True):
    """One way in which the answers changed. It quotes them, so it is computed on reading and never stored."""

    description: str
    reference_value: float
    current_value: float
    example_trace_ids: list[str]
    before_trace_ids: list[str]
    examples: list[AnswerPair]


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
    coverage: list[JudgeCoverage] = []
    reference_runs: int = 0
    current_runs: int = 0
    warnings: list[str] = []
    semantic: SemanticComparison | None = None
    # None where the answers were not read, as in a monitor's stored looks.
    differences: list[Difference] | None = None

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
        return any(cell.severity == "alert" for cell in self.cells)

    @property
    def inconclusive(self) -> bool:
        """Whether nothing could be tested, or none of the pass rates of an evaluator that was asked for."""
        judged = any(cell.metric.startswith(JUDGE_PREFIX) for cell in self.cells)
        return self.status == "insufficient" or (self.evaluator is not None and not judged)
