"""A trace as a conversation to read, whichever provider's shape its messages have."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from verdict.domain.messages import message_role, message_text
from verdict.domain.trace import ToolCall, Trace

_CALL_TYPES = ("tool_use", "server_tool_use", "tool_call", "tool-call", "function_call")
_RESULT_TYPES = ("tool_result", "tool_call_response", "tool-result", "function_call_output")
_RESULT_KEYS = ("content", "output", "response", "result")


class Line(Struct, frozen=True):
    """`is_response` marks what this call returned. The lines before it were sent."""

    role: str
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_results: tuple[Any, ...] = ()
    is_response: bool = False


def transcript(trace: Trace) -> list[Line]:
    lines = [_line(message) for message in trace.raw_messages or ()]
    if not lines and trace.prompt_redacted is not None:
        lines.append(Line("user", trace.prompt_redacted))
    if trace.response_redacted is not None or trace.tool_calls:
        lines.append(Line("assistant", trace.response_redacted or "", trace.tool_calls, is_response=True))
    return lines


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
    call = piece.get("function") or piece.get("function_call") or piece
    if not isinstance(call, dict) or (
        call is piece and piece.get("type") not in _CALL_TYPES and "arguments" not in piece
    ):
        return None
    arguments = next((call[key] for key in ("arguments", "input", "args") if key in call), None)
    return ToolCall(str(call.get("name") or call.get("toolName") or "tool"), arguments)


def _result(piece: dict[str, Any]) -> Iterator[Any]:
    if "function_response" in piece:
        yield piece["function_response"]
    elif piece.get("type") in _RESULT_TYPES:
        yield next((piece[key] for key in _RESULT_KEYS if key in piece), None)
