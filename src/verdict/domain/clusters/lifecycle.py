"""Which version is active, and what a version must satisfy to become so."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from msgspec import Struct

from verdict.domain.clusters.model import (
    ALGORITHM,
    MAX_EXPLICIT_CLUSTERS,
    ClusterError,
    Version,
    VersionCounts,
)
from verdict.domain.ports.embedder import EmbeddingModel

Switch = Literal["activate", "rollback"]
State = Literal["active", "retired", "preview"]


class Validation(Struct, frozen=True):
    """Whether a version may become active, check by check.

    `candidate_count` traces were fitted, and `assignment_count` of them have an assignment now.
    """

    version_id: str
    passed: bool
    structural: bool
    coverage: bool
    definition: bool
    model: bool
    fit_counts: VersionCounts
    assignment_count: int
    candidate_count: int
    problems: list[str]


def validate(version: Version, fitted_now: VersionCounts, model: EmbeddingModel | None) -> Validation:
    """Runs every check on a version. `model` is the embedding model that is available for it, if any."""
    faults = {
        "structural": list(_structure(version)),
        "coverage": list(_coverage(version)),
        "definition": list(_definition(version)),
        "model": list(_model(version, model)),
    }
    problems = [problem for each in faults.values() for problem in each]
    if not version.clusters:
        problems.append("It has no cluster.")
    return Validation(
        version.version_id,
        passed=not problems,
        **{check: not found for check, found in faults.items()},
        fit_counts=version.fit_counts,
        assignment_count=fitted_now.total,
        candidate_count=version.fit_counts.total,
        problems=problems,
    )


class VersionEvent(Struct, frozen=True):
    """Who did what: fit, refit, assign, rename or a switch. `generation` is the one that a switch began."""

    action: str
    actor: str
    occurred_at: datetime
    version_id: str | None = None
    cluster_id: str | None = None
    generation: int | None = None
    detail: str | None = None


class ActiveVersion(Struct, frozen=True):
    """Which version is active, and which ever were. `generation` counts the switches, to detect races."""

    generation: int = 0
    active_version_id: str | None = None
    once_active: frozenset[str] = frozenset()

    def state_of(self, version_id: str) -> State:
        if version_id == self.active_version_id:
            return "active"
        return "retired" if version_id in self.once_active else "preview"

    def check(self, switch: Switch, version: Version, expected_generation: int) -> None:
        """Applies the rules that need no validation, so that a bad switch is refused before any work."""
        self._expect(expected_generation)
        if switch == "rollback":
            if version.version_id not in self.once_active:
                raise ClusterError(
                    "rollback_target_not_activated", f"{version.version_id} was never active. Activate it"
                )
        elif version.parent_version_id and self.active_version_id not in (
            version.parent_version_id,
            version.version_id,
        ):
            raise ClusterError(
                "parent_conflict",
                f"{version.version_id} is a refit of {version.parent_version_id}, but "
                f"{self.active_version_id or 'none'} is active now. Refit again, or roll back",
            )

    def switched(
        self, switch: Switch, version: Version, expected_generation: int, validation: Validation
    ) -> "ActiveVersion":
        self.check(switch, version, expected_generation)
        if not validation.passed:
            raise ClusterError(
                "validation_failed" if validation.coverage else "coverage_changed",
                f"{version.version_id} cannot become active. {' '.join(validation.problems)}",
            )
        return ActiveVersion(self.generation + 1, version.version_id, self.once_active | {version.version_id})

    def deactivated(self, expected_generation: int) -> "ActiveVersion":
        self._expect(expected_generation)
        if self.active_version_id is None:
            raise ClusterError("no_active_registry", "No cluster version is active")
        return ActiveVersion(self.generation + 1, None, self.once_active)

    def _expect(self, generation: int) -> None:
        if generation != self.generation:
            raise ClusterError(
                "generation_conflict",
                f"The clusters are at generation {self.generation}, not {generation}. "
                "Inspect what is active, then try again",
            )


def _structure(version: Version) -> Iterator[str]:
    limits = version.definition.limits
    if sum(each.kind == "explicit" for each in version.clusters) > MAX_EXPLICIT_CLUSTERS:
        yield f"It has more than {MAX_EXPLICIT_CLUSTERS} explicit clusters."
    if len(version.clusters) > limits.max_clusters:
        yield f"It has more than {limits.max_clusters} clusters."
    for cluster in version.clusters:
        least = 1 if cluster.kind == "explicit" else limits.min_members
        if cluster.fitted_count < least:
            yield f"{cluster.cluster_id} has {cluster.fitted_count} fitted members, and needs {least}."
        if (cluster.radius or 0) > limits.max_radius:
            yield f"The radius of {cluster.cluster_id} is above {limits.max_radius}."


def _coverage(version: Version) -> Iterator[str]:
    """Finds fitted traces that have changed since. Deleted ones do not count: the fit is still right about the rest."""
    if version.changed_count:
        yield (
            f"{version.changed_count:,} of the {version.fit_counts.total:,} fitted traces have had their prompt, "
            "intent key or workload changed. Fit again."
        )


def _definition(version: Version) -> Iterator[str]:
    if version.definition.fingerprint != version.definition_fingerprint:
        yield "Its stored settings no longer match their fingerprint."
    if version.definition.algorithm != ALGORITHM:
        yield f"It was fitted by {version.definition.algorithm}, and this release runs {ALGORITHM}."


def _model(version: Version, model: EmbeddingModel | None) -> Iterator[str]:
    if model is None:
        if version.definition.model:
            yield f"Its model, {version.definition.model.name}, is not at hand."
        return
    try:
        version.definition.require_model(model)
    except ClusterError as refusal:
        yield f"{refusal}."
