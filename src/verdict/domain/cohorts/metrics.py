"""The table of metrics. Each is a rate over its own denominator, so one test serves them all."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Direction = Literal["worse", "better", "changed"]


class Metric(Struct, frozen=True):
    """A rate read from one column of facts, whose known values are the denominator.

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
    "negative_feedback": Metric(
        "agent.negative_feedback", "Negative feedback", "feedback event", "up", out_of="feedback"
    ),
}
OUTCOME_PREFIX = "agent.outcome."

FACT_COLUMNS = tuple(metric.name for metric in TRACE_METRICS)


def judge_metric(dimension: str) -> Metric:
    return Metric(f"judge.{dimension}.pass", f"Pass rate ({dimension})", "a PASS or FAIL", worse="down")


def outcome_metric(name: str) -> Metric:
    """The share of the outcomes of this name that are true."""
    return Metric(
        OUTCOME_PREFIX + name, f"Outcome ({name})", "recorded outcome", "down", out_of=f"recorded.{name}"
    )


def run_metrics(columns: Iterable[str]) -> tuple[Metric, ...]:
    """The agent metrics that facts with these columns can give."""
    outcomes = sorted(
        name.removeprefix(OUTCOME_PREFIX) for name in columns if name.startswith(OUTCOME_PREFIX)
    )
    return (*RUN_METRICS.values(), *map(outcome_metric, outcomes))


def metrics_for(judged_dimensions: Iterable[str] = ()) -> tuple[Metric, ...]:
    return (*TRACE_METRICS, *map(judge_metric, judged_dimensions))
