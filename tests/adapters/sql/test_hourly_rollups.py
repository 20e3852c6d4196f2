from datetime import timedelta
from functools import partial

import numpy as np
import pytest

from tests.support.records import START, TENANT, trace
from verdict.adapters.sql.aggregates import hours, repository
from verdict.adapters.sql.drivers import postgres, sqlite
from verdict.domain.drift import tags
from verdict.domain.drift.detection import Rules, readiness, start
from verdict.domain.drift.rollups import ERRORS, MODEL, SLOT_MICROS, TOTAL
from verdict.domain.traces.filters import Filter, parse_filter
from verdict.domain.values import to_micros
from verdict.entrypoints.services import open_store

# The stored sums know nothing of this, so it forces a scan, and matches every call.
SCAN = "latency_ms>0"


def call(number, **fields):
    own = {
        "step": ("route", "answer", "answer")[number % 3],
        "request": f"r{number}",
        "release": f"v{number // 100}",
    }
    defaults = {"tags": own, "session_id": f"s{number // 4}", "error": "boom" if number % 10 == 0 else None}
    return trace(number, **{**defaults, "latency_ms": 100.0 + number, **fields})


def cells(rollups):
    return {
        (int(slot), rollups.strata[code]): {
            name: sums[:, cell].round(6).tolist() for name, sums in rollups.sums.items() if sums[0, cell]
        }
        for cell, (slot, code) in enumerate(zip(rollups.slots, rollups.codes, strict=True))
    }


@pytest.fixture
async def read(store, ingest):
    await ingest.store(map(call, range(240)))

    async def read(query="", *args, tenant=TENANT, **options):
        return await store.aggregate_repository.rollups(tenant, parse_filter(query), *args, **options)

    return read


async def stored_hours(store):
    async with store.database.read() as tx:
        return (await tx.fetch("SELECT COUNT(sums) FROM hourly_rollups"))[0][0]


async def test_stored_sums_equal_a_scan_through_additions_updates_and_erasure(store, ingest, read):
    assert cells(await read()) == cells(await read()) == cells(await read(SCAN))
    assert await stored_hours(store) == 4

    await ingest.store([call(300), call(5, error="late news"), call(7, started_at=START - timedelta(days=3))])
    await store.retention.delete(TENANT, "session_id=s50")
    found = await read()
    assert cells(found) == cells(await read()) == cells(await read(SCAN))
    assert (found.calls.sum(), found.of(ERRORS)[TOTAL].sum()) == (237, 25)


async def test_batches_that_end_inside_an_hour_give_the_same_sums(read, monkeypatch):
    whole = cells(await read(SCAN))
    for driver in (sqlite, postgres):
        monkeypatch.setattr(driver, "STREAM_ROWS", 53)
    assert cells(await read(SCAN)) == whole


async def test_a_tag_with_unique_values_makes_no_strata(read):
    found = await read()
    assert [field for field in found.fields if field.startswith("tags.")] == ["tags.release", "tags.step"]
    assert len(found) == 24 * 2


async def test_a_tag_is_given_up_once_its_values_add_up_over_many_reads(store, ingest):
    reads = store.aggregate_repository
    for first in range(0, 90, 30):
        await ingest.store([call(number) for number in range(first, first + 30)])
        found = await reads.rollups(TENANT, Filter())
    assert "tags.request" not in found.fields
    assert found.calls.sum() == 90


@pytest.mark.parametrize(
    ("query", "calls"),
    [
        ("tags.step=route", 80),
        ("tags.step!=route model=gpt-4o", 160),
        ("tags.request=r7", 1),
        ("tags.none=null", 240),
    ],
)
async def test_a_filter_gives_its_calls_from_sums_or_from_a_scan(read, query, calls):
    assert (await read(query)).calls.sum() == (await read(f"{query} {SCAN}")).calls.sum() == calls


async def test_a_period_and_a_grouping_that_is_not_stored(read):
    first = to_micros(START) // SLOT_MICROS
    found = await read("", range(first + 1, first + 3), "session_id")
    assert found.calls.sum() == 20
    assert set(found.values("session_id")) == {f"s{number}" for number in range(2, 8)}


async def test_sums_outlive_pruning_but_not_erasure(store, ingest, read):
    before = cells(await read())
    await store.retention.prune(TENANT, START + timedelta(minutes=150))
    await ingest.store([call(3)])
    assert cells(await read()) == before
    assert cells(await read(with_pruned=False)) == cells(await read(SCAN))
    assert cells(await read()) == before

    await store.retention.delete(TENANT, "session_id=s40")
    assert (await read()).calls.sum() == 120 + 90 - 4

    await store.retention.prune(TENANT, START + timedelta(weeks=6))
    assert not await read()


async def test_a_write_during_a_read_is_not_lost(ingest, read, monkeypatch):
    save = hours._save

    async def write_first(*args):
        await ingest.store([call(1000, started_at=START)])
        await save(*args)

    with monkeypatch.context() as patched:
        patched.setattr(hours, "_save", write_first)
        assert (await read()).calls.sum() == 241
    assert (await read()).calls.sum() == 241


async def test_a_second_read_scans_nothing_and_other_tenants_see_nothing(store, read, monkeypatch):
    await read(save=False)
    assert await stored_hours(store) == 0
    await read()
    for module in (hours, repository):
        monkeypatch.delattr(module, "scan")
    assert (await read("tags.step=route")).calls.sum() == 80
    assert not await read(tenant="other")


async def test_failed_calls_stay_with_their_model(store, ingest):
    answered = {"request_model": None, "response_model": "gpt-4o-2024-08-06"}
    await ingest.store([trace(0, **answered), trace(1, error="boom")])
    found = await store.aggregate_repository.rollups(TENANT, Filter())
    assert found.values(MODEL) == ["openai/gpt-4o"]
    assert np.array_equal(found.of(ERRORS)[:2, 0], [2, 1])


async def test_the_migration_marks_the_hours_of_an_existing_store(storage_url, store, ingest, read):
    await ingest.store([call(500, started_at=START.replace(year=1969, minute=30))])
    async with store.database.write(TENANT) as tx:
        for table in ("hourly_rollups", "rollup_tags"):
            await tx.execute(f"DROP TABLE {table}")
        await tx.execute("DELETE FROM verdict_migrations WHERE number IN (18, 33)")
    reopened = open_store(storage_url)
    try:
        assert (await reopened.aggregate_repository.rollups(TENANT, Filter())).calls.sum() == 241
    finally:
        await reopened.close()


async def test_steps_are_strata_unless_they_are_named_after_an_id(store, ingest):
    await ingest.store(trace(n, step=("route", f"order {8800 + n}", None)[n % 3]) for n in range(90))

    async def read(query=""):
        return await store.aggregate_repository.rollups(TENANT, parse_filter(query))

    assert set((await read()).values("step")) == {"route", None}
    counts = {"step=route": 30, "step!=route": 60, "step=null": 30, 'step="order 8801"': 1}
    assert {query: (await read(query)).calls.sum() for query in counts} == counts


async def test_past_the_most_cells_the_widest_tag_is_left_out_unless_it_is_the_group(
    store, ingest, monkeypatch
):
    await ingest.store(
        trace(n, tags={"customer": f"c{n % 10}", "plan": f"p{n % 2}", "release": f"v{n // 20}"})
        for n in range(240)
    )
    monkeypatch.setattr(tags, "MOST_CELLS", 100)
    monkeypatch.setattr(hours, "_BYTES_READ_AT_ONCE", 1)
    read = partial(store.aggregate_repository.rollups, TENANT)
    found = await read(Filter())
    assert (found.left_out, len(found), found.calls.sum()) == (("tags.customer",), 48, 240)
    assert {"tags.plan", "tags.release"} <= {*found.fields}
    assert cells(found) == cells(await read(parse_filter("trace_id!=none")))
    told = readiness(start(int(found.slots[0]), int(found.slots[-1])), found, Rules()).blind_spots
    assert any("too varied to watch each value of tags.customer" in each for each in told)

    assert len(await read(Filter(), group_by="tags.customer")) == 240
    assert not (await read(parse_filter("tags.customer=c1|c2"))).left_out
