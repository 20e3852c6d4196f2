"""Reading a trace's chat messages, which keep the shape that their source gave them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from verdict.domain.traces.model import ToolCall, Trace
from verdict.domain.values import stable_id

_TEXT_PART_TYPES = (None, "text", "input_text", "output_text")
_SYSTEM_ROLES = ("system", "developer")
_USER_ROLES = ("user", "human")

_CALL_TYPES = ("tool_use", "server_tool_use", "tool_call", "tool-call", "function_call")
_RESULT_TYPES = ("tool_result", "tool_call_response", "tool-result", "function_call_output")
_RESULT_KEYS = ("content", "output", "response", "result")
# Google and Bedrock give a part no type, and name it by its only field.
_NAMED_CALLS = ("function", "function_call", "functionCall", "toolUse")
_NAMED_RESULTS = ("function_response", "functionResponse", "toolResult")


def message_role(message: Any) -> str | None:
    role = message.get("role") if isinstance(message, dict) else None
    return role if isinstance(role, str) else None


def is_system_message(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") in _SYSTEM_ROLES


def message_text(message: Any) -> str:
    """A message's text parts, joined in order. Reasoning, tool calls and media are left out."""
    if not isinstance(message, dict):
        return message if isinstance(message, str) else ""
    content = message.get("content") or message.get("parts") or message.get("text")
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(_part_text, content)))
    return _part_text(content)


def prompt_text(messages: Iterable[Any]) -> str | None:
    return "\n".join(filter(None, map(message_text, messages))) or None


def latest_user_message(messages: Sequence[Any]) -> int | None:
    """The position of the last thing that a person said."""
    for position in reversed(range(len(messages))):
        if message_role(messages[position]) in _USER_ROLES and message_text(messages[position]):
            return position
    return None


def system_prompt_fingerprint(messages: Iterable[Any]) -> str | None:
    text = prompt_text(filter(is_system_message, messages))
    return text and stable_id(text)[:16]


class Line(Struct, frozen=True):
    """One message of a conversation, in the same shape for every provider.

    `is_response` marks what this call returned. The lines before it were sent.
    """

    role: str
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_results: tuple[Any, ...] = ()
    is_response: bool = False


def transcript(trace: Trace, read: dict[int, Line] | None = None) -> list[Line]:
    """A trace as a conversation to read. `read` remembers messages by identity, for traces that share a history."""
    read = {} if read is None else read
    lines = [
        read.get(id(each)) or read.setdefault(id(each), _line(each)) for each in trace.raw_messages or ()
    ]
    if not lines and trace.prompt_redacted is not None:
        lines.append(Line("user", trace.prompt_redacted))
    if trace.response_redacted is not None or trace.tool_calls:
        lines.append(Line("assistant", trace.response_redacted or "", trace.tool_calls, is_response=True))
    return lines


def _part_text(part: Any) -> str:
    if isinstance(part, dict) and part.get("type") in _TEXT_PART_TYPES and not part.get("thought"):
        part = part.get("text") or part.get("content")
    return part if isinstance(part, str) else ""


def _line(message: Any) -> Line:
    pieces = list(_pieces(message))
    calls = tuple(filter(None, map(_call, pieces)))
    results = tuple(result for piece in pieces for result in _result(piece))
    role = message_role(message) or ("assistant" if calls else "tool" if results else "message")
    return Line(role, message_text(message), calls, results)


def _pieces(message: Any) -> Iterator[dict[str, Any]]:
    if isinstance(message, dict):
        yield message
        for key in ("content", "parts", "tool_calls"):
            if isinstance(parts := message.get(key), list):
                yield from (part for part in parts if isinstance(part, dict))


def _call(piece: dict[str, Any]) -> ToolCall | None:
    call = next(filter(None, map(piece.get, _NAMED_CALLS)), piece)
    if not isinstance(call, dict) or (
        call is piece and piece.get("type") not in _CALL_TYPES and "arguments" not in piece
    ):
        return None
    arguments = next((call[key] for key in ("arguments", "input", "args") if key in call), None)
    return ToolCall(str(call.get("name") or call.get("toolName") or "tool"), arguments)


def _result(piece: dict[str, Any]) -> Iterator[Any]:
    if named := next(filter(None, map(piece.get, _NAMED_RESULTS)), None):
        yield named
    elif piece.get("type") in _RESULT_TYPES:
        yield next((piece[key] for key in _RESULT_KEYS if key in piece), None)
