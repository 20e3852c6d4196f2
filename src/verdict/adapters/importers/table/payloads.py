"""Fields that a row holds inside a provider's request or reply, where an application logged those whole."""

from typing import Any

from verdict.adapters.importers.calls import call_of
from verdict.adapters.importers.messages import is_message
from verdict.adapters.importers.payloads import Request, read_reply, read_request
from verdict.adapters.importers.table.cells import structure
from verdict.adapters.providers.replies import read_provider_reply
from verdict.adapters.providers.translator import Failure, Reply
from verdict.adapters.providers.usage import TOKEN_FIELDS, UNKNOWN, TokenUsage, provider_usage
from verdict.adapters.values import first, listed, mapping, parsed, text, words
from verdict.domain.traces.model import OUTCOME_TAG
from verdict.domain.values import without_reasoning

_OF_PAYLOADS = words("""
    request_model response_model temperature max_tokens raw_messages response_redacted tool_calls
    finish_reason response_id error tool_definitions response_format model_settings
""")


def completed(values: dict[str, Any], *, shows_errors: bool, excludes_cache: bool) -> dict[str, Any]:
    """A row's fields, with the gaps filled from its payloads. A field's own column takes precedence."""
    values = dict(values)
    request = _request(parsed(structure(values.get("prompt_redacted"))))
    reply = _reply(structure(values.get("response_redacted")))
    if request:
        del values["prompt_redacted"]
    if reply:
        del values["response_redacted"]
    elif values.get("response_redacted"):
        values["response_redacted"] = without_reasoning(values["response_redacted"])
    if user := values.pop("user_id", None):
        values["user_id_hash"] = user
    if status := values.pop("http_status", None):
        values.setdefault("error", f"HTTP {status}")
    found: dict[str, Any] = {}
    if request or reply:
        call = call_of(request or Request(), reply or Reply())
        found = {name: getattr(call, name) for name in _OF_PAYLOADS}
        found |= {f"tags.{name}": value for name, value in call.tags.items()}
    if not (shows_errors or reply):
        found[f"tags.{OUTCOME_TAG}"] = "unknown"
    usage = _usage(values, reply.usage if reply else UNKNOWN, excludes_cache)
    fields = found | values | usage.trace_fields
    return {name: value for name, value in fields.items() if value is not None}


def _request(payload: Any) -> Request | None:
    """The request in a cell, or None for a prompt that only happens to be JSON."""
    if not isinstance(payload, dict | list):
        return None
    fields = mapping(payload)
    messages = listed(first(fields, "messages", "contents", "input") if fields else payload)
    is_chat = bool(messages) and all(is_message(each) and "role" in each for each in messages)
    is_request = is_chat or (text(fields.get("model")) and first(fields, "contents", "input", "prompt"))
    request = read_request(payload) if is_request else None
    return request if request and request.messages else None


def _reply(payload: Any) -> Reply | None:
    """The reply in a cell, or None for a response that only happens to be JSON."""
    if not (fields := mapping(payload)):
        return None
    if reply := read_provider_reply(fields):
        return reply
    error = mapping(fields.get("error"))
    if "message" in error and (
        fields.get("type") == "error"
        or {"type", "code"} <= error.keys()
        or {"code", "status"} <= error.keys()
    ):
        category = text(first(error, "type", "status")) or "ProviderError"
        return Reply(failure=Failure(category, text(error["message"])))
    # A bare message, or a framework's object around the provider's.
    reply = read_reply(fields)
    is_said = fields.get("role") == "assistant" and not fields.keys().isdisjoint(("content", "tool_calls"))
    return reply if is_said or (reply.is_recorded and (reply.model or reply.usage != UNKNOWN)) else None


def _usage(values: dict[str, Any], of_reply: TokenUsage, excludes_cache: bool) -> TokenUsage:
    """Token counts that include cache and reasoning. A part that exceeds its whole shows that it was left out."""
    sent, made, cached, written, reasoning = map(values.get, TOKEN_FIELDS)
    usage = TokenUsage(sent, made, cached, written, reasoning)
    if excludes_cache:
        usage = usage.with_cache_added()
    usage = usage.completed_by(provider_usage(values.pop("usage", None))).completed_by(of_reply)
    if usage.input is not None and 0 <= usage.input < usage.cache:
        usage = usage.with_cache_added()
    if usage.output is not None and 0 <= usage.output < (usage.reasoning or 0):
        usage = usage.with_reasoning_added()
    return usage
