"""The storage contract, on both databases: what goes in comes out, once, for its own tenant."""

import asyncio
from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.support.records import START, TENANT, bundle, trace
from tests.support.store_files import readable
from verdict.adapters.sql.traces.rows import select_traces
from verdict.adapters.sql.traces.writes import remove_traces
from verdict.domain.ingest.records import Outcome
from verdict.domain.runs.model import ExecutionStatus
from verdict.domain.scores.model import imported_judgment
from verdict.domain.traces.filters import Filter, parse_filter
from verdict.domain.traces.model import SpanRecord, ToolCall
from verdict.domain.values import Verdict
from verdict.entrypoints.services import open_store

PARTS = [
    {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "other", "n": 1.5}]},
    "odd",
    None,
]
SHAPES = [
    {"prompt_redacted": None, "response_redacted": None},
    {"prompt_redacted": "", "response_redacted": ""},
    {"raw_messages": []},
    {"raw_messages": PARTS, "prompt_redacted": "Hi\nodd"},
    {"raw_messages": PARTS, "prompt_redacted": "worded otherwise"},
    {
        "response_redacted": None,
        "tool_calls": (ToolCall("find", {"id": 7}, "c1"),),
        "finish_reason": "tool_use",
    },
    {
        "error": "Overloaded",
        "response_redacted": "Half an ans",
        "ended_at": START + timedelta(microseconds=1),
    },
    {"tags": {'a."b': "é", "verdict.workload": "agent"}, "input_tokens": 2**39, "cost_usd": 0.1 + 0.2},
]


async def rows(store, sql):
    async with store.database.read() as tx:
        return [tuple(row) for row in await tx.fetch(sql)]


async def count(store, table):
    return (await rows(store, f"SELECT COUNT(*) FROM {table}"))[0][0]


async def delete(store, *trace_ids):
    async with store.database.write(TENANT) as tx:
        found = await select_traces(tx, "t.tenant_id = ? AND t.trace_id IN ?", TENANT, list(trace_ids))
        await remove_traces(tx, TENANT, found)


def conversation(calls):
    history = [{"role": "system", "content": "Be brief"}]
    for number in range(calls):
        history = [*history, {"role": "user", "content": f"question{number}"}]
        yield trace(number, raw_messages=history, response_redacted=f"answer{number}")
        history = [*history, {"role": "assistant", "content": f"answer{number}"}]


async def test_every_shape_of_trace_comes_back_whole_and_is_stored_once(store, ingest):
    traces = [trace(number, **shape) for number, shape in enumerate(SHAPES)]
    assert set(await ingest.store(traces)) == {Outcome.STORED}
    assert set(await ingest.store(traces)) == {Outcome.ALREADY_STORED}
    found = await store.trace_repository.by_id(TENANT, [each.trace_id for each in traces])
    assert found == {each.trace_id: each for each in traces}


async def test_text_that_databases_refuse_is_repaired(store, ingest):
    await ingest.store(
        [trace(response_redacted="a\0b\ud800c", tags={"k\0": "\udfff"}, latency_ms=float("nan"))]
    )
    (found,) = (await store.trace_repository.by_id(TENANT, ["t0"])).values()
    assert found.response_redacted.encode().startswith(b"a") and found.response_redacted.endswith("c")
    assert found.latency_ms is None


async def test_tenants_share_nothing_even_with_equal_ids(store, ingest):
    await ingest.store(
        [trace(response_redacted="ours"), trace(tenant_id="other", response_redacted="theirs")]
    )
    reads = store.trace_repository
    assert (await reads.by_id(TENANT, ["t0"]))["t0"].response_redacted == "ours"
    assert await reads.count(TENANT, parse_filter("theirs")) == 0
    assert await reads.by_id("third", ["t0"]) == {}


async def test_a_conversation_costs_one_message_and_one_link_for_each_new_message(store, ingest):
    for each in conversation(30):
        await ingest.store([each])
    assert await count(store, "messages") == await count(store, "message_links") == 61


async def test_text_goes_with_the_last_trace_that_uses_it(store, ingest):
    await ingest.store(conversation(3))
    await delete(store, "t0", "t2")
    reads = store.trace_repository
    assert [await reads.count(TENANT, parse_filter(f"answer{n}")) for n in range(3)] == [1, 1, 0]
    assert await count(store, "messages") == 5
    await delete(store, "t1")
    assert [await count(store, table) for table in ("messages", "message_links", "daily_totals")] == [0, 0, 0]
    async with store.database.read() as tx:
        assert not await tx.fetch(tx.dialect.messages_with_words, TENANT, "brief")


async def test_an_update_replaces_the_text_and_keeps_the_place_in_line(store, ingest):
    await ingest.store([trace(0, response_redacted="draft"), trace(1)])
    await ingest.store([trace(0, response_redacted="second"), trace(0, response_redacted="final")])
    (batch,) = [batch async for batch in store.trace_repository.stream(TENANT, Filter())]
    assert [each.response_redacted for each in batch] == ["final", "Answer 1"]
    assert await count(store, "messages") == 4


async def test_rollups_equal_a_recount_after_inserts_updates_and_deletes(store, ingest):
    def varied(n, salt):
        return trace(
            n,
            started_at=START + timedelta(hours=7 * n * salt),
            error="down" if (n + salt) % 4 == 0 else None,
            input_tokens=n * salt if n % 3 else None,
            latency_ms=None if n % 5 == 0 else float(n * salt),
        )

    await ingest.store(varied(n, 1) for n in range(40))
    await ingest.store(varied(n, 2) for n in range(30, 50))
    await delete(store, *(f"t{n}" for n in range(0, 50, 7)))
    recount = await rows(
        store,
        """SELECT started_at / 86400000000, COUNT(*), SUM(provider_error), COALESCE(SUM(input_tokens), 0),
        COUNT(input_tokens), COALESCE(SUM(latency_ms), 0), COUNT(latency_ms) FROM traces GROUP BY 1 ORDER BY 1""",
    )
    assert recount == await rows(
        store,
        """SELECT day, calls, failed_calls, input_tokens, input_known_calls, latency_ms, latency_known_calls
        FROM daily_totals ORDER BY 1""",
    )
    in_buckets = await rows(store, "SELECT day, SUM(calls) FROM daily_latencies GROUP BY 1 ORDER BY 1")
    assert in_buckets == [(row[0], row[-1]) for row in recount if row[-1]]


async def test_racing_writers_store_each_trace_and_message_once(store, storage_url):
    stores = [open_store(storage_url) for _ in range(4)]
    outcomes = await asyncio.gather(*(each.ingest.store(conversation(10)) for each in stores))
    await asyncio.gather(*(each.close() for each in stores))
    assert sum(each.count(Outcome.STORED) for each in outcomes) == 10
    assert await store.trace_repository.count(TENANT, Filter()) == 10
    assert await count(store, "messages") == 21


async def test_a_failed_write_leaves_nothing(store, ingest):
    await ingest.store([trace()])
    with pytest.raises(RuntimeError):
        async with store.database.write(TENANT) as tx:
            await tx.execute("DELETE FROM traces")
            raise RuntimeError
    assert await count(store, "traces") == 1


async def test_judgments_need_their_trace_and_go_with_it(store, ingest):
    first = replace(imported_judgment("t0", {"correct": Verdict.FAIL}, START), tenant_id=TENANT)
    later = replace(
        imported_judgment("t0", {"correct": Verdict.PASS}, START + timedelta(1)), judgment_id="later"
    )
    assert await ingest.store([first]) == [Outcome.UNKNOWN_TRACE]
    await ingest.store([later, first, trace()], TENANT)
    assert await ingest.store([first]) == [Outcome.ALREADY_STORED]
    assert (await store.score_repository.judgments_of(TENANT, ["t0"]))["t0"] == [
        replace(later, tenant_id=TENANT),
        first,
    ]
    assert await rows(store, "SELECT number FROM scores") == [(1,)]
    await delete(store, "t0")
    assert await count(store, "judgments") == await count(store, "scores") == 0


async def test_a_span_never_points_at_a_missing_trace(store, ingest):
    await ingest.store([SpanRecord("a", "work", "t0"), SpanRecord("b", "work", "gone"), trace()], TENANT)
    ((linked, unlinked),) = [batch async for batch in store.trace_repository.stream_spans(TENANT)]
    assert (linked.trace_id, unlinked.trace_id) == ("t0", None)
    assert unlinked.attributes == {"verdict.link_status": "trace_not_found"}


async def test_a_run_grows_by_pieces_and_a_late_piece_does_not_reopen_it(store, ingest):
    whole = bundle(events=3, status=ExecutionStatus.COMPLETED, ended_at=START)
    assert await ingest.store([replace(whole, turns=())]) == [Outcome.UNKNOWN_TURN]
    await ingest.store([replace(whole, events=whole.events[2:]), replace(bundle(events=2), turns=())])
    assert await store.run_repository.bundle(TENANT, "r1") == whole
    assert await ingest.store([whole]) == [Outcome.ALREADY_STORED]
    assert await store.run_repository.bundle("other", "r1") is None


async def test_a_long_message_is_read_found_and_forgotten_like_a_short_one(store, ingest):
    long = "Ünï and more. " * 200 + "the very end"
    messages = [{"role": "user", "content": long}, {"role": "tool", "content": [long]}]
    await ingest.store([trace(raw_messages=messages)], TENANT)
    reads = store.trace_repository
    assert (await reads.by_id(TENANT, ["t0"]))["t0"].raw_messages == messages
    assert [await reads.count(TENANT, parse_filter(each)) for each in ('"very end"', '"end very"')] == [1, 0]
    await ingest.store([trace(raw_messages=[{"role": "user", "content": "Short"}])], TENANT)
    async with store.database.read() as tx:
        assert await tx.fetch(tx.dialect.messages_with_words, TENANT, "very") == []


async def test_sqlite_compresses_a_long_message_and_the_checks_of_its_file_see_through_that(sqlite_url):
    store = open_store(sqlite_url)
    await store.ingest.store([trace(prompt_redacted="Once more. " * 200)], TENANT)
    await store.close()
    stored = store.database.path.read_bytes()
    assert (stored.count(b"Once more"), readable(stored).count(b"Once more")) == (0, 200)
