"""Finds what must go in one text, and replaces it."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from verdict.domain.redaction.arguments import find_in_lists
from verdict.domain.redaction.links import find_assignments
from verdict.domain.redaction.names import Names
from verdict.domain.redaction.placeholders import Kind, Placeholders
from verdict.domain.redaction.policy import RedactionRules
from verdict.domain.redaction.shapes import find_shapes
from verdict.domain.redaction.view import MASK, Span, View

_RANK = {kind.value: rank for rank, kind in enumerate(Kind)}
_UNMASKED = re.compile(rf"[^{MASK}]+")
_JSON_NAME = re.compile(r'(?<!\\)(\\*")\s?:\s?$')
_MAX_PASSES = 4
_NEARBY = 300


class Scanner:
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

    def _spans(self, text: str) -> list[Span]:
        view = View(text, self._placeholders.pattern)
        return list(_outside_placeholders(view, _merged(self._find(view))))

    def _find(self, view: View) -> Iterator[Span]:
        for span in chain(
            find_shapes(view), find_assignments(view, self._names), find_in_lists(view, self._names)
        ):
            if span.kind not in self.disabled:
                yield span
        for kind, pattern in self._own_patterns.items():
            for match in pattern.finditer(view.text):
                yield Span(*match.span(pattern.groupindex.get("value", 0)), kind)

    def _replace(self, text: str, spans: list[Span]) -> list[str]:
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


def _around_replacements(pieces: list[str]) -> str:
    pieces = [pieces[0][-_NEARBY:], *pieces[1:-1], pieces[-1][:_NEARBY]]
    return "".join(
        piece if len(piece) <= 2 * _NEARBY else f"{piece[:_NEARBY]}\n{piece[-_NEARBY:]}" for piece in pieces
    )


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Overlapping spans become one, named for the first, longest and most specific of them."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end, _RANK.get(span.kind, -1))):
        if not merged or span.start >= merged[-1].end:
            merged.append(span)
        elif span.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=span.end)
    return merged


def _outside_placeholders(view: View, spans: list[Span]) -> Iterator[Span]:
    for span in spans:
        for piece in _UNMASKED.finditer(view.written, max(span.start, 0), span.end):
            if piece.span() == span[:2] or any(map(str.isalnum, piece[0])):
                yield Span(*piece.span(), span.kind)
