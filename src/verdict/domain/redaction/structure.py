"""Copies a JSON-compatible value, redacting as it goes."""

import math
import re
from collections.abc import Mapping
from typing import Any, Protocol

from verdict.domain.redaction.media import data_url_marker, payload_marker
from verdict.domain.redaction.names import Holds, Names, is_secret_value
from verdict.domain.redaction.placeholders import NON_FINITE, OVERSIZE, REDACTED

MAX_DEPTH = 64
MAX_TEXT_CHARACTERS = 1_000_000
MAX_PART_NODES = 10_000
# One part that is cut leaves room for the others; these two bound the whole.
MAX_NODES = 50_000
MAX_CHARACTERS = 4_000_000
_SHORT_TEXT = 256  # what each text may keep once the characters are spent
_INTEGERS = range(-(2**63), 2**64)

# In {"name": "DB_PASSWORD", "value": ...} the name speaks for its neighbour.
_NAMING_FIELDS = ("name", "key", "Name", "Key", "field", "header", "label", "ParameterKey")
_NAMED_FIELDS = frozenset({"value", "Value", "values", "text", "content", "default", "ParameterValue"})


class Redacts(Protocol):
    def text(self, text: str, limit: int | None = ...) -> str: ...
    def secret(self, text: str) -> str: ...


class Walk:
    """One traversal, with its own budgets."""

    def __init__(self, redactor: Redacts, names: Names, *, drop_media: bool) -> None:
        self._redactor = redactor
        self._names = names
        self._drop_media = drop_media
        self._characters = 0
        self._nodes = 0
        self._forgiven = 0  # nodes of oversized parts, which do not count against their parents
        self._seen: dict[int, tuple[object, Any, Any]] = {}  # a container and where its copy was put

    def copy(
        self, value: object, holds: Holds = Holds.NOTHING, depth: int = 0, at: Any = (None, None)
    ) -> Any:
        self._nodes += 1
        if isinstance(value, str):
            return self._string(str.__str__(value), holds)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int | float):
            return self._number(value, holds)
        if not isinstance(value, dict | list | tuple | Mapping) or depth >= MAX_DEPTH:
            return REDACTED
        try:
            return self._container(value, holds, depth + 1, at)
        except Exception:  # a caller's own container type failed, or another thread changed it
            return REDACTED

    def _string(self, text: str, holds: Holds) -> str:
        if holds is not Holds.NOTHING and is_secret_value(text, holds):
            return self._redactor.secret(text)
        if self._drop_media and text.startswith("data:") and (marker := data_url_marker(text)):
            return marker
        limit = min(MAX_TEXT_CHARACTERS, max(MAX_CHARACTERS - self._characters, _SHORT_TEXT))
        redacted = self._redactor.text(text, limit)
        self._characters += len(redacted)
        return redacted

    def _number(self, number: int | float, holds: Holds) -> int | float | str:
        if isinstance(number, float):
            number = float.__float__(number)
            if not math.isfinite(number):
                return NON_FINITE
        elif (number := int.__index__(number)) not in _INTEGERS:
            return self._string(str(number), holds) if number.bit_length() < 2048 else OVERSIZE
        could_be_card = isinstance(number, int) and number >= 10**12
        if holds is Holds.NOTHING and not could_be_card:
            return number
        redacted = self._string(str(number), holds)
        return number if redacted == str(number) else redacted

    def _container(self, value: Any, holds: Holds, depth: int, at: tuple[Any, Any]) -> Any:
        if first := self._seen.get(id(value)):
            _, parent, slot = first
            if parent is not None:
                parent[slot] = REDACTED
            return REDACTED
        if value:
            self._seen[id(value)] = (value, *at)
        start = self._nodes - self._forgiven
        fill = self._sequence if isinstance(value, list | tuple) else self._mapping
        copy = fill(value, holds, depth, start + MAX_PART_NODES)
        if (used := self._nodes - self._forgiven - start) >= MAX_PART_NODES:
            self._forgiven += used
        return copy

    def _spent(self, stop: int) -> bool:
        return self._nodes - self._forgiven >= stop or self._nodes >= MAX_NODES

    def _sequence(self, items: Any, holds: Holds, depth: int, stop: int) -> list[Any]:
        copy: list[Any] = []
        for index, item in enumerate(items):
            if self._spent(stop):
                return [*copy, REDACTED]
            held = holds if holds is not Holds.NOTHING or not index else self._named_by_previous(items, index)
            copy.append(None)
            self._put(copy, index, self.copy(item, held, depth, (copy, index)))
        return copy

    def _mapping(self, fields: Any, holds: Holds, depth: int, stop: int) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        collisions = 1
        for key, item in fields.items():
            if self._spent(stop):
                copy.setdefault(REDACTED, REDACTED)
                break
            name = _spell(key)
            slot = base = self._string(name, Holds.NOTHING if holds is Holds.NOTHING else Holds.MAYBE)
            while slot in copy:
                collisions += 1
                slot = f"{base}#{collisions}"
            if self._drop_media and (marker := payload_marker(fields, name, item)):
                item = marker
            copy[slot] = None
            self._put(
                copy, slot, self.copy(item, self._field_holds(fields, name, base, holds), depth, (copy, slot))
            )
        return copy

    @staticmethod
    def _put(parent: Any, slot: int | str, copy: object) -> None:
        if parent[slot] is None:  # otherwise it turned out to contain itself
            parent[slot] = copy

    def _field_holds(self, fields: Any, name: str, shown: str, inherited: Holds) -> Holds:
        if shown == name and name.endswith(">"):
            return inherited  # a placeholder is not a name
        if inherited is not Holds.NOTHING:
            return self._names.holds_within(inherited, name)
        if (own := self._names.holds(name)) is not Holds.NOTHING:
            return own
        if name in _NAMED_FIELDS:
            for label in map(fields.get, _NAMING_FIELDS):
                if isinstance(label, str) and (named := self._named_by(label)) is not Holds.NOTHING:
                    return named
        return Holds.NOTHING

    def _named_by_previous(self, items: Any, index: int) -> Holds:
        """A header pair such as ["x-api-key", ...], or arguments such as ["--password", ...]."""
        label = items[index - 1]
        if not isinstance(label, str) or not (len(items) == 2 or label.startswith("--")):
            return Holds.NOTHING
        item = items[index]
        is_plain_word = isinstance(item, str) and re.fullmatch(r"--\S*|[a-z_]+", item) and len(items) == 2
        return Holds.NOTHING if is_plain_word else self._named_by(label)

    def _named_by(self, label: str) -> Holds:
        return self._names.holds(label) if re.fullmatch(r"[\w ./-]{1,96}", label) else Holds.NOTHING


def _spell(key: object) -> str:
    """A mapping key as JSON would write it."""
    if isinstance(key, str):
        return str.__str__(key)
    if key is None or isinstance(key, bool):
        return {None: "null", True: "true", False: "false"}[key]
    if isinstance(key, int) and key.bit_length() < 2048:
        return int.__repr__(key)
    return float.__repr__(key) if isinstance(key, float) else REDACTED
