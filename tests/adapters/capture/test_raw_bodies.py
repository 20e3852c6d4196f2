"""Replies that the application reads as bytes, text or lines, as a proxy would."""

import pickle

import pytest

import verdict
from tests.support.calls import CHAT, QUESTION, Entered, done, read
from tests.support.providers import Answer
from verdict.domain.traces.model import STREAM_COMPLETION_TAG

pytestmark = pytest.mark.parametrize("api", ["chat", "responses", "messages"], indirect=True)

WAYS = {
    "lines": lambda response: response.iter_lines(),
    "text": lambda response: response.iter_text(),
    "single bytes": lambda response: response.iter_bytes(1),
}


def opened(api, client, **more):
    raw = api.create(client).__self__.with_streaming_response
    return Entered(raw.create(model=api.model, **api.request(QUESTION), **more))


def facts(trace):
    usage = trace.input_tokens, trace.output_tokens
    return trace.response_redacted, trace.tool_calls, trace.finish_reason, trace.error, trace.tags, usage


@pytest.mark.parametrize("stream", [False, True], ids=["json", "events"])
async def test_the_trace_is_that_of_a_parsed_reply(api, client, server, captured, stream):
    server.script(*[Answer("Grüße aus 東京\u2028!", ("lookup", {"order": 7}))] * 8)
    parsed = await done(api.call(client, stream=stream))
    if stream:
        await read(parsed)

    async def read_each_way():
        pieces = []
        for way in WAYS.values():
            async with opened(api, client, stream=stream) as response:
                pieces.append(await read(way(response)))
        return pieces

    seen = await read_each_way()
    expected, *raw = captured()
    assert expected.response_redacted and expected.tool_calls
    assert list(map(facts, raw)) == [facts(expected)] * len(WAYS)
    verdict.shutdown()
    assert seen == await read_each_way()


async def test_leaving_at_the_last_line_is_complete_and_committed(api, client, captured, is_async):
    last = (
        "[DONE]" if api is CHAT else "message_stop" if api.provider == "anthropic" else "response.completed"
    )
    async with opened(api, client, stream=True) as response:
        if is_async:
            async for line in response.iter_lines():
                if line.startswith("data:") and last in line:
                    break
        else:
            assert any(line.startswith("data:") and last in line for line in response.iter_lines())
    assert [(each.response_redacted, each.tags[STREAM_COMPLETION_TAG]) for each in captured()] == [
        (Answer().text, "complete")
    ]


@pytest.mark.parametrize("stream", [False, True], ids=["json", "events"])
async def test_an_unread_reply_is_a_call_without_a_response(api, client, captured, stream):
    async with opened(api, client, stream=stream) as response:
        pass
    assert [(each.response_redacted, each.error) for each in captured()] == [(None, None)]
    assert pickle.loads(pickle.dumps(response.http_response)).status_code == 200


async def test_an_error_event_is_an_error_though_nothing_is_raised(api, client, server, captured):
    server.script(Answer(then="error"))
    async with opened(api, client, stream=True) as response:
        await read(response.iter_lines())
    (trace,) = captured()
    assert (trace.response_redacted, trace.tags[STREAM_COMPLETION_TAG]) == ("Hello ", "error")


async def test_a_dropped_connection_raises_as_ever(api, client, server, captured):
    server.script(Answer(then="drop"))
    with pytest.raises(Exception, match="closed connection") as raised:
        async with opened(api, client, stream=True) as response:
            await read(response.iter_lines())
    (trace,) = captured()
    assert trace.response_redacted == "Hello " and trace.error.startswith(f"{raised.type.__name__}: ")
