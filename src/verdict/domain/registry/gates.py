"""What a version must satisfy to become active."""

from collections.abc import Iterator

from msgspec import Struct

from verdict.domain.ports.embedder import EmbeddingModel
from verdict.domain.registry.errors import RegistryError
from verdict.domain.registry.version import ALGORITHM, MAX_EXPLICIT_CLUSTERS, Counts, Version


class Validation(Struct, frozen=True):
    """`candidate_count` traces were fitted, and `assignment_count` of them have an assignment now."""

    version_id: str
    passed: bool
    structural: bool
    coverage: bool
    definition: bool
    model: bool
    fit_counts: Counts
    assignment_count: int
    candidate_count: int
    problems: list[str]


def validate(version: Version, fitted_now: Counts, model: EmbeddingModel | None) -> Validation:
    """`model` is the one at hand for this version, if any."""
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
        **{gate: not found for gate, found in faults.items()},
        fit_counts=version.fit_counts,
        assignment_count=fitted_now.total,
        candidate_count=version.fit_counts.total,
        problems=problems,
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
    """A deleted trace does not count: the fit was right about it, and still is about the rest."""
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
    except RegistryError as refusal:
        yield f"{refusal}."
