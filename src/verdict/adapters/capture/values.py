"""Reading what SDKs hand over: objects or dicts, in which any field may be missing, null or a sentinel."""

import json
from collections.abc import Iterator, Mapping, MappingView, Sequence, Set
from typing import Any

import msgspec

from verdict.domain.ids import is_id

_UNSUPPORTED = "<REDACTED>"
# No real count or setting comes near it, and the gate would refuse the whole trace for a larger one.
_LARGEST = 10**12


def get(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)


def items(value: object) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else ()


def text(value: object) -> str | None:
    """Also the value of a string enum. Blank is unknown."""
    return str.__str__(value) or None if isinstance(value, str) else None


def identifier(value: Any) -> str | None:
    return text(value) if is_id(value) else None


def count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value <= _LARGEST else None


def number(value: object) -> float | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return float(value) if is_number and abs(value) <= _LARGEST else None  # type: ignore[arg-type]


def total(*values: object) -> int | None:
    """The sum of the counts that are known, if any is."""
    known = [each for each in map(count, values) if each is not None]
    return count(sum(known)) if known else None


def decoded(arguments: str) -> Any:
    """A tool's arguments as a structure, so that redaction sees their names. Models also write broken JSON."""
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments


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
