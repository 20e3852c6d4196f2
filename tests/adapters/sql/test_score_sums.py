"""The stored sums of scores give the answers that the rows do, whatever is written or deleted."""

from datetime import timedelta
from random import Random

import pytest

from tests.support.records import START, TENANT, trace
from tests.support.runs import event, run, turn
from verdict.adapters.sql.monitors import unpack
from verdict.adapters.sql.scores import sums
from verdict.adapters.sql.traces import repository
from verdict.app.drift.scores import ScoreMetrics
from verdict.app.drift.sources import Sources
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.drift.rollups import ALL_TIME, TOTAL, N
from verdict.domain.drift.score_rollups import ScoreRollups
from verdict.domain.scores.model import IMPORTED_FINGERPRINT, imported_judgment
from verdict.domain.scores.score import Score
from verdict.domain.traces.filters import parse_filter
from verdict.domain.traces.model import AGENT_RUN_TAG
from verdict.domain.values import Verdict

CALLS = 90
SINCE = f"started_at>={(START + timedelta(minutes=200)).isoformat()}"


def at(n):
    return START + timedelta(minutes=7 * n)


def call(n, plan):
    return trace(n, started_at=at(n), session_id=f"s{n // 3}", request_id=f"q{n // 2}", tags={"plan": plan})


def scores(random, n):
    good = random.random() < 0.6
    given = at(n) + timedelta(minutes=random.uniform(0, 300 if good else 20))
    return [
        Score("helpful", good, f"t{n}", created_at=given),
        Score("rating", random.randint(1, 5), session_id=f"s{n // 3}", source=random.choice("ab")),
        Score("topic", random.choice(["tax", "bill", "other"]), request_id=f"q{n // 2}", comment=f"note{n}x"),
        imported_judgment(f"t{n}", {"correct": random.choice(list(Verdict))}, given),
    ]


@pytest.fixture(autouse=True)
def short_spans(monkeypatch):
    monkeypatch.setattr(sums, "_KEPT_SCORES", 20)
    monkeypatch.setattr(repository, "MANY", 0)


async def watched(store, where=""):
    sources = Sources(store.aggregate_repository, store.score_repository, store.cluster_repository, None)
    settings = MonitorSettings(
        where=where, evaluator_fingerprint=IMPORTED_FINGERPRINT, evaluator_dimensions=("correct",)
    )
    return (await sources.rollups(TENANT, settings, ALL_TIME))[0]


def cells(found):
    return {
        (name, int(slot), found.values("tags.plan")[code]): found.of(name)[:, cell].round(4).tolist()
        for name in found.sums
        if name.startswith(("score.", "judge."))
        for cell, (slot, code) in enumerate(zip(found.slots, found.codes, strict=True))
        if found.sums[name][N, cell]
    }


async def answers(store, where):
    listed = await store.scores.summaries(TENANT, where)
    groups = await store.aggregate_repository.scores_by(TENANT, parse_filter(where), ["tags.plan"], tuple)
    metrics = ScoreMetrics(store.aggregate_repository, store.score_repository)
    rates = await metrics.rates(TENANT, await metrics.watched(TENANT), parse_filter(where))
    return (
        cells(await watched(store, where)),
        [(each.key, each.count, each.text) for each in listed],
        {
            (*key, name): (each.count, each.mean, set(each.categories))
            for key, own in groups.items()
            for name, each in own.items()
        },
        {each.metric.name: sorted(zip(each.rows, each.hits, strict=True)) for each in rates},
    )


async def stored(store):
    async with store.database.read() as tx:
        return [row[0] for row in await tx.fetch("SELECT sums FROM score_sums WHERE sums IS NOT NULL")]


async def test_sums_equal_the_rows_after_every_kind_of_change(store, monkeypatch):
    random = Random(19)
    await store.ingest.store([call(n, random.choice("ab")) for n in range(CALLS)], TENANT)
    await store.ingest.store([each for n in range(0, CALLS, 2) for each in scores(random, n)], TENANT)
    await store.ingest.store([call(1, "a"), *scores(random, 1)], "other")

    def some():
        return random.sample(range(20, CALLS - 20), 3)

    changes = [
        lambda: store.ingest.store([each for n in some() for each in scores(random, n)[:3]], TENANT),
        lambda: store.ingest.store([scores(random, n)[3] for n in some()], TENANT),
        lambda: store.ingest.store([call(n, "c") for n in some()], TENANT),
        lambda: store.ingest.store([trace(500, started_at=at(3), session_id="s20")], TENANT),
        lambda: store.retention.delete(TENANT, "trace_id=t40"),
        lambda: store.retention.delete(TENANT, "note50x"),
        lambda: store.scores.define(TENANT, "rating", lower_is_better=True),
        lambda: store.retention.prune(TENANT, at(15)),
    ]
    filters, before = ("", f"tags.plan=a {SINCE}"), None
    for change in (lambda: store.scores.define(TENANT, "helpful"), *changes):
        await change()
        kept = [await answers(store, where) for where in filters]
        with monkeypatch.context() as patched:
            patched.setattr(sums, "_OF_THE_CALL", ())
            assert kept == [await answers(store, where) for where in filters]
        assert kept != before
        before = kept
        for query in ("score.helpful=false", f"score.rating<4 {SINCE}", "score.topic=tax tags.plan=a"):
            rows = (await store.explore.page(TENANT, query, 100)).items
            assert await store.explore.count(TENANT, query) == len(rows) > 0
    assert len(await stored(store)) > 10


@pytest.fixture
async def rated(store):
    records = [
        each
        for n in range(CALLS)
        for each in (call(n, "a"), Score("helpful", True, f"t{n}", created_at=at(n)))
    ]
    await store.ingest.store(records, TENANT)
    return store


async def test_a_second_look_reads_only_the_scores_after_the_last_whole_span(rated, monkeypatch):
    await watched(rated)
    read, counts = rated.aggregate_repository.score_values, []

    async def counting(*args):
        counts.append(len((values := await read(*args)).rows))
        return values

    monkeypatch.setattr(rated.aggregate_repository, "score_values", counting)
    assert (await watched(rated)).of("score.helpful")[N].sum() == CALLS
    assert sum(counts) < 20


async def test_a_score_that_comes_while_its_span_is_read_is_not_lost(rated, monkeypatch):
    fill = sums._fill

    async def write_first(*args):
        await rated.ingest.store([Score("helpful", False, "t0", created_at=at(1))], TENANT)
        await fill(*args)

    with monkeypatch.context() as patched:
        patched.setattr(sums, "_fill", write_first)
        await rated.scores.summaries(TENANT)
    assert (await rated.scores.summaries(TENANT))[0].mean == (CALLS - 1) / CALLS


async def test_a_session_without_calls_follows_its_run_s_first_call(rated):
    async def plans():
        return {
            plan
            for each in await stored(rated)
            for plan in unpack(each, ScoreRollups).sums.values("tags.plan")
        }

    def first(plan):
        return trace(900, started_at=at(40), tags={AGENT_RUN_TAG: "r1", "plan": plan})

    of_run = run(turn(event("tool_call", tool_name="a")), started_at=at(2), session_id="alone")
    await rated.ingest.store([first("secret"), of_run, Score("helpful", True, session_id="alone")], TENANT)
    await watched(rated)
    assert "secret" in await plans()
    await rated.ingest.store([first("a")], TENANT)
    assert await plans() == {"a"}


async def test_a_call_with_two_scored_targets_is_counted_once(rated):
    await rated.ingest.store([Score("helpful", True, session_id="s20")], TENANT)
    assert await rated.explore.count(TENANT, "score.helpful=true") == CALLS


async def test_sums_follow_a_prompt_version_that_is_found_later(rated):
    def prompted(n):
        prompt = f"You help with tax.\nBe brief and kind.\nCite the law.\nThe customer is number {n * 7919}."
        return trace(n, started_at=at(n), raw_messages=[{"role": "system", "content": prompt}])

    await rated.ingest.store([prompted(0)], TENANT)
    (first,) = set((await watched(rated)).values("prompt_version")) - {None}
    assert (await rated.scores.summaries(TENANT, f"prompt_version={first}"))[0].count == 1
    await rated.ingest.store(map(prompted, range(200, 230)), TENANT)
    assert (await rated.scores.summaries(TENANT, f"prompt_version={first}"))[0].count == 0


async def test_complaints_that_come_sooner_are_held_back_in_the_sums_too(store):
    random, size = Random(2), 1200
    records = [trace(n, started_at=at(n)) for n in range(size)]
    for n in range(size):
        helpful = random.random() < 0.7
        given = at(n) + timedelta(hours=random.uniform(0, 72 if helpful else 1))
        records += [Score("helpful", helpful, f"t{n}", created_at=given)] * (given <= at(size))
    await store.ingest.store(records, TENANT)
    found = await watched(store)
    newest = found.between(found.slots[-1] - 36 * 6, ALL_TIME.stop).of("score.helpful")
    (as_given,) = await store.scores.summaries(TENANT, f"started_at>={at(size - 308).isoformat()}")
    assert as_given.mean < 0.45 < 0.6 < newest[TOTAL].sum() / newest[N].sum() < 0.8
