"""Requests, steps, tags and spans, from each source and in any order of arrival."""

import json
from datetime import timedelta
from itertools import permutations

import pytest

from tests.support.telemetry import START, Imported, chat, items_of, request, span
from verdict.app.ingest.telemetry import TelemetryImport
from verdict.domain.traces.model import Document
from verdict.domain.values import LOCAL_TENANT, hash_user, utc_now

REQUEST = f"{1:032x}"
FOUND = {
    "openinference.span.kind": "RETRIEVER",
    "input.value": "refund policy",
    "retrieval.documents.0.document.id": "faq.md",
    "retrieval.documents.0.document.content": "Zanzibar office: ada@example.com",
    "retrieval.documents.0.document.score": 0.5,
}
POLICY = Document("Zanzibar office: <EMAIL>", "faq.md", 0.5)


def support(trace=1, user="ada"):
    asked = {"customer": "acme", "plan": "free", "user.id": user, "http.route": "/ask", "input.value": "Hi"}
    return [
        span(1, asked, name="support", trace=trace, end=9),
        span(2, FOUND, name="search", trace=trace, parent=1, start=1, end=2),
        span(3, {"plan": "pro"}, name="answer", trace=trace, parent=1, start=3, end=8),
        span(4, chat("Hi", "Hello", attempt=2), trace=trace, parent=3, start=4 + trace / 2, end=7),
    ]


def own(trace):
    return {name: value for name, value in trace.tags.items() if not name.startswith("verdict.")}


@pytest.fixture
def imported(store):
    return Imported(store)


async def test_a_request_is_the_same_in_any_order_of_arrival(store):
    for number, order in enumerate(permutations(support())):
        imported = Imported(store, f"order-{number}")
        for each in order:
            await imported.send(each, resource={"region": "eu", "plan": "none", "host.name": "box"})
        (call,), (root, search, answer) = await imported.traces(), await imported.spans()
        assert (call.request_id, call.step, call.parent_span_id) == (REQUEST, "answer", answer.span_id)
        assert own(call) == {"customer": "acme", "plan": "pro", "attempt": "2", "region": "eu"}
        assert [each.parent_span_id for each in (root, search, answer)] == [None, root.span_id, root.span_id]
        assert {(each.request_id, each.user_id_hash) for each in (root, search, answer)} == {
            (REQUEST, hash_user("ada"))
        }
        assert (root.attributes, root.input_redacted) == ({"customer": "acme", "plan": "free"}, "Hi")
        assert (search.kind, search.input_redacted, search.documents) == (
            "retrieval",
            "refund policy",
            (POLICY,),
        )


async def test_a_step_is_above_all_the_spans_of_its_call(store):
    spans = (
        span(1, {}, name="answer", end=9),
        span(2, chat("Hi", "Hello", "r1"), parent=1, start=2, end=7),
        span(3, chat(response_id="r1"), parent=2, start=3, end=6, scope="sdk"),
        span(4, chat(response_id="r1"), trace=2, start=1, end=8, scope="apart"),
    )
    for number, order in enumerate(permutations(spans)):
        imported = Imported(store, f"order-{number}")
        for each in order:
            await imported.send(each)
        assert [(each.request_id, each.step) for each in await imported.traces()] == [(REQUEST, "answer")]


async def test_a_root_keeps_its_text_when_its_first_tool_comes_later(imported):
    await imported.send(span(1, {"input.value": "Where is it?", "output.value": "é" * 3000}, end=5))
    await imported.send(span(2, {"gen_ai.operation.name": "execute_tool"}, parent=1))
    ((turn,),) = [each.turns for each in await imported.runs()]
    assert (turn.user_request_redacted, turn.final_response_redacted) == ("Where is it?", "é" * 2048)
    assert turn.response_truncated


@pytest.mark.parametrize(
    "attributes",
    [
        {"metadata": json.dumps({"customer": "acme", "ls_provider": "openai", "langgraph_step": 2})},
        {
            "traceloop.association.properties.customer": "acme",
            "traceloop.association.properties.user_id": "ada",
        },
        {"ai.telemetry.metadata.customer": "acme", "ai.telemetry.metadata.userId": "ada"},
        {"langfuse.trace.metadata.customer": "acme", "langfuse.observation.level": "DEFAULT"},
        {"langfuse.observation.metadata": '{"customer": "acme"}', "temperature": 0.5},
        {"langsmith.metadata.customer": "acme", "langsmith.metadata.LANGSMITH_PROJECT": "shop"},
        {"metadata.user_api_key_hash": "1f", "metadata.requester_metadata": '{"customer": "acme"}'},
        {
            "customer": "acme",
            "essay": "word " * 60,
            "verdict.workload": "judge",
            "user.email": "a@example.com",
        },
    ],
)
async def test_only_the_applications_own_attributes_become_tags(imported, attributes):
    await imported.send(span(1, chat(**attributes)))
    assert [each.tags for each in await imported.traces()] == [{"customer": "acme", "verdict.source": "otlp"}]


async def test_tags_are_redacted_and_bounded(imported):
    many = {f"flag{number}": True for number in range(300)}
    await imported.send(
        span(1, many), span(2, chat(contact="ada@example.com", password="open sesame"), parent=1)
    )
    (tags,) = map(own, await imported.traces())
    assert (len(tags), tags["contact"], tags["flag0"]) == (64, "<EMAIL>", "true")
    assert "sesame" not in tags["password"]


AT = START.isoformat()
ACME = {"customer": "acme"}
PASSAGE = {"page_content": "Zanzibar office: ada@example.com", "metadata": {"source": "faq.md", "score": 0.5}}
TREE = (("a", None, "support"), ("b", "a", "search"), ("c", "a", "answer"), ("d", "c", "chat"))


def langfuse(own, parent, name):
    kind = {"search": "RETRIEVER", "chat": "GENERATION"}.get(name, "SPAN")
    ids = {"id": own, "traceId": "a", "parentObservationId": parent, "startTime": AT}
    return {**ids, "type": kind, "name": name, "output": [PASSAGE], "metadata": {} if parent else ACME}


def langsmith(own, parent, name):
    kind = {"search": "retriever", "chat": "llm"}.get(name, "chain")
    ids = {"id": own, "trace_id": "a", "parent_run_id": parent, "start_time": AT}
    extra = {"metadata": {"ls_method": "traceable"} | ({} if parent else ACME)}
    return {**ids, "run_type": kind, "name": name, "outputs": {"documents": [PASSAGE]}, "extra": extra}


def datadog(own, parent, name):
    kind = {"search": "retrieval", "chat": "llm"}.get(name, "task")
    ids = {"span_id": own, "trace_id": "a", "parent_id": parent or "undefined", "start_ns": 18 * 10**17}
    output = {"documents": [{"text": PASSAGE["page_content"], "name": "faq.md", "score": 0.5}]}
    tags = ["language:python", *([] if parent else ["customer:acme"])]
    return {**ids, "span_kind": kind, "name": name, "output": output, "tags": tags}


def opik(own, parent, name):
    ids = {"id": own, "trace_id": "a", "parent_span_id": parent, "start_time": AT}
    return {
        **ids,
        "type": "llm" if name == "chat" else "general",
        "name": name,
        "metadata": {} if parent else ACME,
    }


def phoenix(own, parent, name):
    kind = {"search": "RETRIEVER", "chat": "LLM"}.get(name, "CHAIN")
    ids = {"context": {"trace_id": "a", "span_id": own}, "parent_id": parent, "start_time": AT}
    attributes = FOUND if name == "search" else {} if parent else {"metadata": ACME}
    return {**ids, "span_kind": kind, "name": name, "attributes": attributes}


def mlflow(own, parent, name):
    kind = {"search": "RETRIEVER", "chat": "CHAT_MODEL"}.get(name, "CHAIN")
    ids = {"trace_id": "a", "span_id": own, "parent_span_id": parent, "start_time_unix_nano": 18 * 10**17}
    attributes = {"mlflow.spanType": json.dumps(kind), "mlflow.spanOutputs": json.dumps([PASSAGE])}
    info = {"tags": {"mlflow.traceName": "support", **ACME}}
    return {"info": info, "data": {"spans": [{**ids, "name": name, "attributes": attributes}]}}


@pytest.mark.parametrize("vendor", [langfuse, langsmith, datadog, opik, phoenix, mlflow])
async def test_each_vendor_gives_requests_steps_tags_and_documents(imported, vendor):
    for each in reversed(TREE):
        await imported.add(*items_of(vendor(*each), source=vendor.__name__))
    (call,), spans = await imported.traces(), {each.name: each for each in await imported.spans()}
    assert (call.request_id, call.step, own(call)) == ("a", "answer", ACME)
    assert {name: each.parent_name for name, each in spans.items()} == {
        "support": None,
        "search": "support",
        "answer": "support",
    }
    # Opik has no type for a retrieval.
    assert spans["search"].documents == (() if vendor is opik else (POLICY,))


async def test_a_call_directly_under_a_named_trace_has_that_step(imported):
    call = langfuse("d", None, "chat") | {"metadata": {}}
    trace = {"id": "a", "timestamp": AT, "projectId": "p", "name": "support", "metadata": ACME}
    for each in (call, trace):
        await imported.add(*items_of(each, source="langfuse"))
    assert [(each.step, own(each)) for each in await imported.traces()] == [("support", ACME)]


@pytest.mark.parametrize("query", [f"user_id_hash={hash_user('ada')}", f"request_id={REQUEST}"])
async def test_deleting_a_requests_calls_deletes_its_spans(imported, query):
    await imported.send(*support(), *support(2, "bob"))
    await imported.store.retention.delete(LOCAL_TENANT, query)
    assert [each.request_id for each in await imported.spans()] == [f"{2:032x}"] * 3
    assert await imported.rows("SELECT COUNT(*) FROM source_spans") == [(4,)]


@pytest.mark.parametrize("query", [f"user_id_hash={hash_user('ada')}", f"request_id={REQUEST}"])
async def test_the_preview_of_a_deletion_counts_each_span_once(imported, query):
    await imported.send(*support(), *support(2, "bob"))
    preview = await imported.store.retention.preview_delete(LOCAL_TENANT, query)
    deleted = await imported.store.retention.delete(LOCAL_TENANT, query)
    assert preview.spans + preview.waiting == deleted.spans == 3


async def test_a_call_whose_parent_never_came_takes_its_requests_spans_with_it(imported):
    root, search, _, call = support(user=None)
    await imported.send(root, search, call)
    await imported.store.retention.delete(LOCAL_TENANT, "Hello")
    assert await imported.spans() == []


async def test_deleting_a_word_finds_it_in_documents_and_attributes(imported):
    await imported.send(*support(), span(9, {"office": "Zanzibar"}, trace=2))
    await imported.store.retention.delete(LOCAL_TENANT, "zanzibar")
    assert [each.name for each in await imported.spans()] == ["support", "answer"]
    assert await imported.rows("SELECT 1 FROM source_spans WHERE tags LIKE '%Zanzibar%'") == []


async def test_pruning_takes_the_spans(imported):
    await imported.send(*support())
    await imported.store.retention.prune(LOCAL_TENANT, START + timedelta(days=1))
    assert await imported.spans() == []


async def test_spans_that_no_call_joins_are_dropped_after_a_week(store, imported):
    await imported.send(*support(), span(9, {}, trace=2, name="GET /health"))
    later = TelemetryImport(store.ingest, store.ingest_repository, lambda: utc_now() + timedelta(days=8))
    await later.import_all(items_of(request(span(8, chat(), trace=3))), LOCAL_TENANT)
    assert [each.name for each in await imported.spans()] == ["support", "search", "answer"]


async def test_a_round_of_an_agents_loop_has_the_agents_name(imported):
    await imported.send(span(3, chat(), parent=2))
    await imported.send(span(2, {"gen_ai.operation.name": "agent_step"}, parent=1, name="step 1"))
    await imported.send(span(1, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "helper"}))
    assert [each.step for each in await imported.traces()] == ["helper"]


@pytest.mark.parametrize("kind", ["CHAIN", "AGENT", "TOOL"])
async def test_a_spans_json_is_redacted_as_a_structure(imported, kind):
    image = "data:image/png;base64," + "iVBORw0KGgo" * 4
    given = {"headers": [["x-api-key", "hunter2x"]], "to": "renée@example.com", "photo": image}
    said = {"input.value": json.dumps(given), "output.value": json.dumps(given)}
    await imported.send(span(1, {"openinference.span.kind": kind, **said}))
    (kept,) = await imported.spans()
    redacted = {"headers": [["x-api-key", "<SECRET>"]], "to": "<EMAIL>", "photo": "<OMITTED:image>"}
    assert [json.loads(kept.input_redacted), json.loads(kept.output_redacted)] == [redacted] * 2
    assert "hunter2x" not in repr(await imported.runs())


async def test_a_call_that_continues_a_response_says_so(imported):
    settings = {"llm.invocation_parameters": '{"previous_response_id": "resp_1"}'}
    await imported.send(span(1, chat("And then?", "Rain") | settings))
    (call,) = await imported.traces()
    assert call.tags["verdict.held_context"] == "previous_response_id"


@pytest.mark.parametrize("still_waits", [True, False])
async def test_an_imported_request_without_calls_is_erased_by_its_id(store, imported, still_waits):
    agent = {"openinference.span.kind": "AGENT", "input.value": "Hi", "user.id": "ada"}
    for trace in 1, 2:
        await imported.send(span(1, agent, trace=trace, end=9), span(2, FOUND, trace=trace, parent=1))
    if not still_waits:
        async with store.database.write(imported.tenant_id) as tx:
            await tx.execute("DELETE FROM source_spans WHERE tenant_id = ?", imported.tenant_id)
    deleted = await store.retention.delete(imported.tenant_id, f"request_id={REQUEST}")
    assert (deleted.spans, deleted.runs) == (2, 1)
    assert {each.request_id for each in await imported.spans()} == {f"{2:032x}"}
    async with store.database.read() as tx:
        assert not await tx.fetch("SELECT 1 FROM source_spans WHERE request_id = ?", REQUEST)
        assert len(await tx.fetch("SELECT 1 FROM agent_runs")) == 1
