"""What Inspect says. It quotes nothing from the export, and these field names are the JSON that scripts read."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from verdict.domain.cohorts.results import Comparison
from verdict.domain.evaluation.costs import Estimate
from verdict.domain.evaluation.semantic import SemanticDriftSignal
from verdict.domain.inspection.chats import ChatCounts
from verdict.domain.inspection.windows import Unit


class WindowSummary(Struct, frozen=True):
    """Rates are shares of the window's replies, and None if the rules could not read them."""

    name: str
    turns: int
    conversations: int
    first: datetime | None
    last: datetime | None
    models: dict[str, int]
    median_characters: float | None
    refusal_rate: float | None
    apology_rate: float | None
    hedges_per_reply: float | None


class WindowComparison(Struct, frozen=True):
    reference: str
    current: str
    comparison: Comparison
    semantic: SemanticDriftSignal | None = None

    @property
    def changed(self) -> bool:
        return self.comparison.status == "alert" or bool(self.semantic and self.semantic.triggered)


class JudgePlan(Struct, frozen=True):
    """What would be sent, and to whom, for the user to confirm."""

    provider: str
    models: list[str]
    exchanges: int
    estimate: Estimate
    # Why the judge cannot be called, such as a missing key.
    obstacle: str | None = None


class JudgeResult(Struct, frozen=True):
    plan: JudgePlan
    confirmed: bool
    sent: int = 0
    # How often each failure occurred, by its description.
    problems: dict[str, int] = {}
    # Why the rest of the plan was not sent.
    stopped: str | None = None

    @property
    def failed(self) -> bool:
        return self.confirmed and self.sent == sum(self.problems.values())


class InspectReport(Struct, frozen=True):
    """`reason` says why a report is `insufficient`. `short_replies` are left out of the test of meaning only."""

    status: Literal["alert", "no_alert", "insufficient"]
    counts: ChatCounts
    short_replies: int
    unit: Unit
    windows: list[WindowSummary]
    comparisons: list[WindowComparison]
    reason: str | None = None
    embedder: str | None = None
    judge: JudgeResult | None = None
