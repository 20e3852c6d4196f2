"""The repository of monitors and their incidents."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from verdict.domain.access import AuditEvent
from verdict.domain.drift.cohorts import CohortState
from verdict.domain.drift.legacy import DriftRun, DriftSignal
from verdict.domain.drift.policy import Incident, IncidentEvent, Look, Monitor, Policy, PolicyPreview


class MonitorChanges(Struct):
    """What is committed together with a monitor. Without `cohorts`, the stored ones stay."""

    cohorts: CohortState | None = None
    looks: list[Look] = []
    events: list[IncidentEvent] = []
    audit_events: list[AuditEvent] = []


class MonitorRepository(Protocol):
    """Stores monitors with their policies, looks and incidents."""

    async def add_preview(self, tenant_id: str, preview: PolicyPreview, cohorts: CohortState | None) -> None:
        """Only the newest candidates of each name are kept."""

    async def preview(self, tenant_id: str, policy_id: str) -> PolicyPreview | None: ...

    async def candidates(self, tenant_id: str) -> list[Policy]:
        """Policies that were never activated, newest first."""

    async def first_cohorts(self, tenant_id: str, policy_id: str) -> CohortState | None:
        """As it was previewed, before any look."""

    async def monitors(self, tenant_id: str) -> list[Monitor]:
        """By name, each with its open incidents."""

    async def cohorts(self, tenant_id: str, monitor: Monitor) -> CohortState | None:
        """None if the monitor has been revised since it was read."""

    async def save(self, tenant_id: str, monitor: Monitor, changes: MonitorChanges) -> bool:
        """Commits everything, unless another writer has already saved this revision of the monitor."""

    async def incidents(
        self, tenant_id: str, name: str | None, state: str | None, limit: int, offset: int
    ) -> list[Incident]:
        """Open ones first, then newest first."""

    async def incident(self, tenant_id: str, incident_id: str) -> Incident | None: ...

    async def looks(self, tenant_id: str, policy_id: str, through: int, limit: int) -> list[Look]:
        """From the look `through` backwards."""

    async def events(self, tenant_id: str, after: int, limit: int) -> list[IncidentEvent]:
        """In commit order, so a reader that keeps its last position sees each exactly once."""

    async def save_legacy_drift(self, runs: Sequence[DriftRun], signals: Sequence[DriftSignal]) -> None: ...
