"""Finds the places where a text gives a value to a credential's name."""

import re
from collections.abc import Iterator

from verdict.domain.redaction.assignment import Assignment, Explored, Link
from verdict.domain.redaction.names import Holds, Names, is_secret_value
from verdict.domain.redaction.placeholders import Kind
from verdict.domain.redaction.tables import Tables
from verdict.domain.redaction.values import read_value
from verdict.domain.redaction.view import CJK, Span, View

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


def find_assignments(view: View, names: Names) -> Iterator[Span]:
    text, explored, condemned_to = view.text, Explored(), 0
    tables = Tables(view, names)
    for anchor_start, anchor_end in names.anchors.find(view):
        if anchor_start < condemned_to or not (after := _AFTER_ANCHOR.match(text, anchor_end)):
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
        spans = read_value(Assignment(view, explored, holds, link, lead, name, gap, after.end()), names)
        # A container may hold further names that its reader passed over; any other value is done with.
        is_done = spans and explored.containers < spans[-1].end and explored.expressions < spans[-1].end
        condemned_to = spans[-1].end if is_done else name_end
        yield from spans
    for pair in _VALUE_FIRST.finditer(text):
        holds = names.holds(pair["name"])
        if holds is not Holds.NOTHING and is_secret_value(pair["value"], holds):
            yield Span(*pair.span("value"), Kind.SECRET)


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
