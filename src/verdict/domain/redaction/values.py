"""Reading the value that follows a credential's name, and deciding how much of it is secret."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from verdict.domain.redaction.names import (
    UNSURE,
    Holds,
    Names,
    is_reference,
    is_secret_value,
    is_strong_password,
    looks_like_password,
    looks_random,
    words_of,
)
from verdict.domain.redaction.policy import SensitiveKind
from verdict.domain.redaction.view import CJK, TextRange, View

_NOT_A_VALUE = frozenset(
    """
    none null nil undefined true false yes no on off await new async yield lambda function fn func not typeof
    str string int integer number float bool boolean bytes any unknown object text varchar char dict list
    optional required missing invalid expired unset empty hidden redacted masked incorrect denied ok n/a
    include omit same-origin inherit read write
    """.split()  # noqa: SIM905
)
_NAME = r"[A-Za-z_][A-Za-z_]*\d{0,3}"
_IDENTIFIER = re.compile(rf"[&*@:!]?{_NAME}[?!]?")
# A call, an index, a generic type, or a path of attributes.
_COMPOUND = re.compile(
    rf"[&*@$!(]{{0,2}}{_NAME}(?:(?:\??\.|::|->)[A-Za-z_]\w*+)*+!?(?:[(\[<].*|(?P<end>[?!]?))|\(.*\)|\(\w*"
)
_TYPE_OR_STAND_IN = re.compile(
    r"(?:[A-Z][a-z]+)*(?:Str|String|Bytes|Token|Credentials|Type)|[A-Z][a-z]+To-[A-Za-z]+|(?:TOKEN|PASSWORD|KEY)]?"
)
_CREDENTIAL_WORD = re.compile(r"pass(?:word)?|pwd?|secret|token|key|credentials?|cookie|hash")
_COMMON_VARIABLE = re.compile(
    r"[a-z]{1,2}|pwd|tok|key|hash|data|value|result|raw|\w+_(?:input|arg|param|str)"
)
_STATEMENT_GOES_ON = re.compile(r" (?:if|or|and|as|[+|?&]\S?) |;\s|,(?:\n|$)")
_CODE_LEAD = re.compile(
    r"\b(?:const|let|var|val|final|private|public|static|String|string|auto|def|if|return)\b"
)
_IN_BRACKETS = re.compile(r"(?:\w\(|\{)[^)}]*$")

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

# A value is judged by its start and read to its end only if it is secret, which keeps a scan linear.
_SAMPLE = 200

_OPENING = re.compile(r"""[bfru@]?(?P<quote>(\\{0,31}+")\2\2|'''|\\{0,31}+["'`]|[“‘«「『]|&quot;|%22)""")
_AFTER_A_STRING = re.compile(r"[\s),;.}\]]|\+[\w ]{0,40}(?:[\s)+;,]|$)|$")
_CONTAINER = re.compile(r"""\[|\{(?!\{|[\w.]{1,64}[}!(\[])|\((?=\\{0,31}["'])""")
_BLOCK = re.compile(r"(?P<scalar>[|>][+-]?)?[ \t\r]*+(?=\n)")
_NEXT_LINE = re.compile(r"\s{1,40}+(?:```\w{0,16}\s{1,8})?")
_WIDE = rf"{CJK}\u3000-\u3040\uff00-\uffef"
_BARE = re.compile(
    rf"""(?x)(?:
      [^\s"'`\\<;&,{_WIDE}]++
    | \\++(?!["']\W|["']$) | ["'`](?=[A-Za-z\d]) | <(?!/|br) | \ \#(?=\w{{6}})  # not a closing quote or tag
    | [;&,](?![\w.\ -]{{1,40}}+=|amp;|quot;|\\*+["'])   # not before the next pair of a query
    )++"""
)
_UNSPACED_WORDS = re.compile(rf"(?:[{CJK}]|[!#-&*+?-Z^_a-z\d-]){{1,{_SAMPLE}}}+")
# What a form or a rule says about a password: its length, its letters, or that it is wrong or missing.
_ABOUT_A_PASSWORD = re.compile(
    r"\d ?(?:[位个個桁자]|字|文字)|[请請需须須必错錯误誤无無未不忘]|至少|长度|長度|包含"
    r"|字母|数字|數字|以上|入力|ください|です|ます|ません|なし|입력|필수|니다|세요|이상"
)
_MORE_WORDS = re.compile(r"(?: [^\W_][\w!-]{0,64}+(?![=:(/]|\.\w)){1,24}+")
_REST_OF_LINE = re.compile(r"""(?:[ \t]{1,8}+(?![#;]|//)[^\s"'\\=]{1,64}+(?!=)){1,32}+""")
_SCHEME = re.compile(
    r"(?i)(bearer|basic|token|api-?key|key|bot|jwt|negotiate|ntlm|ssws|splunk|digest|oauth|aws4[\w-]{0,20}) +"
)
_SCHEME_KINDS = {"bearer": SensitiveKind.BEARER_TOKEN, "basic": SensitiveKind.BASIC_AUTH}
_PARAMETERS = re.compile(r"""(?:,? ?\w++=(?:\\*+"[^"\n]{0,512}+"|[^\s,"'\\=][^\s,"'\\]*+)){2,}+""")
# Before a quoted value, these need no further evidence: SQL, a setter, and "the password is".
_INTRODUCES_PASSWORD = re.compile(r"PASSWORD |(?i:set\w+\(|\w*(?:word|phrase) is )")
_OPENERS = {")": "(", "]": "[", "}": "{", ">": "<"}


class Link(Enum):
    """What ties the name to its value."""

    EQUALS = auto()
    COLON = auto()
    PAIR = auto()
    ELEMENT = auto()
    PAIR_ELEMENT = auto()
    ARGUMENT = auto()
    CALL = auto()
    WORDS = auto()
    UNSPACED = auto()
    BLANK = auto()
    CELL = auto()


@dataclass
class Explored:
    """How far lists, blocks and expressions have been read, so that nested ones are not read twice."""

    containers: int = 0
    blocks: int = 0
    expressions: int = 0


class NamedValue(NamedTuple):
    """A place where a text gives a value to a credential's name."""

    view: View
    explored: Explored
    holds: Holds
    link: Link
    lead: str
    """The end of what precedes the name on its line."""
    name: str
    gap: str
    value_start: int

    @property
    def is_firm(self) -> bool:
        """Whether the syntax alone says that a value follows. If not, the value must look like a secret."""
        if self.link is Link.BLANK:
            is_set_in_redis = self.name == "requirepass" and self.lead[-4:].lower() in ("", "set ")
            return self.name.startswith("--") or is_set_in_redis
        if self.link is Link.ELEMENT:
            return re.search(r"<(?:\w+:)?$", self.lead) is not None
        if self.link is Link.PAIR_ELEMENT:
            return self.gap.startswith("<") or self.lead.rstrip('\\"').endswith(("name=", "key="))
        if self.link is Link.COLON and self.gap == ":" and self.lead.endswith("/"):
            return False  # a path, as in /wiki/Password:Help
        return self.link not in (Link.ARGUMENT, Link.CALL, Link.WORDS, Link.UNSPACED)


def read_value(found: NamedValue, names: Names) -> list[TextRange]:
    """The parts of the value after a credential's name that are secret."""
    text, start = found.view.text, found.value_start
    if found.link is Link.CALL:
        return list(_read_expression(found))
    if found.link in (Link.ELEMENT, Link.PAIR_ELEMENT):
        content = text[start : text.find("</", start)].rstrip().removesuffix("]]>")
        return _judge(found, start, start + len(content))
    if opening := _OPENING.match(text, start):
        return _quoted(found, opening)
    if found.link is Link.COLON and (block := _BLOCK.match(text, start)):
        lines = list(_read_block(found, names, block.end(), is_scalar=bool(block["scalar"])))
        return lines or _on_next_line(found, names)
    if found.is_firm and _CONTAINER.match(text, start):
        return list(_read_container(found, names)) or list(_read_expression(found))
    words = _UNSPACED_WORDS.match(text, start) if found.holds is Holds.PASSWORD else None
    if words and not words[0].isascii():
        return _in_unspaced_words(found, words)
    return _cookies(found, start, len(text)) or _bare(found)


def _is_expression(value: str, lead: str = "", name: str = "", gap: str = ": ", after: str = "") -> bool:
    """Whether `value` in `{lead}{name}{gap}{value}{after}` is code or prose. When unsure, it is a literal."""
    if value.lower() in _NOT_A_VALUE or value.startswith(("${", "$(", "{{", "<%", "--")):
        return True
    if not any(map(str.isalnum, value)) or _TYPE_OR_STAND_IN.fullmatch(value):
        return True
    if value == name and "_" in name:
        return True
    compound = _COMPOUND.fullmatch(value)
    if compound and compound["end"] is None:
        return _is_balanced_call(value, after)
    if compound and re.search(r"\.|::|->", value):
        return not any(map(looks_random, value.split("."))) and not re.search(r"[a-z]\d\d+!?$", value)
    if not _IDENTIFIER.fullmatch(value) or looks_random(value):
        return False
    return _is_variable(value, lead, name, gap, after)


def _is_balanced_call(value: str, after: str) -> bool:
    """`read(path)` and `env[` before a quote are code; `Tr0ub(dor3x` is a password with a bracket in it."""
    head = re.split(r"[(\[<]", value, maxsplit=1)[0]
    if looks_random(head):
        return False
    is_closed = bool(re.search(r"[(\[]$|[)\]>]", value))
    return is_closed or after.startswith((",", '"', "'", "\\", " ")) or "." in head


def _is_variable(value: str, lead: str, name: str, gap: str, after: str) -> bool:
    if re.search(r"\d", value) and not _CODE_LEAD.search(lead):
        return False
    is_statement = "=" in gap and gap != "="  # spaced, as shell variables and queries never are
    if is_statement and (
        _CODE_LEAD.search(lead) or lead.startswith("    ") or _COMMON_VARIABLE.fullmatch(value)
    ):
        return True
    if name.startswith(("self.", "this.")) or ":=" in gap or value[0] in "&*@:":
        return True
    if gap != "=" and _STATEMENT_GOES_ON.match(after):
        return True
    ends_argument = after.startswith((",", ")", "}", " }", ";"))
    if ends_argument and (_IN_BRACKETS.search(lead) or (lead.isspace() and not after[1:2].strip())):
        return True
    words, last_of_name = words_of(value).split("_"), words_of(name).rpartition("_")[2]
    if len(words) == 1:
        return words[0] == last_of_name and (is_statement or ends_argument)
    # hashed_password, API_KEY
    return _CREDENTIAL_WORD.fullmatch(words[-1]) is not None and (
        value.isupper()
        or ends_argument
        or words_of(name).endswith(words_of(value))
        or (is_statement and words[-1] == last_of_name)
    )


def _read_cookies(text: str, position: int, end: int) -> Iterator[TextRange]:
    while cookie := _COOKIE.match(text, position, end):
        value = cookie["value"]
        if value and cookie["name"].lower() not in _COOKIE_ATTRIBUTES and not is_reference(value):
            yield TextRange(*cookie.span("value"), SensitiveKind.SECRET)
        if not cookie["more"]:
            return
        position = cookie.end()


def _read_block(found: NamedValue, names: Names, position: int, *, is_scalar: bool) -> Iterator[TextRange]:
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
            yield TextRange(line.end("indent"), start + len(value), SensitiveKind.SECRET)
        elif not (is_reference(value) or _is_expression(value)) and (
            looks_like_password(value) or (line["dash"] and not line["key"] and found.holds is Holds.PASSWORD)
        ):
            holds = names.holds_within(found.holds, line["key"]) if line["key"] else found.holds
            if is_secret_value(value, holds):
                yield TextRange(start, start + len(value), SensitiveKind.SECRET)


def _read_container(found: NamedValue, names: Names) -> Iterator[TextRange]:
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
            yield TextRange(start, end, SensitiveKind.SECRET)


def _is_secret_item(part: re.Match[str], value: str, holds: Holds) -> bool:
    if is_reference(value) or not is_secret_value(value, holds):
        return False
    if part["word"]:
        return (looks_like_password(value) and not _is_expression(value)) or (
            value.isdigit() and len(value) > 3
        )
    return not _LOOKUP.match(part.string, part.start())


def _read_expression(found: NamedValue) -> Iterator[TextRange]:
    """A literal further along the line, as in `token = os.getenv(name) or "..."`."""
    text, start = found.view.text, found.value_start
    end = start + len(text[start : start + 240].partition("\n")[0])
    for string in _STRING_IN_CODE.finditer(text, max(start, found.explored.expressions), end):
        found.explored.expressions = string.end()
        if looks_random(string[2]) or is_strong_password(string[2]):
            yield TextRange(*string.span(2), SensitiveKind.SECRET)


def _in_unspaced_words(found: NamedValue, words: re.Match[str]) -> list[TextRange]:
    """Where no blank ends a value, it is the Latin letters that open it, or else all up to the punctuation."""
    if words[0][0].isascii() and (spans := _bare(found._replace(link=Link.WORDS))):
        return spans
    if not found.is_firm or _ABOUT_A_PASSWORD.search(words[0]):
        return _bare(found) if words[0][0].isalpha() else []
    return (
        _bare(found) if re.match("[!-~]{4}", words[0]) else [TextRange(*words.span(), SensitiveKind.SECRET)]
    )


def _judge(
    found: NamedValue, start: int, end: int, kind: SensitiveKind = SensitiveKind.SECRET
) -> list[TextRange]:
    value = found.view.written[start:end]
    if is_reference(value) or not is_secret_value(value, found.holds):
        return []
    if found.holds is Holds.MAYBE_PASSWORD and not found.is_firm:
        convincing = is_strong_password(value) or looks_random(value)
    elif found.is_firm or found.holds in UNSURE:
        convincing = True
    elif found.holds is Holds.PASSWORD:
        is_number = value.isdigit() and len(value) > 3 and found.link in (Link.WORDS, Link.UNSPACED)
        is_number = is_number and not found.view.text.startswith(tuple("年位次回个個년"), end)
        convincing = is_number or looks_like_password(value)
    else:
        convincing = looks_random(value) or (":" in found.gap[:2] and looks_like_password(value))
    return [TextRange(start, end, kind)] if convincing else []


def _after_scheme(found: NamedValue, start: int) -> tuple[int, SensitiveKind]:
    scheme = _SCHEME.match(found.view.text, start)
    if scheme is None or (found.holds is not Holds.AUTHORIZATION and scheme[1].lower() not in _SCHEME_KINDS):
        return start, SensitiveKind.SECRET
    return scheme.end(), _SCHEME_KINDS.get(scheme[1].lower(), SensitiveKind.SECRET)


def _cookies(found: NamedValue, start: int, end: int) -> list[TextRange]:
    text = found.view.text
    if found.holds is not Holds.COOKIES or not re.match(r"[\w.%$-]+=[^=\s]", text[start : start + _SAMPLE]):
        return []
    return list(_read_cookies(text, start, end))


def _quoted(found: NamedValue, opening: re.Match[str]) -> list[TextRange]:
    view, quote = found.view, opening["quote"]
    before = found.lead + found.gap
    is_open = (before.count(quote) - before.count("\\" + quote)) % 2
    if is_open and _AFTER_A_STRING.match(view.text, opening.end()):
        return []  # in input("Password: ") the quote closes a string
    if quote == "`" and found.gap == "=" and found.name.isupper():
        return []  # a shell runs it
    if found.holds is Holds.PASSWORD and _INTRODUCES_PASSWORD.fullmatch(found.name + found.gap):
        found = found._replace(link=Link.COLON)
    if found.holds is Holds.PASSWORD and found.link is Link.UNSPACED and quote in "「『“":
        quoted = view.text[opening.end() : view.string_end(opening.end(), quote, opening.end() + _SAMPLE)]
        if re.search(r"[!-~]{3}", quoted) and not _ABOUT_A_PASSWORD.search(quoted):
            found = found._replace(link=Link.COLON)
    start, kind = _after_scheme(found, opening.end())
    if not _judge(found, start, view.string_end(start, quote, start + _SAMPLE)):
        return []
    end = view.string_end(start, quote)
    return _cookies(found, start, end) or [TextRange(start, end, kind)]


def _bare(found: NamedValue) -> list[TextRange]:
    text = found.view.text
    start, kind = _after_scheme(found, found.value_start)
    has_scheme = start > found.value_start
    if has_scheme and found.holds is Holds.AUTHORIZATION and (parameters := _PARAMETERS.match(text, start)):
        return [TextRange(*parameters.span(), kind)]
    word = _BARE.match(text, start, start + _SAMPLE)
    if word is None or is_reference(word[0]):
        return []
    value = _without_punctuation(word[0], found.lead)
    end = start + len(value)
    if _is_expression(value, found.lead, found.name, found.gap, text[end : end + 40]):
        return list(_read_expression(found)) if found.link is Link.EQUALS else []
    if found.link is Link.EQUALS:
        end = end if has_scheme else _end_of_phrase(found, word) or end
    elif found.link is Link.COLON and _MORE_WORDS.match(text, end) and kind is SensitiveKind.SECRET:
        found = found._replace(link=Link.WORDS)  # "Password: must be long" is a sentence
    spans = _judge(found, start, end, kind)
    if spans and len(word[0]) == _SAMPLE and (whole := _BARE.match(text, start)):
        return [TextRange(start, start + len(_without_punctuation(whole[0], found.lead)), kind)]
    return spans


def _end_of_phrase(found: NamedValue, word: re.Match[str]) -> int | None:
    """After `=` a value may have several words: on a line of an INI file, or as a passphrase."""
    is_ini_line = found.gap != "=" and not found.lead.strip()
    if found.holds in UNSURE or not (is_ini_line or (word[0].isalpha() and not looks_random(word[0]))):
        return None
    more = (_REST_OF_LINE if is_ini_line else _MORE_WORDS).match(word.string, word.end())
    return more.end() if more else None


def _without_punctuation(value: str, lead: str) -> str:
    """The value without a sentence's full stop, or the closers of brackets that opened before it."""
    if "(" in lead and (argument := re.match(r"[A-Za-z_.]+(?=\)[.,)])", value)):
        return argument[0]
    value = value.rstrip(".,;:\\")
    while (opener := _OPENERS.get(value[-1:])) and opener not in value and (opener in lead or opener in "({"):
        value = value[:-1].rstrip(".,;:")
    return value


def _on_next_line(found: NamedValue, names: Names) -> list[TextRange]:
    gap = _NEXT_LINE.match(found.view.text, found.value_start)
    return read_value(found._replace(link=Link.WORDS, value_start=gap.end()), names) if gap else []
