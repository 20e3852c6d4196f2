import asyncio
import gc
import inspect
import random
from contextlib import suppress

import litellm
import pytest
from litellm import acompletion, aembedding, completion, embedding  # before `init`, as applications do

import verdict
from tests.support.providers import DUMMY_KEY, Answer
from tests.support.wire_formats import Chat, Messages

MESSAGES = [{"role": "user", "content": "Hi"}]
MODELS = {
    "anthropic": "anthropic/claude-sonnet-4-5",
    "openai": "openai/gpt-4o",
    "google": "gemini/gemini-2.5-flash",
    "aws": "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0",
}
# LiteLLM calls OpenAI through that SDK, which may be wrapped too or not.
either_way = pytest.mark.parametrize("options", [{}, {"instrumentors": ["litellm"]}], ids=["all", "alone"])


def target(server, provider="anthropic"):
    given = {"model": MODELS[provider], "api_base": server.url, "max_retries": 0}
    if provider == "aws":
        keys = {"aws_access_key_id": DUMMY_KEY, "aws_secret_access_key": DUMMY_KEY}
        return {**given, **keys, "aws_region_name": "us-east-1"}
    return {**given, "api_key": DUMMY_KEY}


async def done(result):
    return await result if inspect.isawaitable(result) else result


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def is_async(request):
    return request.param


@pytest.fixture
def ask(server, is_async):
    send = acompletion if is_async else completion
    return lambda provider="anthropic", **more: done(
        send(messages=MESSAGES, **target(server, provider) | more)
    )


@pytest.fixture
def read(is_async):
    async def read(stream):
        return [chunk async for chunk in stream] if is_async else list(stream)

    return read


@pytest.fixture
def stop_early(is_async):
    async def stop_early(stream):
        while not (await anext(stream) if is_async else next(stream)).choices[0].delta.content:
            pass
        await done(stream.aclose() if is_async else stream.close())

    return stop_early


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
@pytest.mark.parametrize("provider", MODELS)
@either_way
async def test_a_call_is_stored_once(ask, read, server, captured, provider, stream):
    server.script(Answer(tool=("weather", {"city": "Oslo"})))
    usage = {"stream_options": {"include_usage": True}} if stream and provider == "openai" else {}
    with verdict.model_call_context() as trace_id:
        reply = await ask(provider, stream=stream, max_tokens=64, **usage)
    if stream:
        assert type(reply) is litellm.CustomStreamWrapper
        reply = litellm.stream_chunk_builder(await read(reply))
    [trace] = captured()
    assert trace.response_redacted == reply.choices[0].message.content == "Hello there, friend"
    assert (trace.trace_id, trace.provider, trace.error) == (trace_id, provider, None)
    assert (trace.request_model, trace.max_tokens) == (MODELS[provider].partition("/")[2], 64)
    assert trace.raw_messages == MESSAGES
    assert [(call.name, call.arguments) for call in trace.tool_calls] == [("weather", {"city": "Oslo"})]
    assert (trace.input_tokens, trace.cached_input_tokens, trace.output_tokens) == (100, 40, 20)
    assert trace.tags.get("verdict.stream_completion") == ("complete" if stream else None)
    assert trace.cost_usd > 0


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_tools_and_settings_are_kept_as_the_application_gave_them(ask, captured, provider):
    tools = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
    await ask(provider, tools=tools, top_p=0.5)
    [trace] = captured()
    assert trace.tool_definitions == [
        {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
    ]
    assert (trace.model_settings, trace.response_format) == ({"top_p": 0.5}, None)


@either_way
async def test_an_embedding_is_stored_once(server, captured, is_async):
    send = aembedding if is_async else embedding
    await done(send("text-embedding-3-small", input=["Hi"], api_base=server.url, api_key=DUMMY_KEY))
    [trace] = captured()
    assert (trace.operation, trace.provider, trace.raw_messages) == ("embeddings", "openai", MESSAGES)
    assert (trace.input_tokens, trace.output_tokens) == (100, None)


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_an_error_is_raised_and_stored_once(ask, server, captured, provider):
    server.default = Answer(status=429)
    with pytest.raises(litellm.RateLimitError):
        await ask(provider)
    [trace] = captured()
    assert (trace.provider, trace.input_tokens) == (provider, None)
    assert trace.error.startswith("RateLimitError")


@pytest.mark.parametrize("then", ["error", "drop"])
async def test_a_broken_stream_keeps_its_text(ask, read, server, captured, then):
    server.script(Answer(then=then))
    with pytest.raises(Exception, match="litellm") as raised:
        await read(await ask(stream=True))
    [trace] = captured()
    assert trace.error.startswith(raised.type.__name__)
    assert (trace.response_redacted, trace.output_tokens) == ("Hello ", None)


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_a_closed_stream_is_partial(ask, stop_early, captured, provider):
    stream = await ask(provider, stream=True)
    await stop_early(stream)
    [trace] = captured()
    assert (trace.response_redacted, trace.output_tokens, trace.error) == ("Hello ", None, None)
    assert trace.tags["verdict.stream_completion"] == "partial"


async def test_a_stream_that_the_server_cuts_short_is_an_error(ask, read, server, captured):
    server.script(Answer(events=Messages().events(Answer(), "claude-sonnet-4-5", {})[:3]))
    with suppress(litellm.exceptions.MidStreamFallbackError, litellm.APIConnectionError):
        await read(await ask(stream=True))
    [trace] = captured()
    assert (trace.tags["verdict.stream_completion"], trace.output_tokens) == ("error", None)


def test_a_dropped_stream_is_stored(server, captured):
    completion(messages=MESSAGES, stream=True, **target(server))
    gc.collect()
    verdict.shutdown()
    assert [trace.tags["verdict.stream_completion"] for trace in captured()] == ["partial"]


async def test_a_cancelled_call_is_stored(server, captured):
    server.script(Answer(then="stall"))
    task = asyncio.create_task(acompletion(messages=MESSAGES, **target(server)))
    await asyncio.to_thread(server.stalling.wait, 30)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [trace.error for trace in captured()] == ["CancelledError"]


@either_way
async def test_usage_that_was_not_reported_is_unknown(ask, read, server, captured):
    body = Chat().whole(Answer(), "gpt-4o")
    del body["usage"]
    server.script(Answer(body=body), Answer(events=Chat().events(Answer(), "gpt-4o", {})))
    await ask("openai")
    await read(await ask("openai", stream=True, stream_options={"include_usage": True}))
    assert [(each.input_tokens, each.output_tokens, each.cost_usd) for each in captured()] == [
        (None,) * 3
    ] * 2


async def test_each_fallback_is_a_call(ask, server, captured):
    server.script(Answer(status=500))
    await ask(fallbacks=[target(server, "openai")])
    assert [(each.provider, bool(each.error)) for each in captured()] == [
        ("anthropic", True),
        ("openai", False),
    ]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
async def test_a_router_stores_each_deployment_that_it_tries(server, read, captured, is_async, stream):
    deployments = [{"model_name": name, "litellm_params": target(server, name)} for name in MODELS]
    router = litellm.Router(model_list=deployments, fallbacks=[{"openai": ["anthropic"]}], num_retries=0)
    server.script(Answer(status=500))
    reply = await done(
        (router.acompletion if is_async else router.completion)("openai", MESSAGES, stream=stream)
    )
    if stream:
        await read(reply)
    failed, answered = captured()
    assert (failed.provider, bool(failed.error)) == ("openai", True)
    assert (answered.provider, answered.request_model) == ("anthropic", "claude-sonnet-4-5")
    assert (answered.response_redacted, answered.output_tokens) == ("Hello there, friend", 20)


async def test_closing_a_routers_stream_ends_the_call(server, stop_early, captured, is_async):
    router = litellm.Router(model_list=[{"model_name": "main", "litellm_params": target(server)}])
    stream = await done(
        (router.acompletion if is_async else router.completion)("main", MESSAGES, stream=True)
    )
    await stop_early(stream)
    assert [trace.tags["verdict.stream_completion"] for trace in captured()] == ["partial"]


async def test_cached_and_mocked_replies_are_no_calls(server, captured, monkeypatch):
    monkeypatch.setattr(litellm, "cache", litellm.Cache())
    for _ in range(2):
        completion(MODELS["anthropic"], MESSAGES, api_base=server.url, api_key=DUMMY_KEY)
    await acompletion(messages=MESSAGES, mock_response="Hi", caching=False, **target(server))
    assert (len(server.requests), [trace.raw_messages for trace in captured()]) == (1, [MESSAGES])


async def test_concurrent_calls_keep_their_own_context(server, captured):
    async def ask(session, provider):
        verdict.set_context(session_id=session)
        await acompletion(messages=[{"role": "user", "content": session}], **target(server, provider))

    await asyncio.gather(*(ask(f"s{n}", list(MODELS)[n % 4]) for n in range(12)))
    stored = sorted((trace.session_id, trace.raw_messages[0]["content"]) for trace in captured())
    assert stored == sorted((f"s{n}", f"s{n}") for n in range(12))


def test_shutdown_removes_the_wrappers(server, captured):
    verdict.shutdown()
    completion(messages=MESSAGES, **target(server))
    assert captured() == []
    assert type(vars(litellm.CustomStreamWrapper)["__next__"]).__name__ == "function"


@pytest.mark.parametrize("options", [{"sample_rate": 0.5}])
def test_a_call_through_two_wrappers_is_sampled_once(server, captured, monkeypatch):
    monkeypatch.setattr("verdict.entrypoints.sdk.recorder._chance", random.Random(1))
    for n in range(12):
        completion(messages=MESSAGES, max_tokens=100 + n, **target(server, "openai"))
    draws = random.Random(1)
    assert [trace.max_tokens for trace in captured()] == [100 + n for n in range(12) if draws.random() < 0.5]
