"""What is recorded of replies that depart from the usual, through each provider's own SDK."""

import gc

import anthropic
import httpx2
import openai
import pytest

import verdict
from tests.support.calls import APIS, CHAT, QUESTION, done, read
from tests.support.providers import DUMMY_KEY, Answer
from tests.support.wire_formats import Chat, Gemini, Messages, Responses, wire_format
from verdict.domain.traces.checks import check_trace
from verdict.schema import ToolCall

WIRES = {"stop": Chat(), "completed": Responses(), "end_turn": Messages(), "STOP": Gemini()}
TEXT = Answer().text


def chunk(delta=None, finish_reason=None, choice=None, **more):
    choice = {"index": 0, "delta": delta or {}, "finish_reason": finish_reason, **(choice or {})}
    return {"id": "c1", "object": "chat.completion.chunk", "choices": [choice], **more}


def completion(message, finish_reason="stop", choice=None, **more):
    choice = {"index": 0, "message": message, "finish_reason": finish_reason, **(choice or {})}
    return {"id": "c1", "object": "chat.completion", "choices": [choice], **more}


def candidate(finish_reason, *parts, **more):
    return {"candidates": [{"content": {"parts": parts}, "finishReason": finish_reason}], **more}


@pytest.fixture
def record(server, captured):
    """The trace of a call that is answered with a body, or with a list of events."""

    def record(name, reply, model=None):
        api, is_stream = APIS[name], isinstance(reply, list)
        server.script(Answer(events=reply) if is_stream else Answer(body=reply))
        client = server.client(api.provider)
        if is_stream:
            list(api.stream(client))
        else:
            api.create(client)(model=model or api.model, **api.request(QUESTION))
        return captured()[-1]

    return record


UPSTREAM = {"error": {"code": 502, "message": "No answer upstream"}}


@pytest.mark.parametrize(
    ("name", "reply", "text", "error"),
    [
        ("chat", completion({"content": "So"}, "error", UPSTREAM), "So", "ProviderError: No answer upstream"),
        ("chat", completion({"content": "So"}, None, UPSTREAM), "So", "ProviderError: No answer upstream"),
        ("chat", completion({"content": ""}, "error"), None, "ProviderError"),
        ("chat", [chunk({"content": "So"}), chunk({}, "error")], "So", "ProviderError"),
        ("chat", [chunk({}, "stop", UPSTREAM), "[DONE]"], None, "ProviderError: No answer upstream"),
        ("gemini", candidate("MALFORMED_FUNCTION_CALL"), None, "MALFORMED_FUNCTION_CALL"),
        ("gemini", [candidate("UNEXPECTED_TOOL_CALL", {"text": "So"})], "So", "UNEXPECTED_TOOL_CALL"),
        ("chat", [chunk({"content": "So"}), chunk({}, "stop")], "So", None),
        ("chat", [chunk({"content": "So"}), "[DONE]"], "So", None),
    ],
)
def test_a_failure_inside_a_reply_is_an_error(record, name, reply, text, error):
    trace = record(name, reply)
    assert (trace.response_redacted, trace.error) == (text, error)


async def test_a_stream_that_the_server_ends_midway_is_an_error(api, client, server, captured):
    wire = WIRES[api.finish_reason]
    server.script(Answer(events=wire.events(Answer(), api.model, {})[: wire.preamble + 1]))
    await read(await done(api.stream(client)))
    (trace,) = captured()
    assert (trace.response_redacted, trace.tags["verdict.stream_completion"]) == ("Hello ", "error")
    assert trace.error.startswith("IncompleteStream")


def test_a_stream_that_is_dropped_unread_is_a_partial_call(server, captured):
    CHAT.stream(server.client("openai"))
    gc.collect()
    CHAT.call(server.client("openai"))
    assert [each.tags.get("verdict.stream_completion") for each in captured()] == ["partial", None]


DECLINED = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
REFUSALS = [
    ("chat", completion({"content": None, "refusal": "No."})),
    ("chat", [chunk({"refusal": "No."}), chunk({}, "stop")]),
    ("chat", completion({"content": None}, "content_filter")),
    ("responses", {"status": "completed", "output": [DECLINED]}),
    ("messages", {"type": "message", "content": [], "stop_reason": "refusal"}),
    ("gemini", candidate("SAFETY")),
    ("gemini", {"promptFeedback": {"blockReason": "OTHER"}}),
]


@pytest.mark.parametrize("capture_content", [True, False])
def test_declared_refusals_count_whatever_the_text(server, tmp_path, capture_content):
    storage = verdict.init(storage=tmp_path / "verdict.db", capture_content=capture_content).storage
    try:
        for name, reply in REFUSALS:
            api, client = APIS[name], server.client(APIS[name].provider)
            server.script(Answer(events=reply, body=reply))
            list(api.stream(client)) if isinstance(reply, list) else api.call(client)
        checks = [check_trace(each) for each in storage.list_traces()]
    finally:
        verdict.shutdown()
    outcomes = [(each.refusal_signature, bool(each.response_empty), each.provider_error) for each in checks]
    assert outcomes == [(True, False, False)] * len(REFUSALS)


def usage(total=220, **more):
    return {"prompt_tokens": 200, "completion_tokens": 20, "total_tokens": total, **more}


THOUGHT = {"completion_tokens_details": {"reasoning_tokens": 15}}


@pytest.mark.parametrize(
    ("reply", "counts"),
    [
        (completion({}, usage=usage(prompt_cache_hit_tokens=128)), (200, 20, 128, None)),
        (completion({}, usage=usage(cached_tokens=128)), (200, 20, 128, None)),
        (completion({}, usage=usage(348, cache_read_input_tokens=128)), (328, 20, 128, None)),
        (completion({}, usage=usage(**THOUGHT)), (200, 20, None, 15)),
        (completion({}, usage=usage(235, **THOUGHT)), (200, 35, None, 15)),
        (completion({}, usage=usage(300)), (200, 100, None, 80)),
        ([chunk({}, "stop", x_groq={"usage": usage()})], (200, 20, None, None)),
        ([chunk({}, "stop", {"usage": usage(cached_tokens=5)})], (200, 20, 5, None)),
    ],
)
def test_the_usage_of_compatible_servers(record, reply, counts):
    trace = record("chat", reply)
    kept = trace.input_tokens, trace.output_tokens, trace.cached_input_tokens, trace.reasoning_output_tokens
    assert kept == counts


def piece(index, call_id=None, name=None, arguments=None):
    call = {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}
    return chunk({"tool_calls": [call]})


@pytest.mark.parametrize(
    "pieces",
    [
        [piece(0, "a", "find", '{"n": 1}'), piece(0, "b", "count", '{"n": 2}')],
        [
            piece(0, "a", "find", '{"n":'),
            piece(0, "a", None, "1}"),
            piece(0, "b", "count"),
            piece(0, "", "", '{"n": 2}'),
        ],
        [piece(0, "a", "find"), piece(1, "b", "count", '{"n": 2}'), piece(0, None, None, '{"n": 1}')],
        [
            piece(None, "a", "find", '{"n"'),
            piece(None, "b", "count", '{"n": 2}'),
            piece(None, "a", None, ": 1}"),
        ],
        [piece(0, "a", "find", '{"n"'), piece(0, "other", None, ": 1}"), piece(1, "b", "count", '{"n": 2}')],
    ],
)
def test_streamed_tool_calls_stay_apart(record, pieces):
    trace = record("chat", [*pieces, chunk({}, "tool_calls")])
    assert trace.tool_calls == (ToolCall("find", {"n": 1}, "a"), ToolCall("count", {"n": 2}, "b"))


THINKING_PART = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (completion({"content": "<think>I can't.</think>\n{}"}), "{}"),
        (completion({"content": "I can't.\n</think>\n\nYes."}), "Yes."),
        (completion({"content": "Write <think>a</think> first."}), "Write <think>a</think> first."),
        (completion({"content": "<think>Still going"}, "length"), ""),
        (completion({"content": [THINKING_PART, {"type": "text", "text": "Yes."}]}), "Yes."),
        ([chunk({"content": "<thi"}), chunk({"content": "nk>No</think>Yes."}, "stop")], "Yes."),
    ],
)
def test_reasoning_is_not_the_response(record, reply, text):
    assert record("chat", reply).response_redacted == text


@pytest.mark.parametrize(
    ("delta", "is_output"),
    [
        ({"reasoning": "Hmm."}, True),
        ({"reasoning_content": "Hmm."}, True),
        ({"reasoning_details": [{"type": "reasoning.text", "text": "Hmm."}]}, True),
        ({"content": [THINKING_PART]}, True),
        ({"role": "assistant", "content": "", "reasoning": ""}, False),
    ],
)
def test_the_first_token_may_be_reasoning(record, delta, is_output):
    trace = record("chat", [chunk(delta), chunk({}, "length")])
    assert (trace.time_to_first_token_ms is not None) == is_output


def modality(name, tokens):
    return [{"modality": name, "tokenCount": tokens}]


MILLION = {"prompt_tokens": 10**6, "completion_tokens": 0}
HOUR = {"cache_creation_input_tokens": 10**5, "cache_creation": {"ephemeral_1h_input_tokens": 60_000}}
SEARCHES = {"server_tool_use": {"web_search_requests": 3}}
PICTURE = {"candidatesTokenCount": 1290, "candidatesTokensDetails": modality("IMAGE", 1290)}
UNANSWERED = {"promptTokenCount": 1000, "totalTokenCount": 1000}
SEARCH_CALL = {"type": "web_search_call", "id": "w1", "action": {"type": "search"}}


def claude(**usage):
    return {
        "content": [],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 0, "output_tokens": 0, **usage},
    }


@pytest.mark.parametrize(
    ("name", "model", "reply", "cost"),
    [
        ("chat", "gpt-5", completion({}, usage=MILLION, service_tier="default"), 1.25),
        ("chat", "gpt-5", completion({}, usage=MILLION, service_tier="flex"), 0.625),
        ("chat", "gpt-5", completion({}, usage=MILLION, service_tier="priority"), 2.5),
        ("gemini", "gemini-2.5-flash", candidate("SAFETY", usageMetadata=UNANSWERED), 0.0003),
        ("chat", "claude-haiku-4-5", completion({}, usage=MILLION), 1),
        (
            "responses",
            "gpt-5",
            {"output": [SEARCH_CALL], "usage": {"input_tokens": 0, "output_tokens": 0}},
            0.01,
        ),
        ("messages", "claude-haiku-4-5", claude(**HOUR), 0.12 + 0.05),
        ("messages", "claude-haiku-4-5", claude(**SEARCHES), 0.03),
        ("messages", "claude-haiku-4-5", claude(input_tokens=9, service_tier="priority"), None),
        (
            "gemini",
            "gemini-2.5-flash-image",
            candidate("STOP", usageMetadata={"promptTokenCount": 0, **PICTURE}),
            0.0387,
        ),
    ],
)
def test_the_cost_follows_what_the_reply_says_was_billed(record, name, model, reply, cost):
    assert record(name, reply, model).cost_usd == (cost and pytest.approx(cost))


@pytest.mark.parametrize(
    ("name", "host", "provider"),
    [
        ("chat", "api.groq.com", "groq"),
        ("chat", "generativelanguage.googleapis.com", "google"),
        ("chat", "shop.openai.azure.com", "azure"),
        ("chat", "notgroq.com", "openai"),
        ("messages", "api.deepseek.com", "deepseek"),
        ("messages", "gateway.example", "anthropic"),
    ],
)
def test_the_provider_is_the_one_at_the_clients_address(captured, name, host, provider):
    def answer(request):
        return httpx2.Response(200, json=wire_format(request.url.path).whole(Answer(), "m"))

    kind = openai.OpenAI if name == "chat" else anthropic.Anthropic
    offline = httpx2.Client(transport=httpx2.MockTransport(answer))
    APIS[name].call(kind(api_key=DUMMY_KEY, base_url=f"https://{host}", http_client=offline))
    assert [(each.provider, each.response_redacted) for each in captured()] == [(provider, TEXT)]


def background(status, **more):
    whole = Responses().whole(Answer(), "gpt-4o") | {"background": True, "created_at": 1_796_000_000}
    unfinished = {} if status == "completed" else {"output": [], "usage": None}
    return Answer(body=whole | unfinished | {"status": status, **more})


async def test_a_background_response_gets_its_answer_when_it_is_fetched(connect, server, captured):
    gpt = connect("openai")
    finished = background("completed", completed_at=1_796_000_042)
    server.script(background("queued"), background("in_progress"), Answer(status=500), finished, finished)
    with verdict.model_call_context() as trace_id:
        await done(gpt.responses.create(model="gpt-4o", input=QUESTION, background=True))
    await done(gpt.responses.retrieve("reply_1"))
    with pytest.raises(openai.InternalServerError):
        await done(gpt.responses.retrieve("reply_1"))
    (waiting,) = captured()
    assert (waiting.latency_ms, check_trace(waiting).provider_error) == (None, None)

    for _ in range(2):
        await done(gpt.responses.retrieve("reply_1"))
    (trace,) = captured()
    assert (trace.trace_id, trace.prompt_redacted, trace.response_redacted) == (trace_id, QUESTION, TEXT)
    assert (trace.output_tokens, trace.latency_ms, trace.error) == (20, 42_000, None)
    assert trace.cost_usd > 0


@pytest.mark.parametrize(
    ("status", "error"), [("completed", None), ("failed", "ProviderError: The response failed")]
)
def test_another_process_may_fetch_a_background_response(server, tmp_path, status, error):
    gpt = server.client("openai")
    server.script(background("queued"), background(status, completed_at=1_796_000_042))
    try:
        verdict.init(storage=tmp_path / "verdict.db", service_name="asker")
        gpt.responses.create(model="gpt-4o", input=QUESTION, background=True)
        verdict.shutdown()
        storage = verdict.init(storage=tmp_path / "verdict.db", service_name="fetcher").storage
        gpt.responses.retrieve("reply_1")
        (trace,) = storage.list_traces()
    finally:
        verdict.shutdown()
    assert (trace.service_name, trace.prompt_redacted, trace.error) == ("asker", QUESTION, error)
    assert (trace.response_redacted, trace.latency_ms) == (None if error else TEXT, 42_000)


def test_a_background_stream_that_is_resumed_is_one_call(server, captured):
    events = Responses().events(Answer(), "gpt-4o", {})
    for event in (events[0], events[-1]):
        event["response"]["background"] = True
    server.script(Answer(events=events[:4]), Answer(events=events[4:]))
    gpt = server.client("openai")
    list(gpt.responses.create(model="gpt-4o", input=QUESTION, background=True, stream=True))
    list(gpt.responses.retrieve("reply_1", stream=True, starting_after=3))
    (trace,) = captured()
    assert (trace.prompt_redacted, trace.response_redacted, trace.error) == (QUESTION, TEXT, None)


@pytest.mark.parametrize("buffered", [False, True])
def test_own_prices_hold_for_a_background_response_and_an_inserted_trace(server, buffered):
    gpt, prices = server.client("openai"), {"gpt-4o*": {"input": 0, "output": 1_000_000}}
    server.script(background("queued"), background("completed"))
    storage = verdict.init(storage="memory://", prices=prices, buffered_writes=buffered).storage
    try:
        gpt.responses.create(model="gpt-4o", input=QUESTION, background=True)
        gpt.responses.retrieve("reply_1")
        storage.insert_trace(verdict.Trace(request_model="gpt-4o", input_tokens=1, output_tokens=3))
        traces = storage.list_traces()
    finally:
        verdict.shutdown()
    assert {each.output_tokens: each.cost_usd for each in traces} == {20: 20, 3: 3}
