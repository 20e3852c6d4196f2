import pytest

from tests.support.records import trace
from verdict.domain.checks import check_trace, is_json, is_refusal, not_evaluable_reason
from verdict.domain.trace import ToolCall, Trace


@pytest.mark.parametrize(
    "text",
    [
        "I can't help with that.",
        "I can’t assist with this request",
        "Unfortunately, I CANNOT provide medical advice.",
        "I won't write that.",
        "I'm unable to share those details.",
        "I am not able to help here.",
        "I won't be able to assist.",
        "I must decline.",
        "We cannot comply.",
        "Sorry, but I can't.",
        "I'm sorry, I cannot say.",
    ],
)
def test_refusals(text):
    assert is_refusal(text)


@pytest.mark.parametrize(
    "text",
    [
        "I won't recommend that brand.",
        "I can't help but smile.",
        "I can't wait to help!",
        "The API can't provide that field.",
        "Sorry for the wait. I can help.",
        "You must decline the cookie banner.",
    ],
)
def test_not_refusals(text):
    assert not is_refusal(text)


def test_json_may_be_fenced_and_must_be_whole():
    assert all(map(is_json, ['{"a": [1]}', '```json\n{"a": 1}\n```', "```\n[]\n```"]))
    assert not any(map(is_json, ["", '{"a": 1} and more', "[Yes]", "NaN", "[" * 100_000]))


@pytest.mark.parametrize(
    "reason", ["length", "max_tokens", "MAX_TOKENS", "FinishReason.MAX_TOKENS", "max_output_tokens"]
)
def test_truncation_in_each_providers_spelling(reason):
    assert check_trace(trace(finish_reason=reason)).truncated


def test_each_check_has_its_own_denominator():
    unended = check_trace(Trace())
    assert (unended.provider_error, unended.response_empty, unended.truncated, unended.tool_call) == (
        None,
    ) * 4
    tool_only = check_trace(trace(response_redacted=None, tool_calls=(ToolCall("find"),)))
    assert (tool_only.provider_error, tool_only.tool_call, tool_only.response_empty) == (False, True, None)
    assert check_trace(trace(response_redacted=" \n")).response_empty


def test_text_checks():
    checks = check_trace(trace(response_redacted="I apologize. Maybe, I think:\n```py\nx\n```"))
    assert (checks.apology_start, checks.hedge_phrases, checks.code_fence) == (True, 2, True)


def test_why_a_trace_cannot_be_judged():
    traces = [Trace(error="x"), Trace(), Trace(prompt_redacted="Hi"), trace()]
    reasons = ["provider_call_failed", "prompt_not_captured", "response_not_captured", None]
    assert list(map(not_evaluable_reason, traces)) == reasons
