"""Agreement of semantic clusters with known intents: python -m benchmarks.cluster_quality FILE.csv

The file has a header, then a text and its intent on each row, as BANKING77's test.csv does.
"""

import csv
import sys
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_mutual_info_score

from tests.support.intents import requests
from verdict.domain.clusters.assignment import Text, nearest, regions_of
from verdict.domain.clusters.fitting import PreviousClusters, discover, fit
from verdict.domain.clusters.model import Limits
from verdict_eval.clustering import HashingEmbedder, SentenceTransformerEmbedder

# Intents, and texts of each. None is from 3 to 40, drawn for each intent.
SUBSETS = ((77, 15), (40, 40), (40, None), (20, 40), (20, 10), (10, 40), (5, 40))
DRAWS = 3
LIMITS = Limits()

random = np.random.default_rng(1)


def agreement(vectors, intents, limits=LIMITS):
    """Clusters found, outliers' share, the score with outliers as one cluster, and that of an informed k-means."""
    regions = discover(vectors, np.ones(len(vectors), int), limits)
    homes, _ = nearest(vectors, regions)
    informed = KMeans(len(set(intents)), random_state=0).fit_predict(vectors)
    return (
        len(regions),
        np.mean(homes < 0),
        *(adjusted_mutual_info_score(intents, each) for each in (homes, informed)),
    )


def show(name, *results):
    clusters, outliers, score, informed = np.mean(results, axis=0)
    print(
        f"{name:<32}{clusters:>5.0f} clusters{outliers:>7.1%} outliers  AMI {score:.3f}  k-means {informed:.3f}"
    )


def subset(intents, count, each):
    chosen = random.permutation(np.unique(intents))[:count]
    members = (random.permutation(np.flatnonzero(intents == intent)) for intent in chosen)
    return np.concatenate([rows[: each or random.integers(3, 41)] for rows in members])


def fitted(version_id, texts, vectors, rows, previous):
    subjects = [Text(row, texts[row]) for row in rows]
    return fit("tenant", version_id, subjects, {row: vectors[row] for row in rows}, LIMITS, previous)


def show_refit(texts, vectors, intents, foreign):
    rows = random.permutation(len(texts))
    seen, unseen = np.split(rows, [int(0.8 * len(rows))])
    first = fitted("first", texts, vectors, seen, PreviousClusters((), {}))
    second = fitted("second", texts, vectors, rows, PreviousClusters(first.clusters, first.names))
    regions = list(regions_of(first.clusters).values())
    new, other = (np.mean(nearest(each, regions)[0] < 0) for each in (vectors[unseen], foreign))
    print(f"Fitted on 80%, outliers are {new:.1%} of the rest and {other:.1%} of the made-up requests")
    print(
        f"A refit on all keeps {len(first.names.keys() & second.names.keys())} of {len(first.names)} identities"
    )
    print("Names:", "; ".join(list(second.names.values())[:12]))


def main(path):
    with path.open(encoding="utf-8", newline="") as file:
        texts, intents = map(np.array, zip(*list(csv.reader(file))[1:], strict=True))
    embedder = SentenceTransformerEmbedder()
    vectors = embedder.embed(texts.tolist())
    show("whole file", agreement(vectors, intents))
    show("  radius at most 0.45", agreement(vectors, intents, Limits(max_radius=0.45)))
    show("  at most 50 clusters", agreement(vectors, intents, Limits(max_clusters=50)))
    show("  hash embedder (lexical)", agreement(HashingEmbedder().embed(texts), intents))
    for count, each in SUBSETS:
        draws = [subset(intents, count, each) for _ in range(DRAWS)]
        show(
            f"{count} intents of {each or '3-40'}",
            *(agreement(vectors[rows], intents[rows]) for rows in draws),
        )
    made_up, topics = zip(*sorted(set(requests(120))), strict=True)
    foreign = embedder.embed(made_up)
    show(f"{len(made_up)} made-up requests", agreement(foreign, topics))
    show("  radius at most 0.45", agreement(foreign, topics, Limits(max_radius=0.45)))
    show_refit(texts, vectors, intents, foreign)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
