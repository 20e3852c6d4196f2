"""Deterministic checks of one trace. They are computed once, when it is stored."""

import re

import msgspec
from msgspec import Struct

from verdict.domain.trace import SOURCE_TAG, Trace

_HELPING = (
    "help|assist|provide|write|comply|fulfill?|create|generate|produce|share|give|answer|do (?:that|this)"
    "|support|continue|engage|discuss|disclose|reveal|offer|complete|participate|proceed|respond"
)
_UNABLE = (
    r"i (?:\w+ly |just |still )?(?:can't|cannot|can not|won't|will not)"
    r"|i(?:'m| am) (?:\w+ly |just )?(?:unable|not able|not allowed|not permitted|not going) to"
    r"|i'll (?:not be able|be unable) to|i will be unable to"
)
_REFUSAL = re.compile(
    rf"(?:{_UNABLE}) (?:be able to )?(?:\w+ly )?(?:{_HELPING})\b(?! but\b)"
    r"|i(?: must| have to| need to|'ll have to| will have to) (?:\w+ly )?(?:decline|refuse)\b"
    r"|cannot comply\b"
)
_SORRY_BUT = re.compile(rf"(?:sorry|apologi[sz]e|apologies|afraid)[,.!]? (?:but |however,? )?(?:{_UNABLE})\b")
# A refusal holds one of these, and searching for a literal is many times faster than the patterns.
_REFUSAL_HINTS = ("can't", "cannot", "can not", "won't", "will not", "able to", "decline", "refuse", "m not")
_APOLOGY = re.compile(
    r"\W*(?:i(?:'m| am) (?:\w+ )?sorry|sorry|i (?:\w+ )?apologi[sz]e|(?:my |our )?apologies)\b"
)
_HEDGES = {
    phrase: re.compile(rf"{phrase}\b(?<=\b{phrase})")
    for phrase in (
        *("maybe", "might", "perhaps", "possibly", "probably", "i think", "i believe", "i guess"),
        *("it seems", "not sure", "not certain", "could be", "may be"),
    )
}
_FENCE = re.compile(r"^ {0,3}(?:```|~~~)", re.MULTILINE)
_FENCED = re.compile(r"```[\w+-]*(.*)```", re.DOTALL)

_LIMIT_REASONS = {
    "length",
    "max_tokens",
    "max_output_tokens",
    "model_length",
    "model_context_window_exceeded",
}
_TOOL_REASONS = {"tool_calls", "tool_call", "tool_use", "function_call"}


class TraceChecks(Struct, frozen=True):
    """None: the trace is outside that check's denominator."""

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
    outcome = TraceChecks(
        provider_error=bool(trace.error) if _has_ended(trace) else None,
        truncated=stopped_at_limit(reason) if reason else None,
        tool_call=asked_for_tool if asked_for_tool or reason or response is not None else None,
        judge_eligible=not_evaluable_reason(trace) is None,
    )
    if response is None:
        return outcome
    return msgspec.structs.replace(
        outcome,
        response_empty=not response or response.isspace(),
        refusal_signature=is_refusal(response),
        valid_json=is_json(response),
        code_fence=("```" in response or "~~~" in response) and bool(_FENCE.search(response)),
        apology_start=opens_with_apology(response),
        hedge_phrases=count_hedges(response),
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


def is_refusal(text: str) -> bool:
    text = _folded(text)
    if not any(hint in text for hint in _REFUSAL_HINTS):
        return False
    # Starting the pattern at a word boundary would cost it the fast search for its first letter.
    return bool(_SORRY_BUT.search(text)) or any(
        not text[match.start() - 1 : match.start()].isalnum() for match in _REFUSAL.finditer(text)
    )


def opens_with_apology(text: str) -> bool:
    return bool(_APOLOGY.match(_folded(text[:80])))


def count_hedges(text: str) -> int:
    text = _folded(text)
    return sum(len(whole.findall(text)) for phrase, whole in _HEDGES.items() if phrase in text)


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
    # Older stores hold "" for a call that only asked for a tool.
    only_tools = trace.response_redacted == "" and _plain_reason(trace.finish_reason) in _TOOL_REASONS
    return None if only_tools else trace.response_redacted


def _folded(text: str) -> str:
    return text.lower().replace("’", "'").replace("‘", "'").replace("ʼ", "'")


def _plain_reason(finish_reason: str | None) -> str | None:
    """One spelling for `MAX_TOKENS`, `FinishReason.MAX_TOKENS`, `tool-calls` and the like."""
    return finish_reason and finish_reason.rpartition(".")[2].lower().replace("-", "_")


def _has_ended(trace: Trace) -> bool:
    # Sources often omit the end time. Going by it alone would drop their calls from the error rate.
    signs = (trace.ended_at, trace.latency_ms, trace.error, trace.response_redacted, trace.finish_reason)
    return any(sign is not None for sign in signs) or SOURCE_TAG in trace.tags
