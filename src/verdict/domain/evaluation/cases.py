"""A case is the text that a judge, or a person who labels, is shown."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from verdict.domain.messages import latest_user_message, message_role, message_text
from verdict.domain.trace import Trace


class Case(Struct, frozen=True):
    query: str
    response: str
    context: str | None = None

    def without_context(self) -> "Case":
        """The same text, with the context as part of the query."""
        return Case(f"{self.context}\n\n{self.query}", self.response) if self.context else self


def case_of(trace: Trace) -> Case:
    """The query is the last thing that the user said. Instructions, history and tool results are context."""
    messages, response = trace.raw_messages or [], trace.response_redacted or ""
    if trace.tool_calls:
        response += f"\n\n[tool calls] {_json(trace.tool_calls)}"
    asked = latest_user_message(messages)
    if asked is None:
        return Case(trace.prompt_redacted or "", response)
    context = _transcript(messages[:asked])
    if since := _transcript(messages[asked + 1 :]):
        context = f"{context}\n\n[after the query]\n\n{since}".lstrip()
    return Case(message_text(messages[asked]), response, context or None)


def _transcript(messages: Iterable[Any]) -> str:
    return "\n\n".join(f"[{message_role(each) or 'message'}] {_content(each)}" for each in messages)


def _content(message: Any) -> str:
    """Tool calls and results come in every provider's own shape, so they are shown as they were sent."""
    match message:
        case {"content": str(text)} if not message.get("tool_calls"):
            return text
        case {"content": list(parts)} | {"parts": list(parts)} if all(map(_is_text, parts)):
            return message_text(message)
    return _json(message)


def _is_text(part: Any) -> bool:
    return isinstance(part, str) or (isinstance(part, dict) and "text" in part)


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
