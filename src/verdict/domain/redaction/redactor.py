"""The redactor, which everything stored passes through."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, TypeGuard

from verdict.domain.errors import InputError
from verdict.domain.redaction.assignments import find_assignments, find_in_lists
from verdict.domain.redaction.names import Holds, Names
from verdict.domain.redaction.patterns import find_shapes
from verdict.domain.redaction.policy import (
    OVERSIZE,
    Placeholders,
    RedactionPolicy,
    RedactionRules,
    SensitiveKind,
)
from verdict.domain.redaction.structured import MAX_TEXT_CHARACTERS, SchemaWalk, Walk
from verdict.domain.redaction.view import MASK, TextRange, View
from verdict.domain.values import clean_text

_GENERATION_CHARACTERS = 8_000_000
_ENTRY_OVERHEAD = 200

_RANK = {kind.value: rank for rank, kind in enumerate(SensitiveKind)}
_UNMASKED = re.compile(rf"[^{MASK}]+")
_JSON_NAME = re.compile(r'(?<!\\)(\\*")\s?:\s?$')
_MAX_PASSES = 4
_NEARBY = 300

_DEFAULT_POLICY = RedactionPolicy()


class ScanCache:
    """A bounded cache from a text, and from its redacted form, to that form.

    Two generations stand in for least-recently-used order: when the newer is full, the older is dropped. Every step
    is one atomic dict operation, so threads need no lock and a fork cannot inherit a held one. A race costs a second
    scan at worst.
    """

    def __init__(self, characters: int = _GENERATION_CHARACTERS) -> None:
        self._capacity = self._room = characters
        self._newer: dict[str, str] = {}
        self._older: dict[str, str] = {}

    def recall(self, text: str) -> str | None:
        redacted = self._newer.get(text)
        if redacted is None and (redacted := self._older.get(text)) is not None:
            self.keep(text, redacted)
        return redacted

    def keep(self, text: str, redacted: str) -> None:
        size = _ENTRY_OVERHEAD + len(text) + (0 if redacted is text else len(redacted))
        if size > self._capacity:
            return
        if size > self._room:
            self._older, self._newer, self._room = self._newer, {}, self._capacity
        self._room -= size
        self._newer[text] = self._newer[redacted] = redacted


class Scanner:
    """Finds the secrets and personal data in one text, and replaces them with placeholders."""

    def __init__(self, rules: RedactionRules, names: Names, placeholders: Placeholders) -> None:
        self._names = names
        self._placeholders = placeholders
        self._own_patterns = {kind: re.compile(pattern) for kind, pattern in rules.patterns.items()}
        self.disabled = {kind.lower() for kind in rules.disable}

    def redact(self, text: str) -> str:
        # A replacement gives its neighbours a new edge, so they are checked again.
        for _ in range(_MAX_PASSES):
            if not (spans := self._spans(text)):
                break
            text = "".join(pieces := self._replace(text, spans))
            if not self._spans(_around_replacements(pieces)):
                break
        return text

    def _spans(self, text: str) -> list[TextRange]:
        view = View(text, self._placeholders.pattern)
        return list(_outside_placeholders(view, _merged(self._find(view))))

    def _find(self, view: View) -> Iterator[TextRange]:
        for span in chain(
            find_shapes(view), find_assignments(view, self._names), find_in_lists(view, self._names)
        ):
            if span.kind not in self.disabled:
                yield span
        for kind, pattern in self._own_patterns.items():
            for match in pattern.finditer(view.text):
                yield TextRange(*match.span(pattern.groupindex.get("value", 0)), kind)

    def _replace(self, text: str, spans: list[TextRange]) -> list[str]:
        """What is kept and what replaces the rest, in turn."""
        pieces: list[str] = []
        position = 0
        for start, end, kind in spans:
            value = text[start:end]
            # A number in embedded JSON becomes a string, so that the JSON stays valid.
            name = _JSON_NAME.search(text, max(start - 20, 0), start) if value.isdigit() else None
            quote = name[1] if name else ""
            pieces += text[position:start], quote + self._placeholders.write(kind, value) + quote
            position = end
        return [*pieces, text[position:]]


class Redactor:
    """Redacts texts, messages and JSON values under one policy.

    Share one, since it caches what it has scanned. That is safe between threads and across a fork.
    """

    def __init__(self, policy: RedactionPolicy = _DEFAULT_POLICY) -> None:
        self._policy = policy
        rules = policy.rules
        self._placeholders = Placeholders(rules.patterns, policy.secret if policy.mode == "hash" else None)
        self._names = Names(rules.fields)
        self._scanner = Scanner(rules, self._names, self._placeholders)
        self._memory = ScanCache()
        self._contents = ScanCache()

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles the policy, and none of the cached text."""
        return type(self), (self._policy,)

    def text(self, text: str, limit: int | None = MAX_TEXT_CHARACTERS) -> str:
        """The text cleaned and redacted, and only then cut to `limit` characters and marked."""
        redacted = self._memory.recall(text)
        if redacted is None:
            redacted = self._scanner.redact(clean_text(text))
            self._memory.keep(text, redacted)
        if limit is None or len(redacted) <= limit:
            return redacted
        end = max(limit - len(OVERSIZE), 0)
        opening = redacted.rfind("<", max(end - 64, 0), end)
        if opening >= 0 and (placeholder := self._placeholders.pattern.match(redacted, opening)):
            end = end if placeholder.end() <= end else opening
        cut = redacted[:end] + OVERSIZE
        if self._memory.recall(cut) is None:
            self._memory.keep(cut, cut)
        return cut

    def value(self, value: object) -> Any:
        """A redacted copy that shares no container with the original and always encodes as JSON."""
        return Walk(self, self._names, drop_media=False).run(value)

    def event_value(self, value: object) -> Any:
        """Like `value`, for an agent event: a part that is too deep, too many or unreadable says so."""
        return Walk(self, self._names, drop_media=False, say_why=True).run(value)

    def definition(self, value: object) -> Any:
        """Like `value`, for a tool's definition or a response format, whose schemas must stay valid."""
        return SchemaWalk(self, self._names, drop_media=False).run(value)

    def message(self, message: object) -> Any:
        """Like `value`, for one chat message: inline media become a marker."""
        if not _is_plain(message):
            return Walk(self, self._names, drop_media=True).run(message)
        # A conversation resends its history with every call, and most of that is plain messages.
        role, content = message["role"], message["content"]
        if (known := self._contents.recall(content)) is not None and self.text(role) == role:
            return {"role": role, "content": known}
        redacted = Walk(self, self._names, drop_media=True).run(message)
        if redacted.get("role") == role and "content" in redacted:
            self._contents.keep(content, redacted["content"])
        return redacted

    def is_secret_name(self, name: str) -> bool:
        return self._names.holds(name) not in (Holds.NOTHING, Holds.MAYBE, Holds.MAYBE_PASSWORD)

    def secret(self, text: str) -> str:
        """The placeholder for the whole of a credential's value."""
        if self._placeholders.pattern.fullmatch(text) or SensitiveKind.SECRET in self._scanner.disabled:
            return self.text(text)
        return self._placeholders.write(SensitiveKind.SECRET, clean_text(text))


def redact(
    text: str, mode: str = "redact", secret: str | None = None, *, rules: RedactionRules | None = None
) -> str:
    """Replace the secrets and personal data in a text with placeholders such as `<EMAIL>`."""
    if not isinstance(text, str):
        raise InputError(f"redact takes a string, not {type(text).__name__}; redact_value takes other values")
    return _shared(mode, secret, rules).text(text, limit=None)


def redact_value(
    value: object, mode: str = "redact", secret: str | None = None, *, rules: RedactionRules | None = None
) -> Any:
    """`redact` for any JSON-compatible value. Values under credential names go whatever they look like."""
    return _shared(mode, secret, rules).value(value)


def _around_replacements(pieces: list[str]) -> str:
    pieces = [pieces[0][-_NEARBY:], *pieces[1:-1], pieces[-1][:_NEARBY]]
    return "".join(
        piece if len(piece) <= 2 * _NEARBY else f"{piece[:_NEARBY]}\n{piece[-_NEARBY:]}" for piece in pieces
    )


def _merged(spans: Iterable[TextRange]) -> list[TextRange]:
    """Overlapping spans become one, named for the first, longest and most specific of them."""
    merged: list[TextRange] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end, _RANK.get(span.kind, -1))):
        if not merged or span.start >= merged[-1].end:
            merged.append(span)
        elif span.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=span.end)
    return merged


def _outside_placeholders(view: View, spans: list[TextRange]) -> Iterator[TextRange]:
    for span in spans:
        for piece in _UNMASKED.finditer(view.written, max(span.start, 0), span.end):
            if piece.span() == span[:2] or any(map(str.isalnum, piece[0])):
                yield TextRange(*piece.span(), span.kind)


def _is_plain(message: object) -> TypeGuard[dict[str, str]]:
    if type(message) is not dict or len(message) != 2:
        return False
    return type(message.get("role")) is type(message.get("content")) is str


@lru_cache(maxsize=4)
def _shared(mode: str, secret: str | None, rules: RedactionRules | None) -> Redactor:
    return Redactor(RedactionPolicy(mode, secret, rules or RedactionRules()))
