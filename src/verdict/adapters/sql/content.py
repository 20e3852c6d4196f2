"""A trace's text as one list of messages: what was sent, then what came back.

The response is written as the message that the next call will resend, so the two are stored once.
"""

from enum import IntFlag, auto
from typing import Any

import msgspec
from msgspec import Struct

from verdict.domain.messages import latest_user_message, prompt_text
from verdict.domain.trace import ToolCall, Trace

TEXT_FIELDS = ("raw_messages", "prompt_redacted", "response_redacted", "tool_calls", "error")


class Part(IntFlag):
    """Stored as a number: add members at the end only."""

    RAW_MESSAGES = auto()
    PROMPT = auto()
    RESPONSE = auto()
    TOOL_CALLS = auto()
    ERROR = auto()


class Content(Struct, frozen=True):
    """`question` and `answer` are the positions of the messages that a list previews."""

    messages: list[Any]
    parts: int
    question: int | None
    answer: int | None


def content_of(trace: Trace) -> Content:
    messages = list(trace.raw_messages or ())
    parts = Part(0) if trace.raw_messages is None else Part.RAW_MESSAGES
    if trace.prompt_redacted is not None and trace.prompt_redacted != prompt_text(messages):
        parts |= Part.PROMPT
        messages.append({"role": "user", "content": trace.prompt_redacted})
    sent = len(messages)
    question = latest_user_message(trace.raw_messages or ())
    if trace.response_redacted is not None:
        parts |= Part.RESPONSE
        messages.append({"role": "assistant", "content": trace.response_redacted})
    if trace.tool_calls:
        parts |= Part.TOOL_CALLS
        messages.append({"tool_calls": msgspec.to_builtins(trace.tool_calls)})
    if trace.error is not None:
        parts |= Part.ERROR
        messages.append({"role": "error", "content": trace.error})
    return Content(
        messages,
        int(parts),
        question=sent - 1 if question is None and sent else question,
        answer=len(messages) - 1 if trace.error else sent if len(messages) > sent else None,
    )


def text_fields(stored: list[Any], parts: int) -> dict[str, Any]:
    """The inverse of `content_of`."""
    messages = list(stored)
    fields: dict[str, Any] = {}
    if parts & Part.ERROR:
        fields["error"] = messages.pop()["content"]
    if parts & Part.TOOL_CALLS:
        fields["tool_calls"] = tuple(ToolCall(**call) for call in messages.pop()["tool_calls"])
    if parts & Part.RESPONSE:
        fields["response_redacted"] = messages.pop()["content"]
    fields["prompt_redacted"] = messages.pop()["content"] if parts & Part.PROMPT else prompt_text(messages)
    if parts & Part.RAW_MESSAGES:
        fields["raw_messages"] = messages
    return fields
