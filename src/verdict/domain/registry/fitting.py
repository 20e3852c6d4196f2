"""Making a version's clusters from its fitted traces, keeping the identity of each that persists."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.ids import stable_id
from verdict.domain.ports.embedder import Vectors
from verdict.domain.registry.assignment import Assignment
from verdict.domain.registry.eligibility import Key, Subject, Text
from verdict.domain.registry.errors import RegistryError
from verdict.domain.registry.membership import Ball, Positions, assign, balls_of, nearest
from verdict.domain.registry.naming import default_names, unused
from verdict.domain.registry.version import MAX_EXPLICIT_CLUSTERS, MAX_FIT_TEXTS, Cluster, Limits

# What two clusters of one size share, as a part of their union, when half of each is in the other.
_SAME_CLUSTER_OVERLAP = 1 / 3


class Heritage(Struct, frozen=True):
    """The clusters of an earlier version with the same model, and every name that the tenant has."""

    clusters: Sequence[Cluster]
    names: Mapping[str, str]


class Fit(Struct, frozen=True):
    """There is one assignment for each subject, in their order."""

    clusters: tuple[Cluster, ...]
    names: dict[str, str]
    assignments: list[Assignment]


def within_text_limit(subjects: Sequence[Subject]) -> list[bool]:
    """Which subjects a fit has room for. The subjects are shuffled, so the first texts are a fair sample."""
    seen: set[int] = set()
    kept = []
    for subject in subjects:
        if isinstance(subject, Text):
            seen.add(subject.message_id)
        kept.append(not isinstance(subject, Text) or len(seen) <= MAX_FIT_TEXTS)
    return kept


def fit(
    tenant_id: str,
    version_id: str,
    subjects: Sequence[Subject],
    vectors: Mapping[int, Vectors],
    limits: Limits,
    heritage: Heritage,
) -> Fit:
    def cluster_id(*parts: object) -> str:
        return f"clu_{stable_id(tenant_id, *parts)[:16]}"

    keys = sorted({each.value for each in subjects if isinstance(each, Key)})
    if len(keys) > MAX_EXPLICIT_CLUSTERS:
        raise RegistryError(
            "explicit_cluster_limit",
            f"These traces have more than {MAX_EXPLICIT_CLUSTERS} intent keys. Use coarser keys, or one workload",
        )
    clusters = [Cluster(cluster_id(key), key) for key in keys]
    if vectors:
        room = replace(limits, max_clusters=limits.max_clusters - len(keys))
        clusters += _semantic(subjects, vectors, room, heritage, lambda at: cluster_id(version_id, at))
    assignments = assign(clusters, subjects, vectors)
    members = Counter(each.cluster_id for each in assignments)
    return Fit(
        tuple(replace(each, fitted_count=members[each.cluster_id]) for each in clusters),
        _names(clusters, subjects, assignments, heritage.names),
        assignments,
    )


def _semantic(
    subjects: Sequence[Subject],
    vectors: Mapping[int, Vectors],
    limits: Limits,
    heritage: Heritage,
    new_id: Callable[[int], str],
) -> list[Cluster]:
    # It loads scipy, which would slow the start of every command that only reads clusters.
    from verdict.domain.registry.discovery import discover

    repeats = Counter(each.message_id for each in subjects if isinstance(each, Text))
    matrix = np.stack(list(vectors.values()))
    traces = np.array([repeats[message_id] for message_id in vectors])
    balls = discover(matrix, traces, limits)
    kept = _persisting(matrix, traces, balls_of(heritage.clusters), balls)
    return [ball.as_cluster(kept.get(at) or new_id(at)) for at, ball in enumerate(balls)]


def _persisting(vectors: Vectors, traces: Positions, old: dict[str, Ball], new: list[Ball]) -> dict[int, str]:
    """Pairs new balls with old ones that would hold much the same of these traces."""
    from scipy.optimize import linear_sum_assignment

    # The last row and column, which -1 selects, count the outliers.
    shared = np.zeros((len(old) + 1, len(new) + 1))
    np.add.at(shared, (nearest(vectors, list(old.values()))[0], nearest(vectors, new)[0]), traces)
    union = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    overlap = (shared / np.maximum(union, 1))[:-1, :-1]
    overlap[overlap < _SAME_CLUSTER_OVERLAP] = 0
    old_ids = list(old)
    pairs = zip(*linear_sum_assignment(overlap, maximize=True), strict=True)
    return {int(after): old_ids[before] for before, after in pairs if overlap[before, after]}


def _names(
    clusters: list[Cluster],
    subjects: Sequence[Subject],
    assignments: list[Assignment],
    known: Mapping[str, str],
) -> dict[str, str]:
    texts: dict[str, dict[int, str]] = defaultdict(dict)
    for subject, assignment in zip(subjects, assignments, strict=True):
        if isinstance(subject, Text) and assignment.cluster_id:
            texts[assignment.cluster_id][subject.message_id] = subject.value
    worded = dict(zip(texts, default_names([list(each.values()) for each in texts.values()]), strict=True))
    names = {each.cluster_id: known[each.cluster_id] for each in clusters if each.cluster_id in known}
    for each in clusters:
        if each.cluster_id not in names:
            names[each.cluster_id] = unused(each.explicit_key or worded[each.cluster_id], names.values())
    return names
