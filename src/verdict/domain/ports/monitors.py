from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from verdict.domain.cohorts.facts import Ints
from verdict.domain.monitor.policy import Policy
from verdict.domain.monitor.results import CellCount, Incident, IncidentEvent, Look, Monitor, Preview
from verdict.domain.monitor.watch import Watch


class Changes(Struct):
    """What is committed together with a monitor. Without a `watch`, the stored one stays."""

    watch: Watch | None = None
    looks: list[tuple[Look, list[CellCount]]] = []
    events: list[IncidentEvent] = []


class MonitorStore(Protocol):
    async def add_preview(self, tenant_id: str, preview: Preview, watch: Watch, members: Ints) -> None:
        """`members` are the rows of the baseline. Only the newest candidates of each name are kept."""

    async def preview(self, tenant_id: str, policy_id: str) -> Preview | None: ...

    async def candidates(self, tenant_id: str) -> list[Policy]:
        """Policies that were never activated, newest first."""

    async def first_watch(self, tenant_id: str, policy_id: str) -> Watch | None:
        """As it was previewed, before any look."""

    async def monitors(self, tenant_id: str) -> list[Monitor]:
        """By name, each with its open incidents."""

    async def watch(self, tenant_id: str, monitor: Monitor) -> Watch | None:
        """None if the monitor has been revised since it was read."""

    async def save(self, tenant_id: str, monitor: Monitor, changes: Changes) -> bool:
        """Commits everything, unless another writer has already saved this revision of the monitor."""

    async def incidents(
        self, tenant_id: str, name: str | None, state: str | None, limit: int, offset: int
    ) -> list[Incident]:
        """Open ones first, then newest first."""

    async def incident(self, tenant_id: str, incident_id: str) -> Incident | None: ...

    async def looks(self, tenant_id: str, policy_id: str, through: int, limit: int) -> list[Look]:
        """From the look `through` backwards."""

    async def counts(
        self, tenant_id: str, policy_id: str, numbers: Sequence[int]
    ) -> dict[int, list[CellCount]]: ...

    async def events(self, tenant_id: str, after: int, limit: int) -> list[IncidentEvent]:
        """In commit order, so a reader that keeps its last position sees each exactly once."""
