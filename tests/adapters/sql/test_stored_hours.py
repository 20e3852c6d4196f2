"""Whatever is answered from stored hours is what the rows give."""

import random
from contextlib import contextmanager
from datetime import timedelta

import msgspec
import pytest

from tests.support.records import START, TENANT, trace
from verdict.adapters.sql.aggregates import hours, packed
from verdict.adapters.sql.monitors import unpack
from verdict.app.drift.compare import CompareRequest
from verdict.domain.aggregates import Latency
from verdict.domain.errors import StoreUnavailableError
from verdict.domain.traces.filters import Filter, parse_filter

TERMS = (
    *(
        "tags.plan=free",
        "tags.plan!=pro",
        'tags.plan=null|""',
        "tags.plan=gone",
        "tags.late=yes",
        "tags.none=null",
    ),
    *(
        "tags.request=r7",
        "tags.release=v0",
        "step=route",
        "step!=null",
        'step="order 8812"',
        "prompt_version=b",
    ),
    *(
        "model=gpt-4o-2024-08-06",
        "request_model=mini",
        "environment=null",
        "workload=judge",
        "latency_ms>300",
    ),
    *(
        "started_at>=2026-12-01T10:20:00Z",
        "started_at>2026-12-01T10:00:00Z",
        "started_at<2026-12-02T01:00:00Z",
    ),
    *("started_at<=2026-12-02T01:00:00Z", "started_at=2026-12-01"),
)
FIELDS = (
    "tags.plan",
    "tags.late",
    "tags.request",
    "step",
    "prompt_version",
    "model",
    "started_at",
    "truncated",
)


def calls(rng, numbers):
    """Out of order, with ties, calls on the hour, silent hours, and errors that rise for one plan."""
    for number in numbers:
        minutes = rng.choice((0, 1, 2, 5, 6, 15, 16, 17)) * 60 + rng.randrange(0, 60, 2)
        plan = rng.choice(("free", "free", "pro", "", None))
        tags = {"request": f"r{number}", "release": f"v{minutes // 400}", "plan": plan}
        tags |= {
            "late": "yes" if minutes > 900 else None,
            "verdict.workload": rng.choice([None] * 19 + ["judge"]),
        }
        failed = rng.random() < (0.8 if plan == "free" and minutes > 980 else 0.03)
        model = rng.choice(("gpt-4o", "mini"))
        yield trace(
            number,
            started_at=START + timedelta(minutes=minutes),
            tags={key: value for key, value in tags.items() if value is not None},
            session_id=rng.choice((None, f"s{rng.randrange(150)}")),
            request_model=model,
            response_model=None if failed else f"{model}-2024-08-06",
            error="boom" if failed else None,
            step=rng.choice(("route", "answer", "order 8812", None)),
            prompt_version=rng.choice(("a", "b", None)),
            environment=rng.choice(("prod", None)),
            latency_ms=rng.choice((None, 0.0, *(rng.lognormvariate(6, 1) for _ in range(8)))),
            input_tokens=rng.choice((None, 2**24 + 1, rng.randrange(900))),
            cached_input_tokens=rng.choice((None, 0, 400)),
            output_tokens=rng.choice((None, rng.randrange(300))),
            cost_usd=rng.choice((None, rng.random())),
        )


@pytest.fixture(autouse=True)
def small_stores_use_hours(monkeypatch):
    for name, value in (
        ("_FEWEST_CALLS", 0),
        ("_FEWEST_AN_HOUR", 0),
        ("_CALLS_SAVED_AT_ONCE", 150),
        ("_CALLS_A_MATCH", 1),
    ):
        monkeypatch.setattr(hours, name, value)


@contextmanager
def from_rows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hours, "_FEWEST_CALLS", 10**9)
        yield


def figures(sums):
    return msgspec.structs.astuple(sums)


async def pages(store, where):
    first = await store.trace_repository.page(TENANT, where, 12, None)
    second = await store.trace_repository.page(
        TENANT, where, 12, first.cursors[-1] if first.cursors else None
    )
    return first.cursors, second.cursors, second.has_more


async def check(store, query, by):
    aggregates, where = store.aggregate_repository, parse_filter(query)
    labels = [field for field in by if field not in ("started_at", "truncated")]

    async def exact():
        frames = [
            await aggregates.trace_metrics(TENANT, where, labels),
            *[each async for each in aggregates.trace_batches(TENANT, where, labels, 10**6, by_time=True)],
        ]
        return (
            [
                [each.tobytes() for each in (frame.rows, frame.started_at, frame.units)]
                + [str(each.tolist()) for each in frame.columns.values()]
                + [(each.values, each.codes.tolist()) for each in frame.labels.values()]
                for frame in frames
            ],
            await store.explore.count(TENANT, query),
            [await pages(store, where), await aggregates.dividing_fields(TENANT, where)],
            await store.explore.facets(TENANT, query),
        )

    async def summed():
        groups = {key: figures(sums) for key, sums in (await aggregates.usage(TENANT, where, by)).items()}
        groups["all"] = figures(await store.trace_repository.quick_usage(TENANT, where))
        return groups, figures(Latency.of(await aggregates.latencies_of(TENANT, where)))

    found, (groups, latency) = await exact(), await summed()
    with from_rows():
        assert found == await exact(), (query, by)
        expected, expected_latency = await summed()
    assert groups == {key: pytest.approx(each, rel=1e-12) for key, each in expected.items()}, (query, by)
    assert latency == expected_latency


async def stored(store):
    async with store.database.read() as tx:
        return await tx.fetch(
            "SELECT usage, calls FROM hourly_rollups WHERE COALESCE(usage, calls) IS NOT NULL"
        )


async def test_any_filter_and_grouping_through_writes_erasure_and_pruning(store, ingest):
    rng = random.Random(1)
    for change in (
        lambda: ingest.store(calls(rng, range(300))),
        lambda: ingest.store(calls(rng, range(297, 302))),
        lambda: store.retention.delete(TENANT, "session_id=s1|s2|s3"),
        lambda: store.retention.prune(TENANT, START + timedelta(minutes=90)),
        lambda: ingest.store([trace(400, started_at=START + timedelta(minutes=70))]),
    ):
        await change()
        for _ in range(3):
            await check(
                store, " ".join(rng.sample(TERMS, rng.randrange(3))), rng.sample(FIELDS, rng.randrange(1, 3))
            )
        await check(store, "tags.plan!=pro", ["step"])
    assert len(await stored(store)) == 6


async def test_each_term(store, ingest):
    await ingest.store(calls(random.Random(2), range(200)))
    for term in TERMS:
        await check(store, term, ["tags.plan", "started_at"])


async def test_a_comparison_and_its_explanation_are_those_of_the_rows(store, ingest):
    await ingest.store(calls(random.Random(3), range(700)))
    for request in (
        CompareRequest(group_by="tags.plan"),
        CompareRequest(reference="tags.release=v0", current="tags.release=v2"),
        CompareRequest(),
    ):
        found = await store.compare.run(TENANT, request)
        with from_rows():
            assert found == await store.compare.run(TENANT, request)
    assert found.changes[0].explanation.segment.value == "free"
    assert len(await stored(store)) == 8


async def test_stored_hours_are_what_is_read_and_only_by_their_tenant(store, ingest):
    await ingest.store(trace(number, tags={"plan": "free"}) for number in range(120))
    aggregates, free = store.aggregate_repository, parse_filter("tags.plan=free")
    assert await store.explore.count(TENANT, "tags.plan=free") == 120
    assert not await stored(store)
    await aggregates.usage(TENANT, free, ["step"])
    async with store.database.write(TENANT) as tx:
        await tx.execute("UPDATE traces SET tags = '{}'")
    assert await store.explore.count(TENANT, "tags.plan=free") == 120
    assert len(await aggregates.trace_metrics(TENANT, free)) == 120
    assert (await aggregates.usage(TENANT, Filter(), ["tags.plan"]))["free",].calls == 120
    assert (await aggregates.latencies_of(TENANT, free)).total() == 120
    assert not await aggregates.trace_metrics("other", free)


async def test_a_list_passes_over_the_stored_hours_without_a_match(store, ingest):
    await ingest.store(trace(number, tags={"release": f"v{number // 60}"}) for number in range(240))
    await store.aggregate_repository.rollups(TENANT, Filter())
    async with store.database.write(TENANT) as tx:
        await tx.execute("""UPDATE traces SET tags = '{"release": "v0"}' WHERE trace_id = 't130'""")
    page = await store.trace_repository.page(TENANT, parse_filter("tags.release=v0"), 2, None)
    assert [row.trace.trace_id for row in page.items] == ["t59", "t58"]


async def test_a_comparison_says_how_far_it_is(store, ingest):
    await ingest.store(map(trace, range(120)))
    shown = []
    await store.compare.run(TENANT, CompareRequest(), shown.append)
    await store.compare.run(TENANT, CompareRequest(where="latency_ms>0"), shown.append)
    assert shown == ["added up 120 calls", "read 120 calls", "read 120 calls"]


async def test_nothing_of_an_erased_or_pruned_call_stays(store, ingest):
    await ingest.store(trace(number, tags={"customer": f"c{number // 60}"}) for number in range(180))
    await store.aggregate_repository.rollups(TENANT, Filter())
    await store.retention.delete(TENANT, "tags.customer=c2")
    await store.retention.prune(TENANT, START + timedelta(minutes=1))
    ((usage, kept),) = await stored(store)
    assert unpack(usage, packed.HourUsage).labels["tags.customer"].values == ("c1",)
    assert len(unpack(kept, packed.HourCalls).strata) == 60


async def test_a_slow_reader_does_not_bring_pruned_calls_back(store, ingest, monkeypatch):
    await ingest.store(trace(number, step="route") for number in range(60))
    save = hours._save

    async def overtaken(*args):
        await save(*args)
        await store.retention.prune(TENANT, START + timedelta(minutes=10))
        await save(*args)

    monkeypatch.setattr(hours, "_save", overtaken)
    assert len(await store.aggregate_repository.trace_metrics(TENANT, Filter())) == 50


async def test_a_store_that_cannot_be_written_to_still_answers(store, ingest, monkeypatch):
    def refuse(*_):
        raise StoreUnavailableError("read-only")

    await ingest.store(trace(number, step="route") for number in range(90))
    monkeypatch.setattr(store.database, "write", refuse)
    assert len(await store.aggregate_repository.trace_metrics(TENANT, Filter())) == 90
    assert (await store.aggregate_repository.usage(TENANT, Filter(), ["step"]))["route",].calls == 90


async def test_an_hour_whose_steps_are_ids_is_read_from_its_rows(store, ingest, monkeypatch):
    monkeypatch.setattr(packed, "_MOST_STEPS", 10)
    await ingest.store(trace(n, step=f"order {n}" if 60 <= n < 120 else "route") for n in range(180))
    await check(store, "", ["step"])
    assert len(await stored(store)) == 2
