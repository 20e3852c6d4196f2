"""Finds the places where a text gives a value to a credential's name."""

import re
from collections.abc import Iterator

from verdict.domain.redaction.names import Holds, Names
from verdict.domain.redaction.values import Assignment, Link, read_value
from verdict.domain.redaction.view import Span, View

_QUOTE = r"""(?:\\*+["'`])"""
_TYPE = r"(?:&?'?[A-Za-z][\w.\[\]<>|? ]{0,40}?)"
_COPULA = r"(?i:is|was|to|as|be|ist|lautet|es|est|é|è|är|er)"

# What may stand between a name and its value, by how firmly it ties them. The first to match counts.
_LINKS = {
    # {"name": "API_TOKEN", "value": ...}, in JSON, YAML or XML
    Link.PAIR: rf"{_QUOTE}?(?:</\w+>)?,?\s{{1,40}}+(?:{_QUOTE}?(?i:value){_QUOTE}? ?[:=] ?|<value>)|{_QUOTE},{_QUOTE}value{_QUOTE}:",
    Link.EQUALS: rf"{_QUOTE}?\]?(?:\[\d*\]|\??: ?{_TYPE}(?= =)| string)?[ \t]{{0,40}}+(?:=>|[:?]?=(?![=~])|%3[dD]|<-(?= ))[ \t]{{0,40}}+",
    Link.COLON: rf"(?:{_QUOTE}|\*\*)?[ \t]?(?::(?!:|//)|：)(?:\*\*(?= ))?[ \t]{{0,40}}+",
    Link.ELEMENT: r"""(?: [\w:]+="[^"<>]{0,40}")*>(?:<!\[CDATA\[)?(?=[^<\n]{1,4096}+</)""",
    # setPassword("..."), ("X-API-Key", "..."), token == "..."
    Link.ARGUMENT: rf"(?:\(|{_QUOTE}\)?(?:, ?| or | \|\| | \?\? )| [=!]==? )(?={_QUOTE})",
    # the password for the wiki is ..., | token | ... |, 密码是...
    Link.WORDS: rf"(?:(?: [\w'.-]{{1,20}}+){{0,5}}?(?: {_COPULA}(?: now)?:?|:)\s{{1,8}}+| ?(?:是|为|は|는|->|→|[—-](?= ))[:：]? ?|[`*]{{0,2}} {{0,40}}+\| {{1,40}}+)",
    Link.BLANK: r"[ \t]{1,40}+",
}
_AFTER_ANCHOR = re.compile(
    r"(?P<rest>(?:[A-Za-z0-9_ñ-]|\.(?=\w)){0,40}+)(?:"
    + "|".join(f"(?P<{link.name}>{gap})" for link, gap in _LINKS.items())
    + ")"
)
_NAME_BACKWARDS = re.compile(r"[A-Za-z0-9_.-]*")
_WORD_BACKWARDS = re.compile(r" [A-Za-z]+")


def find_assignments(view: View, names: Names) -> Iterator[Span]:
    text, read_up_to = view.text, 0
    for anchor_start, anchor_end in sorted(_anchors(view, names)):
        if anchor_start < read_up_to or not (after := _AFTER_ANCHOR.match(text, anchor_end)):
            continue
        start, holds = _name(text, anchor_start, after.end("rest"), names)
        if holds is Holds.NOTHING:
            continue
        link = Link[str(after.lastgroup)]
        spans = read_value(Assignment(view, names, holds, link, start, after.end("rest"), after.end()))
        read_up_to = spans[-1].end if spans else after.end("rest")
        yield from spans


def _anchors(view: View, names: Names) -> Iterator[tuple[int, int]]:
    for anchor in names.ascii_anchors:
        end = 0
        while (start := view.folded.find(anchor, end)) >= 0:
            end = start + len(anchor)
            yield start, end
    if not view.text.isascii():
        lower = view.text.replace("İ", "i").lower()  # the one letter whose lower case is longer
        for word in names.other_anchors:
            if word in lower:
                yield from (found.span() for found in re.finditer(word, lower))


def _name(text: str, anchor: int, end: int, names: Names) -> tuple[int, Holds]:
    """Where the name around an anchor starts and what it holds. `API key` is one name of two words."""
    backwards = text[max(anchor - 80, 0) : anchor][::-1]
    start = anchor - _NAME_BACKWARDS.match(backwards).end()  # type: ignore[union-attr]
    holds = names.holds(text[start:end])
    if holds is Holds.NOTHING and (word := _WORD_BACKWARDS.match(backwards, anchor - start)):
        return anchor - word.end(), names.holds(text[anchor - word.end() : end])
    return start, holds
