"""Clusters and their versions."""

from datetime import datetime
from functools import partial

from verdict.app.clusters.assignment import Projected
from verdict.app.clusters.fitting import FitRequest, Fitted
from verdict.app.clusters.lifecycle import Renamed, Switched
from verdict.app.clusters.queries import ClusterOverview, Clusters, Slice
from verdict.domain.clusters import model, reports
from verdict.domain.clusters.lifecycle import State, Validation, VersionEvent
from verdict.domain.clusters.model import AssignmentStatus, Reason
from verdict.domain.errors import InputError
from verdict.domain.jobs import Job
from verdict.domain.paging import PAGE_SIZE
from verdict.entrypoints.graphql.api import ANALYSIS, READ, SCAN, ApiContext, api, mutation, query
from verdict.entrypoints.graphql.connections import Connection, by_offset, declare_connection

_ACTOR = "graphql"

api.enum(model.Strategy, "ClusterStrategy")
api.enum(State, "ClusterVersionState")
api.enum(model.ClusterKind, "ClusterKind")
api.enum(AssignmentStatus, "MembershipStatus")
api.enum(Reason, "MembershipReason")
api.input(FitRequest, "ClusterFitInput", "strategy target_workload cutoff lookback_days lexical")
api.output(
    ClusterOverview, "ClusterRegistry", "generation active_version_id versions", "Versions are newest first."
)
api.output(
    reports.VersionSummary,
    "ClusterVersion",
    """version_id state definition.strategy experimental parent_version_id embedder=definition.model.label
    definition.selector.target_workload definition.selector.lookback_days definition_fingerprint cutoff
    window_count fit_counts created_at created_by""",
    "One set of clusters, which never changes once it is fitted. A RETIRED one was active before.",
)
api.output(
    reports.VersionReport,
    "ClusterReport",
    "version validation coverage warnings clusters",
    "How a version fits today's traffic. Clusters are busiest first.",
)
api.output(
    reports.ClusterSummary,
    "Cluster",
    "cluster_id display_name kind explicit_key radius fitted_count traffic days_to_ready models examples",
    "Only the busiest clusters have `models` and `examples`.",
)
api.output(reports.Traffic, "ClusterTraffic", "traces conversations units baseline_units current_units")
api.output(reports.ModelShare, "ClusterModel", "provider model traces")
api.output(reports.ClusterExample, "ClusterExample", "trace_id prompt")
api.output(reports.ClusterCoverage, "ClusterCoverage", "counts pending reasons")
api.output(reports.ReasonCount, "MembershipReasonCount", "status reason traces meaning")
api.output(reports.ClusterWarning, "ClusterWarning", "code message")
api.output(model.VersionCounts, "MembershipCounts", "assigned outlier ineligible total")
api.output(Validation, "ClusterValidation", "passed structural coverage definition model problems")
api.output(
    reports.Membership,
    "ClusterMembership",
    "trace_id status cluster_id display_name reason distance explanation",
)
api.output(VersionEvent, "RegistryEvent", "action actor occurred_at version_id cluster_id generation detail")
api.output(Fitted, "ClusterFit", "version_id cluster_count kept_count window_count fit_counts warnings")
api.output(Projected, "ClusterAssignment", "version_id assigned pending")
api.output(Switched, "ClusterSwitch", "version_id generation previous_version_id warnings")
api.output(Renamed, "ClusterRename", "cluster_id display_name previous_name")
declare_connection(reports.Membership, "ClusterMembership", SCAN)
declare_connection(VersionEvent, "RegistryEvent", SCAN)


@query(READ)
async def cluster_registry(context: ApiContext) -> ClusterOverview:
    return await context.services.clusters.queries.overview(context.tenant_id)


@query(ANALYSIS)
async def cluster_report(
    context: ApiContext, *, version_id: str | None = None
) -> reports.VersionReport | None:
    """The clusters of the named version, or else of the active one, if there is one."""
    reads = context.services.clusters.queries
    version_id = version_id or (await reads.overview(context.tenant_id)).active_version_id
    return await reads.report(context.tenant_id, version_id) if version_id else None


@api.field(reports.VersionReport, READ)
async def memberships(
    report: reports.VersionReport,
    context: ApiContext,
    *,
    first: int = PAGE_SIZE,
    after: str | None = None,
    trace_id: str | None = None,
) -> Connection[reports.Membership]:
    """Which cluster the version puts each trace in and why, the last stored first."""
    reads, asked = context.services.clusters.queries, (context.tenant_id, report.version.version_id)
    return await by_offset(
        lambda limit, offset: reads.memberships(*asked, Slice(limit, offset), trace_id),
        first,
        after,
        report.coverage.counts.total if trace_id is None else None,
    )


@api.field(ClusterOverview, READ)
async def events(
    context: ApiContext, *, first: int = PAGE_SIZE, after: str | None = None
) -> Connection[VersionEvent]:
    """Who changed what, newest first."""
    reads = context.services.clusters.queries
    return await by_offset(
        lambda limit, offset: reads.events(context.tenant_id, Slice(limit, offset)), first, after
    )


@mutation(ANALYSIS)
async def fit_clusters(context: ApiContext, *, settings: FitRequest, actor: str = _ACTOR) -> Job:
    """Makes a version, which changes nothing until it is activated. The job's result is a ClusterFit."""
    work = partial(_changing(context).fitting.fit, context.tenant_id, actor, settings)
    return await context.start("cluster_fit", "Fit clusters", work)


@mutation(ANALYSIS)
async def refit_clusters(context: ApiContext, *, cutoff: datetime | None = None, actor: str = _ACTOR) -> Job:
    """Makes a new version with the active one's settings. The job's result is a ClusterFit."""
    work = partial(_changing(context).fitting.refit, context.tenant_id, actor, cutoff)
    return await context.start("cluster_refit", "Refit clusters", work)


@mutation(ANALYSIS)
async def assign_clusters(context: ApiContext, *, version_id: str | None = None, actor: str = _ACTOR) -> Job:
    """Assigns the traces that the version has not placed yet. The job's result is a ClusterAssignment."""
    lifecycle = _changing(context).lifecycle
    return await context.start(
        "cluster_replay",
        "Assign new traces",
        lambda show: lifecycle.assign(context.tenant_id, actor, version_id, progress=show),
    )


@mutation(ANALYSIS)
async def activate_cluster_version(
    context: ApiContext, *, version_id: str, expected_generation: int, actor: str = _ACTOR
) -> Switched:
    """Assigns, validates and activates a version. `expectedGeneration` is the `generation` you last read."""
    lifecycle = _changing(context).lifecycle
    return await lifecycle.switch(context.tenant_id, actor, "activate", version_id, expected_generation)


@mutation(ANALYSIS)
async def rollback_cluster_version(
    context: ApiContext, *, version_id: str, expected_generation: int, actor: str = _ACTOR
) -> Switched:
    """Returns to a version that was active before."""
    lifecycle = _changing(context).lifecycle
    return await lifecycle.switch(context.tenant_id, actor, "rollback", version_id, expected_generation)


@mutation(READ)
async def deactivate_cluster_version(
    context: ApiContext, *, expected_generation: int, actor: str = _ACTOR
) -> VersionEvent:
    """Leaves no version active. A rollback brings one back."""
    return await _changing(context).lifecycle.deactivate(context.tenant_id, actor, expected_generation)


@mutation(READ)
async def rename_cluster(
    context: ApiContext, *, cluster_id: str, display_name: str, actor: str = _ACTOR
) -> Renamed:
    return await _changing(context).lifecycle.rename(context.tenant_id, actor, cluster_id, display_name)


def _changing(context: ApiContext) -> Clusters:
    if context.host_changes_clusters:
        raise InputError("Here, the host application changes the clusters")
    return context.services.clusters
