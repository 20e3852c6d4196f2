"""Reading chat messages, which are kept in the shape that their source gave them."""

from collections.abc import Iterable, Sequence
from typing import Any

from verdict.domain.ids import stable_id

_TEXT_PART_TYPES = (None, "text", "input_text", "output_text")
_SYSTEM_ROLES = ("system", "developer")
_USER_ROLES = ("user", "human")


def message_role(message: Any) -> str | None:
    role = message.get("role") if isinstance(message, dict) else None
    return role if isinstance(role, str) else None


def is_system_message(message: Any) -> bool:
    return message_role(message) in _SYSTEM_ROLES


def message_text(message: Any) -> str:
    """The text parts in order. Reasoning, tool calls and media are not text."""
    if not isinstance(message, dict):
        return message if isinstance(message, str) else ""
    content = message.get("content") or message.get("parts") or message.get("text")
    if isinstance(content, list):
        return "\n".join(filter(None, map(_part_text, content)))
    return _part_text(content)


def _part_text(part: Any) -> str:
    if isinstance(part, dict) and part.get("type") in _TEXT_PART_TYPES and not part.get("thought"):
        part = part.get("text") or part.get("content")
    return part if isinstance(part, str) else ""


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
