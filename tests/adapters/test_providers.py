"""Providers' reply objects, as other tools and tables keep them."""

import json

import pytest

from tests.support.telemetry import Imported, chat, span
from tests.support.wire_formats import Answer, Chat, Gemini, Messages, Responses
from verdict.adapters.providers.replies import read_provider_reply
from verdict.domain.traces.checks import check_trace

ASKED = Answer("Soon.", tool=("find", {"n": 1}), input_tokens=70, cached_tokens=30, output_tokens=9)
BLOCKS = [
    {"reasoningContent": {"reasoningText": {"text": "Hmm."}}},
    {"text": "Soon."},
    {"toolUse": {"toolUseId": "t1", "name": "find", "input": {"n": 1}}},
]
CONVERSE = {
    "output": {"message": {"role": "assistant", "content": BLOCKS}},
    "stopReason": "tool_use",
    "usage": {"inputTokens": 40, "cacheReadInputTokens": 30, "outputTokens": 9, "totalTokens": 79},
}
OLLAMA = {"model": "m", "done": True, "done_reason": "stop", "prompt_eval_count": 70, "eval_count": 9}
SAID = {
    "content": "Soon.",
    "thinking": "Hmm.",
    "tool_calls": [{"function": {"name": "find", "arguments": {"n": 1}}}],
}
TITAN = {"outputText": "Soon.", "tokenCount": 9, "completionReason": "FINISH"}


@pytest.mark.parametrize(
    ("body", "asks"),
    [
        *((wire().whole(ASKED, "m"), True) for wire in (Chat, Responses, Messages, Gemini)),
        (CONVERSE, True),
        ({**OLLAMA, "message": SAID}, True),
        ({**OLLAMA, "response": "<think>Hmm.</think>Soon."}, False),
        ({"generation": "Soon.", "prompt_token_count": 70, "generation_token_count": 9}, False),
        ({"inputTextTokenCount": 70, "results": [TITAN]}, False),
    ],
)
def test_any_providers_object_is_read(body, asks):
    reply = read_provider_reply(json.dumps(body))
    assert (reply.text, reply.usage.input, reply.usage.output) == ("Soon.", 70, 9)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("find", {"n": 1})] * asks


@pytest.mark.parametrize(
    "answer",
    [
        "Soon.",
        {"question": "Which?", "choices": [{"text": "Red"}, {"text": "Blue"}]},
        {"candidates": [{"name": "Ada", "content": "Strong"}]},
        {"response": "Soon.", "done": True},
        {"output": {"message": "Soon."}},
        {"results": [{"title": "A"}], "type": "message"},
    ],
)
def test_a_models_own_json_is_no_providers_object(answer):
    assert read_provider_reply(answer) is None


async def imported(store, output=None, **attributes):
    into = Imported(store)
    await into.send(span(1, chat("When?", **attributes) | {"output.value": output and json.dumps(output)}))
    (trace,) = await into.traces()
    return trace


async def test_an_import_keeps_only_the_answer_of_a_raw_reply(store):
    trace = await imported(store, CONVERSE)
    assert (trace.response_redacted, trace.input_tokens, trace.cached_input_tokens) == ("Soon.", 70, 30)


async def test_an_import_leaves_reasoning_out(store):
    assert (await imported(store, response="<think>I can't.</think> Soon.")).response_redacted == "Soon."


@pytest.mark.parametrize(
    "output",
    [
        {"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]},
        {"role": "assistant", "content": None, "refusal": "No."},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
        {"promptFeedback": {"blockReason": "OTHER"}},
    ],
)
async def test_an_import_counts_a_declared_refusal(store, output):
    checks = check_trace(await imported(store, output))
    assert (checks.refusal_signature, checks.response_empty) == (True, False)


async def test_an_import_finds_a_failure_that_the_span_does_not_report(store):
    trace = await imported(store, **{"gen_ai.response.finish_reasons": ["MALFORMED_FUNCTION_CALL"]})
    assert trace.error == "MALFORMED_FUNCTION_CALL"
