import asyncio
import threading
from collections import Counter
from datetime import timedelta
from functools import partial

import msgspec
import pytest

from tests.support.clusters import fit_and_activate, keyed
from tests.support.judges import RUBRIC, Scripted, StatusError, pipeline, reply
from tests.support.providers import Answer, ProviderServer
from tests.support.records import TENANT, trace
from verdict.domain.errors import InputError
from verdict.domain.scores.calibration import SentinelExample
from verdict.domain.scores.planning import (
    LEASE,
    JudgeRun,
    JudgeSettings,
    PipelineConfig,
    SentinelSettings,
    in_uniform_sample,
)
from verdict.domain.traces.model import WORKLOAD_TAG
from verdict.domain.values import sample_position, utc_now
from verdict.entrypoints.services import open_store
from verdict_eval.providers import OpenAIAdapter


async def run(store, provider, **options):
    return (await pipeline(store, provider, **options).run(TENANT)).run


def failing_with(status, when=lambda response: True):
    def before(response):
        if when(response):
            raise StatusError(status)

    return Scripted(before)


def test_the_sample_is_uniform_and_fixed():
    assert 1900 < sum(in_uniform_sample(f"t{n}", 0.1) for n in range(20_000)) < 2100
    assert sample_position("t0") == pytest.approx(0.34601795)


def test_a_configuration_survives_being_saved():
    config = PipelineConfig(JudgeSettings("openai", ("m",), RUBRIC), sentinel=SentinelSettings("set.jsonl"))
    assert msgspec.json.decode(msgspec.json.encode(config), type=PipelineConfig) == config


async def test_only_this_tenants_judgeable_traffic_is_judged_and_only_once(store, ingest):
    others = [
        trace(90, error="boom"),
        trace(91, response_redacted=None),
        trace(92, tags={WORKLOAD_TAG: "judge"}),
        trace(93, tenant_id="other"),
    ]
    await ingest.store([*map(trace, range(30)), *others])
    judge = Scripted()
    preview = await pipeline(store, judge).preview(TENANT)
    assert (preview.planned, preview.estimate.calls, judge.seen) == (30, 30, [])
    assert 0 < preview.estimate.cost_usd < preview.estimate.most_usd

    first = await run(store, judge, limits={"limit": 20}, capture_judge_telemetry=True)
    assert (first.status, first.judged, first.input_tokens) == ("completed", 20, 10_000)
    assert first.cost_usd == pytest.approx(0.02)
    assert [(await run(store, judge)).judged for _ in range(2)] == [10, 0]
    assert sorted(judge.seen) == sorted(f"Answer {n}" for n in range(30))
    ((judgment,),) = await store.explore.judgments(TENANT, ["t0"])
    assert (judgment.output_tokens, judgment.cost_usd) == (500, 0.001)
    assert await store.explore.count(TENANT, "workload=judge cost_usd>0") == 20
    assert (await run(store, judge, model="another")).judged == 30


async def test_top_ups_count_only_in_their_cluster_until_the_sample_reaches_them(store, ingest):
    await ingest.store([keyed(n, "big") for n in range(200)])
    await ingest.store([keyed(n, "small", response_redacted=f"bad {n}") for n in range(200, 215)])
    await fit_and_activate(store)
    judge, results = Scripted(), store.judge_results
    big, small = (sum(in_uniform_sample(f"t{n}", 0.2) for n in ids) for ids in (range(200), range(200, 215)))

    topped = await run(store, judge, sampling={"sample_rate": 0.2, "target_per_cluster": 12})
    (rates,) = await results.pass_rates(TENANT, by_cluster=True)
    assert (topped.judged, topped.top_ups) == (big + 12, 12 - small)
    assert (rates.dimensions[0].passed, rates.dimensions[0].failed) == (big, small)
    by_cluster = {each.name: each.dimensions[0].passed + each.dimensions[0].failed for each in rates.clusters}
    assert by_cluster == {"big": big, "small": 12}

    await run(store, judge)
    (overall,) = (await results.pass_rates(TENANT))[0].dimensions
    assert (overall.passed, overall.failed, overall.missing, len(judge.seen)) == (200, 15, 0, 215)
    await run(store, judge, sampling={"sample_rate": 0.2, "strategy": "uniform"})
    assert (await results.pass_rates(TENANT))[0].dimensions == rates.dimensions


async def test_what_a_monitor_waits_for_goes_first(store, ingest, monkeypatch):
    async def awaited(self, tenant_id, fingerprint):
        return ["t7", "t8", "gone"]

    monkeypatch.setattr(type(store.monitors.runner), "awaited_trace_ids", awaited)
    await ingest.store(map(trace, range(50)))
    judge = Scripted()
    await run(store, judge, limits={"limit": 2})
    assert sorted(judge.seen) == ["Answer 7", "Answer 8"]


async def test_the_budget_is_never_passed_and_the_next_run_goes_on(store, ingest):
    await ingest.store(map(trace, range(40)))
    judge = Scripted()
    stopped = await run(store, judge, limits={"max_cost": 0.02})
    assert stopped.status == "budget_reached"
    assert 0.015 < stopped.cost_usd <= 0.02
    (rate,) = (await store.judge_results.pass_rates(TENANT))[0].dimensions
    assert (rate.missing, rate.coverage) == (40 - stopped.judged, stopped.judged / 40)
    await run(store, judge)
    assert len(judge.seen) == 40
    with pytest.raises(InputError, match="no known price"):
        await run(store, judge, model="unpriced", limits={"max_cost": 1})
    assert len(judge.seen) == 40


async def test_calls_overlap(store, ingest):
    await ingest.store(map(trace, range(8)))
    together = threading.Barrier(8, timeout=20)
    assert (await run(store, Scripted(lambda response: together.wait()))).judged == 8


async def test_a_cancelled_run_keeps_what_it_paid_for(store, ingest):
    await ingest.store(map(trace, range(20)))
    calling, release = threading.Event(), threading.Event()
    judge = Scripted(lambda response: (calling.set(), release.wait(20)))
    task = asyncio.create_task(run(store, judge, limits={"concurrency": 4}))
    await asyncio.to_thread(calling.wait, 20)
    task.cancel()
    release.set()
    await asyncio.wait([task])
    (cancelled,) = await store.judge_results.runs(TENANT)
    assert (cancelled.status, cancelled.judged) == ("interrupted", len(judge.seen))
    await run(store, judge)
    assert len(judge.seen) == 20


async def test_workers_never_judge_the_same_trace(store, storage_url, ingest):
    await ingest.store(map(trace, range(120)))
    all_began = threading.Event()

    def before(response):
        # A run that began after another's failure would rightly try that trace again.
        if all(each.seen for each in judges):
            all_began.set()
        all_began.wait(60)
        if "7" in response:
            raise StatusError(503)

    judges, stores = [Scripted(before) for _ in range(3)], [open_store(storage_url) for _ in range(3)]
    runs = await asyncio.gather(*map(partial(run, limits={"concurrency": 4}), stores, judges))
    await asyncio.gather(*(each.close() for each in stores))
    assert Counter(seen for each in judges for seen in each.seen) == {f"Answer {n}": 1 for n in range(120)}
    assert sum(each.judged + each.errors for each in runs) == 120
    assert all(each.judged + each.errors for each in runs)


async def test_a_dead_workers_traces_are_taken_over(store, ingest):
    await ingest.store(map(trace, range(5)))
    judge, runs = Scripted(), store.score_repository
    fingerprint = (await pipeline(store, judge).preview(TENANT)).evaluator.fingerprint
    dying = JudgeRun(evaluator_fingerprint=fingerprint, sample_rate=1.0)
    await runs.save_run(TENANT, dying)
    await runs.adopt_sample_rate(TENANT, dying)
    assert await runs.claim(TENANT, dying, ["t1"], utc_now()) == (["t1"], [])
    with pytest.raises(InputError, match="sample rate of 1"):
        await run(store, judge, sampling={"sample_rate": 0.5})
    dying.updated_at = utc_now() - LEASE + timedelta(seconds=0.4)
    await runs.save_run(TENANT, dying)
    assert (await run(store, judge)).judged == 5


@pytest.mark.parametrize(("status", "most_calls"), [(401, 4), (503, 24)])
async def test_a_judge_that_always_fails_stops_the_run(store, ingest, status, most_calls):
    await ingest.store(map(trace, range(60)))
    judge = failing_with(status)
    failed = await run(store, judge, limits={"concurrency": 4})
    assert (failed.status, failed.cost_usd) == ("failed", None)
    assert f"status {status}" in failed.reason
    assert len(judge.seen) <= most_calls
    assert (await run(store, Scripted())).judged == 60


async def test_outages_are_always_retried_but_rejections_only_three_times(store, ingest):
    await ingest.store(map(trace, range(3)))
    for status in (503, 503, 503, 503, 400, 400):
        assert (await run(store, failing_with(status, lambda response: "1" in response))).errors == 1
    (rate,) = (await store.judge_results.pass_rates(TENANT))[0].dimensions
    assert (rate.rate, rate.errors, rate.missing) == (1, 1, 0)
    assert (await pipeline(store, Scripted()).preview(TENANT)).uniform_sample.given_up == 1
    assert (await run(store, Scripted())).judged == 0
    assert (await run(store, Scripted(), retry_rejected=True)).judged == 1


async def test_an_unhealthy_judge_judges_nothing(store, ingest):
    await ingest.store(map(trace, range(3)))
    examples = [SentinelExample(str(n), "q", f"example {n}", {"correct": "pass"}) for n in range(40)]
    options = {"examples": examples, "sentinel": SentinelSettings("")}
    stopped = await run(store, failing_with(500, lambda response: response == "example 3"), **options)
    assert (stopped.status, stopped.judged, stopped.calls) == ("unhealthy", 0, 40)
    assert (await run(store, Scripted(), **options)).judged == 3
    results = store.judge_results
    assert [each.status for each in await results.health(TENANT)] == ["healthy", "degraded"]
    assert await results.health("other") == []


@pytest.mark.parametrize(
    ("traces", "message", "given_up"),
    [
        (2, "Your credit balance is too low", 0),
        (10, "Words never seen before", 0),
        (10, "The prompt is too long", 10),
    ],
)
async def test_traces_are_not_given_up_for_a_fault_that_is_not_theirs(
    store, ingest, traces, message, given_up
):
    await ingest.store(map(trace, range(traces)))
    with ProviderServer(Answer(status=400, body={"error": {"message": message}})) as server:
        provider = OpenAIAdapter(base_url=server.url)
        for _ in range(3):
            failed = await run(store, provider)
            assert (failed.status, message in failed.reason) == ("failed", True)
        server.default = Answer(text=reply(correct="PASS"))
        assert (await run(store, provider)).judged == traces - given_up


async def test_rejections_count_once_the_judge_has_answered_something(store, ingest):
    await ingest.store(map(trace, range(10, 20)))
    for n in range(3):
        await ingest.store([trace(n + 2)])
        assert (await run(store, failing_with(400, lambda response: "1" in response))).errors == 10
    assert (await pipeline(store, Scripted()).preview(TENANT)).uniform_sample.given_up == 10


@pytest.mark.parametrize(
    "answer", [Answer(then="stall"), Answer(body={"error": {"code": 502, "message": "Broke off"}})]
)
async def test_requests_that_may_have_been_billed_count_against_the_budget(
    store, ingest, answer, monkeypatch
):
    monkeypatch.setattr("verdict.adapters.judges.rate_limiter.wait", lambda seconds, limits: None)
    await ingest.store(map(trace, range(10)))
    most = (await pipeline(store, Scripted()).preview(TENANT)).estimate.most_usd / 10
    with ProviderServer(answer) as server:
        await run(store, OpenAIAdapter(base_url=server.url, timeout=0.2), limits={"max_cost": 3.5 * most})
        assert 1 <= len(server.requests) <= 3


async def test_a_cancelled_run_does_not_send_what_waits_for_the_rate_limit(store, ingest):
    await ingest.store(map(trace, range(5)))
    with ProviderServer(Answer(text=reply(correct="PASS"))) as server:
        judging = pipeline(store, OpenAIAdapter(base_url=server.url), limits={"requests_per_minute": 0.1})
        task = asyncio.create_task(judging.run(TENANT, lambda said: "judged" in said and task.cancel()))
        await asyncio.wait([task])
        (cancelled,) = await store.judge_results.runs(TENANT)
        assert (cancelled.status, cancelled.judged, cancelled.errors, len(server.requests)) == (
            "interrupted",
            1,
            0,
            1,
        )
