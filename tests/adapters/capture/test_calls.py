"""Calls that are not streamed."""

import asyncio
import copy
import pickle
from types import MappingProxyType

import openai
import pydantic
import pytest

import verdict
from tests.support.calls import APIS, CHAT, QUESTION, SYSTEM, Entered, done, read, user
from tests.support.providers import Answer
from verdict.adapters.providers.translator import Translator
from verdict.domain.traces.messages import system_prompt_fingerprint
from verdict.entrypoints.sdk.recorder import get_recorder
from verdict.schema import Operation, ToolCall

TEXT = Answer().text
STAINLESS = pytest.mark.parametrize("api", ["chat", "responses", "messages"], indirect=True)


class Order(pydantic.BaseModel):
    number: int


async def test_a_call_is_committed_before_it_returns(api, client, captured):
    reply = await done(api.call(client))
    (trace,) = captured()
    assert api.text(reply) == trace.response_redacted == TEXT
    assert trace.prompt_redacted == f"{SYSTEM}\n{QUESTION}"
    assert trace.system_prompt_fingerprint == system_prompt_fingerprint(
        [{"role": "system", "content": SYSTEM}]
    )
    assert (trace.provider, trace.request_model, trace.response_model) == (api.provider, api.model, api.model)
    assert (trace.input_tokens, trace.cached_input_tokens) == (100, 40)
    assert (trace.output_tokens, trace.reasoning_output_tokens) == (20, 5)
    assert (trace.finish_reason, trace.response_id, trace.error) == (api.finish_reason, "reply_1", None)
    assert (trace.max_tokens, trace.temperature, trace.time_to_first_token_ms, trace.tags) == (
        50,
        None,
        None,
        {},
    )
    assert trace.cost_usd > 0 and trace.latency_ms > 0 and trace.ended_at > trace.started_at
    assert api.text(copy.deepcopy(reply)) == api.text(pickle.loads(pickle.dumps(reply))) == TEXT


async def test_the_wire_and_the_result_are_as_without_verdict(api, client, server, captured):
    question = "Write to ada@example.org"
    with_verdict = await done(api.call(client, question))
    assert "<EMAIL>" in captured()[0].prompt_redacted
    verdict.shutdown()
    without = await done(api.call(client, question))
    assert server.requests[0] == server.requests[1]
    assert type(with_verdict) is type(without)
    assert with_verdict.model_dump(exclude={"sdk_http_response"}) == without.model_dump(
        exclude={"sdk_http_response"}
    )
    assert len(captured()) == 1


async def test_asking_for_a_tool_is_not_an_empty_response(api, client, server, captured):
    server.script(Answer(text="", tool=("lookup", {"order": 7, "password": "hunter"})), Answer(text=""))
    await done(api.call(client))
    await done(api.call(client))
    asking, empty = captured()
    assert asking.tool_calls == (ToolCall("lookup", {"order": 7, "password": "<SECRET>"}, "call_1"),)
    assert (asking.response_redacted, empty.response_redacted) == (None, "")


async def test_the_sdks_own_error_arrives(api, client, server, captured):
    server.script(Answer(status=500), Answer(status=500))
    with pytest.raises(Exception, match="overloaded") as raised:
        await done(api.call(client))
    (trace,) = captured()
    assert trace.error == f"{raised.type.__name__}: {raised.value}"
    assert (trace.response_redacted, trace.input_tokens, trace.cost_usd) == (None, None, None)
    verdict.shutdown()
    with pytest.raises(raised.type):
        await done(api.call(client))


@STAINLESS
async def test_a_retried_call_is_one_trace(api, connect, server, captured):
    server.script(Answer(status=429), Answer(status=500))
    await done(api.call(connect(api.provider, max_retries=2)))
    assert len(server.requests) == 3
    assert [trace.error for trace in captured()] == [None]


@pytest.mark.parametrize("is_async", [True])
async def test_a_cancelled_call(api, client, server, captured):
    server.script(Answer(then="stall"))
    task = asyncio.ensure_future(api.call(client))
    await asyncio.to_thread(server.stalling.wait)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [trace.error for trace in captured()] == ["CancelledError"]


async def test_a_fault_of_capture_does_not_escape(api, client, captured, monkeypatch):
    monkeypatch.setattr(Translator, "_say", lambda *_: 1 / 0)
    assert api.text(await done(api.call(client))) == TEXT
    assert await read(await done(api.stream(client)))
    assert len(captured()) == 2
    metrics = verdict.get_client().runtime_metrics
    assert metrics.snapshot()["capture"]["failures"] > 1
    get_recorder().metrics.reset()


async def test_methods_bound_before_init_are_captured(api, client):
    create = api.create(client)
    storage = verdict.init(storage="memory://").storage
    try:
        await done(create(model=api.model, **api.request(QUESTION)))
        assert len(storage.list_traces()) == 1
    finally:
        verdict.shutdown()


async def test_unstorable_characters_do_not_lose_the_trace(api, client, server, captured):
    server.script(Answer(text="a\0b" if api.provider == "google" else "a\0b\ud800"))
    await done(api.call(client, "x\0y"))
    (trace,) = captured()
    assert trace.prompt_redacted.endswith("x\ufffdy") and trace.response_redacted.startswith("a\ufffdb")


@STAINLESS
async def test_raw_responses(api, client, captured):
    resource = api.create(client).__self__
    request = {"model": api.model, **api.request(QUESTION)}
    raw = await done(resource.with_raw_response.create(**request))
    assert len(captured()) == 1
    assert raw.headers["x-request-id"] == "req_1"
    assert api.text(await done(raw.parse())) == TEXT

    raw = await done(resource.with_raw_response.create(**request, stream=True))
    assert await read(await done(raw.parse()))
    async with Entered(resource.with_streaming_response.create(**request)) as response:
        assert api.text(await done(response.parse())) == TEXT
    async with Entered(resource.with_streaming_response.create(**request, stream=True)) as response:
        assert await read(await done(response.parse()))
    assert [trace.response_redacted for trace in captured()] == [TEXT] * 4


async def test_parse_helpers_and_beta(connect, server, captured):
    server.default, before = Answer(text='{"number": 7}'), server.default
    try:
        gpt, claude = connect("openai"), connect("anthropic")
        chat = await done(gpt.chat.completions.parse(model="m", messages=[user("a")], response_format=Order))
        response = await done(gpt.responses.parse(model="m", input="b", text_format=Order))
        asked = {"model": "m", "max_tokens": 9, "output_format": Order}
        message = await done(claude.messages.parse(messages=[user("c")], **asked))
        beta = await done(claude.beta.messages.parse(messages=[user("d")], **asked))
        await done(claude.beta.messages.create(model="m", max_tokens=9, messages=[user("e")]))
    finally:
        server.default = before
    parsed = chat.choices[0].message.parsed, response.output_parsed, message.parsed_output, beta.parsed_output
    assert parsed == (Order(number=7),) * 4
    assert [(each.prompt_redacted, each.response_redacted) for each in captured()] == [
        (prompt, '{"number": 7}') for prompt in "abcde"
    ]


async def test_a_reply_that_fails_parsing_keeps_its_text_and_tokens(connect, captured):
    with pytest.raises(pydantic.ValidationError):
        await done(
            connect("openai").chat.completions.parse(model="m", messages=[user("a")], response_format=Order)
        )
    (trace,) = captured()
    assert (trace.error, trace.response_redacted, trace.output_tokens) == (None, TEXT, 20)


async def test_embeddings_and_what_is_no_model_call(connect, server, captured):
    gpt = connect("openai")
    vectors = await done(gpt.embeddings.create(model="text-embedding-3-small", input=["one", "two"]))
    assert vectors.data[0].embedding == [0.6, 0.8]
    await done(gpt.responses.retrieve("reply_1"))
    await done(connect("anthropic").messages.count_tokens(model="m", messages=[user("a")]))
    server.script(Answer(body={"embeddings": [{"values": [1.0]}]}))
    await done(connect("google").models.embed_content(model="gemini-embedding-001", contents="three"))
    first, second = captured()
    assert (first.operation, first.prompt_redacted, first.response_redacted) == (
        Operation.EMBEDDINGS,
        "one\ntwo",
        None,
    )
    assert (first.input_tokens, first.output_tokens, first.cost_usd) == (100, None, pytest.approx(2e-6))
    assert (second.operation, second.prompt_redacted, second.input_tokens) == (
        Operation.EMBEDDINGS,
        "three",
        None,
    )


@pytest.mark.parametrize("api", ["chat", "messages"], indirect=True)
async def test_generators_reach_the_provider_and_the_trace(api, client, server, captured):
    parts = ({"type": "text", "text": word} for word in ("one", "two"))
    messages = [MappingProxyType(user("zero")), user(parts)]
    await done(api.call(client, messages=iter(messages)))
    sent = [user("zero"), user([{"type": "text", "text": "one"}, {"type": "text", "text": "two"}])]
    assert server.requests[0].body["messages"] == captured()[0].raw_messages[-2:] == sent
    assert messages[1]["content"] is parts

    def broken():
        yield user("a")
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        await done(api.call(client, messages=broken()))
    assert len(server.requests) == 1


@pytest.mark.parametrize("api", ["chat", "messages"], indirect=True)
async def test_the_request_is_kept_as_it_was_sent(api, client, captured):
    reply = await done(api.call(client))
    said = reply.choices[0].message if api is CHAT else {"role": "assistant", "content": reply.content}
    again = user("again")
    messages = [again, said, again]
    stream = await done(api.stream(client, messages=messages))
    again["content"] = "changed"
    messages.clear()
    await read(stream)
    assert captured()[1].prompt_redacted.endswith(f"again\n{TEXT}\nagain")


async def test_inline_images_are_not_stored(connect, captured):
    from google.genai import types

    data = "QUJD" * 50
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    await done(CHAT.call(connect("openai"), [image]))
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    await done(APIS["messages"].call(connect("anthropic"), [image]))
    await done(
        APIS["gemini"].call(
            connect("google"), ["Look", types.Part.from_bytes(data=b"ABC", mime_type="image/png")]
        )
    )
    stored = [str(trace.raw_messages) for trace in captured()]
    assert len(stored) == 3 and all("<OMITTED:image>" in each and "QUJD" not in each for each in stored)


async def test_sentinels_and_extra_body(connect, captured):
    gpt = connect("openai")
    await done(CHAT.call(gpt, temperature=openai.omit, max_tokens=openai.NOT_GIVEN))
    await done(CHAT.call(gpt, extra_body={"temperature": 0, "max_completion_tokens": 7}))
    assert [(each.temperature, each.max_tokens) for each in captured()] == [(None, None), (0, 7)]


@pytest.mark.parametrize(
    ("api", "body", "expected"),
    [
        (
            "chat",
            {"choices": [], "model": ""},
            {"response_redacted": None, "response_model": None, "error": None},
        ),
        ("chat", {"choices": None, "usage": {"prompt_tokens": -1}}, {"input_tokens": None, "cost_usd": None}),
        (
            "chat",
            {"id": "x" * 500, "choices": [{"message": {"refusal": "No."}}]},
            {"response_redacted": "No."},
        ),
        ("chat", {"error": {"code": "busy", "message": "Later"}}, {"error": "busy: Later"}),
        (
            "chat",
            {"choices": [{"message": {"tool_calls": [{"function": {"name": "f", "arguments": None}}]}}]},
            {"tool_calls": (ToolCall("f"),)},
        ),
        (
            "responses",
            {"status": "failed", "output": [], "error": {"code": "server_error", "message": "Broke"}},
            {"error": "server_error: Broke", "response_redacted": None},
        ),
        (
            "responses",
            {"status": "incomplete", "output": [], "incomplete_details": {"reason": "max_output_tokens"}},
            {"finish_reason": "max_output_tokens", "error": None},
        ),
        ("responses", {"status": "queued", "output": []}, {"finish_reason": None, "response_redacted": None}),
        (
            "messages",
            {"type": "error", "error": {"type": "overloaded", "message": "Later"}},
            {"error": "overloaded: Later"},
        ),
        (
            "messages",
            {
                "content": None,
                "usage": {
                    "input_tokens": 5,
                    "cache_creation_input_tokens": 10,
                    "output_tokens": 1,
                    "iterations": [
                        {"type": "compaction", "input_tokens": 100, "output_tokens": 30},
                        {"type": "message", "input_tokens": 5, "output_tokens": 1},
                    ],
                },
            },
            {"input_tokens": 115, "cache_write_input_tokens": 10, "output_tokens": 31},
        ),
        (
            "gemini",
            {"promptFeedback": {"blockReason": "SAFETY"}},
            {"finish_reason": "SAFETY", "input_tokens": None},
        ),
        (
            "gemini",
            {
                "candidates": [{"content": {"parts": [{"text": "Hmm", "thought": True}, {"text": "Yes"}]}}],
                "usageMetadata": {"promptTokenCount": 5, "toolUsePromptTokenCount": 6},
            },
            {"response_redacted": "Yes", "input_tokens": 11, "output_tokens": None},
        ),
    ],
    indirect=["api"],
)
async def test_odd_replies(api, body, expected, client, server, captured):
    server.script(Answer(body=body))
    await done(api.call(client))
    (trace,) = captured()
    assert {name: getattr(trace, name) for name in expected} == expected


async def test_each_request_of_automatic_function_calling_is_a_trace(connect, server, captured):
    def lookup(order: int) -> str:
        """Finds an order."""
        return "shipped"

    server.script(Answer(text="", tool=("lookup", {"order": 7})))
    reply = await done(APIS["gemini"].call(connect("google"), config={"tools": [lookup]}))
    asking, answering = captured()
    assert reply.text == answering.response_redacted == TEXT
    assert asking.tool_calls[0].name == "lookup"
    assert "shipped" in str(answering.raw_messages)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_azure_and_legacy_completions(server, captured):
    azure = openai.AzureOpenAI(api_key="dummy", api_version="2026-01-01", azure_endpoint=server.url)
    CHAT.call(azure)
    server.script(Answer(body={"choices": [{"index": 0, "text": "upon a time", "finish_reason": "length"}]}))
    azure.completions.create(model="m", prompt="Once")
    chat, completion = captured()
    assert "/deployments/gpt-4o/" in server.requests[0].path and chat.response_redacted == TEXT
    assert (completion.operation, completion.prompt_redacted) == (Operation.TEXT_COMPLETION, "Once")
    assert (completion.response_redacted, completion.finish_reason) == ("upon a time", "length")
