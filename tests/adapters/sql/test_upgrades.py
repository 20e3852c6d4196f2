"""What the first release stored follows the newer rules once the store is migrated."""

import json
from datetime import timedelta

from tests.support.records import START, TENANT, trace
from verdict.adapters.sql.migrate import UPGRADES
from verdict.adapters.sql.traces import messages
from verdict.domain.traces.model import SpanRecord


async def upgrade(store):
    async with store.database.write(TENANT) as tx:
        for step in UPGRADES[16]:
            await step(tx)


async def test_escaped_text_becomes_searchable_and_can_still_be_deleted(store, ingest, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr(messages, "_searchable", messages.written_text)
        await ingest.store(trace(n, response_redacted=json.dumps([n, "大阪"])) for n in range(250))
    explore = store.explore
    assert await explore.count(TENANT, "大阪") == 0
    await upgrade(store)
    assert await explore.count(TENANT, "大阪") == 250
    await store.retention.delete(TENANT, "大阪")
    async with store.database.read() as tx:
        for word in ("u5927", "大阪"):
            assert not await tx.fetch(tx.dialect.messages_with_words, TENANT, word)


async def test_a_stored_filter_keeps_its_meaning(store):
    state = {"schedule": {"pipeline": {"where": "-refund code:7 model=a"}}}
    async with store.database.write(TENANT) as tx:
        await tx.execute("INSERT INTO service_states VALUES (?, ?)", TENANT, json.dumps(state))
    await upgrade(store)
    async with store.database.read() as tx:
        ((stored,),) = await tx.fetch("SELECT state FROM service_states")
    assert json.loads(stored) == {"schedule": {"pipeline": {"where": '"-refund" "code:7" model=a'}}}


async def test_a_span_joins_the_only_request_that_it_can_belong_to(store, ingest):
    def span(span_id, name, parent_name, *seconds):
        start, end = (START + timedelta(seconds=each) for each in seconds)
        return SpanRecord(span_id, name, None, parent_name, start, end, tenant_id=TENANT)

    await ingest.store(
        [
            *(span("a", "request", None, 0, 10), span("b", "request", None, 5, 15)),
            *(span("of a", "step", "request", 1, 4), span("deep in a", "read", "step", 2, 3)),
            *(span("of either", "step", "request", 6, 7), span("of b", "step", "request", 9, 12)),
        ]
    )
    await upgrade(store)
    async with store.database.read() as tx:
        requests = dict(map(tuple, await tx.fetch("SELECT span_id, request_id FROM spans")))
    assert requests == {
        "a": "a",
        "b": "b",
        "of a": "a",
        "deep in a": "a",
        "of either": "of either",
        "of b": "b",
    }
