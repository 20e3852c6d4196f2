"""Finding the places where a text gives a value to a credential's name: pairs, tables and command lines."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from verdict.domain.redaction.names import (
    UNSURE,
    Holds,
    Names,
    is_descriptive,
    is_reference,
    is_secret_value,
    is_strong_password,
    looks_like_password,
    looks_random,
)
from verdict.domain.redaction.patterns import COMMANDS, find_at_sites
from verdict.domain.redaction.policy import SensitiveKind
from verdict.domain.redaction.values import Explored, Link, NamedValue, read_value
from verdict.domain.redaction.view import CJK, TextRange, View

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

_QUOTE = r"""(?:\\{0,31}+["'`]|&quot;|%22)"""
_BLANKS = r"[ \t]{0,40}+"
_TYPE = r"(?:\??: ?&?'?[A-Za-z][\w.\[\]<>|?' ]{0,40}?(?= =)|\[\d*\]| string| \{ get;[a-z; ]{0,16}\})"
_ATTRIBUTES = r"""(?: [\w:]{1,20}=\\{0,7}"[^"<>]{0,160}"){0,4}"""
_CONTENT = r"\s{0,40}+(?:<!\[CDATA\[)?(?=[^<\n]{1,4096}+\s{0,40}+</)"
# "for the staging database", "provided", "[None]"
_ASIDE = r"(?: (?:for|of|on|to|in|at|is|[iI]|we|you|\w{1,12}ed|[(\[\d]\S{0,24})(?: [\w'@.()-]{1,24}+){0,5}?)"
_VERB = r"(?i:is|was|be|ist|lautet|es|est|é|è|är)"
# Skips a verb that no secret follows, as in "is generated for root: ..."
_PROMISING = r"""(?=[^\s\d]{0,64}+\d|[^\s]{0,32}[!@#$%^*"'“`]|[^\s]{16})"""

# What may stand between a name and its value. The first to match counts.
_LINKS = (
    # {"name": "API_TOKEN", "value": ...} and its YAML, XML and command-line spellings
    (Link.PAIR, rf"{_QUOTE}?{_ATTRIBUTES}?,?\s{{0,40}}+{_QUOTE}?(?<!\w)(?i:value|val){_QUOTE}? ?[:=] ?"),
    (Link.PAIR, r" --(?:body|value|secret-string)[ =]| <<< "),
    (Link.PAIR_ELEMENT, r"""(?:\\{0,7}"|</\w{1,8}>\s{0,40}+<(?i:value|string))>""" + _CONTENT),
    (Link.EQUALS, rf"{_QUOTE}?\]?{_TYPE}?{_BLANKS}(?:=>|[:?]?=(?![=~])|%3[dD]|<-(?= )){_BLANKS}"),
    (Link.COLON, rf"(?:{_QUOTE}|\*\*)?[ \t]?(?::(?!:|//)|：|%3A)(?:\*\*(?= ))?{_BLANKS}(?:!!str )?"),
    (Link.ELEMENT, rf"{_ATTRIBUTES}>{_CONTENT}"),
    # setPassword("..."), ("X-API-Key", "..."), token == "..."
    (Link.ARGUMENT, rf"(?:\(|{_QUOTE}?\)?(?:, ?| or | \|\| | \?\? | [=!]==? ))(?=b?{_QUOTE})"),
    # the password for the wiki is ..., | token | ... |, 密码是...
    (Link.WORDS, rf"[`*]{{0,2}}{_ASIDE}??(?: {_VERB}(?: now)?:?|:)\s{{1,8}}+{_PROMISING}"),
    (Link.WORDS, r"(?: (?:for|of|is|was|has been)(?: [\w'@.-]{1,24}+){1,4}?)? (?:to|as) "),
    (Link.WORDS, r" ?(?:->|→|[—-](?= ))[:：]? ?|[`*]{0,2} {0,40}+\| {1,40}+"),
    # 密码改成了..., パスワードを「...」に, 密码...: any few words of these scripts, or none
    (Link.UNSPACED, rf"(?:(?<=[{CJK}])|(?= ?[{CJK}]))(?: ?[{CJK}，、]){{0,12}}+[:：]? ?(?=[!-~「『“‘])"),
    (Link.BLANK, r"[ \t]{1,40}+"),
    (Link.CALL, r"(?=\()"),
    (Link.CELL, r"""(?=(?:\\{0,7}")?(?:[,;]\S|[\r\n])|\|)"""),
)
# Latin letters that touch a name in an unspaced script are its value, unless a sign after them says otherwise.
_REST_OF_NAME = rf"""((?<=[{CJK}])(?![!-~]{{0,12}}? ?[:：=])|(?:[A-Za-z0-9_ñ-]|\.(?=\w)){{0,40}}+)"""
_AFTER_ANCHOR = re.compile(_REST_OF_NAME + "(?:" + "|".join(f"({gap})" for _, gap in _LINKS) + ")")
_VALUE_FIRST = re.compile(
    rf"""value{_QUOTE}?: ?{_QUOTE}?(?P<value>[^\s"'\\$]{{1,256}}+){_QUOTE}?,?\s{{0,40}}+"""
    rf"{_QUOTE}?name{_QUOTE}?: ?{_QUOTE}?(?P<name>[\w.-]{{1,96}}+)"
)
_NAME_BACKWARDS = re.compile(r"([A-Za-z0-9_.-]*+)( [A-Za-z]++)?")
_ONE_WORD = re.compile(r"[^\W\d_][a-z]*|[A-Z]+")

MAX_ARGUMENTS = 256
_LONGEST_ARGUMENT = 1024
_ARGUMENT_REACH = 600

_SIGN = re.compile(rb"""-(?:(?<=["']-)[a-z-]|cli\\{0,7}["'])""")
_ITEM = re.compile(r"""\s{0,80}+(?:[bfr]?(?P<quote>\\{0,7}["'])|[\w.()]{1,64}+)""")
_BREAKS_A_WORD = re.compile(r"""[\s"'`\\|;]""")
_LONG_FLAG = re.compile(r"--[\w-]{1,96}")
_VARIABLE = "$VARIABLE"


class _Row(NamedTuple):
    cells: list[TextRange]
    next_line: int | None


class Tables:
    """Finds secrets in delimited text: the cell after a credential's name, and the column under one.

    Each line is read once, however many names it holds.
    """

    def __init__(self, view: View, names: Names) -> None:
        self._view, self._names = view, names
        self._last_start = -1

    def around(self, name_start: int, name_end: int) -> Iterator[TextRange]:
        text = self._view.text
        before = text[max(name_start - 48, 0) : name_start][::-1]
        beside = _DELIMITER_AFTER.match(text, name_end) or _DELIMITER_BACKWARDS.match(before)
        start = self._line_start(name_start) if beside else None
        if beside and start is not None and start != self._last_start:
            self._last_start = start
            yield from self._table(start, beside[1].strip(" "))

    def _line_start(self, position: int) -> int | None:
        """Where the row around a position starts. A table inside a string starts where the string does."""
        text = self._view.text
        line = text.rfind("\n", max(position - _REACH, 0), position) + 1
        if position - line > _REACH:
            return None
        string = _OPENS_A_STRING.match(text, line, position)
        return string.end() if string else line

    def _table(self, start: int, delimiter: str) -> Iterator[TextRange]:
        row = self._row(start, delimiter)
        words = [self._view.written[cell.start : cell.end] for cell in row.cells]
        starts_line = not start or self._view.text[start - 1] == "\n"
        # Bars and tabs also lay out prose, so there a value must look like a secret.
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
    ) -> Iterator[TextRange]:
        width = len(row.cells)
        while row.next_line is not None and len((row := self._row(row.next_line, delimiter)).cells) == width:
            for at, holds in columns.items():
                cell = row.cells[at]
                if _is_secret(self._view.written[cell.start : cell.end], holds, is_firm=is_firm):
                    yield cell

    def _row(self, position: int, delimiter: str) -> _Row:
        text = self._view.text
        cells: list[TextRange] = []
        while (cell := _cell(delimiter).match(text, position)) and len(cells) < _MAX_CELLS:
            start, end = cell.span("quoted" if cell["quote"] else "bare")
            cells.append(TextRange(start, start + len(text[start:end].rstrip()), SensitiveKind.SECRET))
            position = cell.end() + 1
            if text[cell.end() : position] != delimiter:
                return _Row(cells, position if text[cell.end() : position] == "\n" else None)
        return _Row([], None)


def find_assignments(view: View, names: Names) -> Iterator[TextRange]:
    """Finds the values that a text gives to credentials' names, as in `password=...`."""
    text, explored, redacted_to = view.text, Explored(), 0
    tables = Tables(view, names)
    for anchor_start, anchor_end in names.anchors.find(view):
        if anchor_start < redacted_to or not (after := _AFTER_ANCHOR.match(text, anchor_end)):
            continue
        name_end = after.end(1)
        start, holds = _name(text, anchor_start, name_end, names)
        if holds is Holds.NOTHING:
            continue
        link, _ = _LINKS[(after.lastindex or 0) - 2]
        yield from tables.around(start, name_end)
        if link is Link.CELL:
            continue
        lead = text[max(start - 160, 0) : start].rpartition("\n")[2]
        name, gap = text[start:name_end], text[name_end : after.end()]
        spans = read_value(NamedValue(view, explored, holds, link, lead, name, gap, after.end()), names)
        # A container may hold further names that its reader passed over; any other value is done with.
        is_done = spans and explored.containers < spans[-1].end and explored.expressions < spans[-1].end
        redacted_to = spans[-1].end if is_done else name_end
        yield from spans
    for pair in _VALUE_FIRST.finditer(text):
        holds = names.holds(pair["name"])
        if holds is not Holds.NOTHING and is_secret_value(pair["value"], holds):
            yield TextRange(*pair.span("value"), SensitiveKind.SECRET)


def is_command(items: Sequence[object]) -> bool:
    if len(items) < 2 or type(items[0]) is not str:
        return False
    return any(
        type(each) is str and (each[:1] == "-" or each[-4:] == "-cli") for each in items[:MAX_ARGUMENTS]
    )


def secrets_among(arguments: Sequence[str]) -> dict[int, int]:
    """For each argument that holds a password, where in it that starts. It runs to the argument's end."""
    words = [_BREAKS_A_WORD.sub("_", each[:_LONGEST_ARGUMENT]) or _VARIABLE for each in arguments]
    starts = [0, *accumulate(len(word) + 1 for word in words)]
    found: dict[int, int] = {}
    for span in find_at_sites(View(" ".join(words)), COMMANDS):
        index = bisect_right(starts, span.start) - 1
        found.setdefault(index, span.start - starts[index])
    return found


def find_in_lists(view: View, names: Names) -> Iterator[TextRange]:
    """Finds passwords in a list of arguments such as ["curl", "-u", ...], read as the command that it spells."""
    done = 0
    for sign in _SIGN.finditer(view.folded):
        if sign.start() < done:
            continue
        opening = view.text.rfind("[", max(sign.start() - _ARGUMENT_REACH, done), sign.start())
        places = list(_items(view, opening + 1)) if opening >= 0 else []
        done = max(sign.end(), places[-1][1] if places else 0)
        arguments = [view.written[start:end] for start, end in places]
        for index, offset in (secrets_among(arguments) | _after_long_flags(arguments, names)).items():
            yield TextRange(places[index][0] + offset, places[index][1], SensitiveKind.SECRET)


@cache
def _cell(delimiter: str) -> re.Pattern[str]:
    # A space after a comma is prose or source code, and no cell.
    padding = " {0,80}+" if delimiter in "|\t" else r"(?! ++[^ \r\n])"
    quoted = r"""(?P<quote>\\{0,7}")(?P<quoted>(?:\1\1|(?!\1)[^\n]){0,1024}+)\1[ \r]{0,8}+"""
    bare = rf"""(?P<bare>(?:[^{delimiter}\n"\\]|\\++(?!")){{0,1024}}+)"""
    return re.compile(rf"""{padding}(?:{quoted}(?=[{delimiter}\n"\\]|$)|{bare})""")


def _is_secret(value: str, holds: Holds, *, is_firm: bool) -> bool:
    """Whether a cell is secret. A column of tokens may be a tokenizer's, so only a password may be any word."""
    if is_reference(value) or not is_secret_value(value, holds):
        return False
    return holds in UNSURE or (is_firm and holds is Holds.PASSWORD) or looks_like_password(value)


def _name(text: str, anchor: int, end: int, names: Names) -> tuple[int, Holds]:
    """Where the name around an anchor starts and what it holds. `API key` is one name of two words."""
    before = _NAME_BACKWARDS.match(text[max(anchor - 64, 0) : anchor][::-1])
    rest, previous_word = before.groups("") if before else ("", "")
    start = anchor - len(rest)
    holds = names.holds(text[start:end])
    if not previous_word or not _ONE_WORD.fullmatch(text, start, end):
        return start, holds
    phrase = names.holds(text[start - len(previous_word) : end])
    if holds in (Holds.NOTHING, Holds.MAYBE_PASSWORD) and phrase is not Holds.NOTHING:
        return start - len(previous_word), phrase
    return start, Holds.MAYBE if phrase is Holds.NOTHING and holds is Holds.SECRET else holds


def _items(view: View, position: int) -> Iterator[tuple[int, int]]:
    """Where each string of a list is. A variable gets an empty range."""
    for _ in range(MAX_ARGUMENTS):
        if not (item := _ITEM.match(view.text, position)):
            return
        quote = item["quote"] or ""
        end = view.string_end(item.end(), quote) if quote else item.end()
        yield item.end(), end
        if not view.text.startswith(f"{quote},", end):
            return
        position = end + len(quote) + 1


def _after_long_flags(arguments: Sequence[str], names: Names) -> dict[int, int]:
    return {
        index: 0
        for index, (flag, value) in enumerate(pairwise(arguments), 1)
        if _LONG_FLAG.fullmatch(flag)
        and (holds := names.holds(flag)) is not Holds.NOTHING
        and is_secret_value(value, holds)
        and not (value.startswith("-") or is_reference(value))
    }
