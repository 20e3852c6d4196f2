"""Lenient readers for values from SDKs and other tools' files. What is absent or unreadable is None."""

import base64
import json
import math
import re
from collections.abc import Iterator, Mapping, MappingView, Sequence, Set
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec

from verdict.domain.traces.model import MAX_AMOUNT
from verdict.domain.values import as_utc, from_micros, hash_user, is_id, stable_id

Fields = Mapping[str, Any]
Json = dict[str, Any]

_UNSUPPORTED = "<REDACTED>"
_EPOCH_NUMBER = re.compile(r"\d+(\.\d*)?([eE]\+?\d\d?)?")
# Since 1973, an instant in one unit is smaller than any in the next: seconds, then milli- and microseconds.
_MICROS_BELOW = ((10**11, 10**6), (10**14, 10**3), (10**17, 1))
_DIGEST = re.compile(r"[0-9a-fA-F]{32,128}")
_BASE64_ID = re.compile(r"([A-Za-z0-9+/_-]{11}|[A-Za-z0-9+/_-]{22}=)=")


class BadRecordError(Exception):
    """A record that cannot be imported. `reason` is the code under which it is skipped."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def get(holder: Any, name: str) -> Any:
    """A field of a dict or of an SDK's object."""
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)


def first(fields: Fields, *names: str) -> Any:
    for name in names:
        if name in fields and (value := fields[name]) is not None and value != "":
            return value
    return None


def words(names: str) -> tuple[str, ...]:
    """A long list of field names, written as text."""
    return tuple(names.split())


def text(value: Any) -> str | None:
    """A string that is not empty, or the value of a string enum."""
    return str.__str__(value) or None if isinstance(value, str) else None


def as_text(value: Any) -> str:
    return text(value) or ""


def texts_in(content: Any) -> list[str]:
    """The texts of content that is a string, one part or a list of parts."""
    parts = content if isinstance(content, list) else [content]
    texts = (as_text(part.get("text") if isinstance(part, dict) else part) for part in parts)
    return [text for text in texts if text]


def parsed(value: Any) -> Any:
    """The object or list that a JSON text holds, even if it was encoded twice. Anything else as it is."""
    inner = value
    for _ in range(2):
        if isinstance(inner, str) and inner.lstrip().startswith(("{", "[", '"')):
            inner = decoded(inner)
    return inner if isinstance(inner, dict | list) else value


def decoded(value: Any) -> Any:
    """Whatever a JSON text holds. Anything else as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def mapping(value: Any) -> Json:
    """The fields of a dict, a JSON text or an SDK's object."""
    if isinstance(value, dict):
        return value
    if value is None or isinstance(value, str):
        value = value and parsed(value)
        return value if isinstance(value, dict) else {}
    fields: Json = getattr(value, "__dict__", {})
    extra: Json | None = getattr(value, "__pydantic_extra__", None)
    return fields | extra if extra else fields


def listed(value: Any) -> list[Any]:
    value = parsed(value) if isinstance(value, str) else value
    return value if isinstance(value, list) else []


def objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in listed(value) if isinstance(each, dict)] if value else []


def number(value: Any, limit: float = MAX_AMOUNT) -> float | None:
    """A finite number that is not negative."""
    if value is None or isinstance(value, bool):
        return None
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if 0 <= amount <= limit and math.isfinite(amount) else None


def count(value: Any) -> int | None:
    if value is None or (type(value) is int and 0 <= value <= MAX_AMOUNT):
        return value
    amount = number(value)
    return None if amount is None else round(amount)


def total(*values: object) -> int | None:
    """The sum of the counts that are known, if any is."""
    result = None
    for value in values:
        if (amount := count(value)) is not None:
            result = amount + (result or 0)
    return count(result)


def scaled(value: Any, factor: float) -> float | None:
    amount = number(value, MAX_AMOUNT / factor)
    return None if amount is None else amount * factor


def moment(value: Any) -> datetime | None:
    """ISO 8601, where no zone means UTC, or a time since 1970 in the unit that its size implies."""
    try:
        if isinstance(value, str):
            value = value.strip().strip('"')
            value = Decimal(value) if _EPOCH_NUMBER.fullmatch(value) else datetime.fromisoformat(value)
        if isinstance(value, datetime):
            instant = as_utc(value)
        elif isinstance(value, bool) or not isinstance(value, int | float | Decimal):
            return None
        else:
            factor = next((factor for limit, factor in _MICROS_BELOW if value < limit), None)
            instant = from_micros(round(value * factor) if factor else int(value) // 1000)
    except (ValueError, OverflowError):
        return None
    # Zero stands for unset, and the margin keeps arithmetic on times within the calendar.
    return instant if instant.timestamp() > 0 and instant.year < 9000 else None


def milliseconds_between(start: datetime, end: datetime | None) -> float | None:
    return number((end - start).total_seconds() * 1000) if end else None


def start_time(value: Any) -> datetime:
    if (instant := moment(value)) is None:
        raise BadRecordError(
            "invalid_start_time",
            "its start time is missing, or is neither ISO 8601 nor Unix time. If a spreadsheet rewrote it, "
            "import the file as it was exported",
        )
    return instant


def identifier(value: Any) -> str | None:
    """A source's ID as text. One that cannot be stored is replaced by its digest, which groups alike."""
    if value is None or isinstance(value, bool) or not isinstance(value, (str, int)) or value == "":
        return None
    return str(value) if is_id(str(value)) else stable_id(value)


def required_id(value: Any) -> str:
    if (found := identifier(value)) is None:
        raise BadRecordError("missing_source_id", "it has no ID")
    return found


def hex_id(value: Any) -> str | None:
    """An OpenTelemetry ID, whether it was written in hex of either case or in base64. Zeros are no ID."""
    if (found := identifier(value)) is None:
        return None
    if _BASE64_ID.fullmatch(found):
        found = base64.urlsafe_b64decode(found).hex()
    found = found.lower().removeprefix("0x")
    return found if found.strip("0") else None


def user_hash(value: Any) -> str | None:
    user = value if isinstance(value, str) else identifier(value)
    return hash_user(user) if user else None


def as_user_hash(value: Any) -> str | None:
    """The hash of a user's ID. A value that is already a digest is kept as it is."""
    return value.lower() if isinstance(value, str) and _DIGEST.fullmatch(value) else user_hash(value)


def error_text(kind: Any, message: Any) -> str:
    """An error as `Type: message`. A stack trace is left out, since it holds paths and source code."""
    kind, message = (
        text(kind),
        (text(message) or "").partition("Traceback (most recent call last)")[0].strip(),
    )
    if kind and message and kind.rpartition(".")[2] not in message:
        return f"{kind}: {message}"
    return message or kind or "error"


def nested(flat: Fields, prefix: str) -> Any:
    """Rebuilds the dotted keys under a prefix: `a.0.b` becomes `{"a": [{"b": ...}]}`. None if there are none."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        if key.startswith(prefix) and value is not None:
            *path, last = key[len(prefix) :].split(".")
            branch = tree
            for step in path:
                if not isinstance(branch.get(step), dict):
                    branch[step] = {}
                branch = branch[step]
            branch.setdefault(last, value)
    return _with_lists(tree) if tree else None


def snapshot(value: object, iterators: list[object] | None = None) -> Any:
    """A plain copy that the caller's later changes cannot reach. Iterators are noted, and left unread."""

    def plain(odd: Any) -> Any:
        if hasattr(odd, "model_dump"):
            return odd.model_dump(exclude_none=True, warnings=False)
        if isinstance(odd, str):
            return str.__str__(odd)
        if isinstance(odd, Mapping):
            return dict(odd)
        if isinstance(odd, Sequence | Set | MappingView):
            return list(odd)  # type: ignore[arg-type]
        if isinstance(odd, Iterator) and iterators is not None and not hasattr(odd, "read"):
            iterators.append(odd)
        return _UNSUPPORTED

    try:
        return msgspec.to_builtins(value, builtin_types=(bytes, bytearray), enc_hook=plain)
    except RecursionError:
        return _UNSUPPORTED


def with_iterators_read(value: Any) -> Any:
    """A copy with a list for each iterator, so that both the provider and the trace get its items."""
    if isinstance(value, Mapping):
        return {key: with_iterators_read(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Iterator) and not hasattr(value, "read"):
        return [with_iterators_read(item) for item in value]
    return value


def _with_lists(tree: dict[str, Any]) -> Any:
    tree = {key: _with_lists(each) if isinstance(each, dict) else each for key, each in tree.items()}
    if tree and all(map(str.isdecimal, tree)) and max(map(len, tree)) < 10:
        return [tree[key] for key in sorted(tree, key=int)]
    return tree
