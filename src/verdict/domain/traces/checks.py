"""Deterministic checks of one trace. They are computed once, when it is stored."""

import re
from functools import lru_cache

import msgspec
from msgspec import Struct

from verdict.domain.traces.languages import PHRASES, count_hedges, is_refusal, language_of, opens_with_apology
from verdict.domain.traces.model import OUTCOME_TAG, REFUSAL_TAG, SOURCE_TAG, Trace
from verdict.domain.values import without_reasoning

_FENCE = re.compile(r"^ {0,3}(?:```|~~~)", re.MULTILINE)
_FENCED = re.compile(r"```[\w+-]*(.*)```", re.DOTALL)

_LIMIT_REASONS = {
    "length",
    "max_tokens",
    "max_output_tokens",
    "model_length",
    "model_context_window_exceeded",
}
_REFUSAL_REASONS = {
    *(
        "refusal",
        "content_filter",
        "content_filtered",
        "guardrail_intervened",
        "safety",
        "prohibited_content",
    ),
    *("blocklist", "spii", "recitation", "model_armor", "jailbreak"),
    *("image_safety", "image_prohibited_content", "image_recitation"),
}
_TOOL_REASONS = {"tool_calls", "tool_call", "tool_use", "function_call"}


class TraceChecks(Struct, frozen=True):
    """The results of the checks on one trace. None means that a check does not apply, so no rate counts it."""

    provider_error: bool | None = None
    response_empty: bool | None = None
    refusal_signature: bool | None = None
    valid_json: bool | None = None
    code_fence: bool | None = None
    truncated: bool | None = None
    tool_call: bool | None = None
    apology_start: bool | None = None
    judge_eligible: bool = False
    hedge_phrases: int | None = None
    response_characters: int | None = None


def check_trace(trace: Trace) -> TraceChecks:
    response = _response_of(trace)
    reason = _plain_reason(trace.finish_reason)
    asked_for_tool = bool(trace.tool_calls) or reason in _TOOL_REASONS
    declared = reason in _REFUSAL_REASONS or trace.tags.get(REFUSAL_TAG) == "true"
    outcome = TraceChecks(
        provider_error=bool(trace.error) if _has_outcome(trace) else None,
        refusal_signature=declared or None,
        truncated=stopped_at_limit(reason) if reason else None,
        tool_call=asked_for_tool if asked_for_tool or reason or response is not None else None,
        judge_eligible=not_evaluable_reason(trace) is None,
    )
    if response is None:
        return outcome
    response = without_reasoning(response)
    language = language_of(response)
    # Where the rules cannot read the language, finding nothing means nothing.
    absent = False if language is None or language in PHRASES else None
    return msgspec.structs.replace(
        outcome,
        response_empty=not declared and (not response or response.isspace()),
        refusal_signature=declared or is_refusal(response) or absent,
        valid_json=is_json(response),
        code_fence=("```" in response or "~~~" in response) and bool(_FENCE.search(response)),
        apology_start=opens_with_apology(response) or absent,
        hedge_phrases=count_hedges(response) if language in (None, "English") else None,
        response_characters=len(response),
    )


def not_evaluable_reason(trace: Trace) -> str | None:
    """Why a judge cannot score this trace, or None if one can."""
    if trace.error:
        return "provider_call_failed"
    if not trace.prompt_redacted:
        return "prompt_not_captured"
    return "response_not_captured" if _response_of(trace) is None else None


def stopped_at_limit(finish_reason: str) -> bool:
    return _plain_reason(finish_reason) in _LIMIT_REASONS


def declares_refusal(finish_reason: str | None) -> bool:
    return _plain_reason(finish_reason) in _REFUSAL_REASONS


def is_json(text: str) -> bool:
    text = text.strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def _response_of(trace: Trace) -> str | None:
    """The response's text, or None if the call gave none."""
    # Older stores hold "" for a call that only asked for a tool.
    only_tools = trace.response_redacted == "" and _plain_reason(trace.finish_reason) in _TOOL_REASONS
    return None if only_tools else trace.response_redacted


@lru_cache(maxsize=64)
def _plain_reason(finish_reason: str | None) -> str | None:
    """One spelling for `MAX_TOKENS`, `FinishReason.MAX_TOKENS`, `tool-calls` and the like."""
    return finish_reason and finish_reason.rpartition(".")[2].lower().replace("-", "_")


def _has_outcome(trace: Trace) -> bool:
    if trace.tags.get(OUTCOME_TAG) == "unknown":
        return bool(trace.error)
    # Sources often omit the end time. Going by it alone would drop their calls from the error rate.
    signs = (trace.ended_at, trace.latency_ms, trace.error, trace.response_redacted, trace.finish_reason)
    return any(sign is not None for sign in signs) or SOURCE_TAG in trace.tags
