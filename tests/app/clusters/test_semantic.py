"""With the real model."""

import csv
from collections import defaultdict

import pytest

from tests.support.clusters import CUTOFF, activate, fit, fit_and_activate, keyed
from tests.support.intents import WORDINGS, requests
from tests.support.models import minilm
from tests.support.records import TENANT, trace
from verdict.app.clusters.queries import Slice


@pytest.fixture(autouse=True)
def _model():
    minilm()


async def ask(ingest, texts, first=0):
    traces = [trace(number, prompt_redacted=text) for number, text in enumerate(texts, first)]
    await ingest.store(traces)
    return [each.trace_id for each in traces]


async def names_of(store, trace_ids):
    return [each.cluster_name for each in await store.explore.traces(TENANT, trace_ids)]


async def test_intents_are_found_named_projected_and_kept_by_a_refit(store, ingest):
    clusters = store.clusters
    known = ("weather", "recipe", "refund", "password")
    texts, intents = zip(*requests(25, known), strict=True)
    trace_ids = await ask(ingest, texts)
    await fit_and_activate(store, "semantic", lexical=False)
    names = defaultdict(set)
    for intent, name in zip(intents, await names_of(store, trace_ids), strict=True):
        names[intent] |= {name} - {None}
    assert [len(each) for each in names.values()] == [1] * 4
    (refund,), (password,) = names["refund"], names["password"]
    assert ("refund" in refund, "password" in password) == (True, True)
    await clusters.lifecycle.rename(TENANT, "ops", refund, "Refunds")

    later = await ask(ingest, ["Could you refund the toaster that I sent back?", "Wake me at dawn"], 200)
    await store.projection.run(TENANT, None)
    assert await names_of(store, later) == ["Refunds", None]
    outlier, member = await clusters.queries.memberships(TENANT, None, Slice(2))
    assert outlier.reason == "distance"
    assert f"{member.distance:.2f} from this cluster's centre" in member.explanation

    await ask(ingest, [text for text, _ in requests(25, (*known, "alarm"), seed=1)], 300)
    refitted = await clusters.fitting.refit(TENANT, "ops", CUTOFF)
    assert (refitted.cluster_count, refitted.kept_count) == (5, 4)
    await activate(store, refitted.version_id)
    kept, new = await names_of(store, later)
    assert (kept, "alarm" in new) == ("Refunds", True)


@pytest.mark.parametrize("storage_url", ["memory://"])
async def test_hybrid_prefers_the_key_and_falls_back_on_meaning(store, ingest):
    await ask(ingest, [text for text, _ in requests(15, list(WORDINGS)[:2])])
    await ingest.store(
        [keyed(99, "vip", prompt_redacted="Will it rain in Oslo?"), trace(98, prompt_redacted=None)]
    )
    fitted = await fit(store, "hybrid", lexical=False)
    report = await store.clusters.queries.report(TENANT, fitted.version_id)
    assert [each.kind for each in report.clusters] == ["semantic", "semantic", "explicit"]
    assert fitted.reasons["content_not_captured"] == 1
    assert "experimental" in [each.code for each in report.warnings]


@pytest.mark.parametrize("storage_url", ["memory://"])
async def test_clusters_agree_with_the_published_intents_of_banking77(store, ingest, shared):
    from sklearn.metrics import adjusted_mutual_info_score

    with (shared / "samples/banking77/test.csv").open(encoding="utf-8", newline="") as file:
        texts, intents = zip(*list(csv.reader(file))[1:], strict=True)
    trace_ids = await ask(ingest, texts)
    await fit_and_activate(store, "semantic", lexical=False)
    assert adjusted_mutual_info_score(intents, list(map(str, await names_of(store, trace_ids)))) >= 0.72
