"""What a write does before it has the tenant's lock must hold whatever other writers do meanwhile."""

import asyncio

import pytest

from tests.support.records import START, TENANT, trace
from tests.support.telemetry import Imported, chat, span
from tests.support.writing import save_records
from verdict.adapters.sql.traces.rows import select_traces
from verdict.adapters.sql.traces.writes import remove_traces
from verdict.adapters.sql.transfer import transfer
from verdict.domain.ports.traces import PREVIEW_CHARACTERS
from verdict.domain.traces.model import Document, SpanRecord
from verdict.entrypoints.services import open_store

WAITING = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
LONG = "The parcel left the dépôt on Monday. " * 30
LONG_SPAN = SpanRecord(
    "s1",
    "answer",
    started_at=START,
    tenant_id=TENANT,
    request_id="s1",
    input_redacted=f"{LONG} walrus",
    output_redacted=f"{LONG} narwhal",
    documents=(Document(text=f"{LONG} beluga"),),
)


@pytest.fixture
async def postgres(postgres_url):
    store = open_store(postgres_url)
    yield store
    await store.close()


async def numbers(store, table):
    async with store.database.read() as tx:
        return sorted(number for (number,) in await tx.fetch(f"SELECT id FROM {table}"))


async def test_words_are_indexed_before_the_lock_and_match_what_its_holder_left(postgres):
    ingest = postgres.ingest
    await ingest.store([trace(1, prompt_redacted="deleted meanwhile")])
    texts = "deleted meanwhile", "stored meanwhile", "only ours"
    ours = [trace(number, prompt_redacted=text) for number, text in enumerate(texts, 10)]

    async with postgres.database.write(TENANT) as tx:
        waiting = asyncio.create_task(ingest.store(ours))
        while not await tx.fetch(WAITING):
            assert not waiting.done()
            await asyncio.sleep(0.01)
        touched = await tx.fetch(f"SELECT relation::regclass::text FROM pg_locks WHERE pid IN ({WAITING})")
        assert "message_words" in {name for (name,) in touched}
        await remove_traces(tx, TENANT, await select_traces(tx, "t.tenant_id = ?", TENANT))
        await save_records(tx, TENANT, [ingest.prepare(trace(2, prompt_redacted="stored meanwhile"))])
    await waiting

    assert [await postgres.explore.count(TENANT, text) for text in texts] == [1, 2, 1]
    assert await numbers(postgres, "message_words") == await numbers(postgres, "messages")
    async with postgres.database.read() as tx:
        in_order = await tx.fetch("SELECT trace_id FROM traces ORDER BY id")
    assert [each for (each,) in in_order] == ["t2", "t10", "t11", "t12"]


async def test_a_text_that_merging_leaves_out_leaves_no_words(postgres):
    wrapper = span(1, chat("Wrapper", "Summary", "r2", (30, 9)), end=5)
    first = span(2, chat("Hi", "Wait", "r1", (10, 4)), parent=1, start=1, end=2)
    second = span(3, chat("Hi", "Done", "r2", (20, 5)), parent=1, start=3, end=4)
    await Imported(postgres).send(wrapper, first, second)
    messages = await numbers(postgres, "messages")
    assert len(messages) == 3
    assert await numbers(postgres, "message_words") == messages


@pytest.mark.parametrize("word", ["walrus", "narwhal", "beluga"])
async def test_a_spans_long_text_is_read_previewed_and_erased(store, ingest, word):
    await ingest.store([LONG_SPAN])
    assert await store.requests.span(TENANT, "s1") == LONG_SPAN
    (request,) = await store.requests.requests(TENANT, ["s1"])
    assert request.prompt_preview == LONG[:PREVIEW_CHARACTERS]
    await store.retention.delete(TENANT, word)
    assert await store.requests.span(TENANT, "s1") is None


async def test_sqlite_compresses_a_spans_text_and_a_copy_to_postgres_has_it_whole(sqlite_url, postgres):
    store = open_store(sqlite_url)
    await store.ingest.store([LONG_SPAN])
    async with store.database.read() as tx:
        (stored,) = await tx.fetch("SELECT input_redacted, output_redacted, documents FROM spans")
    await transfer(store.database, postgres.database, lambda *_: None)
    await store.close()
    assert sum(map(len, stored)) < len(LONG)
    assert await postgres.requests.span(TENANT, "s1") == LONG_SPAN
