import asyncio
import gc
import inspect
import threading

import pytest

import verdict
from tests.support.calls import APIS, CHAT, QUESTION, Entered, close, done, read, user
from tests.support.providers import Answer
from tests.support.wire_formats import Responses
from verdict.schema import ToolCall

TEXT = Answer().text
# How many events it takes to reach the first word.
FIRST_WORD = {"stop": 2, "completed": 4, "end_turn": 3, "STOP": 1}


def outcome(trace):
    return trace.response_redacted, trace.tags["verdict.stream_completion"]


async def started(api, client):
    stream = await done(api.stream(client))
    await read(stream, FIRST_WORD[api.finish_reason])
    return stream


def helper(name, client):
    if name == "chat":
        return client.chat.completions.stream(model="m", messages=[user(QUESTION)])
    if name == "responses":
        return client.responses.stream(model="m", input=QUESTION)
    if name == "existing":
        return client.responses.stream(response_id="reply_1")
    messages = client.beta.messages if name == "beta" else client.messages
    return messages.stream(model="m", max_tokens=9, messages=[user(QUESTION)])


HELPERS = pytest.mark.parametrize(
    ("name", "provider", "final"),
    [
        ("chat", "openai", "get_final_completion"),
        ("responses", "openai", "get_final_response"),
        ("existing", "openai", "get_final_response"),
        ("messages", "anthropic", "get_final_message"),
        ("beta", "anthropic", "get_final_text"),
    ],
)


async def test_a_whole_stream(api, client, server, captured):
    server.script(*[Answer(tool=("lookup", {"order": 7}))] * 2)
    more = {"stream_options": {"include_usage": True}} if api is CHAT else {}
    stream = await done(api.stream(client, **more))
    events = await read(stream)
    (trace,) = captured()
    await close(stream)
    assert outcome(trace) == (TEXT, "complete")
    assert trace.tool_calls == (ToolCall("lookup", {"order": 7}, "call_1"),)
    assert (trace.input_tokens, trace.cached_input_tokens, trace.output_tokens) == (100, 40, 20)
    assert 0 < trace.time_to_first_token_ms < trace.latency_ms
    assert trace.finish_reason and trace.response_model == api.model

    verdict.shutdown()
    plain = await done(api.stream(client, **more))
    assert type(plain) is type(stream)
    dumped = [
        [each.model_dump(exclude={"sdk_http_response"}) for each in all]
        for all in (events, await read(plain))
    ]
    assert dumped[0] == dumped[1]
    assert server.requests[0] == server.requests[1]
    assert len(captured()) == 1


async def test_usage_that_was_not_asked_for_stays_unknown(connect, server, captured):
    await read(await done(CHAT.stream(connect("openai"))))
    assert "stream_options" not in server.requests[0].body
    assert [(each.input_tokens, each.output_tokens, each.cost_usd) for each in captured()] == [
        (None, None, None)
    ]


async def test_a_stream_resumes_after_a_break(api, client, captured, is_async):
    stream = await started(api, client)
    assert await anext(stream) if is_async else next(stream)
    assert captured() == []
    await read(stream)
    assert list(map(outcome, captured())) == [(TEXT, "complete")]


async def test_closing_keeps_the_text_so_far_and_drains_nothing(api, client, server, captured):
    server.script(Answer(then="stall"))
    stream = await started(api, client)
    await close(stream)
    (trace,) = captured()
    await close(stream)
    assert captured() == [trace]
    assert (*outcome(trace), trace.error, trace.finish_reason) == ("Hello ", "partial", None, None)
    assert trace.output_tokens is None or api.provider == "google"


@pytest.mark.parametrize("name", ["chat", "responses", "messages"])
async def test_leaving_the_context_unread(name, connect, captured):
    api = APIS[name]
    with pytest.raises(KeyError):
        async with Entered(await done(api.stream(connect(api.provider)))) as stream:
            assert stream.response.status_code == 200
            raise KeyError
    assert stream.response.is_closed and not {"close", "aclose"} & vars(stream.response).keys()
    assert [(*outcome(each), each.error) for each in captured()] == [(None, "partial", None)]


@pytest.mark.parametrize("then", ["error", "drop"])
async def test_a_stream_that_breaks(api, client, server, captured, then):
    server.script(Answer(then=then), Answer(then=then))
    with pytest.raises(Exception) as raised:
        await read(await done(api.stream(client)))
    (trace,) = captured()
    assert outcome(trace) == ("Hello ", "error")
    assert trace.error.startswith(f"{raised.type.__name__}: ")
    verdict.shutdown()
    with pytest.raises(raised.type):
        await read(await done(api.stream(client)))


async def test_a_stream_that_is_refused(api, client, server, captured):
    server.script(Answer(status=500))
    with pytest.raises(Exception, match="overloaded"):
        await read(await done(api.stream(client)))
    assert list(map(outcome, captured())) == [(None, "error")]


@pytest.mark.parametrize("is_async", [True])
async def test_a_cancelled_stream(api, client, server, captured):
    server.script(Answer(then="stall"))
    task = asyncio.ensure_future(read(await started(api, client)))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [(*outcome(each), each.error) for each in captured()] == [("Hello ", "partial", None)]


@pytest.mark.parametrize("is_async", [False])
@pytest.mark.parametrize("name", ["chat", "messages"])
async def test_a_dropped_stream_is_released_without_the_collector(name, connect, captured):
    api = APIS[name]
    gc.disable()
    try:
        response = (await started(api, connect(api.provider))).response
        assert response.is_closed
    finally:
        gc.enable()
    verdict.get_client().storage.flush()
    assert list(map(outcome, captured())) == [("Hello ", "partial")]


@HELPERS
async def test_a_helper_is_one_trace(name, provider, final, connect, captured):
    client = connect(provider)
    async with Entered(helper(name, client)) as stream:
        assert "friend" in str(await done(getattr(stream, final)()))
    async with Entered(helper(name, client)) as stream:
        await read(stream, 1)
    whole, left = captured()
    assert outcome(whole) == (TEXT, "complete")
    assert outcome(left) == (None, "partial")
    assert whole.prompt_redacted == (None if name == "existing" else QUESTION)


async def test_anthropics_text_stream(connect, captured):
    async with Entered(helper("messages", connect("anthropic"))) as stream:
        assert "".join(await read(stream.text_stream)) == TEXT
        assert stream.current_message_snapshot.stop_reason == "end_turn"
    assert [each.output_tokens for each in captured()] == [20]


async def test_a_failed_response_event_is_an_error(connect, server, captured):
    events = Responses().events(Answer(), "m", {})[:4]
    failed = {
        **events[0]["response"],
        "status": "failed",
        "error": {"code": "server_error", "message": "Broke"},
    }
    server.script(Answer(events=[*events, {"type": "response.failed", "response": failed}]))
    await read(await done(APIS["responses"].stream(connect("openai"))))
    assert [(*outcome(each), each.error) for each in captured()] == [
        ("Hello ", "error", "server_error: Broke")
    ]


async def test_odd_chunks(connect, server, captured):
    def tool(**call):
        return {"choices": [{"delta": {"tool_calls": [{"index": None, **call}]}}]}

    events = [
        {"choices": [], "model": "", "id": ""},
        {"choices": None},
        {"choices": [{"index": 0}], "model": "gpt-4o"},
        {"choices": [{"index": 1, "delta": {"content": "other"}}]},
        {"choices": [{"index": 0, "delta": {"content": "\ud83d"}}]},
        {"choices": [{"index": 0, "delta": {"content": "\ude00"}}]},
        tool(id="a", function={"name": "first", "arguments": None}),
        tool(function={"arguments": '{"x": 1}'}),
        tool(id="b", function={"name": "second", "arguments": "{broken"}),
        tool(function=None),
    ]
    server.script(Answer(events=events))
    assert len(await read(await done(CHAT.stream(connect("openai"))))) == len(events)
    (trace,) = captured()
    assert (trace.response_redacted, trace.response_model) == ("😀", "gpt-4o")
    assert trace.tool_calls == (ToolCall("first", {"x": 1}, "a"), ToolCall("second", "{broken", "b"))


async def test_a_stream_keeps_the_context_in_which_it_was_made(api, client, captured, is_async):
    with verdict.workload_context("agent"), verdict.span("answer") as span:
        stream = await done(api.stream(client))
    await read(stream, 1)
    await done(api.call(client))
    if is_async:
        await asyncio.create_task(read(stream))
    else:
        thread = threading.Thread(target=list, args=(stream,))
        thread.start()
        thread.join()
    streamed, between = captured()
    assert (streamed.workload, streamed.parent_span_id, streamed.response_redacted) == (
        "agent",
        span.span_id,
        TEXT,
    )
    assert (between.workload, between.parent_span_id) == (None, None)


async def test_googles_streams_stay_generators_that_send_nothing_unread(connect, server, captured):
    stream = await done(APIS["gemini"].stream(connect("google")))
    assert inspect.isgenerator(stream) or inspect.isasyncgen(stream)
    await close(stream)
    assert server.requests == captured() == []
