"""Assigning traces to the clusters of a version."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from verdict.domain.clusters.model import (
    MAX_TEXT_CHARACTERS,
    MIN_TEXT_CHARACTERS,
    Assignment,
    Cluster,
    Definition,
    Reason,
    Selector,
    Strategy,
)
from verdict.domain.ports.embedder import Vectors
from verdict.domain.redaction.policy import OVERSIZE, REDACTED
from verdict.domain.traces.context import LABEL
from verdict.domain.traces.filters import Filter, where
from verdict.domain.traces.messages import latest_user_message, message_role, message_text
from verdict.domain.traces.model import INTERNAL_WORKLOADS
from verdict.domain.values import DAY_MICROS, to_micros

PLACEHOLDER = re.compile(r"<[A-Z][A-Z0-9_]*(?::\w+)?>")

RowPositions = NDArray[np.intp]


class Candidate(Struct, frozen=True):
    """A trace, reduced to what its assignment depends on. `row` and `message_id` are the store's numbers."""

    row: int
    workload: str | None
    intent_key: str | None
    message_id: int | None


class IntentKey(Struct, frozen=True):
    """A trace's intent key, which puts it in an explicit cluster."""

    value: str


class Text(Struct, frozen=True):
    """A trace's latest user message, which is embedded to find its semantic cluster."""

    message_id: int
    value: str


# What a trace is clustered by, or why it cannot be.
Subject = IntentKey | Text | Reason


def window(selector: Selector, cutoff: datetime) -> Filter:
    """The traces that a fit may use."""
    end = to_micros(cutoff)
    start = end - selector.lookback_days * DAY_MICROS
    period = where("started_at", ">=", start) & where("started_at", "<=", end)
    if selector.target_workload is None:
        return period.for_application()
    return period & where("workload", "=", selector.target_workload, *[None] * selector.with_unlabelled)


def by_labels(definition: Definition, candidate: Candidate) -> IntentKey | Reason | None:
    """A trace's intent key or why it is left out, judging by its labels. None if its message must be read."""
    if reason := _workload_fault(definition.selector, candidate.workload):
        return reason
    key = candidate.intent_key
    if definition.strategy is Strategy.SEMANTIC:
        return None
    if key is None:
        return Reason.MISSING_INTENT_KEY if definition.strategy is Strategy.EXPLICIT else None
    return _label_fault(key, Reason.INVALID_INTENT_KEY, Reason.UNSAFE_INTENT_KEY) or IntentKey(key)


def by_message(message_id: int, message: Any) -> Text | Reason:
    """The text to embed, or why there is none. `message` is the latest user message, else the last one sent."""
    text = message_text(message).strip()
    if text == REDACTED:
        return Reason.REDACTION_ERROR
    if text.endswith(OVERSIZE):
        return Reason.RAW_MESSAGES_OVERSIZE
    if message_role(message) is None:
        return Reason.MALFORMED_MESSAGES
    if latest_user_message([message]) is None:
        return Reason.NO_SUPPORTED_USER_TEXT
    if len(text) < MIN_TEXT_CHARACTERS:
        return Reason.TEXT_TOO_SHORT
    return Reason.TEXT_TOO_LONG if len(text) > MAX_TEXT_CHARACTERS else Text(message_id, text)


class ClusterRegion(Struct, frozen=True):
    """All vectors within a cosine distance of a centre."""

    centre: Vectors
    radius: float

    def as_cluster(self, cluster_id: str) -> Cluster:
        return Cluster(cluster_id, centre=self.centre.astype("<f4").tobytes(), radius=self.radius)


def regions_of(clusters: Sequence[Cluster]) -> dict[str, ClusterRegion]:
    return {
        each.cluster_id: ClusterRegion(np.frombuffer(each.centre, "<f4"), each.radius)
        for each in clusters
        if each.centre and each.radius
    }


def nearest(vectors: Vectors, regions: Sequence[ClusterRegion]) -> tuple[RowPositions, NDArray[np.float32]]:
    """For each vector, the nearest region that holds it (or -1), and the distance to that (or to the nearest)."""
    if not regions or not len(vectors):
        return np.full(len(vectors), -1), np.full(len(vectors), np.nan, np.float32)
    distances = np.maximum(1 - vectors @ np.stack([region.centre for region in regions]).T, 0)
    within = np.where(distances <= [region.radius for region in regions], distances, np.inf)
    held = np.isfinite(within).any(axis=1)
    homes = np.where(held, within.argmin(axis=1), -1)
    return homes, np.where(held, within.min(axis=1), distances.min(axis=1))


def assign(
    clusters: Sequence[Cluster], subjects: Sequence[Subject], vectors: Mapping[int, Vectors]
) -> list[Assignment]:
    """Assigns each subject to a cluster. A fit and every later assignment use this one rule.

    `vectors` are keyed by message ID, and are needed only if a cluster is semantic.
    """
    by_key = {each.explicit_key: Assignment(each.cluster_id) for each in clusters}
    by_message = _by_distance(regions_of(clusters), vectors)

    def decide(subject: Subject) -> Assignment:
        match subject:
            case IntentKey(key):
                return by_key.get(key) or Assignment(reason=Reason.EXPLICIT_KEY_NOT_IN_VERSION)
            case Text(message_id):
                return by_message.get(message_id) or Assignment(reason=Reason.SEMANTIC_FIT_TOO_SMALL)
        return Assignment(reason=subject)

    return [decide(subject) for subject in subjects]


def _workload_fault(selector: Selector, workload: str | None) -> Reason | None:
    if workload is None:
        covered = selector.target_workload is None or selector.with_unlabelled
    elif fault := _label_fault(workload, Reason.INVALID_WORKLOAD, Reason.UNSAFE_WORKLOAD):
        return fault
    else:
        covered = workload not in INTERNAL_WORKLOADS and selector.target_workload in (None, workload)
    return None if covered else Reason.INVALID_WORKLOAD


def _label_fault(label: str, invalid: Reason, unsafe: Reason) -> Reason | None:
    if LABEL.fullmatch(label):
        return None
    return unsafe if PLACEHOLDER.search(label) else invalid


def _by_distance(regions: dict[str, ClusterRegion], vectors: Mapping[int, Vectors]) -> dict[int, Assignment]:
    if not regions or not vectors:
        return {}
    cluster_ids = list(regions)
    homes, distances = nearest(np.stack(list(vectors.values())), list(regions.values()))
    return {
        message_id: Assignment(cluster_ids[home], None, round(distance, 4))
        if home >= 0
        else Assignment(None, Reason.DISTANCE, round(distance, 4))
        for message_id, home, distance in zip(vectors, homes.tolist(), distances.tolist(), strict=True)
    }
