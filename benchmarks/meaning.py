"""The semantic detector on GPT-4's answers of March and June 2023: python -m benchmarks.meaning PRIMES_CSV

The file is the GPT-4 rows of PRIME_FULL_EVAL.csv, from Chen, Zaharia and Zou (arXiv:2307.09009).
"""

import csv
import random
import sys
from collections import defaultdict
from pathlib import Path

from verdict_eval import SemanticDriftDetector
from verdict_eval.clustering import SentenceTransformerEmbedder

RESPONSES = 300
SPLITS = 100


class Embedded:
    """MiniLM's vectors, computed once."""

    def __init__(self, texts):
        self._vectors = dict(zip(texts, SentenceTransformerEmbedder().embed(texts), strict=True))

    def embed(self, texts):
        return [self._vectors[text] for text in texts]


def main(path):
    chance, answers = random.Random(0), defaultdict(list)
    with Path(path).open(encoding="utf-8", newline="") as stream:
        for row in csv.DictReader(stream):
            answers[row["model"]].append(row["answer"])
    march, june = (chance.sample(answers[model], RESPONSES) for model in sorted(answers))
    detector = SemanticDriftDetector(Embedded(list({*march, *june})))

    def analyze(baseline, current):
        return detector.analyze(cluster_id="", baseline_responses=baseline, current_responses=current)

    change = analyze(march, june)
    print(f"March against June: distance {change.centroid_distance:.2f}, p = {change.p_value:.3f}")
    for name, side in (("March", march), ("June", june)):
        shuffles = (chance.sample(side, len(side)) for _ in range(SPLITS))
        halves = [analyze(each[::2], each[1::2]) for each in shuffles]
        triggered, furthest = (
            sum(each.triggered for each in halves),
            max(each.centroid_distance for each in halves),
        )
        print(f"Halves of {name}: {triggered} of {SPLITS} triggered; distance at most {furthest:.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
