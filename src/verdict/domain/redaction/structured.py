"""Copying a JSON-compatible value while redacting it."""

import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from verdict.domain.redaction.assignments import MAX_ARGUMENTS, is_command, secrets_among
from verdict.domain.redaction.names import Holds, Names, is_secret_value
from verdict.domain.redaction.policy import BOUNDED, INVALID, NON_FINITE, OVERSIZE, REDACTED

if TYPE_CHECKING:
    from verdict.domain.redaction.redactor import Redactor

_DATA_URL = re.compile(r"data:([\w.+-]{1,40})/[\w.+;=-]{1,200};base64,[\w+/=\s%-]*+", re.ASCII)
_BASE64 = re.compile(r"[\w+/=\r\n-]{16,}+", re.ASCII)
_PAYLOAD_FIELDS = frozenset({"data", "bytes", "blob", "base64", "b64_json", "file_data", "content", "result"})
_TYPE_FIELDS = ("media_type", "mime_type", "mimeType", "mediaType", "format", "type")
_FAMILIES = {
    "image": re.compile(r"image|png$|jpe?g$|gif$|webp$"),
    "audio": re.compile(r"audio|input_audio|wav$|mp3$|flac$|opus$|ogg$|pcm|aac$"),
    "video": re.compile(r"video|mp4$|webm$"),
    "file": re.compile(r"application|base64$|blob$|pdf$"),
}
# Base64 this long under a payload field is a file even when nothing beside it says so.
_UNLABELLED_LENGTH = 4096

MAX_DEPTH = 64
MAX_TEXT_CHARACTERS = 1_000_000
_MAX_PART_NODES = 10_000
# A part that is cut leaves room for the others. These two bound the whole.
_MAX_NODES = 50_000
_MAX_CHARACTERS = 4_000_000
_SHORT_TEXT = 256  # what each text may still keep once the characters are spent
_INTEGERS = range(-(2**63), 2**64)
_MAX_INTEGER_BITS = 2048

# In {"name": "DB_PASSWORD", "value": ...} the name speaks for its neighbour.
_NAMING_FIELDS = ("name", "Name", "key", "Key", "field", "header", "ParameterKey")
_NAMED_FIELDS = frozenset({"value", "Value", "values", "val", "text", "content", "default", "ParameterValue"})
_LABEL = re.compile(r"[\w ./-]{1,96}")
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z_]+")
_NUMBER = re.compile(r"[\d(][\d ().-]{6,22}")

_SCHEMA_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_SCHEMA_WORDS = frozenset(
    {"type", "title", "description", "format", "pattern", "properties", "required", "items", "anyOf", "$ref"}
    | {"minLength", "maxLength", "minimum", "maximum", "minItems", "maxItems"}
)

_NOTHING = Holds.NOTHING
_Slot = tuple[Any, int | str]  # a place in the copy


class Walk:
    """Makes one redacted copy of a value, within limits on depth and size.

    With `say_why`, a part that is left out is replaced by the reason.
    """

    def __init__(
        self, redactor: "Redactor", names: Names, *, drop_media: bool, say_why: bool = False
    ) -> None:
        self._bounded, self._invalid = (BOUNDED, INVALID) if say_why else (REDACTED, REDACTED)
        self._redactor = redactor
        self._names = names
        self._drop_media = drop_media
        self._characters = 0
        self._nodes = 0
        self._forgiven = 0  # nodes of oversized parts, which do not count against their parents
        self._seen: dict[int, tuple[object, _Slot | None]] = {}
        self._repeated: list[_Slot] = []

    def run(self, value: object) -> Any:
        copy = self._copy(value, _NOTHING, 0, None)
        for parent, position in self._repeated:
            parent[position] = REDACTED
        return copy

    def _copy(self, value: object, holds: Holds, depth: int, slot: _Slot | None) -> Any:
        self._nodes += 1
        try:
            if isinstance(value, str):
                return self._string(str.__str__(value), holds, slot)
            if value is None or isinstance(value, bool):
                return value
            if isinstance(value, int | float):
                return self._number(value, holds, slot)
            if isinstance(value, dict | list | tuple | Mapping):
                return self._container(value, holds, depth + 1, slot) if depth < MAX_DEPTH else self._bounded
        except Exception:  # the caller's own type failed, or another thread changed the container
            return self._invalid
        return REDACTED

    def _string(self, text: str, holds: Holds, slot: _Slot | None = None) -> str:
        if holds is not _NOTHING and is_secret_value(text, holds):
            return self._redactor.secret(text)
        if self._drop_media and text.startswith("data:") and (marker := _data_url_marker(text)):
            return marker
        if slot and _NUMBER.fullmatch(text) and _LABEL.fullmatch(name := str(slot[1])):
            # Only its field says whether a number is a phone, a version or an order.
            return self._redactor.text(f"{name}: {text}").rpartition(": ")[2]
        room = _MAX_CHARACTERS - self._characters
        limit = MAX_TEXT_CHARACTERS if room > MAX_TEXT_CHARACTERS else max(room, _SHORT_TEXT)
        redacted = self._redactor.text(text, limit)
        self._characters += len(redacted)
        return redacted

    def _number(self, number: float, holds: Holds, slot: _Slot | None) -> float | str:
        number = int.__index__(number) if isinstance(number, int) else float.__float__(number)  # no subclass
        if isinstance(number, float):
            if not math.isfinite(number):
                return NON_FINITE
        elif number not in _INTEGERS:
            return self._string(str(number), holds) if number.bit_length() < _MAX_INTEGER_BITS else OVERSIZE
        could_be_card = isinstance(number, int) and number >= 10**12
        if holds is _NOTHING and not could_be_card:
            return number
        redacted = self._string(str(number), holds, slot)
        return number if redacted == str(number) else redacted

    def _container(self, value: Any, holds: Holds, depth: int, slot: _Slot | None) -> Any:
        if first := self._seen.get(id(value)):
            if first[1]:
                self._repeated.append(first[1])
            return REDACTED
        if value:  # every empty tuple is the same object
            self._seen[id(value)] = value, slot
        start = self._nodes - self._forgiven
        fill = self._sequence if isinstance(value, list | tuple) else self._mapping
        copy = fill(value, holds, depth, start + _MAX_PART_NODES)
        if (used := self._nodes - self._forgiven - start) >= _MAX_PART_NODES:
            self._forgiven += used
        return copy

    def _is_spent(self, stop: int) -> bool:
        return self._nodes - self._forgiven >= stop or self._nodes >= _MAX_NODES

    def _sequence(self, items: Any, holds: Holds, depth: int, stop: int) -> list[Any]:
        copy: list[Any] = []
        secrets = _secret_arguments(items)
        for index, item in enumerate(items):
            if self._is_spent(stop):
                copy.append(self._bounded)
                break
            if index in secrets:
                item = item[: secrets[index]] + self._redactor.secret(item[secrets[index] :])
            held = self._named_by_previous(items, index) if index and holds is _NOTHING else holds
            copy.append(self._copy(item, held, depth, (copy, index)))
        return copy

    def _mapping(self, fields: Any, holds: Holds, depth: int, stop: int) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        collisions = 1
        for key, item in fields.items():
            if self._is_spent(stop):
                copy.setdefault(self._bounded, self._bounded)
                break
            name = unique = self._string(_spell(key), holds if holds is _NOTHING else Holds.MAYBE)
            while unique in copy:
                collisions += 1
                unique = f"{name}#{collisions}"
            if self._drop_media:
                item = _payload_marker(fields, name, item) or item
            copy[unique] = self._copy(item, self._field_holds(fields, name, holds), depth, (copy, unique))
        return copy

    def _field_holds(self, fields: Any, name: str, inherited: Holds) -> Holds:
        name = name.rpartition(">")[2]  # a placeholder is no name
        if inherited is not _NOTHING:
            return self._names.holds_within(inherited, name)
        if (own := self._names.holds(name)) is not _NOTHING:
            is_piece_of_a_word = name == "token" and "logprob" in fields
            return Holds.MAYBE if is_piece_of_a_word else own
        if name in _NAMED_FIELDS:
            for field in _NAMING_FIELDS:
                if field in fields and (named := self._named_by(fields[field])) is not _NOTHING:
                    return named
        return _NOTHING

    def _named_by_previous(self, items: Any, index: int) -> Holds:
        """Arguments such as ["--password", ...] and pairs such as ["x-api-key", ...]."""
        label, item = items[index - 1], items[index]
        if not (isinstance(label, str) and isinstance(item, str)) or item.startswith("--"):
            return _NOTHING
        is_pair = label.startswith("--") or (len(items) == 2 and not _PLAIN_WORD.fullmatch(item))
        return self._named_by(label) if is_pair else _NOTHING

    def _named_by(self, label: object) -> Holds:
        return self._names.holds(label) if isinstance(label, str) and _LABEL.fullmatch(label) else _NOTHING


class SchemaWalk(Walk):
    """Copies a tool's definition. The schema of a parameter named `password` is no secret, though its default is."""

    def _field_holds(self, fields: Any, name: str, inherited: Holds) -> Holds:
        kind = fields.get("type")
        is_schema = str(kind[0] if kind and isinstance(kind, list) else kind).lower() in _SCHEMA_TYPES
        if (is_schema or "anyOf" in fields or "$ref" in fields) and name in _SCHEMA_WORDS:
            return _NOTHING
        return super()._field_holds(fields, name, inherited)

    def _named_by_previous(self, items: Any, index: int) -> Holds:
        # A list of two required parameters is no name and value.
        return super()._named_by_previous(items, index) if str(items[index - 1])[:2] == "--" else _NOTHING


def _data_url_marker(text: str) -> str | None:
    match = _DATA_URL.fullmatch(text)
    return _marker(_family(match[1]) or "file") if match else None


def _payload_marker(holder: Mapping[object, object], field: str, value: object) -> str | None:
    """The marker for `holder[field]`, if that is the body of a provider's media part."""
    if field not in _PAYLOAD_FIELDS or not isinstance(value, str | bytes | bytearray):
        return None
    if isinstance(value, str) and not _BASE64.fullmatch(value):
        return None
    family = next(filter(None, (_family(holder.get(name)) for name in _TYPE_FIELDS)), None)
    if family is None and len(value) < _UNLABELLED_LENGTH:
        return None
    return _marker(family or "file")


def _family(label: object) -> str | None:
    if not isinstance(label, str):
        return None
    return next((family for family, pattern in _FAMILIES.items() if pattern.match(label)), None)


def _marker(family: str) -> str:
    return f"<OMITTED:{family}>"


def _secret_arguments(items: Any) -> dict[int, int]:
    if not is_command(items):
        return {}
    return secrets_among([each if type(each) is str else "" for each in items[:MAX_ARGUMENTS]])


def _spell(key: object) -> str:
    """A mapping key as JSON would write it."""
    if isinstance(key, str):
        return str.__str__(key)
    if key is None or isinstance(key, bool):
        return {None: "null", True: "true", False: "false"}[key]
    if isinstance(key, int) and key.bit_length() < _MAX_INTEGER_BITS:
        return int.__repr__(key)
    return float.__repr__(key) if isinstance(key, float) else REDACTED
