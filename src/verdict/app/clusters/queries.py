"""Reading cluster versions, their clusters and their history."""

from msgspec import Struct

from verdict.app.clusters.assignment import find_version
from verdict.app.clusters.fitting import Fitting
from verdict.app.clusters.lifecycle import Lifecycle
from verdict.domain.clusters.lifecycle import ActiveVersion, VersionEvent
from verdict.domain.clusters.model import MEANINGS, ClusterError, Version, counts_of, status_of
from verdict.domain.clusters.reports import (
    DETAILED_CLUSTERS,
    EXAMPLES,
    MODELS_SHOWN,
    ClusterCoverage,
    ClusterSummary,
    Membership,
    ReasonCount,
    Traffic,
    VersionReport,
    VersionSummary,
    disclosures,
    warnings,
)
from verdict.domain.paging import MAX_PAGE_SIZE, PAGE_SIZE
from verdict.domain.ports.clusters import ClusterRepository
from verdict.domain.values import is_id, utc_now

_VERSIONS_SHOWN = 50
_MAX_OFFSET = 10**9


class Slice(Struct, frozen=True):
    """One page of a list, by limit and offset."""

    limit: int = PAGE_SIZE
    offset: int = 0

    def __post_init__(self) -> None:
        if not (1 <= self.limit <= MAX_PAGE_SIZE and 0 <= self.offset <= _MAX_OFFSET):
            raise ClusterError(
                "invalid_limit", f"A limit is 1 to {MAX_PAGE_SIZE:,}, and an offset 0 to {_MAX_OFFSET:,}"
            )


class ClusterOverview(Struct, frozen=True):
    """A tenant's cluster versions, newest first, and which is active."""

    generation: int
    active_version_id: str | None
    versions: list[VersionSummary]

    @property
    def default_version_id(self) -> str | None:
        """The one to show when none is asked for."""
        return self.active_version_id or next((each.version_id for each in self.versions), None)


class ClusterQueries:
    """Reports on cluster versions, and writes nothing. A `version_id` of None is the active version."""

    def __init__(self, clusters: ClusterRepository, lifecycle: Lifecycle) -> None:
        self._repository = clusters
        self._lifecycle = lifecycle

    async def overview(self, tenant_id: str) -> ClusterOverview:
        active = await self._repository.active(tenant_id)
        versions = await self._repository.newest_versions(tenant_id, _VERSIONS_SHOWN)
        if active.active_version_id not in (None, *(each.version_id for each in versions)):
            versions.append(await find_version(self._repository, tenant_id, active.active_version_id))
        return ClusterOverview(
            active.generation, active.active_version_id, [_summary(each, active) for each in versions]
        )

    async def report(self, tenant_id: str, version_id: str | None, offset: int = 0) -> VersionReport:
        """Lists every cluster, busiest first. Those that follow `offset` have their models and examples."""
        version = await find_version(self._repository, tenant_id, version_id)
        coverage = await self._coverage(tenant_id, version.version_id)
        clusters = await self._clusters(tenant_id, version, offset)
        return VersionReport(
            _summary(version, await self._repository.active(tenant_id)),
            await self._lifecycle.validation(tenant_id, version),
            coverage,
            [*disclosures(version), *warnings(clusters, coverage.counts)],
            clusters,
        )

    async def memberships(
        self, tenant_id: str, version_id: str | None, part: Slice, trace_id: str | None = None
    ) -> list[Membership]:
        """Traces' assignments, the last stored first, or only that of one trace."""
        version = await find_version(self._repository, tenant_id, version_id)
        if trace_id is not None and not is_id(trace_id):
            return []
        clusters = {each.cluster_id: each for each in version.clusters}
        names = await self._repository.names(tenant_id)
        found = await self._repository.assignments(
            tenant_id, version.version_id, part.limit, part.offset, trace_id
        )
        return [
            Membership(
                trace_id=own_id,
                status=each.status,
                cluster_id=each.cluster_id,
                display_name=each.cluster_id and names[each.cluster_id],
                reason=each.reason,
                distance=each.distance,
                explanation=each.explanation(clusters),
            )
            for own_id, each in found
        ]

    async def events(self, tenant_id: str, part: Slice) -> list[VersionEvent]:
        return await self._repository.events(tenant_id, part.limit, part.offset)

    async def _coverage(self, tenant_id: str, version_id: str) -> ClusterCoverage:
        reasons = await self._repository.reasons(tenant_id, version_id)
        return ClusterCoverage(
            counts_of(reasons),
            await self._repository.unassigned_count(tenant_id, version_id),
            [
                ReasonCount(status_of(reason), reason, traces, MEANINGS[reason])
                for reason, traces in sorted(reasons.items(), key=lambda item: -item[1])
                if reason
            ],
        )

    async def _clusters(self, tenant_id: str, version: Version, offset: int) -> list[ClusterSummary]:
        now = utc_now()
        names = await self._repository.names(tenant_id)
        traffic = {each.cluster_id: Traffic() for each in version.clusters}
        traffic |= await self._repository.traffic(tenant_id, version.version_id, now)
        ranked = sorted(
            version.clusters, key=lambda each: (-traffic[each.cluster_id].traces, names[each.cluster_id])
        )
        summaries = []
        for rank, cluster in enumerate(ranked):
            key = tenant_id, version.version_id, cluster.cluster_id
            detailed = 0 <= rank - offset < DETAILED_CLUSTERS
            summaries.append(
                ClusterSummary(
                    cluster_id=cluster.cluster_id,
                    display_name=names[cluster.cluster_id],
                    kind=cluster.kind,
                    explicit_key=cluster.explicit_key,
                    radius=cluster.radius,
                    fitted_count=cluster.fitted_count,
                    traffic=traffic[cluster.cluster_id],
                    days_to_ready=traffic[cluster.cluster_id].days_to_ready(now),
                    models=await self._repository.models(*key, MODELS_SHOWN) if detailed else None,
                    examples=await self._repository.examples(*key, EXAMPLES) if detailed else None,
                )
            )
        return summaries


class Clusters(Struct, frozen=True):
    """The cluster use cases together."""

    fitting: Fitting
    lifecycle: Lifecycle
    queries: ClusterQueries


def _summary(version: Version, active: ActiveVersion) -> VersionSummary:
    return VersionSummary(
        version_id=version.version_id,
        state=active.state_of(version.version_id),
        strategy=version.definition.strategy,
        experimental=version.definition.strategy.experimental,
        parent_version_id=version.parent_version_id,
        definition=version.definition,
        definition_fingerprint=version.definition_fingerprint,
        cutoff=version.cutoff,
        window_count=version.window_count,
        fit_counts=version.fit_counts,
        created_at=version.created_at,
        created_by=version.created_by,
    )
