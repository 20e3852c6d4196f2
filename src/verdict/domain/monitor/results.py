"""What monitors say. These field names are the JSON that scripts read, and what is stored."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from verdict.domain.cohorts.metrics import Direction
from verdict.domain.cohorts.results import Cell, Comparison, Explanation, Period
from verdict.domain.errors import InputError, VerdictError
from verdict.domain.monitor.policy import Policy

Finding = Literal["alert", "no_alert", "insufficient", "reference_stale"]
Status = (
    Finding | Literal["projection_pending", "requires_rebootstrap", "not_configured", "candidate", "stopped"]
)
IncidentState = Literal["open", "resolved"]
Resolution = Literal["recovered", "new_baseline", "stopped"]


class NotReadyError(VerdictError):
    """A preview has to wait for other work. Nothing was saved."""

    def __init__(self, status: Literal["projection_pending", "evaluator_pending"], reason: str) -> None:
        super().__init__(reason)
        self.status = status


class PolicyConflictError(InputError):
    """The active policy is not the one that the caller expected."""


class Preview(Struct, frozen=True):
    policy: Policy
    comparison: Comparison
    state: Literal["candidate", "active", "retired"] = "candidate"


class Incident(Struct, frozen=True):
    """One change, from the look that found it to its end. The times are those of each look's newest call."""

    incident_id: str
    monitor: str
    policy_id: str
    metric: str
    group_id: str | None
    direction: Direction
    state: IncidentState
    opened_at: datetime
    look: int
    explanation: Explanation
    cell: Cell
    resolved_at: datetime | None = None
    resolved_look: int | None = None
    resolution: Resolution | None = None

    @property
    def explained(self) -> Cell:
        return replace(self.cell, explanation=self.explanation)


class IncidentEvent(Struct, frozen=True):
    """An opening or a resolution, with the incident as it then was. `position` is in commit order."""

    event_id: str
    kind: Literal["opened", "resolved"]
    incident: Incident
    position: int = 0


class Look(Struct, frozen=True):
    """`tests` is the size of the family, and `alerts` the number of incidents open after the look."""

    number: int
    snapshot_id: str
    status: Finding
    period: Period
    traces: int
    runs: int
    units: int
    late_units: int
    level: float
    tests: int
    alerts: int
    opened: int
    resolved: int


class CellCount(Struct, frozen=True, array_like=True):
    metric: str
    group_id: str | None
    hits: int
    n: int


class Point(Struct, frozen=True):
    """One cohort's rate in one cell. `value` is None if the cohort had nothing eligible."""

    look: int
    period: Period
    hits: int
    n: int
    value: float | None


class Cursor(Struct, frozen=True):
    """How far the store has been read. A cohort that awaits judgments has a fixed end and a digest."""

    position: int = 0
    newest_time: int = 0
    late_units: int = 0
    pending_through: int | None = None
    pending_digest: str | None = None


class Monitor(Struct, frozen=True):
    """`comparison` is the latest look in full, and `reason` says what is missing and what to do.

    `filling` counts the traces or runs of the next cohort, and `late_units` all late traces so far.
    """

    name: str
    status: Status
    reason: str | None = None
    waiting_for: Literal["traffic", "judgments", "projection", "preview", "activation"] | None = None
    policy_id: str | None = None
    snapshot_id: str | None = None
    reference_units: int = 0
    current_units: int = 0
    late_units: int = 0
    alerts: int = 0
    looks: int = 0
    filling: int = 0
    incidents: list[Incident] = []
    policy: Policy | None = None
    comparison: Comparison | None = None
    activated_at: datetime | None = None
    cursor: Cursor = field(default_factory=Cursor)
    revision: int = 0

    @property
    def active_policy(self) -> Policy | None:
        return self.policy if self.activated_at else None
