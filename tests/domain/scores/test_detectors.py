import csv
import random

import numpy as np
import pytest

from tests.support.models import minilm
from tests.support.primes import JUNE, MARCH
from verdict_eval import SemanticDriftDetector, StructuralChecker


class Numbers:
    def embed(self, texts):
        return [[float(word) for word in text.split()] for text in texts]


def analyze(embedder, baseline, current, **options):
    detector = SemanticDriftDetector(embedder, **options)
    return detector.analyze(cluster_id="c", baseline_responses=baseline, current_responses=current)


def test_the_structural_checker_measures_and_compares():
    checker = StructuralChecker(expect_json=True)
    before, after = (
        ['{"a": 1}'] * 4,
        ['```json\n{"a": 1}\n```', "Sorry, I can’t help with that.", "Maybe, I think", "1"],
    )
    baseline = checker.summarize(before, window_name="old", latencies_ms=[100, 300])
    current = checker.summarize(after)
    assert (baseline.mean_words, baseline.mean_latency_ms, baseline.flagged_examples) == (2, 200, [])
    assert (current.refusal_rate, current.apology_rate, current.hedge_density) == (0.25, 0.25, 0.5)
    drift = checker.compare(
        baseline=baseline, current=current, baseline_latencies_ms=[100, 300], current_latencies_ms=[700, 900]
    )
    assert drift.triggered_signals == ["refusal_rate", "latency", "json_validity"]
    assert (drift.latency_wasserstein, drift.length_wasserstein, drift.json_validity_delta) == (
        600,
        None,
        -0.5,
    )
    assert not checker.compare(baseline=baseline, current=baseline).triggered
    assert checker.summarize([]).refusal_rate is None


def test_both_the_distance_and_the_test_must_pass():
    apart = analyze(Numbers(), ["1 0"] * 30, ["0 5"] * 30)
    assert (apart.centroid_distance, apart.p_value, apart.triggered) == (1, 1 / 201, True)
    assert (apart.mean_wasserstein, apart.cluster_psi > 1) == (1, True)
    near = analyze(Numbers(), ["1 0"] * 30, ["1 0.1"] * 30)
    assert (near.p_value, near.triggered) == (1 / 201, False)
    same = analyze(Numbers(), ["1 2"] * 30, ["1 2"] * 40)
    assert (same.p_value, same.triggered, same.cluster_psi) == (1, False, 0)
    assert analyze(Numbers(), ["1 0"] * 29, ["0 1"] * 99) is None


def test_far_centroids_of_mere_noise_trigger_at_the_stated_level():
    noise = np.random.default_rng(0).normal(size=(200, 60, 8))
    sets = ([" ".join(map(str, row)) for row in rows] for rows in noise)
    assert 2 <= sum(analyze(Numbers(), texts[:30], texts[30:]).triggered for texts in sets) <= 18


def test_minilm_tells_two_versions_of_gpt_4_apart_but_not_halves_of_one(shared):
    with (shared / "samples/llm-drift/primes.csv").open(encoding="utf-8", newline="") as stream:
        rows = random.Random(0).sample(list(csv.DictReader(stream)), 200)
    march, june = ([row["answer"] for row in rows if row["model"] == model][:80] for model in (MARCH, JUNE))
    changed = analyze(minilm(), march[:40], june[:40])
    assert changed.triggered
    assert changed.p_value == pytest.approx(1 / 201)
    assert not any(analyze(minilm(), side[:40], side[40:]).triggered for side in (march, june))
