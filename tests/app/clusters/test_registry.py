import asyncio
from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.support.clusters import CUTOFF, activate, fit, fit_and_activate, keyed
from tests.support.records import START, TENANT, trace
from verdict.adapters.sql.traces.rows import select_traces
from verdict.adapters.sql.traces.writes import remove_traces
from verdict.app.clusters.queries import Slice
from verdict.domain.clusters.model import ClusterError, VersionCounts
from verdict.domain.traces.filters import Filter, pinned_cluster_field
from verdict.domain.traces.model import WORKLOAD_TAG
from verdict.entrypoints.services import open_store


@pytest.fixture
async def clusters(store, ingest):
    """Two billing traces, one about shipping, and one with no key but a cluster of its own."""
    traces = [
        keyed(0, "billing"),
        keyed(1, "billing"),
        keyed(2, "shipping", cluster_id="own"),
        trace(3, cluster_id="own"),
    ]
    await ingest.store(traces)
    return store.clusters


async def found(store, query):
    return sorted(row.trace.trace_id for row in (await store.explore.page(TENANT, query)).items)


async def refusal(attempt):
    with pytest.raises(ClusterError) as raised:
        await attempt
    return raised.value.code


async def delete(store, trace_id):
    async with store.database.write(TENANT) as tx:
        await remove_traces(tx, TENANT, await select_traces(tx, "t.trace_id = ?", trace_id))


async def test_cluster_id_follows_the_active_version_and_no_preview(store, clusters):
    version_id = (await fit(store)).version_id
    assert await found(store, "cluster_id=own") == ["t2", "t3"]
    await activate(store, version_id)
    assert await found(store, "cluster_id=own") == []
    assert await found(store, "cluster=billing|shipping") == ["t0", "t1", "t2"]
    assert await found(store, "cluster!=billing") == ["t2", "t3"]
    assert await found(store, "cluster=null") == ["t3"]
    unkeyed, shipping, *_ = (row.trace for row in (await store.explore.page(TENANT)).items)
    assert (unkeyed.cluster_id, unkeyed.registry_label.reason) == (None, "missing_intent_key")
    assert shipping.cluster_name == "shipping"
    assert await found(store, f"cluster_id={shipping.cluster_id}") == ["t2"]


async def test_storing_a_trace_that_was_read_keeps_its_own_cluster(store, ingest, clusters):
    await fit_and_activate(store)
    explore = store.explore
    read = await explore.traces(TENANT, ["t2", "t3"])
    await ingest.store([replace(read[0], latency_ms=1.0), replace(read[1], cluster_id="edited")])
    again = await explore.traces(TENANT, ["t2", "t3"])
    assert [each.registry_label.own_cluster_id for each in again] == ["own", "edited"]
    assert [each.cluster_name for each in again] == ["shipping", None]


async def test_new_traces_are_projected_in_resumable_steps_without_refitting(store, ingest, clusters):
    version_id = await fit_and_activate(store)
    await ingest.store(
        [keyed(4, "billing"), keyed(5, "new"), keyed(6, "billing", tags={WORKLOAD_TAG: "judge"})]
    )
    steps = [await store.projection.run(TENANT, version_id, limit=2) for _ in range(3)]
    assert [(each.assigned, each.pending) for each in steps] == [(2, True), (1, False), (0, False)]
    newest = await clusters.queries.memberships(TENANT, None, Slice(3))
    assert [(each.status, each.reason) for each in newest] == [
        ("ineligible", "invalid_workload"),
        ("outlier", "explicit_key_not_in_version"),
        ("assigned", None),
    ]
    assert newest[2].explanation == "Its intent key is billing."


async def test_a_trace_beyond_the_cutoff_waits_for_the_next_run(store, ingest, clusters):
    version_id = await fit_and_activate(store)
    await ingest.store([keyed(90, "billing"), keyed(5, "billing")])
    await store.projection.run(TENANT, None, through=START + timedelta(minutes=5))
    assert await store.cluster_repository.unassigned_count(TENANT, version_id) == 1
    await store.projection.run(TENANT, None)
    assert await found(store, "cluster=billing") == ["t0", "t1", "t5", "t90"]


async def test_workers_that_project_together_assign_each_trace_once(store, ingest, clusters):
    await fit_and_activate(store)
    await ingest.store([keyed(number, "billing") for number in range(10, 60)])
    done = await asyncio.gather(*(store.projection.run(TENANT, None) for _ in range(3)))
    assert sum(each.assigned for each in done) == 50


async def test_a_trace_whose_key_changes_is_projected_again(store, ingest, clusters):
    await fit_and_activate(store)
    await ingest.store([keyed(0, "shipping"), keyed(1, "billing", response_redacted="Longer now")])
    assert (await store.projection.run(TENANT, None)).assigned == 1
    assert await found(store, "cluster=shipping") == ["t0", "t2"]


async def test_of_racing_activations_exactly_one_wins(store, storage_url, clusters):
    versions = [(await fit(store)).version_id for _ in range(4)]
    rivals = [open_store(storage_url) for _ in versions]
    await asyncio.gather(*(each.open() for each in rivals))
    attempts = (
        rival.clusters.lifecycle.switch(TENANT, "ops", "activate", version_id, 0)
        for rival, version_id in zip(rivals, versions, strict=True)
    )
    outcomes = await asyncio.gather(*attempts, return_exceptions=True)
    await asyncio.gather(*(each.close() for each in rivals))
    (winner,) = (each for each in outcomes if not isinstance(each, Exception))
    assert [each.code for each in outcomes if each is not winner] == ["generation_conflict"] * 3
    overview = await clusters.queries.overview(TENANT)
    assert (overview.generation, overview.active_version_id) == (1, winner.version_id)


async def test_refit_keeps_names_and_rollback_restores_while_a_pinned_version_holds(store, ingest, clusters):
    first = await fit_and_activate(store)
    await clusters.lifecycle.rename(TENANT, "ann", "billing", "Billing & 'refunds'")
    await ingest.store([keyed(4, "returns")])
    second = await clusters.fitting.refit(TENANT, "bo", CUTOFF)
    stale = await clusters.fitting.refit(TENANT, "bo", CUTOFF)
    assert (second.parent_version_id, second.cluster_count, second.kept_count) == (first, 3, 2)
    await activate(store, second.version_id)
    assert await found(store, "cluster=\"Billing & 'refunds'\"|returns") == ["t0", "t1", "t4"]
    pinned = await store.aggregate_repository.trace_metrics(
        TENANT, Filter(), [field := pinned_cluster_field(first)]
    )
    assert sorted(len(rows) for value, rows in pinned.labels[field].positions() if value) == [1, 2]

    assert await refusal(activate(store, stale.version_id)) == "parent_conflict"
    assert (
        await refusal(activate(store, stale.version_id, switch="rollback")) == "rollback_target_not_activated"
    )
    assert (await activate(store, first, switch="rollback")).generation == 3
    assert await found(store, "cluster=returns") == []
    events = await clusters.queries.events(TENANT, Slice())
    assert [f"{each.action} {each.actor}" for each in reversed(events)] == [
        *("fit ops", "activate ops", "rename ann", "refit bo", "refit bo"),
        *("activate ops", "assign ops", "rollback ops"),
    ]


async def test_deleting_fitted_traces_blocks_no_version(store, clusters):
    first = await fit_and_activate(store)
    await fit_and_activate(store)
    third = (await fit(store)).version_id
    await delete(store, "t0")
    await delete(store, "t2")
    assert (await activate(store, first, switch="rollback")).generation == 3
    assert (await activate(store, third)).generation == 4
    assert await found(store, "cluster=billing") == ["t1"]


async def test_a_version_whose_fitted_trace_changed_cannot_be_activated(store, ingest, clusters):
    version_id = (await fit(store)).version_id
    await ingest.store([keyed(0, "shipping")])
    assert await refusal(activate(store, version_id)) == "coverage_changed"


async def test_versions_and_names_belong_to_one_tenant(store, ingest, clusters):
    version_id = await fit_and_activate(store)
    await ingest.store([keyed(0, "billing", tenant_id="other", cluster_id="theirs")])
    assert await refusal(activate(store, version_id, "other")) == "unknown_version"
    assert await refusal(clusters.lifecycle.rename("other", "ops", "billing", "Mine")) == "invalid_request"
    assert (await store.explore.traces("other", ["t0"]))[0].cluster_id == "theirs"
    assert await store.explore.count("other", "cluster=theirs") == 1


async def test_a_name_is_unique_printable_and_redacted(store, clusters):
    await fit(store)
    for name in ("shipping", " ", "two\nlines", "x" * 129):
        assert await refusal(clusters.lifecycle.rename(TENANT, "ops", "billing", name)) == "invalid_request"
    renamed = await clusters.lifecycle.rename(TENANT, "ops", "billing", "For ann.lee@gmail.com")
    assert renamed.display_name == "For <EMAIL>"


async def test_the_window_and_the_workload_select_what_is_fitted(store, ingest, clusters):
    assert (await fit(store, target_workload="agent")).candidate_count == 4
    labelled = {"tags": {WORKLOAD_TAG: "agent"}}
    times = [CUTOFF - timedelta(91), CUTOFF - timedelta(89), CUTOFF + timedelta(seconds=1)]
    await ingest.store([keyed(10 + n, f"k{n}", started_at=at, **labelled) for n, at in enumerate(times)])
    assert (await fit(store, target_workload="agent")).fit_counts == VersionCounts(assigned=1)
    empty = await fit(store, target_workload="batch")
    assert [each.code for each in empty.warnings] == ["empty_window"]
    assert await refusal(activate(store, empty.version_id)) == "validation_failed"


async def test_a_large_window_is_sampled_without_losing_a_rare_key(store, ingest, monkeypatch):
    monkeypatch.setattr("verdict.app.clusters.fitting.MAX_FIT_TRACES", 10)
    await ingest.store([keyed(number, "common" if number > 2 else f"rare{number}") for number in range(100)])
    fitted = await fit(store)
    assert (fitted.window_count, fitted.candidate_count, fitted.cluster_count) == (100, 10, 4)
    await activate(store, fitted.version_id)
    assert await store.explore.count(TENANT, "cluster=common") == 97
    assert await refusal(fit(store, sampling=False)) == "fit_candidate_limit"


async def test_too_many_keys_are_refused(store, ingest):
    await ingest.store([keyed(number, f"key{number}") for number in range(201)])
    assert await refusal(fit(store)) == "explicit_cluster_limit"


async def test_the_report_counts_conversations_models_and_coverage(store, ingest, clusters):
    await fit_and_activate(store)
    talk = [
        keyed(4 + n, "billing", session_id=each, request_model="mini")
        for n, each in enumerate(["a", "a", "b", ""])
    ]
    await ingest.store([*talk, keyed(9, "billing")])
    await store.projection.run(TENANT, None, limit=4)
    report = await clusters.queries.report(TENANT, None)
    billing = report.clusters[0]
    assert (billing.traffic.traces, billing.traffic.conversations, billing.traffic.units) == (6, 2, 5)
    assert [(each.model, each.traces) for each in billing.models] == [("mini", 4), ("gpt-4o", 2)]
    assert [each.prompt for each in billing.examples] == ["Question 4", "Question 5", "Question 6"]
    assert (report.coverage.counts, report.coverage.pending) == (VersionCounts(7, 0, 1), 1)
    assert [(each.reason, each.traces) for each in report.coverage.reasons] == [("missing_intent_key", 1)]
    assert [each.code for each in report.warnings] == ["fragmented", "dominant_cluster"]
    assert (report.version.state, report.validation.passed) == ("active", True)


async def test_all_clusters_are_listed_and_the_busiest_twenty_detailed(store, ingest):
    await ingest.store([keyed(number, f"key{number % 25}") for number in range(45)])
    report = await store.clusters.queries.report(TENANT, (await fit(store)).version_id)
    assert [(each.traffic.traces, bool(each.examples)) for each in report.clusters] == [(2, True)] * 20 + [
        (1, False)
    ] * 5


async def test_vectors_are_computed_once_and_go_with_their_message(store, ingest, monkeypatch):
    async def cached():
        async with store.database.read() as tx:
            return len(await tx.fetch("SELECT 1 FROM message_embeddings"))

    await ingest.store(
        [trace(number, prompt_redacted=text) for number, text in enumerate(["same", "same", "other"])]
    )
    await fit(store, "semantic")
    monkeypatch.delattr("verdict.adapters.embeddings.HashingEmbedder.embed")
    assert (await fit(store, "semantic")).reasons == {"semantic_fit_too_small": 3}
    remaining = []
    for trace_id in ("t0", "t1", "t2"):
        await delete(store, trace_id)
        remaining.append(await cached())
    assert remaining == [2, 1, 0]
