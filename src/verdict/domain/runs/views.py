"""Agent runs in the shapes that pages show."""

from datetime import datetime
from typing import Generic, TypeVar

from msgspec import Struct

from verdict.domain.errors import InputError
from verdict.domain.paging import Page
from verdict.domain.runs.findings import SEVERITIES, Finding, RunAnalysis, Severity
from verdict.domain.runs.model import AgentRun, AgentTurn, ExecutionStatus
from verdict.domain.values import checked_id

N = TypeVar("N", int, float)


class RunFilter(Struct, frozen=True, kw_only=True):
    """Which runs to list. None matches anything. Times bound a run's start, and `until` is excluded."""

    agent_name: str | None = None
    status: ExecutionStatus | None = None
    finding: str | None = None
    session_id: str | None = None
    parent_run_id: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def __post_init__(self) -> None:
        if self.status not in (None, *ExecutionStatus):
            raise InputError(f"A run's status is one of: {', '.join(ExecutionStatus)}")
        if self.finding not in (None, *SEVERITIES):
            raise InputError(f"A finding is one of: {', '.join(SEVERITIES)}")
        for name in ("agent_name", "session_id", "parent_run_id"):
            if (value := getattr(self, name)) is not None:
                checked_id(name, value)


class Total(Struct, Generic[N], frozen=True):
    """A sum over rows, of which only some may report a value: `known` of `of` do. It is None if none does.

    `doubtful` counts the known rows that their source marked as partial or uncertain.
    """

    value: N | None = None
    known: int = 0
    of: int = 0
    doubtful: int = 0

    @property
    def partial(self) -> bool:
        return 0 < self.known < self.of or self.doubtful > 0


class TurnTokens(Struct, frozen=True):
    """What the run's source reported for its turns."""

    input_tokens: Total[int] = Total()
    cached_input_tokens: Total[int] = Total()
    cache_write_input_tokens: Total[int] = Total()
    output_tokens: Total[int] = Total()
    reasoning_output_tokens: Total[int] = Total()
    total_tokens: Total[int] = Total()


class CallTotals(Struct, frozen=True):
    """Tokens and cost, summed over a run's stored traces."""

    input_tokens: Total[int] = Total()
    output_tokens: Total[int] = Total()
    cost_usd: Total[float] = Total()


class RunRow(Struct, frozen=True):
    """A run in a list. An `analysis` of None means not analysed yet, which is not the same as no findings."""

    run: AgentRun
    source_kind: str
    request_preview: str | None
    turns: int
    events: int
    children: int
    tokens: TurnTokens
    calls: CallTotals
    analysis: RunAnalysis | None


class SubagentFinding(Struct, frozen=True):
    """A finding in one of a run's subagents."""

    run_id: str
    agent_name: str | None
    finding: Finding


class RunTree(Struct, frozen=True):
    """A run's totals together with those of its subagents, at any depth.

    `findings` are the subagents' errors and warnings, gravest first.
    """

    subagents: int
    not_analysed: int
    tokens: TurnTokens
    calls: CallTotals
    cost_estimated_calls: int
    findings: list[SubagentFinding]


class RunDetail(Struct, frozen=True):
    """A run with its first page of children and the totals of its whole tree."""

    row: RunRow
    children: Page[RunRow]
    tree: RunTree


class TurnRow(Struct, frozen=True):
    """A turn with its number of events."""

    turn: AgentTurn
    events: int


class FindingTotal(Struct, frozen=True):
    """How many runs have a finding."""

    code: str
    severity: Severity
    runs: int


class RunTotals(Struct, frozen=True):
    """Counts over the runs that match a filter. `findings` are out of the `analysed` runs, most serious first."""

    runs: int
    analysed: int
    by_status: dict[ExecutionStatus, int]
    findings: list[FindingTotal]

    @property
    def not_analysed(self) -> int:
        return self.runs - self.analysed
