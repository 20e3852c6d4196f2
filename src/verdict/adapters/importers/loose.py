"""Values from formats that nobody has promised to keep: one of the wrong type counts as absent."""

from datetime import datetime
from typing import Any

from verdict.domain.ids import is_id
from verdict.domain.times import as_utc, from_micros

Json = dict[str, Any]

# Far above any one call, and low enough for sums to be stored.
_MAX_COUNT = 10**9


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_id(value: Any) -> str | None:
    return str(value) if is_id(value) else None


def as_count(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and 0 <= value <= _MAX_COUNT else None


def as_time(value: Any) -> datetime | None:
    """From ISO 8601 text or Unix seconds."""
    try:
        if isinstance(value, str):
            return as_utc(datetime.fromisoformat(value))
        return from_micros(round(value * 1e6)) if type(value) in (int, float) else None
    except (ValueError, OverflowError):
        return None


def texts_in(content: Any) -> list[str]:
    """The texts of content that is a string, one part or a list of parts."""
    parts = content if isinstance(content, list) else [content]
    texts = (as_text(part.get("text") if isinstance(part, dict) else part) for part in parts)
    return [text for text in texts if text]
