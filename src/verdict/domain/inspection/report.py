"""What Inspect says. It quotes nothing from the export, and these field names are the JSON that scripts read."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from verdict.domain.cohorts.results import Comparison
from verdict.domain.evaluation.semantic import SemanticDriftSignal
from verdict.domain.inspection.chats import ChatCounts
from verdict.domain.inspection.windows import Unit


class WindowSummary(Struct, frozen=True):
    """Rates are shares of the window's replies, and None if it has none."""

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


class JudgePlan(Struct, frozen=True):
    """What would be sent, and to whom, for the user to confirm."""

    provider: str
    models: list[str]
    exchanges: int
    characters: int


class JudgeResult(Struct, frozen=True):
    plan: JudgePlan
    confirmed: bool
    # How often each failure occurred, by its description.
    problems: dict[str, int] = {}


class InspectReport(Struct, frozen=True):
    """`reason` says why a report is `insufficient`."""

    status: Literal["alert", "no_alert", "insufficient"]
    counts: ChatCounts
    short_replies: int
    unit: Unit
    windows: list[WindowSummary]
    comparisons: list[WindowComparison]
    reason: str | None = None
    embedder: str | None = None
    judge: JudgeResult | None = None
