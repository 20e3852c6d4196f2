"""Finding groups among the vectors of distinct texts, without being told how many there are.

Each vector is first moved towards its nearest neighbours, which blurs wording and keeps the topic. Ward's
method builds a tree of those, and the tree is cut where its groups are the most distinct, leaning to fewer.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform

from verdict.domain.ports.embedder import Vectors
from verdict.domain.registry.membership import Ball, Positions, nearest
from verdict.domain.registry.version import Limits

_NEIGHBOURS = 6
_NEIGHBOUR_DISTANCE = 0.5
_SMOOTHING_ROUNDS = 2
# What a group must add to the score to be worth having, as a share of what the average group adds.
_WORTH_A_GROUP = 0.1
_NEARLY_THE_BEST = 0.95
# Texts closer than this share of the usual distance only differ in wording, so parting them earns nothing.
_WORDING_SHARE = 0.3
# A radius reaches this far past most members, as new texts lie further out than those that made the centre.
_RADIUS_QUANTILE = 0.95
_RADIUS_MARGIN = 1.25


def discover(vectors: Vectors, traces: Positions, limits: Limits) -> list[Ball]:
    """`traces` says how many traces have each text. Each ball is the nearest for enough of them."""
    if not len(vectors):
        return []
    groups = _coherent(vectors, _best_cut(vectors, traces, limits), limits)
    groups = [group for group in groups if traces[group].sum() >= limits.min_members]
    groups.sort(key=lambda group: -traces[group].sum())
    balls = [_ball(vectors[group], limits) for group in groups[: limits.max_clusters]]
    # Dropping a ball can only add to the others, so one pass is enough.
    homes, _ = nearest(vectors, balls)
    return [ball for at, ball in enumerate(balls) if traces[homes == at].sum() >= limits.min_members]


def _best_cut(vectors: Vectors, traces: Positions, limits: Limits) -> Positions:
    if len(vectors) < 3:
        return np.zeros(len(vectors), np.intp)
    tree = linkage(np.sqrt(_pair_distances(_smoothed(vectors))), "ward")
    counts = np.arange(2, min(limits.max_clusters, len(vectors) - 1) + 1)
    cuts = [fcluster(tree, count, "maxclust").astype(np.intp) - 1 for count in counts]
    scores = np.array([_silhouette(vectors, traces, cut, limits) for cut in cuts])
    good = scores >= min(scores.max(), _NEARLY_THE_BEST * scores.max())
    best: Positions = cuts[np.argmax(np.where(good, scores / counts**_WORTH_A_GROUP, -np.inf))]
    return best


def _smoothed(vectors: Vectors) -> Vectors:
    count = min(_NEIGHBOURS, max(2, len(vectors) // 10))
    distances = 1 - vectors @ vectors.T
    rows = np.repeat(np.arange(len(vectors)), count)
    columns = np.argpartition(distances, count - 1, axis=1)[:, :count].ravel()
    close = distances[rows, columns] <= _NEIGHBOUR_DISTANCE
    graph = csr_array((close.astype(np.float32), (rows, columns)), shape=distances.shape)
    for _ in range(_SMOOTHING_ROUNDS):
        vectors = _unit((graph + graph.T) @ vectors)
    return vectors


def _silhouette(vectors: Vectors, traces: Positions, labels: Positions, limits: Limits) -> float:
    """How much nearer texts are to their own group than to the next. Groups too small to keep score 0."""
    sizes = np.bincount(labels)
    if len(sizes) < 2:
        return 0
    everyone = np.arange(len(vectors))
    sums = csr_array((np.ones(len(labels), np.float32), (labels, everyone))) @ vectors
    # The mean cosine distance to a group is the distance to its mean, which spares the n-by-n matrix.
    to_group = 1 - (vectors @ sums.T) / sizes
    own = to_group[everyone, labels] * sizes[labels] / np.maximum(sizes[labels] - 1, 1)
    usual = 1 - np.square(vectors.mean(axis=0)).sum()
    own = np.maximum(own, max(_WORDING_SHARE * usual, 1e-6))
    to_group[everyone, labels] = np.inf
    other = to_group.min(axis=1)
    kept = (sizes > 1) & (np.bincount(labels, traces) >= limits.min_members)
    return float(np.mean(kept[labels] * (other - own) / np.maximum(own, other)))


def _coherent(vectors: Vectors, labels: Positions, limits: Limits) -> list[Positions]:
    """The groups without their strays, and strays that are alike: a text often repeated is an intent too."""
    cores = [_core(vectors, group, limits) for group in _groups(np.arange(len(labels)), labels)]
    strays = np.setdiff1d(np.arange(len(labels)), np.concatenate(cores))
    if len(strays) < 2:
        return [*cores, strays]
    tree = linkage(_pair_distances(vectors[strays]), "complete")
    return cores + _groups(strays, fcluster(tree, limits.min_radius, "distance"))


def _groups(positions: Positions, labels: Positions) -> list[Positions]:
    return [positions[labels == label] for label in np.unique(labels)]


def _pair_distances(vectors: Vectors) -> NDArray[np.float32]:
    distances: NDArray[np.float32] = np.maximum(1 - squareform(vectors @ vectors.T, checks=False), 0)
    return distances


def _core(vectors: Vectors, group: Positions, limits: Limits) -> Positions:
    distances = _distances_to_the_rest(vectors[group])
    core: Positions = group[distances <= _bounded(_usual_reach(distances), limits)]
    return core


def _ball(members: Vectors, limits: Limits) -> Ball:
    distances = _distances_to_the_rest(members)
    return Ball(_unit(members.sum(axis=0)), _bounded(max(_usual_reach(distances), distances.max()), limits))


def _usual_reach(distances: NDArray[np.float32]) -> float:
    return _RADIUS_MARGIN * float(np.quantile(distances, _RADIUS_QUANTILE))


def _bounded(radius: float, limits: Limits) -> float:
    return round(float(np.clip(radius, limits.min_radius, limits.max_radius)), 3)


def _distances_to_the_rest(members: Vectors) -> NDArray[np.float32]:
    """A few unrelated texts are all near their own mean, so each is left out of the mean that judges it."""
    if len(members) == 1:
        return np.zeros(1, np.float32)
    distances: NDArray[np.float32] = 1 - (members * _unit(members.sum(axis=0) - members)).sum(axis=1)
    return distances


def _unit(vectors: Vectors) -> Vectors:
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled
