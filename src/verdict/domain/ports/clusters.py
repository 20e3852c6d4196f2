"""The repository of cluster versions and assignments."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Protocol

from verdict.domain.clusters.assignment import Candidate
from verdict.domain.clusters.lifecycle import ActiveVersion, VersionEvent
from verdict.domain.clusters.model import Assignment, Reason, Selector, Version
from verdict.domain.clusters.reports import ClusterExample, ModelShare, Traffic
from verdict.domain.ports.embedder import Vectors

Decided = Sequence[tuple[Candidate, Assignment]]


class ClusterRepository(Protocol):
    """Stores cluster versions and assignments, and reads the traces that they are fitted to."""

    async def active_version_id(self, tenant_id: str) -> str | None: ...

    async def names(self, tenant_id: str) -> dict[str, str]:
        """The display name of every cluster that any version has, by its ID."""

    async def unassigned_count(self, tenant_id: str, version_id: str) -> int:
        """How many traces a version has yet to assign."""

    async def active(self, tenant_id: str) -> ActiveVersion: ...

    async def version(self, tenant_id: str, version_id: str) -> Version | None: ...

    async def newest_versions(self, tenant_id: str, limit: int) -> list[Version]:
        """The newest versions, without their clusters."""

    async def add_version(
        self, tenant_id: str, version: Version, names: Mapping[str, str], fitted: Decided, event: VersionEvent
    ) -> None:
        """Stores a version with its assignments in one transaction. A cluster that has a name keeps it."""

    async def switch(self, tenant_id: str, active: ActiveVersion, event: VersionEvent) -> bool:
        """Changes the active version. Returns False if another writer changed it first."""

    async def rename(self, tenant_id: str, cluster_id: str, name: str, event: VersionEvent) -> bool:
        """Renames a cluster. Returns False if another in one of its versions has that name."""

    async def record_event(self, tenant_id: str, event: VersionEvent) -> None: ...

    async def events(self, tenant_id: str, limit: int, offset: int) -> list[VersionEvent]:
        """Newest first."""

    async def window_count(self, tenant_id: str, selector: Selector, cutoff: datetime) -> int: ...

    async def sample(
        self, tenant_id: str, selector: Selector, cutoff: datetime, limit: int
    ) -> list[Candidate]:
        """The window's traces in a fixed, even shuffle, so that any prefix is a fair sample."""

    async def one_of_each_key(
        self, tenant_id: str, selector: Selector, cutoff: datetime, limit: int
    ) -> list[Candidate]: ...

    async def latest(self, tenant_id: str, limit: int) -> list[Candidate]:
        """The application's newest traces."""

    async def messages(self, tenant_id: str, message_ids: Sequence[int]) -> dict[int, Any]: ...

    async def unassigned(
        self, tenant_id: str, version_id: str, through: datetime | None, after_row: int, limit: int
    ) -> list[Candidate]:
        """Traces without an assignment that started by `through`, in the order of their rows."""

    async def save_assignments(self, tenant_id: str, version_id: str, decided: Decided) -> int:
        """Leaves out traces that were assigned, changed or deleted meanwhile, and counts the rest."""

    async def embeddings(
        self, tenant_id: str, fingerprint: str, message_ids: Sequence[int]
    ) -> dict[int, Vectors]: ...

    async def save_embeddings(self, tenant_id: str, fingerprint: str, vectors: Mapping[int, Vectors]) -> None:
        """Caches vectors at 16 bits a number, for as long as their messages are stored."""

    async def reasons(
        self, tenant_id: str, version_id: str, *, fitted_only: bool = False
    ) -> dict[Reason | None, int]:
        """How many assignments have each reason. Those in a cluster have none."""

    async def traffic(self, tenant_id: str, version_id: str, now: datetime) -> dict[str, Traffic]: ...

    async def models(self, tenant_id: str, version_id: str, cluster_id: str, limit: int) -> list[ModelShare]:
        """The models that a cluster's calls used, the most used first."""

    async def examples(
        self, tenant_id: str, version_id: str, cluster_id: str, limit: int
    ) -> list[ClusterExample]:
        """Distinct prompts, the nearest to the centre first."""

    async def assignments(
        self, tenant_id: str, version_id: str, limit: int, offset: int, trace_id: str | None
    ) -> list[tuple[str, Assignment]]:
        """A version's assignments with their trace IDs, the last stored first."""
