"""Assigning traces to a fixed set of clusters. A fit and every later projection use this one rule."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from verdict.domain.ports.embedder import Vectors
from verdict.domain.registry.assignment import Assignment, Reason
from verdict.domain.registry.eligibility import Key, Subject, Text
from verdict.domain.registry.version import Cluster

Positions = NDArray[np.intp]


class Ball(Struct, frozen=True):
    """All vectors within a cosine distance of a centre."""

    centre: Vectors
    radius: float

    def as_cluster(self, cluster_id: str) -> Cluster:
        return Cluster(cluster_id, centre=self.centre.astype("<f4").tobytes(), radius=self.radius)


def balls_of(clusters: Sequence[Cluster]) -> dict[str, Ball]:
    return {
        each.cluster_id: Ball(np.frombuffer(each.centre, "<f4"), each.radius)
        for each in clusters
        if each.centre and each.radius
    }


def nearest(vectors: Vectors, balls: Sequence[Ball]) -> tuple[Positions, NDArray[np.float32]]:
    """The nearest ball that holds each vector, or -1, and the distance to it, or else to the nearest."""
    if not balls or not len(vectors):
        return np.full(len(vectors), -1), np.full(len(vectors), np.nan, np.float32)
    distances = np.maximum(1 - vectors @ np.stack([ball.centre for ball in balls]).T, 0)
    within = np.where(distances <= [ball.radius for ball in balls], distances, np.inf)
    held = np.isfinite(within).any(axis=1)
    return np.where(held, within.argmin(axis=1), -1), np.where(
        held, within.min(axis=1), distances.min(axis=1)
    )


def assign(
    clusters: Sequence[Cluster], subjects: Sequence[Subject], vectors: Mapping[int, Vectors]
) -> list[Assignment]:
    """`vectors` has each text's, by its message, unless no cluster is semantic."""
    by_key = {each.explicit_key: Assignment(each.cluster_id) for each in clusters}
    by_message = _by_distance(balls_of(clusters), vectors)

    def decide(subject: Subject) -> Assignment:
        match subject:
            case Key(key):
                return by_key.get(key) or Assignment(reason=Reason.EXPLICIT_KEY_NOT_IN_VERSION)
            case Text(message_id):
                return by_message.get(message_id) or Assignment(reason=Reason.SEMANTIC_FIT_TOO_SMALL)
        return Assignment(reason=subject)

    return [decide(subject) for subject in subjects]


def _by_distance(balls: dict[str, Ball], vectors: Mapping[int, Vectors]) -> dict[int, Assignment]:
    if not balls or not vectors:
        return {}
    cluster_ids = list(balls)
    homes, distances = nearest(np.stack(list(vectors.values())), list(balls.values()))
    return {
        message_id: Assignment(cluster_ids[home], None, round(distance, 4))
        if home >= 0
        else Assignment(None, Reason.DISTANCE, round(distance, 4))
        for message_id, home, distance in zip(vectors, homes.tolist(), distances.tolist(), strict=True)
    }
