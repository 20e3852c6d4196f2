import asyncio
import contextvars
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import verdict
from tests.support.calls import CHAT
from verdict.storage import SQLiteStorage


@pytest.fixture
def storage():
    return verdict.init(storage="memory://").storage


def test_none_keeps_a_value_and_blank_clears_it(gpt, storage):
    verdict.set_context(session_id="s1", user_id="ada", workload="agent")
    verdict.set_context(user_id="")
    CHAT.call(gpt)
    with verdict.workload_context("judge"), verdict.intent_context("billing.refund"):
        verdict.set_context(session_id="s2")
        CHAT.call(gpt)
    CHAT.call(gpt)
    verdict.clear_context()
    CHAT.call(gpt)
    assert [(each.session_id, each.user_id_hash, each.tags) for each in storage.list_traces()[::-1]] == [
        ("s1", None, {"verdict.workload": "agent"}),
        ("s2", None, {"verdict.workload": "judge", "verdict.intent_key": "billing.refund"}),
        ("s2", None, {"verdict.workload": "agent"}),
        (None, None, {}),
    ]


async def test_each_task_has_its_own_context(server, storage):
    async def converse(client, session):
        verdict.set_context(session_id=session)
        await asyncio.sleep(0)
        await CHAT.call(client, session)

    async with server.client("openai", is_async=True) as client:
        await asyncio.gather(*(converse(client, f"s{n}") for n in range(20)))
    traces = storage.list_traces()
    assert len(traces) == 20 and all(each.prompt_redacted.endswith(f"\n{each.session_id}") for each in traces)


@pytest.mark.parametrize("label", ["", "-a", "a b", "é", "a" * 65, "a\n", None])
def test_bad_labels(label):
    for context in (verdict.workload_context, verdict.intent_context):
        with pytest.raises(ValueError, match="1 to 64"):
            context(label)


def test_a_refused_context_changes_nothing(gpt, storage):
    with pytest.raises(ValueError, match="redaction"):
        verdict.intent_context("8.8.4.4")
    with pytest.raises(ValueError, match="workload"):
        verdict.set_context(session_id="s1", workload="a b")
    CHAT.call(gpt)
    assert storage.list_traces()[0].session_id is None


async def test_a_reserved_id_goes_to_one_call(gpt, server, storage):
    async with server.client("openai", is_async=True) as client:
        with verdict.model_call_context() as shared:
            await asyncio.gather(CHAT.call(client), CHAT.call(client))
        with verdict.model_call_context() as unused:
            late = asyncio.ensure_future(CHAT.call(client))
        await late
    with verdict.model_call_context() as first:
        CHAT.call(gpt, "first", extra_headers={"x-correlation": first})
        CHAT.call(gpt, "second")
    assert len(storage.list_traces()) == 5 and len(first) == 32
    assert storage.get_trace(first).prompt_redacted.endswith("first")
    assert storage.trace_exists(shared) and not storage.trace_exists(unused)


def test_spans_link_in_the_documented_directions(gpt, storage):
    with verdict.span("outer", step=1) as outer, verdict.span("inner") as inner:
        assert verdict.current_span() is inner and inner.parent is outer
        CHAT.call(gpt)
    (trace,) = storage.list_traces()
    with verdict.trace_context(trace.trace_id), verdict.span("linked"):
        pass
    with verdict.trace_context("absent"), verdict.span("unlinked"):
        pass
    assert verdict.current_span() is None and trace.parent_span_id == inner.span_id
    assert [
        (each.name, each.parent_name, each.trace_id, each.attributes) for each in storage.list_spans()
    ] == [
        ("unlinked", None, None, {"verdict.link_status": "trace_not_found"}),
        ("linked", None, trace.trace_id, {}),
        ("inner", "outer", None, {}),
        ("outer", None, None, {"step": 1}),
    ]
    assert [each.name for each in storage.list_spans(trace_id=trace.trace_id)] == ["linked"]


def test_a_span_records_and_raises_its_error(storage):
    items = ["ada@example.org"]
    with pytest.raises(KeyError), verdict.span("step", name="x") as span:
        span.set_attribute("items", items)
        span.set_attribute("odd", object())
        raise KeyError("mine")
    items.clear()
    (stored,) = storage.list_spans()
    assert (stored.error, stored.duration_ms) == ("KeyError: 'mine'", span.duration_ms)
    assert stored.attributes == {"name": "x", "items": ["<EMAIL>"], "odd": "<REDACTED>"}


async def test_the_decorator(tmp_path):
    @verdict.trace
    def bare(x):
        return x

    @verdict.trace("named", kind="tool")
    async def named(x):
        return bare(x)

    @verdict.trace()
    def numbers():
        yield bare(1)
        yield verdict.current_span()

    @verdict.trace("streamed")
    async def more_numbers():
        yield bare(2)

    assert bare(1) == 1  # before init
    storage = verdict.init(storage=tmp_path / "verdict.db").storage
    assert inspect.iscoroutinefunction(named) and await named(2) == 2
    with SQLiteStorage(tmp_path / "verdict.db") as other:
        assert [(each.name, each.parent_name, each.attributes) for each in other.list_spans()] == [
            (f"{__name__}.test_the_decorator.<locals>.bare", "named", {}),
            ("named", None, {"kind": "tool"}),
        ]
    for _ in numbers():
        assert verdict.current_span() is None
    assert [each async for each in more_numbers()] == [2]
    parents = [each.parent_name and each.parent_name.split(".")[-1] for each in storage.list_spans(limit=4)]
    assert parents == ["streamed", None, "numbers", None]


def customers(storage):
    return [each.tags.get("customer") for each in storage.list_traces()[::-1]]


def test_a_block_adds_to_the_tags_around_it_and_leaves_nothing_behind(gpt):
    storage = verdict.init(storage="memory://", tags={"region": "eu", "plan": "free"}).storage
    with verdict.context(session_id="c-7", user_id="ada", tags={"customer": "acme", "plan": "pro"}):
        with pytest.raises(KeyError), verdict.context(user_id="", tags={"seats": 12, "customer": ""}):
            verdict.set_context(tags={"trial": True, "plan": None})
            CHAT.call(gpt)
            raise KeyError
        CHAT.call(gpt)
    CHAT.call(gpt)
    verdict.set_context(tags={"customer": "bolt"})
    verdict.clear_context()
    CHAT.call(gpt)
    assert [
        (each.session_id, bool(each.user_id_hash), each.tags) for each in storage.list_traces()[::-1]
    ] == [
        ("c-7", False, {"region": "eu", "plan": "pro", "seats": "12", "trial": "true"}),
        ("c-7", True, {"region": "eu", "plan": "pro", "customer": "acme"}),
        *[(None, False, {"region": "eu", "plan": "free"})] * 2,
    ]


@pytest.mark.parametrize(
    "tags", [["a"], {"": "a"}, {"a": ["b"]}, {"a": "\0"}, {f"t{n}": n for n in range(65)}]
)
def test_bad_tags_are_refused_and_change_nothing(gpt, storage, tags):
    with pytest.raises(ValueError, match="tag"):
        verdict.set_context(session_id="s1", workload="agent", tags=tags)
    CHAT.call(gpt)
    assert [(each.session_id, each.tags) for each in storage.list_traces()] == [(None, {})]


def test_threads_that_overlap_keep_their_own_tags(gpt, storage):
    shared, together = verdict.context(tags={"plan": "pro"}), threading.Barrier(4)

    def serve(name):
        with verdict.context(session_id=name, tags={"customer": name}), shared:
            together.wait(30)
            CHAT.call(gpt)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, "abcd"))
        pool.submit(CHAT.call, gpt).result()
    assert {each.session_id: each.tags for each in storage.list_traces()} == {
        None: {},
        **{name: {"customer": name, "plan": "pro"} for name in "abcd"},
    }


async def test_a_task_that_outlives_its_block_stays_in_its_request(gpt, storage):
    async def later():
        for name in ("summarise", "notify"):
            async with verdict.context(tags={"late": "yes"}), verdict.span(name):
                CHAT.call(gpt)

    with verdict.context(tags={"customer": "acme"}), verdict.span("support") as request:
        task = asyncio.create_task(later())
    with verdict.context(tags={"customer": "bolt"}):
        await task
    assert [(each.request_id, each.step) for each in storage.list_traces()[::-1]] == [
        (request.span_id, "summarise"),
        (request.span_id, "notify"),
    ]
    assert customers(storage) == ["acme", "acme"]


def test_a_stream_keeps_the_labels_of_where_it_began(gpt, storage):
    with verdict.context(tags={"customer": "acme"}), verdict.span("answer"):
        stream = gpt.chat.completions.create(model="gpt-4o", messages=[], stream=True)
    with verdict.context(tags={"customer": "bolt"}), verdict.span("send"):
        list(stream)
    assert [(each.step, each.tags["customer"]) for each in storage.list_traces()] == [("answer", "acme")]


def answers(gpt, customer):
    with verdict.context(tags={"customer": customer}), verdict.span(customer):
        yield CHAT.call(gpt)
        yield CHAT.call(gpt)


def test_traced_generators_keep_their_context_to_themselves(gpt, storage):
    first, second = (verdict.trace(answers)(gpt, name) for name in ("acme", "bolt"))
    for each in (first, second, first, second):
        # As a web server does, which takes each item in a fresh copy of the context.
        contextvars.copy_context().run(next, each)
    third = verdict.trace(answers)(gpt, "core")
    next(third)
    CHAT.call(gpt)
    assert customers(storage) == ["acme", "bolt", "acme", "bolt", "core", None]


def test_a_generator_that_ends_late_disturbs_no_other_request(gpt, storage):
    with verdict.context(tags={"customer": "acme"}), verdict.span("support"):
        next(left_behind := answers(gpt, "inner"))
    CHAT.call(gpt)
    next(abandoned := answers(gpt, "bolt"))
    with verdict.context(tags={"customer": "core"}):
        left_behind.close()
        abandoned.close()
        CHAT.call(gpt)
    CHAT.call(gpt)
    assert customers(storage) == ["inner", None, "bolt", "core", None]
    assert [each.step for each in storage.list_traces()[::-1]] == ["inner", None, "bolt", None, None]


def test_a_turn_is_one_request_with_its_spans_and_subagents(gpt, storage):
    with verdict.agent_run(name="planner") as run:
        CHAT.call(gpt)
        for _ in range(2):
            with run.turn(user_input="Hi"):
                CHAT.call(gpt)
                with verdict.span("search"):
                    CHAT.call(gpt)
                with verdict.agent_run(name="writer") as child, child.turn(user_input="Write"):
                    CHAT.call(gpt)
    traces = storage.list_traces()[::-1]
    assert [each.step for each in traces] == ["planner", *["planner", "search", "writer"] * 2]
    first, second = (turn.turn_id for turn in storage.get_agent_run_bundle(run.tenant_id, run.run_id).turns)
    assert [each.request_id for each in traces] == [run.run_id, *[first] * 3, *[second] * 3]


@pytest.mark.parametrize("keeps", [True, False])
def test_a_span_keeps_redacted_content_only_if_content_is_captured(keeps):
    storage = verdict.init(storage="memory://", capture_content=keeps).storage
    found = [
        "Ask ada@example.com",
        {"page_content": "x " * 20_000, "metadata": {"source": "faq.md"}, "score": -0.5},
    ]
    with verdict.span("support") as outer, verdict.span("search") as search:
        search.set_input({"query": "refund", "password": "open sesame"})
        search.set_documents(found)
        outer.set_output("Write to ada@example.com")
        found.clear()
    spans = {each.name: each for each in storage.list_spans()}
    search, outer = spans["search"], spans["support"]
    assert (search.kind, search.parent_span_id) == ("retrieval", outer.span_id)
    if not keeps:
        assert (search.input_redacted, search.documents, outer.output_redacted) == (None, (), None)
        return
    assert "refund" in search.input_redacted and "sesame" not in search.input_redacted
    short, long = search.documents
    assert (short.text, outer.output_redacted) == ("Ask <EMAIL>", "Write to <EMAIL>")
    assert (len(long.text), long.source, long.score) == (16_384, "faq.md", -0.5)
