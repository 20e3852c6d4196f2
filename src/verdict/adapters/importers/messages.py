"""One chat message, from any provider's or framework's shape to `role`, `content` and tool calls."""

from typing import Any

from msgspec import Struct

from verdict.adapters.values import Fields, first, identifier, listed, mapping, objects, parsed, text
from verdict.domain.traces.model import ToolCall
from verdict.domain.values import json_text

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_ROLES_BY_TYPE = ("human", "ai", "system", "tool")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking", "reasoning_content")
_TEXTS = (None, "text", "input_text", "output_text", "refusal")
_TOOL_CALLS = ("tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call", "server_tool_use")
_TOOL_RESULTS = ("tool_call_response", "tool_result", "tool-result", "function_call_output")
_ITEMS = ("message", *_THOUGHTS, *_TEXTS[1:], *_TOOL_CALLS, *_TOOL_RESULTS)
# Google and Bedrock name a part by its only field.
_NAMED_CALL = ("function_call", "functionCall", "toolUse")
_NAMED_RESULT = ("function_response", "functionResponse", "toolResult")


class Message(Struct):
    """A chat message. `texts` is None if its content was not recorded or cannot be shown, and empty if it had none."""

    role: str
    texts: list[str] | None = None
    tool_calls: list[ToolCall] = []
    # The ID of the call, and what the tool gave back.
    tool_results: list[tuple[str | None, Any]] = []
    tool_call_id: str | None = None
    refused: bool = False

    @property
    def text(self) -> str | None:
        return None if self.texts is None else "\n".join(self.texts)

    @property
    def is_thought(self) -> bool:
        return self.role in _THOUGHTS

    def stored(self) -> list[dict[str, Any]]:
        """The message in OpenAI's chat shape, where each result of a tool is a message of its own."""
        results = [
            _shaped("tool", json_text(result), tool_call_id=call_id) for call_id, result in self.tool_results
        ]
        if self.is_thought or not (self.text or self.tool_calls):
            return results
        calls = [
            {
                "id": call.call_id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in self.tool_calls
        ]
        return [
            *results,
            _shaped(self.role, self.text or None, tool_calls=calls, tool_call_id=self.tool_call_id),
        ]


def is_message(value: Any) -> bool:
    """Whether a value is a message or a part of one, and not an answer that happens to be JSON."""
    if not isinstance(value, dict):
        return False
    if "lc" in value and "kwargs" in value:
        return True
    kind = value.get("type")
    if isinstance(value.get("role"), str):
        known = value["role"].lower() in ("", "user", "assistant", "system", "tool", "developer", *_ROLES)
        return known or "content" in value or "parts" in value
    if kind in _ROLES_BY_TYPE or (isinstance(kind, str) and kind.endswith(("Message", "MessageChunk"))):
        return "content" in value or "data" in value
    has_body = any(name in value for name in ("text", "content", "summary", "thinking", "name", "output"))
    return (kind in _ITEMS and has_body) or "toolCallId" in value or _has_parts(value)


def read_message(value: Any, default_role: str) -> Message:
    if not isinstance(value, dict):
        if isinstance(value, list) and len(value) == 2 and value[0] in ("user", "assistant", *_ROLES_BY_TYPE):
            return read_message({"role": value[0], "content": value[1]}, default_role)
        return Message(default_role, [value] if isinstance(value, str) else None)
    fields = unwrapped(value)
    message = Message(
        _role(fields, value) or default_role, tool_call_id=identifier(fields.get("tool_call_id"))
    )
    refusal = text(fields.get("refusal") or mapping(fields.get("additional_kwargs")).get("refusal"))
    message.refused = refusal is not None
    content = next(
        (fields[name] for name in ("content", "parts", "text") if fields.get(name) is not None), None
    )
    if "role" not in fields and (fields.get("type") in _ITEMS[1:] or "toolCallId" in fields):
        content = [fields]
        message.role = "assistant" if fields.get("type") in _TOOL_CALLS else message.role
    elif not content:
        content = fields.get("parts") or refusal or content
    _read_content(message, content)
    if not message.tool_calls:
        extras = mapping(fields.get("additional_kwargs"))
        calls = objects(fields.get("tool_calls") or extras.get("tool_calls")) or objects(
            [fields.get("function_call")]
        )
        message.tool_calls = [tool_call(each) for each in calls]
    message.tool_results += [_tool_result(each) for each in objects(fields.get("tool_results"))]
    return message


def unwrapped(message: Fields) -> Fields:
    """The fields of a message, which LangChain's serialisers put one level down."""
    inner = message.get("kwargs") or message.get("data")
    return inner if isinstance(inner, dict) and "content" not in message else message


def tool_call(fields: Fields) -> ToolCall:
    fields = mapping(fields.get("tool_call")) or fields
    function = mapping(fields.get("function")) or fields
    return ToolCall(
        name=text(first(function, "name", "toolName")) or "unknown",
        arguments=parsed(first(function, "arguments", "args", "input")),
        call_id=identifier(first(fields, "call_id", "toolCallId", "toolUseId", "tool_id", "id")),
    )


def _has_parts(fields: Fields) -> bool:
    known = ("text", *_NAMED_CALL, *_NAMED_RESULT)
    return any(first(part, *known) or part.get("type") in _ITEMS for part in objects(fields.get("parts")))


def _role(fields: Fields, outer: Fields) -> str | None:
    role = text(fields.get("role"))
    if role is None:
        # LangChain names a role by a type, or by the last part of a class's path.
        names = (
            fields.get("type"),
            outer.get("type"),
            *(listed(outer.get("id"))[-1:] if "lc" in outer else ()),
        )
        plain = (name.lower().partition("message")[0] for name in names if isinstance(name, str))
        role = next((name for name in plain if name in _ROLES_BY_TYPE), None)
    return role and _ROLES.get(role.lower(), role.lower())


def _read_content(message: Message, content: Any) -> None:
    if isinstance(content, str) and content.startswith('[{"'):
        # Indexed attributes cannot nest, so a list of blocks is written as JSON.
        blocks = listed(content)
        content = blocks if any(each.get("type") in _ITEMS for each in objects(blocks)) else content
    if isinstance(content, dict) and ("parts" in content or content.get("type") in _ITEMS):
        content = listed(content.get("parts")) or [content]
    if not isinstance(content, list):
        # LangChain's tool definitions are logged as messages of a tool, which nobody said.
        is_definition = isinstance(content, dict) and content.get("type") == "function"
        message.texts = None if content is None or is_definition else [json_text(content)]
        return
    texts: list[str] = []
    understood = [_read_part(message, part, texts) for part in content]
    message.texts = texts if texts or all(understood) else None


def _read_part(message: Message, part: Any, texts: list[str]) -> bool:
    """Whether the part is text or a thought. If all are, a message without text was truly empty."""
    if not isinstance(part, dict):
        texts += [part] if text(part) else []
        return isinstance(part, str)
    kind = part.get("type")
    if kind in _THOUGHTS or part.get("thought") or "reasoningContent" in part:
        return True
    message.refused = message.refused or kind == "refusal"
    if kind in _TOOL_RESULTS or first(part, *_NAMED_RESULT):
        message.tool_results.append(_tool_result(mapping(first(part, *_NAMED_RESULT)) or part))
    elif kind in _TOOL_CALLS or "toolCallId" in part or first(part, *_NAMED_CALL):
        message.tool_calls.append(tool_call(mapping(first(part, *_NAMED_CALL)) or part))
    elif kind in _TEXTS:
        said = [each for name in ("text", "content", "refusal") if isinstance(each := part.get(name), str)]
        texts += list(filter(None, said))[:1]
        return bool(said)
    return False


def _tool_result(fields: Fields) -> tuple[str | None, Any]:
    call_id = identifier(first(fields, "tool_use_id", "call_id", "toolCallId", "toolUseId", "tool_id", "id"))
    result = first(fields, "response", "result", "output", "content")
    if isinstance(result, dict) and result.keys() == {"type", "value"}:
        result = result["value"]
    if isinstance(result, list) and all(
        is_message(each) or mapping(each).keys() == {"text"} for each in result
    ):
        result = read_message({"role": "tool", "content": result}, "tool").text
    return call_id, "" if result is None else result


def _shaped(role: str, content: str | None, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content} | {name: value for name, value in more.items() if value}
