import math
from collections import Counter
from datetime import date, timedelta
from random import Random

import pytest
from msgspec.structs import replace

from tests.support.records import START, TENANT, bundle, trace
from verdict.adapters.sql.traces import repository as facet_sql
from verdict.app.reports import Reports
from verdict.domain.aggregates import Days, Release
from verdict.domain.errors import InputError
from verdict.domain.scores.model import Judgment, JudgmentStatus, imported_judgment
from verdict.domain.values import Verdict

NOW = START + timedelta(199)
OWN = ("judge", "paired_replay")


@pytest.fixture
def views(store):
    return Reports(
        store.aggregate_repository, store.run_repository, store.scores, store.cluster_repository, lambda: NOW
    )


def varied(random, number):
    pick = lambda *choices: random.choice(choices)  # noqa: E731
    tags = {
        "verdict.workload": pick("agent", "agent", "batch", None, *OWN),
        "release": pick("r1", "r2", None),
    }
    return trace(
        number,
        started_at=NOW - timedelta(random.uniform(0, pick(8, 40, 199))),
        service_name=pick("chat", 'say "hi"', "unknown-service", "", None),
        environment=pick("prod", "null", None),
        request_model=pick("small", "large", None),
        error=pick(None, None, None, "Timeout"),
        latency_ms=pick(None, random.lognormvariate(6, 1), random.lognormvariate(7, 1)),
        input_tokens=pick(None, 100, 3_000_000_000),
        cached_input_tokens=pick(None, 40),
        output_tokens=pick(None, 7),
        cost_usd=pick(None, random.random()),
        tags={name: value for name, value in tags.items() if value},
    )


@pytest.fixture
async def kept(store, ingest):
    """What is left after inserts, updates and deletes, beside another tenant's traces."""
    random = Random(1)
    traces = [varied(random, number) for number in range(300)]
    await ingest.store(traces, TENANT)
    await ingest.store([replace(each, tenant_id="other") for each in traces[:50]], "other")
    traces[:60] = [varied(random, number) for number in range(60)]
    await ingest.commit([replace(ingest.prepare(each, TENANT), replaces=True) for each in traces[:60]])
    await store.retention.prune(TENANT, NOW - timedelta(150))
    return [each for each in traces if each.started_at >= NOW - timedelta(150)]


def known(traces, field):
    return [getattr(each, field) for each in traces if getattr(each, field) is not None]


@pytest.mark.parametrize("days", [7, None])
async def test_totals_equal_a_recount(views, store, kept, days):
    within = [each for each in kept if not days or (NOW.date() - each.started_at.date()).days < days]
    calls = [each for each in within if each.workload not in OWN]
    report, overview = await views.report(TENANT, days), await views.overview(TENANT, days)

    latencies = sorted(known(calls, "latency_ms"))
    for view in report, overview:
        assert (view.total.calls, view.total.failed_calls) == (len(calls), len(known(calls, "error")))
        assert view.total.total_tokens == sum(known(calls, "input_tokens") + known(calls, "output_tokens"))
        assert view.total.cost_usd == pytest.approx(sum(known(calls, "cost_usd")))
        assert view.total.average_latency_ms == pytest.approx(sum(latencies) / len(latencies))
        assert view.latency.p95_ms == pytest.approx(latencies[math.ceil(0.95 * len(latencies)) - 1], rel=0.01)
    assert {each.day: each.usage.calls for each in report.daily} == Counter(
        c.started_at.date() for c in calls
    )
    assert report.excluded.calls == overview.judge.calls + overview.replay.calls == len(within) - len(calls)
    assert overview.agent.calls == sum(each.workload == "agent" for each in calls)
    assert overview.unclassified.calls == len(calls) - overview.agent.calls
    assert overview.stored_traces == len(kept)
    assert {row.application for row in report.services} == {"chat", 'say "hi"', "Unattributed"}

    # Each row's link finds exactly its calls, whether the totals or the traces answer.
    explore = store.explore
    links = [(f"{row.query} {report.period.query}", row.usage) for row in (*report.services, *report.models)]
    for query, usage in [*links, *((step.period.query, step.usage) for step in overview.steps)]:
        assert await explore.count(TENANT, query) == usage.calls, query
        assert len((await explore.page(TENANT, query, 1000)).items) == usage.calls, query
    assert sum(step.usage.calls for step in overview.steps) == len(calls)


async def test_unknown_is_not_zero(views, ingest):
    assert (await views.report(TENANT, None)).period is None
    await ingest.store([trace(latency_ms=None), bundle()], TENANT)
    report = await views.report(TENANT, None)
    assert report.period == Days(START.date(), START.date())
    assert [report.total.cost_usd, report.total.total_tokens, report.latency.p50_ms] == [None] * 3
    assert await views.fitting_days(TENANT) is None
    assert [(await views.overview(TENANT, days)).runs.runs for days in (90, None)] == [0, 1]
    with pytest.raises(InputError, match="7, 30, 90"):
        await views.report(TENANT, 8)


async def test_a_release_is_marked_only_when_it_first_appears(views, ingest):
    seen = [("old", 50), ("old", 2), ("new", 3), ("new", 1)]
    await ingest.store(
        [trace(n, started_at=NOW - timedelta(ago), tags={"release": r}) for n, (r, ago) in enumerate(seen)],
        TENANT,
    )
    assert (await views.overview(TENANT, 7)).releases == [Release("new", date(2027, 6, 15))]


@pytest.mark.parametrize("counted", [10_000, 0])
async def test_a_facets_count_is_what_its_query_finds(store, ingest, kept, monkeypatch, counted):
    monkeypatch.setattr(facet_sql, "COUNTED_MATCHES", counted)
    bare = trace(900, prompt_redacted=None, response_redacted=None, error="Timeout")
    judged = imported_judgment("t901", {"correct": Verdict.PASS}, NOW)
    failed = Judgment(
        trace_id="t902", status=JudgmentStatus.ERROR, evaluator_fingerprint="f", expected_dimensions=["a"]
    )
    await ingest.store([bare, trace(901), trace(902), judged, failed], TENANT)
    explore = store.explore
    for state in "content=metadata_only", "evaluation=judged", "evaluation=judge_error":
        assert await explore.count(TENANT, state) == 1

    for query in "", "model=small", "Question environment!=prod":
        choices = [choice for facet in await explore.facets(TENANT, query) for choice in facet.choices]
        assert {"chat", "r2", "provider error"} <= {choice.label for choice in choices}
        assert [(c.label, c.query) for c in choices if c.selected] == [("small", "")] * (
            query == "model=small"
        )
        with_count = [choice for choice in choices if choice.count is not None and not choice.selected]
        assert bool(with_count) == bool(counted or "Question" not in query)
        for choice in with_count:
            assert len((await explore.page(TENANT, choice.query, 1000)).items) == choice.count, choice
