"""What an operator does with a fitted version: assign, validate, activate, roll back and rename."""

from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from verdict.app.clusters.assignment import Projected, Projection, TraceReader, find_version
from verdict.domain.clusters.fitting import checked_name
from verdict.domain.clusters.lifecycle import ActiveVersion, Switch, Validation, VersionEvent, validate
from verdict.domain.clusters.model import ClusterError, Version, counts_of
from verdict.domain.clusters.reports import ClusterWarning, disclosures
from verdict.domain.ports.clusters import ClusterRepository
from verdict.domain.redaction import Redactor
from verdict.domain.values import Progress, quietly, utc_now


class Switched(Struct, frozen=True):
    """The result of an activation or a rollback."""

    version_id: str
    generation: int
    previous_version_id: str | None
    warnings: list[ClusterWarning]


class Renamed(Struct, frozen=True):
    """The result of renaming a cluster."""

    cluster_id: str
    display_name: str
    previous_name: str


class Lifecycle:
    """Changes to clusters that a person asks for. Each is recorded with who asked."""

    def __init__(self, clusters: ClusterRepository, reader: TraceReader, redactor: Redactor) -> None:
        self._clusters = clusters
        self._reader = reader
        self._projection = Projection(clusters, reader)
        self._redactor = redactor

    async def assign(
        self,
        tenant_id: str,
        actor: str,
        version_id: str | None,
        *,
        through: datetime | None = None,
        limit: int | None = None,
        progress: Progress = quietly,
    ) -> Projected:
        """Assigns waiting traces, and records that in the version's history."""
        actor = checked_name("The actor", actor)
        done = await self._projection.run(
            tenant_id, version_id, through=through, limit=limit, progress=progress
        )
        if done.assigned:
            event = VersionEvent(
                "assign", actor, utc_now(), done.version_id, detail=f"{done.assigned} traces"
            )
            await self._clusters.record_event(tenant_id, event)
        return done

    async def validate(self, tenant_id: str, version_id: str | None) -> Validation:
        return await self.validation(tenant_id, await find_version(self._clusters, tenant_id, version_id))

    async def validation(self, tenant_id: str, version: Version) -> Validation:
        """Validates a version. A missing model fails its check, and raises nothing."""
        model = None
        if wanted := version.definition.model:
            with suppress(ClusterError):
                model = await self._reader.model(lexical=wanted.lexical)
        fitted = await self._clusters.reasons(tenant_id, version.version_id, fitted_only=True)
        return validate(version, counts_of(fitted), model)

    async def switch(
        self,
        tenant_id: str,
        actor: str,
        switch: Switch,
        version_id: str,
        expected_generation: int,
        *,
        through: datetime | None = None,
        progress: Progress = quietly,
    ) -> Switched:
        """Activates or rolls back, after assigning and validating again. Of racing switches, exactly one wins."""
        actor = checked_name("The actor", actor)
        version = await find_version(self._clusters, tenant_id, version_id)
        before = await self._clusters.active(tenant_id)
        before.check(switch, version, expected_generation)
        await self._reader.checked_embedder(version.definition)
        await self.assign(tenant_id, actor, version_id, through=through, progress=progress)
        validation = await self.validation(tenant_id, version)
        after = before.switched(switch, version, expected_generation, validation)
        event = VersionEvent(switch, actor, utc_now(), version_id, generation=after.generation)
        await self._commit(tenant_id, after, event)
        return Switched(version_id, after.generation, before.active_version_id, list(disclosures(version)))

    async def deactivate(self, tenant_id: str, actor: str, expected_generation: int) -> VersionEvent:
        """Leaves no version active, as before the first activation. A rollback brings it back."""
        actor = checked_name("The actor", actor)
        before = await self._clusters.active(tenant_id)
        after = before.deactivated(expected_generation)
        event = VersionEvent(
            "deactivate", actor, utc_now(), before.active_version_id, generation=after.generation
        )
        await self._commit(tenant_id, after, event)
        return event

    async def _commit(self, tenant_id: str, after: ActiveVersion, event: VersionEvent) -> None:
        if not await self._clusters.switch(tenant_id, after, event):
            raise ClusterError(
                "generation_conflict",
                f"The active version was changed by someone else after generation {after.generation - 1}",
            )

    async def rename(self, tenant_id: str, actor: str, cluster: str, display_name: str) -> Renamed:
        """Renames a cluster, given its ID or a display name that only it has."""
        actor = checked_name("The actor", actor)
        name = self._redactor.text(checked_name("A display name", display_name))
        names = await self._clusters.names(tenant_id)
        matches = [cluster] if cluster in names else [each for each in names if names[each] == cluster]
        if len(matches) != 1:
            found = f"{', '.join(matches)} all have" if matches else "No cluster of this tenant has"
            raise ClusterError("invalid_request", f"{found} the name or ID {cluster!r}")
        (cluster_id,) = matches
        event = VersionEvent(
            "rename", actor, utc_now(), cluster_id=cluster_id, detail=f"{names[cluster_id]} → {name}"
        )
        if not await self._clusters.rename(tenant_id, cluster_id, name, event):
            raise ClusterError("invalid_request", f"Another cluster is already called {name!r}")
        return Renamed(cluster_id, name, names[cluster_id])
