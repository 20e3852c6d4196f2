"""Readers for a credential's name that stands over several values: lists, blocks, cookies, expressions."""

import re
from collections.abc import Iterator

from verdict.domain.redaction.assignment import Assignment
from verdict.domain.redaction.literals import (
    is_reference,
    is_strong_password,
    looks_like_password,
    looks_random,
)
from verdict.domain.redaction.names import Holds, Names, is_secret_value
from verdict.domain.redaction.placeholders import Kind
from verdict.domain.redaction.source_code import is_expression
from verdict.domain.redaction.view import Span

_COOKIE = re.compile(
    r""" {0,4}(?P<name>[\w.%$-]{1,128}+)"""
    r"""(?:=(?P<value>[^;\n]{0,200}+(?=; ?[\w.-]{1,64}=)|"[\w+/=.:%-]++"|[^\s;"'`\\]*+))?(?P<more>;)?"""
)
_COOKIE_ATTRIBUTES = frozenset({"path", "domain", "expires", "max-age", "samesite", "priority"})
_BLOCK_LINE = re.compile(
    r"""(?:\n[ \t\r]*+(?:#[^\n]*+)?(?=\n))*+"""  # blank lines and comments
    r"""\n(?P<indent>[ \t]*+)(?P<dash>- )?(?:(?P<key>[\w.-]++): ++)?(?:\\*+["'])?(?P<value>[^\n]*+)"""
)
_CONTAINER_PART = re.compile(
    r"""(?P<open>[\[{(])|(?P<close>[\]})])|(?P<quote>(?<!\\)\\{0,31}+["'])|(?P<word>\w[\w+/!@%^*.-]*+)"""
)
_END_OF_ITEM = re.compile(r""" #|\\{0,31}+["'](?!\w)""")
_AFTER_KEY = re.compile(r" ?[:=]")
_LOOKUP = re.compile(r"(?<=\w[(\[])")
_STRING_IN_CODE = re.compile(r"""(?<!\w\[)(["'])([^\s"'\\]{8,200}+)\\*+\1""")


def read_cookies(text: str, position: int, end: int) -> Iterator[Span]:
    while cookie := _COOKIE.match(text, position, end):
        value = cookie["value"]
        if value and cookie["name"].lower() not in _COOKIE_ATTRIBUTES and not is_reference(value):
            yield Span(*cookie.span("value"), Kind.SECRET)
        if not cookie["more"]:
            return
        position = cookie.end()


def read_block(found: Assignment, names: Names, position: int, *, is_scalar: bool) -> Iterator[Span]:
    """The indented lines under a YAML key. Unless they are one block scalar, each must look like a secret."""
    lead = found.lead.rpartition('"')[2]  # the document may itself be a string
    starts_line = not lead.strip(" \t-")
    if not is_scalar and (not starts_line or position < found.explored.blocks):
        return
    depth = len(lead) if starts_line else 0
    while line := _BLOCK_LINE.match(found.view.text, position):
        if len(line["indent"]) + bool(line["dash"]) <= depth:
            return
        position = found.explored.blocks = line.end()
        value, start = _END_OF_ITEM.split(line["value"], maxsplit=1)[0].rstrip(), line.start("value")
        if is_scalar:
            yield Span(line.end("indent"), start + len(value), Kind.SECRET)
        elif not (is_reference(value) or is_expression(value)) and (
            looks_like_password(value) or (line["dash"] and not line["key"] and found.holds is Holds.PASSWORD)
        ):
            holds = names.holds_within(found.holds, line["key"]) if line["key"] else found.holds
            if is_secret_value(value, holds):
                yield Span(start, start + len(value), Kind.SECRET)


def read_container(found: Assignment, names: Names) -> Iterator[Span]:
    """The literals of a list or object, other than its keys and what merely describes it."""
    view, position, depth, holds = found.view, found.value_start, 0, found.holds
    if position < found.explored.containers:
        return
    while part := _CONTAINER_PART.search(view.text, position, position + 400):
        start, end = part.span()
        position = end
        if quote := part["quote"]:
            start, end = end, view.string_end(end, quote)
            position = end + len(quote)
        found.explored.containers = position
        if part["open"] or part["close"]:
            depth += 1 if part["open"] else -1
            if not depth:
                return
        elif _AFTER_KEY.match(view.text, position):
            holds = names.holds_within(found.holds, view.text[start:end])
        elif _is_secret_item(part, view.text[start:end], holds):
            yield Span(start, end, Kind.SECRET)


def _is_secret_item(part: re.Match[str], value: str, holds: Holds) -> bool:
    if is_reference(value) or not is_secret_value(value, holds):
        return False
    if part["word"]:
        return (looks_like_password(value) and not is_expression(value)) or (
            value.isdigit() and len(value) > 3
        )
    return not _LOOKUP.match(part.string, part.start())


def read_expression(found: Assignment) -> Iterator[Span]:
    """A literal further along the line, as in `token = os.getenv(name) or "..."`."""
    text, start = found.view.text, found.value_start
    end = start + len(text[start : start + 240].partition("\n")[0])
    for string in _STRING_IN_CODE.finditer(text, max(start, found.explored.expressions), end):
        found.explored.expressions = string.end()
        if looks_random(string[2]) or is_strong_password(string[2]):
            yield Span(*string.span(2), Kind.SECRET)
