"""What a pipeline run means to do, and its account of what it did."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct, field

from verdict.domain.cohorts.wording import amount, count
from verdict.domain.evaluation.costs import Estimate, N
from verdict.domain.ids import new_id
from verdict.domain.judgment import Evaluator
from verdict.domain.times import utc_now
from verdict.domain.trace import Trace

# A worker that has been silent for this long is taken for dead, and others may have its traces.
LEASE = timedelta(seconds=20)
# A trace whose request the provider has rejected this often is left alone.
MOST_REJECTIONS = 3


class RunStatus(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    BUDGET_REACHED = "budget_reached"
    UNHEALTHY = "unhealthy"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


class Backlog(Struct, frozen=True):
    """The traces of a sample by how far an evaluator has got with them."""

    judged: int
    pending: int
    given_up: int


class ThinStratum(Struct, frozen=True):
    """A cluster that has too few traces in a window for its rate there to say much."""

    cluster_id: str
    window: str
    size: int


class Preview(Struct, frozen=True):
    """`planned` counts the traces that this run would judge, of which `top_ups` are outside the uniform sample."""

    evaluator: Evaluator
    sample_rate: float
    previous_sample_rate: float
    uniform_sample: Backlog
    planned: int
    top_ups: int
    over_limit: int
    sentinel_examples: int
    thin_strata: list[ThinStratum]
    estimate: Estimate
    # Why the judge cannot be called, such as a missing key.
    obstacle: str | None = None


class JudgeRun(Struct, kw_only=True):
    """Tokens and cost are those that were reported, and `uncosted_calls` are the calls that they leave out."""

    run_id: str = field(default_factory=new_id)
    evaluator_fingerprint: str
    sample_rate: float
    status: RunStatus = RunStatus.RUNNING
    # Why it stopped early, or else the latest thing that went wrong.
    reason: str | None = None
    started_at: datetime = field(default_factory=utc_now)
    updated_at: datetime = field(default_factory=utc_now)
    planned: int = 0
    judged: int = 0
    top_ups: int = 0
    # Of those judged: replies without one readable verdict.
    unreadable: int = 0
    errors: int = 0
    judged_elsewhere: int = 0
    calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    uncosted_calls: int = 0

    def count_calls(self, calls: Sequence[Trace]) -> None:
        for call in calls:
            self.calls += 1
            self.input_tokens = _plus(self.input_tokens, call.input_tokens)
            self.output_tokens = _plus(self.output_tokens, call.output_tokens)
            self.cost_usd = _plus(self.cost_usd, call.cost_usd)
            self.uncosted_calls += call.cost_usd is None and not call.error

    @property
    def every_call_failed(self) -> bool:
        return self.judged == self.unreadable and self.errors + self.unreadable > 0

    @property
    def summary(self) -> str:
        parts = [f"{self.judged:,} of {count(self.planned, 'trace')} judged"]
        extras = {
            "without a readable verdict": self.unreadable,
            "failed": self.errors,
            "taken by other workers": self.judged_elsewhere,
        }
        parts += [f"{number:,} {what}" for what, number in extras.items() if number]
        if self.cost_usd is not None:
            parts.append(f"{amount(self.cost_usd, 'usd')} spent")
        if self.uncosted_calls:
            parts.append(f"{count(self.uncosted_calls, 'call')} of unknown cost")
        return ", ".join(parts)


def _plus(total: N | None, more: N | None) -> N | None:
    return total if more is None else more if total is None else total + more
