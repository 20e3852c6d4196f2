"""Merging against what is stored, on both databases."""

import asyncio
from datetime import timedelta
from itertools import permutations
from unittest.mock import Mock

import pytest

from tests.support.telemetry import START, Imported, chat, items_of, logs, request, span
from verdict.app.ingest.telemetry import TelemetryImport, batches_of
from verdict.domain.ingest.spans.model import Bookmark
from verdict.domain.ingest.spans.sanitize import SpanSanitizer
from verdict.domain.ports.ingest import SpanMerge
from verdict.domain.traces.model import AGENT_RUN_TAG, SpanRecord
from verdict.domain.values import LOCAL_TENANT, utc_now
from verdict.entrypoints.services import open_store

AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "helper"}
TOOL = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "lookup",
    "gen_ai.tool.call.result": "found",
}


@pytest.fixture
def imported(store):
    return Imported(store)


async def in_every_order(store, *spans):
    """Yields what is stored after the spans came one by one, for each order. Each has a tenant of its own."""
    for number, order in enumerate(permutations(spans)):
        imported = Imported(store, f"order-{number}")
        for each in order:
            await imported.send(each)
        yield imported


def said(traces):
    return [(each.response_redacted, each.input_tokens, each.latency_ms) for each in traces]


async def test_twins_in_unrelated_traces_merge_field_by_field(store):
    outer = span(1, chat("Hi", "Hello", "r1", (None, 12)), scope="instrumentor", end=3)
    inner = span(2, chat(response_id="r1", tokens=(24, 11)), trace=2, scope="sdk", start=1, end=2)
    async for imported in in_every_order(store, outer, inner):
        (trace,) = await imported.traces()
        assert (trace.prompt_redacted, trace.response_redacted) == ("Hi", "Hello")
        assert (trace.input_tokens, trace.output_tokens, trace.latency_ms) == (24, 11, 3000)


async def test_a_wrapper_gives_way_to_its_children_and_lends_them_nothing(store):
    wrapper = span(1, chat("Hi", "Done", "r2", (30, 9)), end=5)
    silent = span(2, chat(), parent=1, start=1, end=2)
    answer = span(3, chat("Hi", "Done", "r2", (20, 5)), parent=1, start=3, end=4)
    async for imported in in_every_order(store, wrapper, silent, answer):
        assert said(await imported.traces()) == [(None, None, 1000), ("Done", 20, 1000)]
        assert (await imported.rows("SELECT SUM(calls) FROM daily_totals GROUP BY tenant_id"))[-1] == (2,)


async def test_a_call_is_counted_once_however_many_steps_lie_between_its_spans(store):
    outer = span(1, chat("Hi", "Hello", tokens=(300, 20)), end=5)
    steps = span(2, {}, parent=1, end=5), span(3, {}, parent=2, end=5)
    inner = span(4, chat("Answer this: Hi", tokens=(300, 20)), parent=3, start=1, end=4)
    async for imported in in_every_order(store, outer, *steps, inner):
        assert said(await imported.traces()) == [("Hello", 300, 5000)]


async def test_a_wrapper_gives_way_to_calls_at_any_depth(store):
    wrapper, step = span(1, chat("Hi", "Done", tokens=(30, 9)), end=5), span(2, {}, parent=1, end=3)
    first = span(3, chat("Hi", "Wait", tokens=(10, 4)), parent=2, start=1, end=2)
    second = span(4, chat("Hi", "Done", tokens=(20, 5)), parent=1, start=3, end=4)
    async for imported in in_every_order(store, wrapper, step, first, second):
        assert said(await imported.traces()) == [("Wait", 10, 1000), ("Done", 20, 1000)]


@pytest.mark.parametrize(
    ("between", "inner"),
    [
        (TOOL, chat("Hi", "Found", tokens=(7, 2))),
        ({}, chat("Is this safe?", "Yes", tokens=(7, 2))),
        ({}, {"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "e", "input_tokens": 7}),
    ],
    ids=["a tool's", "another question", "an embedding"],
)
async def test_a_call_of_its_own_inside_another_stays(imported, between, inner):
    outer = span(1, chat("Hi", "Hello", tokens=(300, 20)), end=5)
    await imported.send(outer, span(2, between, parent=1, end=5), span(3, inner, parent=2, start=1, end=2))
    assert [trace.input_tokens for trace in await imported.traces()] == [300, 7]


async def test_a_span_that_links_two_stored_calls_leaves_one_trace_and_one_event(store):
    spans = (
        span(1, AGENT, end=9),
        span(2, chat("Hi", "Hello", "r1"), parent=1, scope="framework", end=5),
        span(3, chat(), parent=2, scope="instrumentor", start=1, end=4),
        span(
            4, chat(tokens=(7, 2), **{"gen_ai.request.model": "alias"}), parent=3, scope="sdk", start=2, end=3
        ),
    )
    for number, order in enumerate([(0, 1, 3, 2), (3, 1, 2, 0), (3, 0, 1, 2)]):
        imported = Imported(store, f"order-{number}")
        for at in order:
            await imported.send(spans[at])
        (trace,), (run,) = await imported.traces(), await imported.runs()
        assert said([trace]) == [("Hello", 7, 5000)]
        assert [event.trace_id for event in run.events] == [trace.trace_id]


@pytest.mark.parametrize(
    ("second", "calls"),
    [
        (span(2, chat("Hi"), trace=2, scope="b", start=1, end=2, failed=True), 1),
        (span(2, chat("Hi"), trace=2, scope="a", start=1, end=2, failed=True), 2),
        (span(2, chat("Something else"), trace=2, scope="b", start=1, end=2, failed=True), 2),
        (span(2, chat("Hi"), trace=2, scope="b", start=1, end=4, failed=True), 2),
        (span(2, chat("Hi"), trace=2, scope="b", start=1, end=2), 2),
    ],
    ids=["twin", "same producer", "other question", "not inside", "other outcome"],
)
async def test_failed_calls_are_twins_only_if_everything_agrees(imported, second, calls):
    await imported.send(span(1, chat("Hi"), scope="a", end=3, failed=True))
    await imported.send(second)
    assert len(await imported.traces()) == calls


async def test_a_burst_of_failures_seen_by_two_producers_keeps_its_count(imported):
    for scope, first, margin in (("sdk", 100, 0.01), ("instrumentor", 200, 0)):
        times = [{"start": n / 10 + margin, "end": 5 - n / 10 - margin} for n in range(10)]
        await imported.send(
            *(
                span(first + n, chat(), trace=first + n, scope=scope, failed=True, **times[n])
                for n in range(10)
            )
        )
    assert [trace.latency_ms for trace in await imported.traces()] == [5000 - 200 * n for n in range(10)]


async def test_response_ids_decide(imported):
    await imported.send(
        span(1, chat(response_id="reused")),
        span(2, chat(response_id="reused"), trace=2, start=1, end=2),
        span(3, chat(response_id="a"), trace=3, start=3, end=6),
        span(4, chat(response_id="b"), trace=3, parent=3, start=4, end=5),
    )
    assert len(await imported.traces()) == 4


async def test_the_nearest_ancestor_gives_the_session_and_the_resource_comes_last(store):
    spans = (
        span(1, {"session.id": "far"}),
        span(2, {"session.id": "near"}, parent=1),
        span(3, chat(), parent=2),
    )
    for number, order in enumerate(permutations(spans)):
        imported = Imported(store, f"order-{number}")
        for each in order:
            await imported.send(each, resource={"session.id": "process"})
        await imported.send(span(9, chat(), trace=2, start=5, end=6), resource={"session.id": "process"})
        assert [trace.session_id for trace in await imported.traces()] == ["near", "process"]


async def test_agents_tools_and_calls_make_one_run_in_any_order(store):
    spans = (
        span(1, AGENT | {"session.id": "s"}, end=9),
        span(3, TOOL, parent=4, start=3, end=4, failed=True),
        span(4, chat("Hi", "Hello"), parent=1, start=1, end=2),
    )
    async for imported in in_every_order(store, *spans):
        (trace,), (bundle,) = await imported.traces(), await imported.runs()
        assert (bundle.run.agent_name, bundle.run.session_id, trace.session_id) == ("helper", "s", "s")
        assert trace.tags[AGENT_RUN_TAG] == bundle.run.run_id
        assert [(each.sequence, each.event_type, each.status, each.trace_id) for each in bundle.events] == [
            (0, "model_call", "completed", trace.trace_id),
            (1, "tool_call", "completed", None),
            (2, "tool_result", "failed", None),
        ]
    assert await imported.rows("SELECT * FROM source_parcels") == []


async def test_a_plain_root_is_a_run_only_if_a_tool_needs_one(imported):
    await imported.send(span(1, {}), span(2, chat(), parent=1))
    assert await imported.runs() == []
    await imported.send(span(3, TOOL, parent=1))
    (bundle,) = await imported.runs()
    assert (bundle.run.agent_name, len(bundle.events)) == ("span 1", 3)


async def test_a_plain_root_keeps_its_text_when_its_tool_comes_in_a_later_batch(imported):
    root = span(1, {"input.value": "Where is it?", "output.value": "In Leeds"})
    first, later = items_of(request(root, span(2, {}, parent=1))), items_of(request(span(3, TOOL, parent=2)))
    await imported.add(*first, Bookmark("pages", "2"), *later)
    ((turn,),) = (bundle.turns for bundle in await imported.runs())
    assert (turn.user_request_redacted, turn.final_response_redacted) == ("Where is it?", "In Leeds")


async def test_concurrent_calls_with_answers_of_different_lengths_are_two(imported):
    outer = span(1, chat("Hi", "Hello there", tokens=(7, 30)), scope="one", end=3)
    await imported.send(outer, span(2, chat("Hi", "Hello", tokens=(7, 12)), scope="other", start=1, end=2))
    assert len(await imported.traces()) == 2


async def test_a_nested_agent_is_a_child_run(imported):
    await imported.send(span(2, AGENT, parent=1, start=1), span(3, chat(), parent=2, start=1))
    await imported.send(span(1, AGENT))
    outer, inner = await imported.runs()
    assert (inner.run.parent_run_id, len(outer.events), len(inner.events)) == (outer.run.run_id, 0, 1)


async def test_logged_messages_keep_their_order_across_requests_and_retries(store):
    again = ("gen_ai.user.message", {"content": "again"})
    pieces = (
        request(span(1, chat())),
        logs(1, ("gen_ai.system.message", {"content": "Be brief"}), again, again),
        logs(
            1,
            ("gen_ai.user.message", {"content": "last"}),
            ("gen_ai.choice", {"message": {"content": "Ok"}}),
            at=1,
        ),
    )
    for number, order in enumerate(permutations(pieces)):
        imported = Imported(store, f"order-{number}")
        for each in order * 2:
            await imported.add(*items_of(each))
        (trace,) = await imported.traces()
        assert (trace.prompt_redacted, trace.response_redacted) == ("Be brief\nagain\nagain\nlast", "Ok")
    assert await imported.rows("SELECT * FROM source_parcels") == []


async def test_an_unfinished_call_is_completed_and_never_reopened(store):
    async for imported in in_every_order(
        store, span(1, chat("Hi"), end=None), span(1, chat("Hi", "Hello", None, (3, 1)))
    ):
        assert said(await imported.traces()) == [("Hello", 3, 1000)]


async def test_scopes_and_tenants_keep_equal_spans_apart(store, imported):
    items = items_of(request(span(1, chat("Hi", "Hello", "r1"))))
    for each, scope in ((imported, ""), (imported, "other"), (Imported(store, "acme"), "")):
        assert (await each.add(*items, scope=scope)).stored == 1


async def test_two_collectors_that_each_get_one_twin_store_each_call_once(store, storage_url):
    await store.open()
    other = open_store(storage_url)

    async def collect(imported, scope, first):
        for n in range(10):
            await imported.send(span(first + n, chat(response_id=f"r{n}"), trace=first + n, scope=scope))

    await asyncio.gather(collect(Imported(store), "a", 100), collect(Imported(other), "b", 200))
    await other.close()
    assert len(await Imported(store).traces()) == 10


async def test_a_deleted_call_leaves_nothing_and_can_be_imported_again(store, imported):
    spans = span(1, chat("Hi", "Hello", **{"session.id": "s"})), span(2, TOOL | {"session.id": "s"}, parent=9)
    await imported.send(*spans)
    await store.retention.delete(LOCAL_TENANT, "session_id=s")
    assert await imported.rows("SELECT span FROM source_spans UNION SELECT span FROM source_parcels") == []
    assert (await imported.send(*spans)).stored == 1
    preview = await store.retention.preview_prune(LOCAL_TENANT, START + timedelta(days=1))
    assert preview.spans + preview.waiting == 1
    await store.retention.prune(LOCAL_TENANT, START + timedelta(days=1))
    assert await imported.rows("SELECT span FROM source_spans UNION SELECT span FROM source_parcels") == []


async def test_what_waits_in_vain_is_forgotten_after_a_week(store, imported):
    await imported.add(
        *items_of(request(span(1, {}), span(2, chat())), logs(7, ("gen_ai.choice", {"content": "x"})))
    )
    later = TelemetryImport(store.ingest, store.ingest_repository, lambda: utc_now() + timedelta(days=8))
    assert len(await imported.rows("SELECT * FROM source_parcels")) == 1
    await later.import_all(items_of(request(span(3, chat(), trace=2))))
    assert await imported.rows("SELECT kind FROM source_spans") == [("call",), ("call",)]
    assert await imported.rows("SELECT * FROM source_parcels") == []


async def test_spans_that_are_each_others_parents_are_still_read(imported):
    await imported.send(span(1, AGENT, parent=2), span(2, AGENT, parent=1), span(3, chat(), parent=3))
    assert len(await imported.traces()) == 1


class DollarAToken:
    def is_own(self, trace):
        return False

    def cost_usd(self, trace):
        known = trace.input_tokens is not None and trace.output_tokens is not None
        return float(trace.input_tokens + trace.output_tokens) if known else None


@pytest.mark.parametrize(
    ("outer_tokens", "reported", "inner_tokens", "cost"),
    [
        ((24, 11), 0.5, (24, 11), 0.5),
        ((24, 11), 0.0, (24, 11), 35),
        ((24, None), None, (None, 11), 35),
        ((24, 12), None, (None, 11), 35),
    ],
)
async def test_twins_keep_a_reported_cost_or_are_priced_as_one_call(
    store, outer_tokens, reported, inner_tokens, cost
):
    outer = span(1, chat("Hi", "Hello", "r1", outer_tokens, **{"llm.cost.total": reported}), end=3)
    inner = span(2, chat(response_id="r1", tokens=inner_tokens), parent=1, scope="sdk", start=1, end=2)
    deliveries = [[[outer, inner]], [[outer], [inner]], [[inner], [outer]]]
    for number, requests in enumerate(deliveries):
        imported = Imported(store, f"delivery-{number}", DollarAToken())
        for spans in requests * 2:
            await imported.send(*spans)
        assert [trace.cost_usd for trace in await imported.traces()] == [cost]


@pytest.mark.parametrize(("is_crowded", "most"), [(False, 200), (True, 20)])
def test_a_batch_ends_between_requests_and_sooner_while_another_writer_waits(is_crowded, most):
    spans = [
        span(3 * n + at, chat("Hi", "Hello") if at < 3 else {}, trace=n)
        for n in range(1, 101)
        for at in (1, 2, 3)
    ]
    sanitizer = SpanSanitizer(open_store("memory://").ingest.prepare, "")
    sizes = [len(each.spans) for each in batches_of(items_of(request(*spans)), sanitizer, lambda: is_crowded)]
    assert sum(sizes) == 300
    assert most / 5 < max(sizes) <= most
    assert {size % 3 for size in sizes} == {0}


async def test_an_import_into_sqlite_is_crowded_only_after_another_writer_waited(tmp_path, monkeypatch):
    monkeypatch.setattr("verdict.adapters.sql.ingest.repository._CROWDED_SECONDS", 3600)
    store = open_store(str(tmp_path / "verdict.db"))
    await store.open()
    repository, crowded = store.ingest_repository, []

    async def merge(tx):
        return await tx.nodes([1])

    def merges():
        return repository.write_spans(LOCAL_TENANT, [SpanMerge(merge)] * 3)

    for other in (merges, lambda: repository.write(LOCAL_TENANT, [])):
        await asyncio.gather(merges(), other())
        crowded.append(repository.is_crowded)
    commits = []
    spans = [span(n, chat("Hi", "Hello"), trace=n) for n in range(1, 41)]
    await store.telemetry.import_all(
        items_of(request(*spans)), on_progress=lambda so_far: commits.append(so_far.stored)
    )
    monkeypatch.setattr("verdict.adapters.sql.ingest.repository._CROWDED_SECONDS", 0)
    await store.close()
    assert (*crowded, repository.is_crowded) == (False, True, False)
    assert commits[0] < 10 < commits[-1] == 40


async def test_a_receiver_merges_the_batches_that_are_ready_in_one_transaction(store, monkeypatch):
    spans = [span(n, chat("Hi", "Hello"), trace=n) for n in range(1, 21)]
    batches = list(
        batches_of(items_of(request(*spans)), SpanSanitizer(store.ingest.prepare, ""), lambda: True)
    )
    write = Mock(wraps=store.database.write)
    monkeypatch.setattr(store.database, "write", write)

    async def ready():
        yield batches

    summary = await store.telemetry.import_batches(ready(), None)
    assert len(batches) > 1
    assert (summary.stored, write.call_count) == (20, 1)


def test_records_with_the_same_tags_share_no_mapping():
    prepare = open_store("memory://").ingest.prepare
    first, second = (prepare(SpanRecord(attributes={"owner": "pat@example.com"})) for _ in range(2))
    first.attributes.clear()
    assert second.attributes == {"owner": "<EMAIL>"}
