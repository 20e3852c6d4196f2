import asyncio
import inspect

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
