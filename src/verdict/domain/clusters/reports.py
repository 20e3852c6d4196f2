"""What people are shown of a version, and what they should be warned of."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from verdict.domain.clusters.lifecycle import State, Validation
from verdict.domain.clusters.model import (
    AssignmentStatus,
    ClusterKind,
    Definition,
    Reason,
    Version,
    VersionCounts,
)

DETAILED_CLUSTERS = 20
EXAMPLES = 3
MODELS_SHOWN = 5

# Readiness is estimated for the last day against the week before it, with this many units in each.
CURRENT_WINDOW = timedelta(days=1)
BASELINE_WINDOW = timedelta(days=7)
READY_UNITS = 30

_DOMINANT_SHARE = 0.5
_OUTLIER_SHARE = 0.2


class ClusterWarning(Struct, frozen=True):
    """Something about a version that a person should know."""

    code: str
    message: str


class Traffic(Struct, frozen=True):
    """A cluster's traffic. A unit is a conversation, else an agent run, else a call.

    `conversations` counts session IDs alone.
    """

    traces: int = 0
    conversations: int = 0
    units: int = 0
    baseline_units: int = 0
    current_units: int = 0
    first_seen: datetime | None = None

    def days_to_ready(self, now: datetime) -> float | None:
        """Days until there is enough traffic to compare, at the recent pace. None if there never will be."""
        missing = max(0, READY_UNITS - self.baseline_units) + max(0, READY_UNITS - self.current_units)
        if not missing:
            return 0
        if self.first_seen is None:
            return None
        watched = min(max(now - self.first_seen, timedelta(hours=1)), BASELINE_WINDOW + CURRENT_WINDOW)
        a_day = (self.baseline_units + self.current_units) / (watched / timedelta(days=1))
        if a_day * CURRENT_WINDOW.days < READY_UNITS:
            return None
        # Today's traffic joins the baseline only as it leaves the current window.
        wait = (
            max(timedelta(0), CURRENT_WINDOW - watched) if self.baseline_units < READY_UNITS else timedelta(0)
        )
        return round(wait / timedelta(days=1) + missing / a_day, 2)


class ModelShare(Struct, frozen=True):
    """How many of a cluster's traces used one model."""

    provider: str | None
    model: str | None
    traces: int


class ClusterExample(Struct, frozen=True):
    """A prompt that is typical of a cluster."""

    trace_id: str
    prompt: str


class ClusterSummary(Struct, frozen=True):
    """A cluster as reports show it. Only the busiest have `models` and `examples`."""

    cluster_id: str
    display_name: str
    kind: ClusterKind
    explicit_key: str | None
    radius: float | None
    fitted_count: int
    traffic: Traffic
    days_to_ready: float | None
    models: list[ModelShare] | None
    examples: list[ClusterExample] | None


class Membership(Struct, frozen=True):
    """One trace's assignment, explained."""

    trace_id: str
    status: AssignmentStatus
    cluster_id: str | None
    display_name: str | None
    reason: Reason | None
    distance: float | None
    explanation: str


class ReasonCount(Struct, frozen=True):
    """How many traces are in no cluster for one reason."""

    status: AssignmentStatus
    reason: Reason
    traces: int
    meaning: str


class ClusterCoverage(Struct, frozen=True):
    """How a version has assigned all stored traces. `pending` ones have no assignment yet."""

    counts: VersionCounts
    pending: int
    reasons: list[ReasonCount]

    @property
    def assigned_share(self) -> float | None:
        """The share of traces in a cluster, leaving out other workloads such as a judge's."""
        others = sum(each.traces for each in self.reasons if each.reason is Reason.INVALID_WORKLOAD)
        covered = self.counts.total - others
        return self.counts.assigned / covered if covered else None


class VersionSummary(Struct, frozen=True):
    """A version in a list. `state` is active, retired (it was active once) or preview."""

    version_id: str
    state: State
    strategy: str
    experimental: bool
    parent_version_id: str | None
    definition: Definition
    definition_fingerprint: str
    cutoff: datetime
    window_count: int
    fit_counts: VersionCounts
    created_at: datetime
    created_by: str


class VersionReport(Struct, frozen=True):
    """Everything that is shown of one version, with the busiest clusters first."""

    version: VersionSummary
    validation: Validation
    coverage: ClusterCoverage
    warnings: list[ClusterWarning]
    clusters: list[ClusterSummary]


def disclosures(version: Version) -> Iterator[ClusterWarning]:
    """What must be said wherever a version is shown."""
    definition = version.definition
    if definition.strategy.experimental:
        yield ClusterWarning(
            "experimental", f"The {definition.strategy} strategy is experimental. Review its clusters."
        )
    if definition.model and definition.model.lexical:
        yield ClusterWarning("lexical", f"The embedder is {definition.model.label}.")
    if definition.selector.with_unlabelled:
        yield ClusterWarning(
            "unlabelled_workload",
            f"No trace had the workload {definition.selector.target_workload}, so those without one count too.",
        )
    if not version.window_count:
        yield ClusterWarning(
            "empty_window",
            f"No trace matched in the {definition.selector.lookback_days} days up to {version.cutoff:%Y-%m-%d}. "
            "Check the tenant, the workload and the cutoff.",
        )
    elif not version.clusters:
        yield ClusterWarning(
            "no_clusters", "No cluster formed. Inspect the version to see each trace's reason."
        )


def warnings(clusters: Sequence[ClusterSummary], counts: VersionCounts) -> Iterator[ClusterWarning]:
    """Signs of poor clusters, for a person to review. None of them blocks anything."""
    small = sum(each.traffic.units < READY_UNITS for each in clusters)
    if len(clusters) > 1 and small > len(clusters) / 2:
        yield ClusterWarning(
            "fragmented",
            f"{small} of {len(clusters)} clusters have fewer than {READY_UNITS} independent conversations "
            "or calls, too few to compare.",
        )
    for each in clusters:
        if each.traffic.traces > _DOMINANT_SHARE * counts.assigned:
            share = each.traffic.traces / counts.assigned
            yield ClusterWarning(
                "dominant_cluster",
                f"{each.display_name} holds {share:.0%} of the assigned traces, and may hide several intents.",
            )
    if counts.outlier > _OUTLIER_SHARE * (eligible := counts.assigned + counts.outlier):
        yield ClusterWarning(
            "many_outliers", f"{counts.outlier / eligible:.0%} of eligible traces are outliers. Refit."
        )
