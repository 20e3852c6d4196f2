"""Reads the value that follows a credential's name, and decides how much of it is secret."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from verdict.domain.redaction.literals import is_reference, looks_like_password, looks_random
from verdict.domain.redaction.names import Holds, Names, describes, is_secret_value
from verdict.domain.redaction.placeholders import Kind
from verdict.domain.redaction.source_code import is_expression
from verdict.domain.redaction.view import Span, View


class Link(Enum):
    """What ties a name to its value."""

    EQUALS = auto()
    COLON = auto()
    PAIR = auto()
    ELEMENT = auto()
    ARGUMENT = auto()
    WORDS = auto()
    BLANK = auto()


class Assignment(NamedTuple):
    view: View
    names: Names
    holds: Holds
    link: Link
    name_start: int
    name_end: int
    value_start: int

    @property
    def name(self) -> str:
        return self.view.text[self.name_start : self.name_end]

    @property
    def gap(self) -> str:
        return self.view.text[self.name_end : self.value_start]

    @property
    def lead(self) -> str:
        """The end of what precedes the name on its line."""
        return self.view.text[max(self.name_start - 160, 0) : self.name_start].rpartition("\n")[2]

    @property
    def is_firm(self) -> bool:
        """Whether the syntax alone says that a value follows. If not, the value must look like a secret."""
        if self.link is Link.BLANK:
            return self.name.startswith("--")
        if self.link is Link.ELEMENT:
            return re.search(r"<(?:\w+:)?$", self.lead) is not None
        return self.link not in (Link.ARGUMENT, Link.WORDS)


_OPENING = re.compile(
    r"""(?:[bfru@]|Some\(|Secret(?:Str)?\()?(?P<quote>\"\"\"|'''|(?P<slashes>\\{0,31}+)["'`]|[“‘«「])"""
)
_CLOSING = {"“": "”", "‘": "’", "«": "»", "「": "」"}
_CJK = r"\u3000-\u30ff\u4e00-\u9fff\uac00-\ud7af\uff00-\uffef"
# A bare value runs to a blank, a closing quote or tag, or the next `name=` of a query or connection string.
_BARE = re.compile(
    rf"""(?:[^\s"'`\\<;&,{_CJK}]++|\\++(?!["'])|["'`](?=[A-Za-z\d])|<(?!/|br)|[;&,](?![\w. -]{{1,40}}+=|amp;|\\*+["']))++"""
)
_MORE_WORDS = re.compile(r"(?: [^\W_][\w!-]*+(?![=:(./]))++")
_REST_OF_LINE = re.compile(r"""(?:[ \t]++(?![#;]|//)[^\s"'\\=]++(?!=))*+""")
_SCHEME = re.compile(
    r"(?i)(bearer|basic|token|api-?key|key|bot|jwt|negotiate|ntlm|ssws|splunk|digest|oauth|aws4[\w-]*) +"
)
_SCHEME_KINDS = {"bearer": Kind.BEARER_TOKEN, "basic": Kind.BASIC_AUTH}
_PARAMETERS = re.compile(r"""(?:,? ?\w+=(?:\\*+"[^"\n]{0,512}+"|[^\s,"'\\=][^\s,"'\\]*+)){2,}+""")
_COOKIE = re.compile(
    r""" ?(?P<name>[\w.%$-]{1,128}+)(?:=(?P<value>"[\w+/=.:%-]++"|[^\s;"'`\\]*+))?(?P<more>;)?"""
)
_COOKIE_ATTRIBUTES = frozenset({"path", "domain", "expires", "max-age", "samesite", "priority"})
_BLOCK_START = re.compile(r"(?P<scalar>[|>][+-]?)?[ \t\r]*+(?=\n)")
_BLOCK_LINE = re.compile(
    r"""\n(?P<indent>[ \t]*+)(?P<dash>- )?(?:(?P<key>[\w.-]++): ++)?["']?(?P<value>[^\n]*+)"""
)
_NEXT_LINE = re.compile(r"\s{1,8}+(?:```\w*\s+)?")
_CONTAINER_PART = re.compile(
    r"""(?P<open>[\[{])|(?P<close>[\]}])|(?P<quote>(?<!\\)\\{0,31}+["'])|(?P<word>\w[\w+/=!@%^*.-]*+)"""
)
_MAX_PARTS = 2000


def read_value(found: Assignment) -> list[Span]:
    text, start = found.view.text, found.value_start
    if opening := _OPENING.match(text, start):
        return _quoted(found, opening)
    if found.link is Link.COLON and (block := _BLOCK_START.match(text, start)):
        return list(_block(found, block)) or _on_next_line(found)
    if found.is_firm and text.startswith(("[", "{"), start) and not text.startswith("{{", start):
        return list(_container(found))
    if found.holds is Holds.COOKIES and (cookies := list(_cookies(text, start, len(text)))):
        return cookies
    if found.link is Link.ELEMENT:
        return _judge(found, start, text.find("</", start))
    return _bare(found)


def _judge(
    found: Assignment, start: int, end: int, *, firm: bool = True, kind: Kind = Kind.SECRET
) -> list[Span]:
    value = found.view.written[start:end]
    if is_reference(value) or not is_secret_value(value, found.holds):
        return []
    if (firm and found.is_firm) or found.holds is Holds.CODE:
        return [Span(start, end, kind)]
    if found.holds is Holds.PASSWORD:
        convincing = looks_like_password(value) or (
            value.isdigit() and len(value) >= 4 and found.link is not Link.BLANK
        )
    else:
        convincing = looks_random(value) or (found.link is Link.COLON and looks_like_password(value))
    return [Span(start, end, kind)] if convincing else []


def _string_end(view: View, start: int, quote: str) -> int:
    """Where the string that `quote` opened ends. Each level of embedding doubles its backslashes."""
    slashes = quote.count("\\")
    mark = _CLOSING.get(quote, quote[slashes:])
    ends = re.compile(
        rf"(?<!\\)(?:\\{{{2 * slashes + 2}}})*(\\{{{slashes}}}{mark})"
        + (r"|(\n|\Z)" if len(mark) == 1 else r"|(\Z)")
    )
    end = ends.search(view.written, start)
    return end.start(end.lastindex or 0) if end else len(view.written)


def _quoted(found: Assignment, opening: re.Match[str]) -> list[Span]:
    text, start, quote = found.view.text, opening.end(), opening["quote"]
    is_open = len(re.findall(rf"(?<!\\){re.escape(quote)}", found.lead + found.gap)) % 2
    if is_open and re.match(r"[\s),;.}\]]|\+[\w ]*(?:[\s)+;,]|$)|$", text[start : start + 40]):
        return []  # input("Password: ") closes a string and opens none
    end = _string_end(found.view, start, quote)
    if found.holds is Holds.COOKIES and (cookies := list(_cookies(text, start, end))):
        return cookies
    kind = Kind.SECRET
    if scheme := _SCHEME.match(text, start, end):
        start, kind = scheme.end(), _SCHEME_KINDS.get(scheme[1].lower(), kind)
    # PASSWORD 'x' in SQL, and "the password is 'x'", need no further evidence.
    if found.holds is Holds.PASSWORD and re.fullmatch(
        r"PASSWORD |(?i:\w*(?:word|phrase) is |set\w+\()", found.name + found.gap
    ):
        found = found._replace(link=Link.COLON)
    return _judge(found, start, end, kind=kind)


def _bare(found: Assignment) -> list[Span]:
    text, start, kind = found.view.text, found.value_start, Kind.SECRET
    if scheme := _SCHEME.match(text, start):
        start, kind = scheme.end(), _SCHEME_KINDS.get(scheme[1].lower(), kind)
        if parameters := _PARAMETERS.match(text, start):
            return [Span(*parameters.span(), kind)]
    if not (word := _BARE.match(text, start, start + 16_384)):
        return []
    value = _without_punctuation(word[0], found.lead)
    end = start + len(value)
    if not value or is_expression(value, found.lead, found.name, found.gap, text[end : end + 40]):
        return []
    more = _MORE_WORDS.match(text, end)
    if found.link is Link.EQUALS and not scheme:
        if found.gap != "=" and not found.lead.strip():
            more = _REST_OF_LINE.match(text, end)  # a line of an INI file
        elif not value.isalpha() or found.holds is not Holds.PASSWORD:
            more = None  # only a passphrase has several words
        return _judge(found, start, more.end() if more and found.holds is not Holds.MAYBE else end)
    is_clause = (
        more is not None
        and found.link is not Link.BLANK
        and not (scheme and found.holds is Holds.AUTHORIZATION)
    )
    return _judge(found, start, end, firm=not is_clause, kind=kind)


def _without_punctuation(value: str, lead: str) -> str:
    """Leave the sentence its full stop, and brackets opened before the value their closers."""
    value = value.rstrip(".,;:\\")
    for _ in range(8):
        opener = {")": "(", "]": "[", "}": "{", ">": "<"}.get(value[-1:])
        if opener is None or opener in value or (opener not in lead and opener in "<["):
            break
        value = value[:-1].rstrip(".,;:")
    return value


def _on_next_line(found: Assignment) -> list[Span]:
    gap = _NEXT_LINE.match(found.view.text, found.value_start)
    return read_value(found._replace(link=Link.WORDS, value_start=gap.end())) if gap else []


def _cookies(text: str, position: int, end: int) -> Iterator[Span]:
    while cookie := _COOKIE.match(text, position, end):
        if (
            cookie["value"]
            and cookie["name"].lower() not in _COOKIE_ATTRIBUTES
            and not is_reference(cookie["value"])
        ):
            yield Span(*cookie.span("value"), Kind.SECRET)
        if not cookie["more"]:
            return
        position = cookie.end()


def _block(found: Assignment, block: re.Match[str]) -> Iterator[Span]:
    """The indented lines under a YAML key. Unless they are a block scalar, each must look like a secret."""
    text, lead, position = found.view.text, found.lead, block.end()
    if lead.strip(" \t-") and not block["scalar"]:
        return
    depth = len(lead) if not lead.strip(" \t-") else 0
    for _ in range(_MAX_PARTS):
        line = _BLOCK_LINE.match(text, position)
        if not line or len(line["indent"]) + bool(line["dash"]) <= depth:
            return
        position, value = line.end(), line["value"].rstrip("\"' \r\\}")
        if value.endswith(":") and found.names.holds(value) is not Holds.NOTHING:
            return  # it starts a block of its own
        if block["scalar"] or (looks_like_password(value) and not is_expression(value, "", "", ": ", "")):
            holds = Holds.MAYBE if line["key"] and describes(line["key"]) else found.holds
            if is_secret_value(value, holds):
                yield Span(line.start("value"), line.start("value") + len(value), Kind.SECRET)


def _container(found: Assignment) -> Iterator[Span]:
    """The literals of a list or object, other than its keys and what merely describes it."""
    view, position, depth, holds = found.view, found.value_start, 0, found.holds
    for _ in range(_MAX_PARTS):
        if not (part := _CONTAINER_PART.search(view.text, position, position + 200)):
            return
        start, end = part.span()
        position = end
        if part["open"] or part["close"]:
            depth += 1 if part["open"] else -1
            if not depth:
                return
            continue
        if part["quote"]:
            start, end = end, _string_end(view, end, part["quote"])
            position = end + len(part["quote"])
        value = view.text[start:end]
        if re.match(r" ?(?::|=>?)", view.text[position : position + 3]):
            if not depth or found.names.holds(value) is not Holds.NOTHING:
                return  # a name that speaks for itself
            holds = Holds.MAYBE if describes(value) else found.holds
        elif _is_item(view.text, part, value) and is_secret_value(value, holds) and not is_reference(value):
            yield Span(start, end, Kind.SECRET)


def _is_item(text: str, part: re.Match[str], value: str) -> bool:
    if part["word"]:
        return looks_like_password(value) or (value.isdigit() and len(value) >= 4)
    return not re.search(r"\($|\w\[$", text[max(part.start() - 2, 0) : part.start()])
