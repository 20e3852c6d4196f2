"""The documented rules and traps that the samples do not happen to show."""

import base64
import json

import pytest

from tests.support.telemetry import chat, items_of, pairs, request, span
from verdict.adapters.importers.payloads import read_reply, read_request
from verdict.domain.traces.model import ToolCall

TIMES = {"start_time": "2026-12-01T09:00:00", "end_time": "2026-12-01T09:00:02"}
ANTHROPIC = {
    "input_tokens": 79,
    "output_tokens": 4,
    "cache_read_input_tokens": 1024,
    "cache_creation_input_tokens": 100,
}


def seen(attributes, **more):
    (item,) = items_of(request(span(1, attributes, **more)))
    return item


def vendor(source, record):
    (item,) = items_of(record, source=source)
    return item


def langfuse(**fields):
    return vendor(
        "langfuse",
        {"id": "a", "traceId": "t", "type": "GENERATION", "startTime": TIMES["start_time"]} | fields,
    )


@pytest.mark.parametrize(
    ("payload", "text"),
    [
        ("7", "7"),
        (7, "7"),
        ('"quoted"', '"quoted"'),
        ('{"content": "spam",  "score": 3}', '{"content": "spam",  "score": 3}'),
        ('{"choices": [{"label": "a"}]}', '{"choices": [{"label": "a"}]}'),
        ('{"role": "engineer", "name": "Ada"}', '{"role": "engineer", "name": "Ada"}'),
        ('{"type": ["a"], "role": {}, "parts": 3}', '{"type": ["a"], "role": {}, "parts": 3}'),
        ('{"parts": ["wheel", "door"]}', '{"parts": ["wheel", "door"]}'),
        ("[]", "[]"),
        ({"city": "Zürich"}, '{"city": "Zürich"}'),
        ({"role": "assistant", "content": ""}, ""),
        ({"choices": [{"text": "legacy", "index": 0}]}, "legacy"),
        ({"choices": [{"message": {"content": None, "refusal": "No"}}]}, "No"),
        (
            {
                "content": [
                    {"type": "thinking", "thinking": "hm"},
                    {"type": "text", "text": "a"},
                    {"type": "text", "text": "b"},
                ]
            },
            "a\nb",
        ),
        ({"candidates": [{"content": {"parts": [{"text": "hm", "thought": True}, {"text": "Hi"}]}}]}, "Hi"),
        (
            {
                "output": [
                    {"type": "reasoning", "summary": []},
                    {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]},
                ]
            },
            "Hi",
        ),
        (
            [{"role": "assistant", "parts": [{"type": "text", "content": c}]} for c in ("first", "second")],
            "first",
        ),
        ([{"role": "assistant", "parts": [{"type": "blob", "content": "AAAA"}]}], None),
        (json.dumps(json.dumps({"role": "assistant", "content": "twice"})), "twice"),
        ('{"id": "chatcmpl-1", "choices": [{"message": {"content": "cut sh', None),
        ({"id": "msg_1", "model": "m"}, None),
    ],
)
def test_the_visible_text_of_a_response(payload, text):
    assert read_reply(payload).text == text


def test_a_request_keeps_its_instructions_tool_calls_and_results():
    messages = [
        {
            "role": "user",
            "content": [{"type": "text", "text": "Hi"}, {"type": "image", "source": {"data": "AAAA"}}],
        },
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c", "name": "look", "input": {"a": 1}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "found"}]},
    ]
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": {"a": 1}}}
    assert read_request(
        {"system": [{"type": "text", "text": "Be brief"}], "messages": messages}
    ).messages == [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "found", "tool_call_id": "c"},
    ]


@pytest.mark.parametrize("prompt", ["[1, 2, 3]", '{"a": 1}', '["x", "y"]', '[{"name": "Ada"}]', "[INST] Hi"])
def test_a_prompt_that_looks_like_json_is_kept_as_it_is(prompt):
    assert read_request(prompt).messages == [{"role": "user", "content": prompt}]


def test_indexes_sort_as_numbers_and_may_have_gaps():
    indexed = {f"gen_ai.prompt.{n}.content": str(n) for n in (10, 2, 9, 0)}
    call = seen({"llm.request.type": "chat", **indexed}).call
    assert [message["content"] for message in call.raw_messages] == ["0", "2", "9", "10"]


def test_content_in_span_events():
    prompt, answer = json.dumps({"messages": [{"role": "user", "content": "Hi"}]}), {"content": "Hello"}
    for events in (
        {
            "gen_ai.content.prompt": {"gen_ai.prompt": prompt},
            "gen_ai.content.completion": {"gen_ai.completion": "Hello"},
        },
        {
            "gen_ai.user.message": {"content": "Hi"},
            "gen_ai.choice": {"index": 0, "message": json.dumps(answer)},
        },
    ):
        call = seen(
            chat(), events=[{"name": name, "attributes": pairs(each)} for name, each in events.items()]
        ).call
        assert (call.raw_messages, call.response_redacted) == ([{"role": "user", "content": "Hi"}], "Hello")


def test_structured_messages_and_a_call_that_only_asks_for_a_tool():
    part = {"type": "tool_call", "id": "c", "name": "look", "arguments": {"a": 1}}
    call = seen(chat(**{"gen_ai.output.messages": [{"role": "assistant", "parts": [part]}]})).call
    assert (call.response_redacted, call.tool_calls) == (None, (ToolCall("look", {"a": 1}, "c"),))


def test_messages_cut_by_a_length_limit_do_not_cost_the_call():
    cut = '[{"role": "user", "parts": [{"type": "te'
    call = seen(chat(tokens=(5, 1), **{"gen_ai.input.messages": cut, "gen_ai.output.messages": cut})).call
    assert (call.raw_messages, call.response_redacted, call.input_tokens) == (None, None, 5)


def test_an_exception_without_output_is_an_error_whatever_the_status():
    details = {
        "exception.type": "Timeout",
        "exception.message": "slow",
        "exception.stacktrace": "/home/ada/app.py",
    }
    events = [{"name": "exception", "attributes": pairs(details)}]
    assert seen(chat(), events=events).error == "Timeout: slow"
    assert seen(chat(response="Retried"), events=events).error is None


@pytest.mark.parametrize(
    ("attributes", "tokens"),
    [
        ({"gen_ai.usage.input_tokens": 1203, "gen_ai.usage.cache_read.input_tokens": 1024}, 1203),
        ({"gen_ai.usage.input_tokens": 79, "gen_ai.usage.cache_read.input_tokens": 1024}, 1103),
        ({"gen_ai.usage.input_tokens": 79, "gen_ai.usage.raw": json.dumps(ANTHROPIC)}, 1203),
        ({"gen_ai.usage.input_tokens": 0, "litellm.usage.estimated_input_tokens": 13}, None),
        ({"gen_ai.usage.input_tokens": "many"}, None),
        ({"gen_ai.usage.input_tokens": -1}, None),
    ],
)
def test_input_tokens_include_the_cache_once(attributes, tokens):
    assert seen(chat(**attributes)).call.input_tokens == tokens


@pytest.mark.parametrize(
    ("provider", "more", "tokens"),
    [
        (
            "anthropic.messages",
            {
                "ai.response.providerMetadata": json.dumps(
                    {"anthropic": {"usage": ANTHROPIC | {"input_tokens": 2000}}}
                )
            },
            3124,
        ),
        ("anthropic.messages", {"ai.usage.cachedInputTokens": 1024}, 3024),
        ("anthropic.messages", {"ai.usage.inputTokenDetails.cacheReadTokens": 1024}, 2000),
        ("openai.chat", {"ai.usage.cachedInputTokens": 1024}, 2000),
    ],
)
def test_vercel_5_leaves_the_cache_out_for_anthropic_only(provider, more, tokens):
    marks = {"ai.operationId": "ai.generateText.doGenerate", "ai.model.provider": provider}
    call = seen({**marks, "gen_ai.usage.input_tokens": 2000, **more}).call
    assert (call.provider, call.input_tokens) == (provider.partition(".")[0], tokens)


@pytest.mark.parametrize(
    ("attributes", "kind"),
    [
        ({"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 5}, "step"),
        ({"gen_ai.request.model": "m", "gen_ai.system": "openai"}, "call"),
        (chat(**{"openinference.span.kind": "CHAIN"}), "step"),
        (chat(**{"traceloop.span.kind": "workflow"}), "step"),
        (chat(**{"ai.operationId": "ai.streamText"}), "agent"),
        ({"ai.operationId": "ai.embedMany.doEmbed"}, "call"),
        ({"mlflow.spanType": '"EMBEDDING"'}, "call"),
    ],
)
def test_the_first_marker_decides(attributes, kind):
    assert seen(attributes).kind == kind


def test_other_spellings_of_a_request_mean_the_same():
    usual = span(0xABC, chat("Hi"), trace=0xDEF, failed=True)
    other = {
        "trace_id": base64.b64encode(bytes.fromhex(usual["traceId"])).decode(),
        "span_id": usual["spanId"].upper(),
        "name": usual["name"],
        "start_time_unix_nano": int(usual["startTimeUnixNano"]),
        "end_time_unix_nano": int(usual["endTimeUnixNano"]),
        "attributes": [*usual["attributes"], {"key": "unset", "value": {}}],
        "status": {"code": "STATUS_CODE_ERROR", "message": "it failed"},
    }
    tempo = {"batches": [{"instrumentationLibrarySpans": [{"scope": {"name": "test"}, "spans": [other]}]}]}
    assert items_of(tempo) == items_of(request(usual))


def test_the_resource_gives_service_environment_and_release():
    resource = {"service.name": "shop", "deployment.environment.name": "prod", "service.version": "v2"}
    (item,) = items_of(request(span(1, chat()), resource=resource))
    assert (item.service_name, item.environment, item.release) == ("shop", "prod", "v2")


@pytest.mark.parametrize(
    ("buckets", "tokens"),
    [
        ({"input": 176, "input_cached_tokens": 1024, "output": 24, "output_reasoning": 16}, (1200, 40)),
        ({"input": 1200, "input_cached_tokens": 1024, "output": 40, "total": 1240}, (1200, 40)),
        ({"input": 79, "cache_read_input_tokens": 1024, "output": 4}, (1103, 4)),
        (ANTHROPIC, (1203, 4)),
        ({}, (None, None)),
    ],
)
def test_langfuse_buckets(buckets, tokens):
    call = langfuse(usageDetails=buckets, inputUsage=0, outputUsage=0, totalCost=0).call
    assert (call.input_tokens, call.output_tokens, call.cost_usd) == (*tokens, None)


def test_older_langfuse_exports():
    twice = langfuse(input=json.dumps('[{"role": "user", "content": "Hi"}]'), output='"Hello"').call
    assert (twice.raw_messages[0]["content"], twice.response_redacted) == ("Hi", "Hello")
    assert langfuse(output=r"\u00e7a va \ud83d\udc4b \u0041").call.response_redacted == r"ça va 👋 \u0041"
    assert langfuse(output=r"é is \u00e9").call.response_redacted == r"é is \u00e9"


def test_langsmith_children_are_read_and_its_session_id_is_not_a_conversation():
    child = {"id": "b", "run_type": "llm", "total_cost": "0.25", "outputs": {"output": "Hi"}, **TIMES}
    root = {
        "id": "a",
        "run_type": "chain",
        "session_id": "project",
        "prompt_tokens": 9,
        "child_runs": [child],
        **TIMES,
    }
    parent, call = items_of(root, source="langsmith")
    assert (parent.call, parent.session_id, call.parent_id) == (None, None, "a")
    assert (call.call.cost_usd, call.call.response_redacted) == (0.25, "Hi")


def test_datadog_nanodollars_tags_and_dropped_text():
    dropped = "[This value has been dropped because this span's size exceeds the 5MB size limit.]"
    fields = {"span_id": "1", "span_kind": "llm", "start_ns": 1796115600000, "duration": 5e8, "status": "ok"}
    fields |= {"tags": ["session_id:a:b", "version:3"], "output": {"value": dropped}}
    item = vendor(
        "datadog", {"attributes": fields | {"metrics": {"input_tokens": 3.0, "estimated_total_cost": 2.5e8}}}
    )
    assert (item.session_id, item.release, item.ended_at.isoformat()) == (
        "a:b",
        "3",
        "2026-12-01T09:00:00.500000+00:00",
    )
    assert (item.call.cost_usd, item.call.response_redacted) == (pytest.approx(0.25), None)


@pytest.mark.parametrize("reported", [79, 1203])
def test_opik_counts_the_cache_once(reported):
    usage = {"prompt_tokens": reported} | {f"original_usage.{name}": each for name, each in ANTHROPIC.items()}
    assert (
        vendor("opik", {"id": "a", "trace_id": "t", "type": "llm", "usage": usage, **TIMES}).call.input_tokens
        == 1203
    )


def test_a_phoenix_cell_is_parsed_and_never_run(tmp_path):
    cell = f"[{{'message.role': 'user', 'message.content': 'Hi', 'x': open({str(tmp_path / 'ran')!r}, 'w')}}]"
    row = {"context.span_id": "a1", "context.trace_id": "b2", "span_kind": "LLM", **TIMES}
    call = vendor("phoenix", row | {"attributes.llm.input_messages": cell}).call
    assert (call.raw_messages, list(tmp_path.iterdir())) == ([{"role": "user", "content": "Hi"}], [])


def test_voice_turns():
    at = TIMES["start_time"]
    turns = [
        {"speaker": "Caller", "text": "Hi"},
        {"role": "bot", "transcript": "Hel", "status": "interrupted", "timestamp": at},
        {"participant": "agent", "content": "Hello", "input_tokens": 4, "model": "m", **TIMES},
        {"speaker": "ivr", "text": "beep"},
        "noise",
        {"speaker": "ai", "text": "Undated"},
        {"speaker": "ai", "text": "Bye", "timestamp": at},
    ]
    items = items_of({"session_id": "c", "provider": "p", "turns": turns}, source="voice")
    first, last = (item.records[0] for item in items if hasattr(item, "records"))
    assert [item.reason for item in items if hasattr(item, "reason")] == [
        *("incomplete_assistant_turn", "unsupported_turn", "malformed_turn", "invalid_start_time")
    ]
    assert (first.session_id, first.provider, first.model, first.latency_ms) == ("c", "p", "m", 2000)
    assert [message["content"] for message in last.raw_messages] == ["Hi", "Hello", "Undated"]
    assert (last.model, last.latency_ms, last.input_tokens) == ("voice-agent", None, None)


@pytest.mark.parametrize(
    ("record", "reasons"),
    [
        ({"turns": []}, ["missing_source_id"]),
        ({"id": "c"}, ["missing_turns"]),
        (
            {"id": "c", "turns": [{"speaker": "user", "text": "Hi"}] * 1001},
            ["conversation_turn_limit", "no_assistant_turn"],
        ),
    ],
)
def test_voice_conversations_that_are_skipped(record, reasons):
    assert [item.reason for item in items_of(record, source="voice")] == reasons


@pytest.mark.parametrize(
    ("system", "counts", "expected"),
    [
        ("anthropic", {"input_tokens": 8, "cache_read_tokens": 70, "cache_creation_tokens": 4}, (82, 70, 4)),
        ("anthropic", {"input_tokens": 100, "cache_read_tokens": 70}, (170, 70, None)),
        ("openai", {"input_tokens": 100, "cached_tokens": 70}, (100, 70, None)),
        ("openai", {"gen_ai.response.prompt_tokens": 80}, (80, None, None)),
        (
            "anthropic",
            {
                "gen_ai.usage.input_tokens": 100,
                "gen_ai.usage.cached_input_tokens": 70,
                "gen_ai.usage.cache_write_input_tokens": 4,
            },
            (100, 70, 4),
        ),
    ],
)
@pytest.mark.parametrize("output", ["output_tokens", "gen_ai.response.completion_tokens"])
def test_token_names_outside_the_convention(system, counts, output, expected):
    call = seen({"gen_ai.system": system, "gen_ai.request.model": "m", output: 9, **counts}).call
    assert (call.input_tokens, call.cached_input_tokens, call.cache_write_input_tokens) == expected
    assert call.output_tokens == 9


@pytest.mark.parametrize(
    ("name", "operation"),
    [
        ("chat.completions", "chat"),
        ("chat.streaming_completions", "chat"),
        ("generate_text", "chat"),
        ("text.completions", "text_completion"),
        ("text.streaming_completions", "text_completion"),
    ],
)
def test_operation_names_outside_the_convention(name, operation):
    assert seen({"gen_ai.operation.name": name}).call.operation == operation


@pytest.mark.parametrize("kind", ["prompt", "parser", "retriever", "chain", "tool"])
def test_langsmiths_kind_decides_before_the_operation(kind):
    assert seen({"langsmith.span.kind": kind, **chat()}).call is None


@pytest.mark.parametrize(
    ("output", "text"),
    [(None, None), ("Friday", "Friday"), ({"role": "assistant", "content": "Friday"}, "Friday")],
)
def test_only_langsmith_wraps_a_result_in_output(output, text):
    wrapped = chat(**{"gen_ai.completion": json.dumps({"output": output})})
    assert seen({"langsmith.span.kind": "llm", **wrapped}).call.response_redacted == text
    assert seen(chat(**{"gen_ai.completion": '{"output": 7}'})).call.response_redacted == '{"output": 7}'


def test_content_blocks_in_events():
    def event(name, **fields):
        return {"name": f"gen_ai.{name}", "attributes": pairs(fields)}

    use = {"toolUse": {"toolUseId": "t1", "name": "track", "input": {"order": 17}}}
    result = {"toolResult": {"toolUseId": "t1", "content": [{"text": "Packed"}]}}
    thought = {"reasoningContent": {"reasoningText": {"text": "Hm."}}}
    events = [
        event("user.message", content=json.dumps([{"text": "When?"}], indent=1)),
        event("assistant.message", content=json.dumps([use])),
        event("tool.message", content=json.dumps([result])),
        event("user.message", content='[{"text": "a", "score": 1}]'),
        event("choice", finish_reason="end_turn", message=json.dumps([thought, {"text": "Friday"}, use])),
    ]
    call = seen(chat(), events=events).call
    texts = [message["content"] for message in call.raw_messages]
    assert texts == ["When?", None, "Packed", '[{"text": "a", "score": 1}]']
    assert (call.response_redacted, call.tool_calls[0].name) == ("Friday", "track")
    assert seen(chat(), events=[event("choice", message="Friday")]).call.response_redacted == "Friday"
