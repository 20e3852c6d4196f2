"""Finding a version's clusters among its traces, and naming them."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import count

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform

from verdict.domain.clusters.assignment import (
    PLACEHOLDER,
    ClusterRegion,
    IntentKey,
    RowPositions,
    Subject,
    Text,
    assign,
    nearest,
    regions_of,
)
from verdict.domain.clusters.model import (
    MAX_EXPLICIT_CLUSTERS,
    MAX_FIT_TEXTS,
    Assignment,
    Cluster,
    ClusterError,
    Limits,
)
from verdict.domain.ports.embedder import Vectors
from verdict.domain.traces.search import query_words
from verdict.domain.values import stable_id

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

MAX_NAME_CHARACTERS = 128
UNNAMED = "unnamed"

_WORDS_IN_A_NAME = 3
# A word that is this much less telling than the best one adds noise to a name.
_WEAKEST = 0.2
_CONTRACTION = re.compile(r"['’](?:s|re|ve|ll|d|m)\b|\w+n['’]t\b")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s)$")
_FILLER = frozenset(
    re.findall(
        r"\w+",
        """about am an and any are as at be been but by can cannot could did do does for from get give got had
        has have hello help hi how if in into is it its just know like me much my need of on or our please
        should so some tell than thanks that the their them then there these they this to us want was way we
        were what when where which who why will with would you your""",
    )
)

# What two clusters of one size share, as a part of their union, when half of each is in the other.
_SAME_CLUSTER_OVERLAP = 1 / 3


def discover(vectors: Vectors, traces: RowPositions, limits: Limits) -> list[ClusterRegion]:
    """Finds groups among the vectors of distinct texts. `traces` says how many traces have each text.

    Each vector is first moved towards its nearest neighbours, which blurs wording and keeps the topic. Ward's method
    builds a tree of those, which is cut where its groups are the most distinct, leaning to fewer.
    """
    if not len(vectors):
        return []
    groups = _coherent(vectors, _best_cut(vectors, traces, limits), limits)
    groups = [group for group in groups if traces[group].sum() >= limits.min_members]
    groups.sort(key=lambda group: -traces[group].sum())
    regions = [_region(vectors[group], limits) for group in groups[: limits.max_clusters]]
    # Dropping a region can only add to the others, so one pass is enough.
    homes, _ = nearest(vectors, regions)
    return [region for at, region in enumerate(regions) if traces[homes == at].sum() >= limits.min_members]


def default_names(clusters: Sequence[Sequence[str]]) -> list[str]:
    """One name for each cluster's texts. Words score by how common they are in it, and how rare elsewhere."""
    worded = [[_words(text) for text in texts] for texts in clusters]
    counts = [Counter(word for words in texts for word in words) for texts in worded]
    spread: Counter[str] = Counter()
    for texts, counted in zip(worded, counts, strict=True):
        spread.update({word: times / len(texts) for word, times in counted.items()})
    names = []
    for texts, counted in zip(worded, counts, strict=True):
        # What only one of several people wrote describes that person, not the intent.
        shares = {word: times / len(texts) for word, times in counted.items() if times > 1 or len(texts) == 1}
        scores = {word: share * math.log1p(len(clusters) / spread[word]) for word, share in shares.items()}
        names.append(" ".join(_in_usual_order(_best(scores), texts))[: MAX_NAME_CHARACTERS - 6] or UNNAMED)
    return names


def unused(name: str, taken: Collection[str]) -> str:
    """The name, with a number added if it is taken."""
    numbered = (name if number == 1 else f"{name} ({number})" for number in count(1))
    return next(each for each in numbered if each not in taken)


def checked_name(what: str, name: str) -> str:
    name = name.strip()
    unprintable = any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") for each in name)
    if unprintable or not 0 < len(name) <= MAX_NAME_CHARACTERS:
        raise ClusterError(
            "invalid_request", f"{what} must be one line of 1 to {MAX_NAME_CHARACTERS} characters"
        )
    return name


class PreviousClusters(Struct, frozen=True):
    """The clusters of an earlier version with the same model, and every name that the tenant has."""

    clusters: Sequence[Cluster]
    names: Mapping[str, str]


class Fit(Struct, frozen=True):
    """The clusters that a fit found, their names, and one assignment for each subject in order."""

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
    previous: PreviousClusters,
) -> Fit:
    def cluster_id(*parts: object) -> str:
        return f"clu_{stable_id(tenant_id, *parts)[:16]}"

    keys = sorted({each.value for each in subjects if isinstance(each, IntentKey)})
    if len(keys) > MAX_EXPLICIT_CLUSTERS:
        raise ClusterError(
            "explicit_cluster_limit",
            f"These traces have more than {MAX_EXPLICIT_CLUSTERS} intent keys. Use coarser keys, or one workload",
        )
    clusters = [Cluster(cluster_id(key), key) for key in keys]
    if vectors:
        room = replace(limits, max_clusters=limits.max_clusters - len(keys))
        clusters += _semantic(subjects, vectors, room, previous, lambda at: cluster_id(version_id, at))
    assignments = assign(clusters, subjects, vectors)
    members = Counter(each.cluster_id for each in assignments)
    return Fit(
        tuple(replace(each, fitted_count=members[each.cluster_id]) for each in clusters),
        _names(clusters, subjects, assignments, previous.names),
        assignments,
    )


def _best_cut(vectors: Vectors, traces: RowPositions, limits: Limits) -> RowPositions:
    if len(vectors) < 3:
        return np.zeros(len(vectors), np.intp)
    tree = linkage(np.sqrt(_pair_distances(_smoothed(vectors))), "ward")
    counts = np.arange(2, min(limits.max_clusters, len(vectors) - 1) + 1)
    cuts = [fcluster(tree, count, "maxclust").astype(np.intp) - 1 for count in counts]
    scores = np.array([_silhouette(vectors, traces, cut, limits) for cut in cuts])
    good = scores >= min(scores.max(), _NEARLY_THE_BEST * scores.max())
    best: RowPositions = cuts[np.argmax(np.where(good, scores / counts**_WORTH_A_GROUP, -np.inf))]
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


def _silhouette(vectors: Vectors, traces: RowPositions, labels: RowPositions, limits: Limits) -> float:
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


def _coherent(vectors: Vectors, labels: RowPositions, limits: Limits) -> list[RowPositions]:
    """The groups without their outliers, plus groups of similar outliers: a text often repeated is an intent too."""
    cores = [_core(vectors, group, limits) for group in _groups(np.arange(len(labels)), labels)]
    strays = np.setdiff1d(np.arange(len(labels)), np.concatenate(cores))
    if len(strays) < 2:
        return [*cores, strays]
    tree = linkage(_pair_distances(vectors[strays]), "complete")
    return cores + _groups(strays, fcluster(tree, limits.min_radius, "distance"))


def _groups(positions: RowPositions, labels: RowPositions) -> list[RowPositions]:
    return [positions[labels == label] for label in np.unique(labels)]


def _pair_distances(vectors: Vectors) -> NDArray[np.float32]:
    distances: NDArray[np.float32] = np.maximum(1 - squareform(vectors @ vectors.T, checks=False), 0)
    return distances


def _core(vectors: Vectors, group: RowPositions, limits: Limits) -> RowPositions:
    distances = _distances_to_the_rest(vectors[group])
    core: RowPositions = group[distances <= _bounded(_usual_reach(distances), limits)]
    return core


def _region(members: Vectors, limits: Limits) -> ClusterRegion:
    distances = _distances_to_the_rest(members)
    return ClusterRegion(
        _unit(members.sum(axis=0)), _bounded(max(_usual_reach(distances), distances.max()), limits)
    )


def _usual_reach(distances: NDArray[np.float32]) -> float:
    return _RADIUS_MARGIN * float(np.quantile(distances, _RADIUS_QUANTILE))


def _bounded(radius: float, limits: Limits) -> float:
    return round(float(np.clip(radius, limits.min_radius, limits.max_radius)), 3)


def _distances_to_the_rest(members: Vectors) -> NDArray[np.float32]:
    """Each member's distance to the mean of the others. With itself included, any few texts look close."""
    if len(members) == 1:
        return np.zeros(1, np.float32)
    distances: NDArray[np.float32] = 1 - (members * _unit(members.sum(axis=0) - members)).sum(axis=1)
    return distances


def _unit(vectors: Vectors) -> Vectors:
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled


def _words(text: str) -> list[str]:
    words = query_words(_CONTRACTION.sub(" ", PLACEHOLDER.sub(" ", text).lower()))
    return [
        word for word in dict.fromkeys(words) if len(word) > 1 and word not in _FILLER and not word.isdigit()
    ]


def _best(scores: dict[str, float]) -> list[str]:
    """The highest-scoring words, with only one of those that begin alike, such as refund and refunded."""
    best: dict[str, str] = {}
    floor = _WEAKEST * max(scores.values(), default=0)
    for word in sorted(scores, key=lambda each: (-scores[each], each)):
        if scores[word] >= floor:
            best.setdefault(_ENDING.sub("", word)[:5], word)
    return list(best.values())[:_WORDS_IN_A_NAME]


def _in_usual_order(chosen: list[str], texts: list[list[str]]) -> list[str]:
    def usual_place(word: str) -> float:
        places = [(words.index(word) + 0.5) / len(words) for words in texts if word in words]
        return sum(places) / len(places)

    return sorted(chosen, key=usual_place)


def _semantic(
    subjects: Sequence[Subject],
    vectors: Mapping[int, Vectors],
    limits: Limits,
    previous: PreviousClusters,
    new_id: Callable[[int], str],
) -> list[Cluster]:

    repeats = Counter(each.message_id for each in subjects if isinstance(each, Text))
    matrix = np.stack(list(vectors.values()))
    traces = np.array([repeats[message_id] for message_id in vectors])
    regions = discover(matrix, traces, limits)
    kept = _persisting(matrix, traces, regions_of(previous.clusters), regions)
    return [region.as_cluster(kept.get(at) or new_id(at)) for at, region in enumerate(regions)]


def _persisting(
    vectors: Vectors, traces: RowPositions, old: dict[str, ClusterRegion], new: list[ClusterRegion]
) -> dict[int, str]:
    """The IDs that new regions inherit, by position, from old ones that hold much the same traces."""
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
