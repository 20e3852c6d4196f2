from datetime import timedelta

import numpy as np
import pytest

from tests.support.records import START
from verdict.domain.clusters.assignment import Candidate, IntentKey, Text, by_labels, by_message, nearest
from verdict.domain.clusters.fitting import default_names, discover, unused
from verdict.domain.clusters.model import (
    MEANINGS,
    Definition,
    Limits,
    Reason,
    Selector,
    Strategy,
    VersionCounts,
)
from verdict.domain.clusters.reports import ClusterCoverage, ReasonCount, Traffic


@pytest.mark.parametrize(
    ("strategy", "target", "workload", "key", "expected"),
    [
        ("explicit", None, None, "billing.v1", IntentKey("billing.v1")),
        ("explicit", "agent", "agent", None, "missing_intent_key"),
        ("explicit", None, None, "two words", "invalid_intent_key"),
        ("explicit", None, None, "<EMAIL>", "unsafe_intent_key"),
        ("explicit", None, "judge", "billing", "invalid_workload"),
        ("explicit", "agent", "batch", "billing", "invalid_workload"),
        ("explicit", "agent", None, "billing", "invalid_workload"),
        ("semantic", None, "for <IP:0123456789ab>", None, "unsafe_workload"),
        ("semantic", None, None, "billing", None),
        ("hybrid", None, None, "billing", IntentKey("billing")),
        ("hybrid", None, None, None, None),
    ],
)
def test_what_labels_decide(strategy, target, workload, key, expected):
    assert (
        by_labels(Definition(Strategy(strategy), Selector(target)), Candidate(1, workload, key, 7))
        == expected
    )


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"role": "user", "content": [{"type": "text", "text": " Why? "}]}, Text(7, "Why?")),
        ({"role": "user", "content": "x" * 4096}, Text(7, "x" * 4096)),
        ({"role": "user", "content": "x" * 4097}, "text_too_long"),
        ({"role": "user", "content": "ok"}, "text_too_short"),
        ({"role": "system", "content": "Be brief"}, "no_supported_user_text"),
        ({"role": "user", "content": [{"type": "image"}]}, "no_supported_user_text"),
        ({"role": "user", "content": "a lot<OMITTED:oversize>"}, "raw_messages_oversize"),
        ("<REDACTED>", "redaction_error"),
        (42, "malformed_messages"),
    ],
)
def test_what_a_message_decides(message, expected):
    assert by_message(7, message) == expected


def test_every_reason_is_explained():
    assert MEANINGS.keys() == set(Reason)


def blobs(count, each, spread=0.6):
    random = np.random.default_rng(0)
    points = np.repeat(random.normal(size=(count, 384)), each, axis=0)
    points += spread * random.normal(size=points.shape)
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize(("count", "each"), [(2, 6), (3, 40), (12, 10), (30, 8)])
def test_the_number_of_groups_is_found(count, each):
    vectors = blobs(count, each)
    homes, _ = nearest(vectors, discover(vectors, np.ones(len(vectors), int), Limits()))
    assert len(set(homes)) == count
    assert (homes.reshape(count, each) == homes[::each, np.newaxis]).all()


@pytest.mark.parametrize("texts", [1, 2, 3, 40])
def test_unrelated_texts_form_no_group_unless_each_is_often_repeated(texts):
    vectors = blobs(texts, 1)
    assert discover(vectors, np.ones(texts, int), Limits()) == []
    assert len(discover(vectors, np.full(texts, 5), Limits())) == texts


@pytest.mark.parametrize("kinship", [0, 0.45])
def test_strays_that_are_alike_form_one_group(monkeypatch, kinship):
    vectors = blobs(2, 62, spread=0.2)[:64]
    vectors[62:] += kinship * vectors[0]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    monkeypatch.setattr("verdict.domain.clusters.fitting._best_cut", lambda *_: np.zeros(64, int))
    assert len(discover(vectors, np.full(64, 5), Limits())) == 2


def test_texts_with_one_vector_are_one_group():
    assert len(discover(blobs(1, 20, spread=0), np.ones(20, int), Limits())) == 1


def test_the_cluster_limit_holds():
    assert len(discover(blobs(30, 1), np.full(30, 5), Limits(max_clusters=10))) == 10


def test_names_are_the_words_that_set_a_cluster_apart():
    refunds = [
        "I want a refund for my order, Zelda",
        "Can't I get refunds? I'm <EMAIL>",
        "Refund the order <EMAIL>",
    ]
    cards = ["My card hasn't arrived", "Has the new card arrived?", "When will the card I ordered come?"]
    assert default_names([refunds, cards, ["???"]]) == ["refund order", "card arrived", "unnamed"]
    assert unused("card", ["card", "card (2)"]) == "card (3)"


@pytest.mark.parametrize(
    ("baseline", "current", "hours", "days"),
    [(30, 30, 400, 0), (0, 20, 12, 1.5), (300, 20, 400, 0.25), (70, 10, 400, None), (0, 0, 400, None)],
)
def test_time_to_readiness(baseline, current, hours, days):
    traffic = Traffic(baseline_units=baseline, current_units=current, first_seen=START)
    assert traffic.days_to_ready(START + timedelta(hours=hours)) == days


@pytest.mark.parametrize(("assigned", "keyless", "share"), [(6, 2, 0.75), (6, 0, 1), (0, 0, None)])
def test_calls_of_other_workloads_do_not_lower_the_share_assigned(assigned, keyless, share):
    reasons = {Reason.INVALID_WORKLOAD: 40, Reason.MISSING_INTENT_KEY: keyless}
    counted = [ReasonCount("ineligible", reason, traces, "") for reason, traces in reasons.items()]
    assert ClusterCoverage(VersionCounts(assigned, 0, 40 + keyless), 0, counted).assigned_share == share
