"""A search cannot tell whether a message's words are waiting or indexed."""

import random

from tests.support.records import TENANT, trace
from verdict.adapters.sql.drivers import sqlite_indexes as sqlite_words
from verdict.adapters.sql.traces.filters import messages_holding
from verdict.adapters.sql.traces.rows import select_traces
from verdict.adapters.sql.traces.writes import remove_traces
from verdict.entrypoints.services import open_store

# What is written, and a search that finds only that.
WORDS = {
    "Refund,": "refund",
    "refunds": "refunds",
    "Facturé": "facture",
    "申请退款": "退款",
    "snake_case": "case",
}


async def test_searches_equal_a_recount_after_inserts_updates_and_deletes(sqlite_url, monkeypatch):
    monkeypatch.setattr(sqlite_words, "MOST_WAITING", 5)
    rng, store, said = random.Random(1), open_store(sqlite_url), {}
    ingest, explore = store.ingest, store.explore

    async def delete(trace_id):
        async with store.database.write(TENANT) as tx:
            await remove_traces(tx, TENANT, await select_traces(tx, "t.trace_id = ?", trace_id))
        said.pop(trace_id, None)

    for step in range(80):
        n, words = rng.randrange(15), rng.sample(sorted(WORDS), 2)
        if rng.random() < 0.25:
            await delete(f"t{n}")
        else:
            padding = " and" * rng.choice([0, 0, 0, sqlite_words.SMALL_COMMIT_CHARACTERS // 4])
            await ingest.store([trace(n, prompt_redacted=f"{' '.join(words)} {step}{padding}")], TENANT)
            said[f"t{n}"] = words
        for word, query in WORDS.items():
            found = [row.trace.trace_id for row in (await explore.page(TENANT, query)).items]
            assert sorted(found) == sorted(each for each in said if word in said[each]), (step, query)
        async with store.database.read() as tx:
            assert len(await tx.fetch("SELECT id FROM message_words_waiting")) <= 5

    for trace_id in list(said):
        await delete(trace_id)
    async with store.database.write(TENANT) as tx:
        await tx.execute("CREATE VIRTUAL TABLE temp.terms USING fts5vocab(main, message_words, row)")
        assert await tx.fetch("SELECT term FROM terms UNION SELECT words FROM message_words_waiting") == []
    await store.close()


async def test_a_range_of_messages_narrows_the_index_itself(sqlite_url):
    store = open_store(sqlite_url)
    found = messages_holding(store.database.dialect, TENANT, "refund", [3, 9])
    async with store.database.read() as tx:
        plan = await tx.fetch(f"EXPLAIN QUERY PLAN {found.text}", *found.params)
    await store.close()
    (step,) = (step for *_, step in plan if "message_words VIRTUAL TABLE" in step)
    assert {"M", "<", ">"} <= set(step.partition(":")[2])
