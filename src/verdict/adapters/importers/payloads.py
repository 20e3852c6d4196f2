"""Whole requests and responses, as the application handed them to whichever tool recorded them."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from verdict.adapters.importers.messages import is_message, read_message, unwrapped
from verdict.adapters.providers.replies import read_provider_reply
from verdict.adapters.providers.translator import Reply
from verdict.adapters.providers.usage import provider_usage
from verdict.adapters.values import Fields, first, listed, mapping, parsed, text
from verdict.domain.traces.messages import latest_user_message, message_text
from verdict.domain.traces.model import ToolCall
from verdict.domain.values import json_text, without_reasoning

_SYSTEM = ("system", "instructions", "system_instruction", "systemInstruction")
_CONVERSATION = ("messages", "contents", "input", "prompt", "prompts")
_FINISH = ("finish_reason", "stop_reason", "finishReason", "stopReason", "done_reason")
_USAGE = ("usage", "usage_metadata", "usageMetadata", "token_usage")
_RESPONSE_ID = re.compile(r"(chatcmpl|cmpl|gen)-|(msg|resp)_")
# A payload that a length limit cut short is not what anybody said.
_CUT_PAYLOAD = re.compile(
    r'\[?\s*\{\s*"(role|parts|messages|choices|generations|id"\s*:\s*"(chatcmpl|msg_|resp_))'
)
# Phoenix makes up an output of just these for a span that has none.
_NOT_A_RESPONSE = {"id", "model", "usage", "usage_metadata"}


class Request(Struct, frozen=True):
    """What a recorded request asked of the model."""

    messages: list[dict[str, Any]] | None = None
    # The request's other fields, such as the model and the temperature.
    settings: Fields = {}


def read_request(value: Any, system: Any = None) -> Request:
    """Reads a request. `system` is for instructions that were recorded apart from the messages."""
    if value is None and system is None:
        return Request()
    payload = parsed(value)
    settings: Fields = {}
    if isinstance(payload, dict) and not is_message(payload):
        settings = mapping(payload.get("config")) | payload
        system = system or first(settings, *_SYSTEM)
        conversation = first(payload, *_CONVERSATION)
        is_plain = conversation is None and system is None and "model" not in payload
        payload = json_text(value) if payload and is_plain else conversation
    elif isinstance(value, str) and isinstance(payload, list) and not _holds_messages(payload):
        payload = value if payload else None
    messages = _conversation(payload)
    if system and not (messages and messages[0]["role"] == "system" and messages[0] in _instructions(system)):
        messages = [*_instructions(system), *messages]
    return Request(messages or None, settings)


def read_reply(value: Any) -> Reply:
    """Reads a reply. A value of no known shape is itself the answer: a model may well say `7`, or a JSON object."""
    if value is None:
        return Reply()
    payload = parsed(value)
    if isinstance(payload, dict) and (reply := read_provider_reply(payload) or _response(payload)):
        return reply
    if isinstance(payload, list) and payload and all(map(is_message, payload)):
        return reply_of(payload)
    is_blank = isinstance(value, dict | list) and not value
    return Reply() if is_blank or _is_cut(payload) else Reply(json_text(value))


def reply_of(items: list[Any]) -> Reply:
    """The reply in output messages, of which the first is the chosen one, or in the parts of one message."""
    answers = [(item, read_message(item, "assistant")) for item in items]
    answers = [(item, message) for item, message in answers if not message.is_thought]
    texts: list[str] | None = None
    calls: list[ToolCall] = []
    finish_reason, refused = None, False
    for item, message in answers:
        calls += message.tool_calls
        refused = refused or message.refused
        if message.texts is not None:
            texts = [*(texts or ()), *filter(None, message.texts)]
        fields = item if isinstance(item, dict) else {}
        finish_reason = finish_reason or text(first(fields, *_FINISH))
        # Typed items continue one answer. Any other message that says something is a whole choice.
        if (texts or calls) and (
            finish_reason or ("type" not in fields and texts and "toolCallId" not in fields)
        ):
            break
    return Reply(None if texts is None else "\n".join(texts), tuple(calls), finish_reason, refused=refused)


def user_request(value: Any) -> str | None:
    """What an agent was asked: the last user message, or else all of its input."""
    payload = _sole_value(parsed(value))
    messages = read_request(payload).messages or ()
    position = latest_user_message(messages)
    return None if position is None else message_text(messages[position])


def final_response(value: Any) -> str | None:
    payload = parsed(value)
    if isinstance(payload, dict) and "messages" in payload:
        payload = listed(payload["messages"])[-1:]
    said = read_reply(_sole_value(payload)).text
    return said and without_reasoning(said)


def _sole_value(payload: Any) -> Any:
    """The one argument or result of a traced function, without the names that its tracer put around it."""
    if isinstance(payload, dict) and not is_message(payload):
        given = [each for each in payload.values() if each not in (None, "", [], {})]
        return _sole_value(given[0]) if len(given) == 1 and "content" not in payload else payload
    return payload[0] if isinstance(payload, list) and len(payload) == 1 and text(payload[0]) else payload


def _conversation(payload: Any) -> list[dict[str, Any]]:
    if payload is None or _is_cut(payload):
        return []
    items = payload if isinstance(payload, list) else [payload]
    # LangChain sends a batch of conversations, of which a run has one.
    if len(items) == 1 and isinstance(items[0], list) and not any(isinstance(each, str) for each in items[0]):
        items = items[0]
    return [stored for item in items for stored in read_message(item, "user").stored()]


def _holds_messages(items: list[Any]) -> bool:
    return any(isinstance(each, list) or is_message(each) or "content" in mapping(each) for each in items)


def _instructions(system: Any) -> list[dict[str, Any]]:
    content = parsed(system)
    is_parts = isinstance(content, list) or is_message(content)
    return read_message({"role": "system", "content": content if is_parts else system}, "system").stored()


def _response(payload: dict[str, Any]) -> Reply | None:
    """A framework's result, or the part of a provider's reply that a tool kept."""
    details: Fields = payload
    if generations := listed(payload.get("generations")):
        items, details = _generation(generations, payload)
    elif _is_list_of_messages(payload.get("output")):
        items = listed(payload.get("output"))
        details = {"finish_reason": mapping(payload.get("incomplete_details")).get("reason")} | payload
    elif is_message(payload) or _is_list_of_messages(payload.get("content")) or _is_bare_message(payload):
        items = [{"role": "assistant"} | payload if "content" in payload else payload]
        details = {**unwrapped(payload), **mapping(unwrapped(payload).get("response_metadata"))}
    elif is_message(inner := first(payload, "content", "message")):
        items = [inner]
    elif _is_list_of_messages(payload.get("messages")):
        items = payload["messages"]
    elif "model" in payload and payload.keys() <= _NOT_A_RESPONSE:
        items = []
    else:
        return None
    return _detailed(reply_of(items), details)


def _generation(generations: list[Any], payload: Fields) -> tuple[list[Any], Fields]:
    generation = mapping(next(iter(listed(generations[0]) or generations)))
    message = unwrapped(mapping(generation.get("message")))
    details = {
        **mapping(generation.get("generation_info")),
        **mapping(message.get("response_metadata")),
        **mapping(payload.get("llm_output")),
        "usage": message.get("usage_metadata"),
    }
    content = message.get("content") or generation.get("text")
    return [{**message, "role": "assistant", "content": content}], details


def _detailed(reply: Reply, details: Fields) -> Reply:
    response_id = text(first(details, "id", "response_id", "responseId"))
    is_providers = response_id and ("id" not in details or _RESPONSE_ID.match(response_id))
    return replace(
        reply,
        finish_reason=text(first(details, *_FINISH)) or reply.finish_reason,
        model=text(first(details, "model", "model_name", "model_version", "modelVersion")),
        response_id=response_id if is_providers else None,
        usage=provider_usage(first(details, *_USAGE)),
    )


def _is_list_of_messages(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_message, value))


def _is_bare_message(payload: Fields) -> bool:
    """Whether this is a message without its role. Any field that messages lack makes it the model's own JSON."""
    usual = {"content", "tool_calls", "function_call", "refusal", "id", "model", *_FINISH, *_USAGE}
    has_body = (
        isinstance(payload.get("content"), str) or payload.get("content") == [] or "tool_calls" in payload
    )
    return has_body and payload.keys() <= usual


def _is_cut(payload: Any) -> bool:
    return isinstance(payload, str) and _CUT_PAYLOAD.match(payload) is not None
