"""Delimited text: the cell after a credential's name, and the column under one."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from verdict.domain.redaction.literals import (
    is_reference,
    is_strong_password,
    looks_like_password,
    looks_random,
)
from verdict.domain.redaction.names import UNSURE, Holds, Names, is_descriptive, is_secret_value
from verdict.domain.redaction.placeholders import Kind
from verdict.domain.redaction.view import Span, View

_REACH = 400
_MAX_CELLS = 64

_DELIMITER_AFTER = re.compile(r"""(?:\\{0,7}")?([,;](?=\S)|\t| {0,40}+\|)""")
_DELIMITER_BACKWARDS = re.compile(r"""(?:"\\{0,7})?([,;\t]| {0,40}+\|)""")
_OPENS_A_STRING = re.compile(r"""(?s).*[:=(\[] ?\\{0,7}["']""")
_LABEL = re.compile(r"[^\W\d][\w ./()-]{0,47}")
# After `password,` these name another column or a type.
_NO_VALUE = re.compile(
    r"(?i)e-?mail|phone|role|salt|notes?|count|str(ing)?|text|(var)?char\S*|none|yes|no|\d{1,3}"
)


class _Row(NamedTuple):
    cells: list[Span]
    next_line: int | None


class Tables:
    """Reads each line once, however many names it holds."""

    def __init__(self, view: View, names: Names) -> None:
        self._view, self._names = view, names
        self._last_start = -1

    def around(self, name_start: int, name_end: int) -> Iterator[Span]:
        text = self._view.text
        before = text[max(name_start - 48, 0) : name_start][::-1]
        beside = _DELIMITER_AFTER.match(text, name_end) or _DELIMITER_BACKWARDS.match(before)
        start = self._line_start(name_start) if beside else None
        if beside and start is not None and start != self._last_start:
            self._last_start = start
            yield from self._table(start, beside[1].strip(" "))

    def _line_start(self, position: int) -> int | None:
        """A table inside a string starts where the string does."""
        text = self._view.text
        line = text.rfind("\n", max(position - _REACH, 0), position) + 1
        if position - line > _REACH:
            return None
        string = _OPENS_A_STRING.match(text, line, position)
        return string.end() if string else line

    def _table(self, start: int, delimiter: str) -> Iterator[Span]:
        row = self._row(start, delimiter)
        words = [self._view.written[cell.start : cell.end] for cell in row.cells]
        starts_line = not start or self._view.text[start - 1] == "\n"
        # Bars and tabs also lay out prose, so there a value must look the part.
        is_data = delimiter in ",;"
        is_pair = is_data and len(words) == 2 and (starts_line or row.next_line is not None)
        columns: dict[int, Holds] = {
            at: holds
            for at, word in enumerate(words)
            if _LABEL.fullmatch(word) and (holds := self._names.holds(word)) is not Holds.NOTHING
        }
        values = [
            at + 1
            for at, holds in columns.items()
            if is_data and at + 1 < len(words) and self._is_value(words[at + 1], holds, is_pair=is_pair)
        ]
        yield from (row.cells[at] for at in values)
        # `address1` could be a password or another column.
        if len(words) < 2 or any(is_pair or not words[at].islower() for at in values):
            return
        above = self._line_start(start - 1) if start and starts_line else None
        is_first = above is None or len(self._row(above, delimiter).cells) != len(words)
        if columns and is_first and all(_LABEL.fullmatch(word) for word in words if word):
            yield from self._columns(row, delimiter, columns, is_firm=is_data)

    def _is_value(self, word: str, holds: Holds, *, is_pair: bool) -> bool:
        """Whether the cell after a credential's name is that credential, and no other column's name."""
        is_name = is_descriptive(word) or self._names.holds(word) is not Holds.NOTHING
        if is_name and not (is_strong_password(word) or looks_random(word)):
            return False
        return _is_secret(word, holds, is_firm=is_pair and " " not in word and not _NO_VALUE.fullmatch(word))

    def _columns(
        self, row: _Row, delimiter: str, columns: dict[int, Holds], *, is_firm: bool
    ) -> Iterator[Span]:
        width = len(row.cells)
        while row.next_line is not None and len((row := self._row(row.next_line, delimiter)).cells) == width:
            for at, holds in columns.items():
                cell = row.cells[at]
                if _is_secret(self._view.written[cell.start : cell.end], holds, is_firm=is_firm):
                    yield cell

    def _row(self, position: int, delimiter: str) -> _Row:
        text = self._view.text
        cells: list[Span] = []
        while (cell := _cell(delimiter).match(text, position)) and len(cells) < _MAX_CELLS:
            start, end = cell.span("quoted" if cell["quote"] else "bare")
            cells.append(Span(start, start + len(text[start:end].rstrip()), Kind.SECRET))
            position = cell.end() + 1
            if text[cell.end() : position] != delimiter:
                return _Row(cells, position if text[cell.end() : position] == "\n" else None)
        return _Row([], None)


@cache
def _cell(delimiter: str) -> re.Pattern[str]:
    # A space after a comma is prose or source code, and no cell.
    padding = " {0,80}+" if delimiter in "|\t" else r"(?! ++[^ \r\n])"
    quoted = r"""(?P<quote>\\{0,7}")(?P<quoted>(?:\1\1|(?!\1)[^\n]){0,1024}+)\1[ \r]{0,8}+"""
    bare = rf"""(?P<bare>(?:[^{delimiter}\n"\\]|\\++(?!")){{0,1024}}+)"""
    return re.compile(rf"""{padding}(?:{quoted}(?=[{delimiter}\n"\\]|$)|{bare})""")


def _is_secret(value: str, holds: Holds, *, is_firm: bool) -> bool:
    """A column of tokens may be a tokenizer's, so only a password may be any word."""
    if is_reference(value) or not is_secret_value(value, holds):
        return False
    return holds in UNSURE or (is_firm and holds is Holds.PASSWORD) or looks_like_password(value)
