"""Text that every store and encoder accepts."""

import json
import re

_TAGS = "think|thinking|thought|reasoning"
# An opening tag that is never closed is reasoning that was cut off.
_OPENED_REASONING = re.compile(rf"\s*<({_TAGS})>.*?(?:</\1>|\Z)\s*", re.DOTALL)
# Some chat templates open the block themselves, so that the reply only closes it.
_CLOSED_REASONING = re.compile(r"(?:(?<![^\n])</think>|</think>(?=[\n{]))\s*")


def clean_text(text: str) -> str:
    """Replace NUL and lone surrogates with U+FFFD. A surrogate pair becomes the character it spells."""
    if not text.isascii():
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text.replace("\x00", "\ufffd")


def without_reasoning(reply: str) -> str:
    """The answer, without the `<think>` block that opens it. Tags that the answer mentions stay."""
    if opened := _OPENED_REASONING.match(reply):
        return reply[opened.end() :]
    closed = _CLOSED_REASONING.search(reply) if "</think>" in reply else None
    is_quoted = closed and any(sign in reply[: closed.start()] for sign in ("<think>", "```"))
    return reply[closed.end() :] if closed and not is_quoted else reply


def json_text(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def spreadsheet_text(text: str) -> str:
    """A cell that a spreadsheet shows as text, and never runs as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
