"""Reads the value that follows a credential's name, and decides how much of it is secret."""

import re

from verdict.domain.redaction.assignment import Assignment, Link
from verdict.domain.redaction.literals import (
    is_reference,
    is_strong_password,
    looks_like_password,
    looks_random,
)
from verdict.domain.redaction.names import UNSURE, Holds, Names, is_secret_value
from verdict.domain.redaction.nested import read_block, read_container, read_cookies, read_expression
from verdict.domain.redaction.placeholders import Kind
from verdict.domain.redaction.source_code import is_expression
from verdict.domain.redaction.view import CJK, Span

# A value is judged by its start and read to its end only once condemned, which keeps a scan linear.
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
_SCHEME_KINDS = {"bearer": Kind.BEARER_TOKEN, "basic": Kind.BASIC_AUTH}
_PARAMETERS = re.compile(r"""(?:,? ?\w++=(?:\\*+"[^"\n]{0,512}+"|[^\s,"'\\=][^\s,"'\\]*+)){2,}+""")
# Before a quoted value, these need no further evidence: SQL, a setter, and "the password is".
_INTRODUCES_PASSWORD = re.compile(r"PASSWORD |(?i:set\w+\(|\w*(?:word|phrase) is )")
_OPENERS = {")": "(", "]": "[", "}": "{", ">": "<"}


def read_value(found: Assignment, names: Names) -> list[Span]:
    text, start = found.view.text, found.value_start
    if found.link is Link.CALL:
        return list(read_expression(found))
    if found.link in (Link.ELEMENT, Link.PAIR_ELEMENT):
        content = text[start : text.find("</", start)].rstrip().removesuffix("]]>")
        return _judge(found, start, start + len(content))
    if opening := _OPENING.match(text, start):
        return _quoted(found, opening)
    if found.link is Link.COLON and (block := _BLOCK.match(text, start)):
        lines = list(read_block(found, names, block.end(), is_scalar=bool(block["scalar"])))
        return lines or _on_next_line(found, names)
    if found.is_firm and _CONTAINER.match(text, start):
        return list(read_container(found, names)) or list(read_expression(found))
    if (
        found.holds is Holds.PASSWORD
        and (words := _UNSPACED_WORDS.match(text, start))
        and not words[0].isascii()
    ):
        return _in_unspaced_words(found, words)
    return _cookies(found, start, len(text)) or _bare(found)


def _in_unspaced_words(found: Assignment, words: re.Match[str]) -> list[Span]:
    """Where no blank ends a value, it is the Latin letters that open it, or else all up to the punctuation."""
    if words[0][0].isascii() and (spans := _bare(found._replace(link=Link.WORDS))):
        return spans
    if not found.is_firm or _ABOUT_A_PASSWORD.search(words[0]):
        return _bare(found) if words[0][0].isalpha() else []
    return _bare(found) if re.match("[!-~]{4}", words[0]) else [Span(*words.span(), Kind.SECRET)]


def _judge(found: Assignment, start: int, end: int, kind: Kind = Kind.SECRET) -> list[Span]:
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
    return [Span(start, end, kind)] if convincing else []


def _after_scheme(found: Assignment, start: int) -> tuple[int, Kind]:
    scheme = _SCHEME.match(found.view.text, start)
    if scheme is None or (found.holds is not Holds.AUTHORIZATION and scheme[1].lower() not in _SCHEME_KINDS):
        return start, Kind.SECRET
    return scheme.end(), _SCHEME_KINDS.get(scheme[1].lower(), Kind.SECRET)


def _cookies(found: Assignment, start: int, end: int) -> list[Span]:
    text = found.view.text
    if found.holds is not Holds.COOKIES or not re.match(r"[\w.%$-]+=[^=\s]", text[start : start + _SAMPLE]):
        return []
    return list(read_cookies(text, start, end))


def _quoted(found: Assignment, opening: re.Match[str]) -> list[Span]:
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
    return _cookies(found, start, end) or [Span(start, end, kind)]


def _bare(found: Assignment) -> list[Span]:
    text = found.view.text
    start, kind = _after_scheme(found, found.value_start)
    has_scheme = start > found.value_start
    if has_scheme and found.holds is Holds.AUTHORIZATION and (parameters := _PARAMETERS.match(text, start)):
        return [Span(*parameters.span(), kind)]
    word = _BARE.match(text, start, start + _SAMPLE)
    if word is None or is_reference(word[0]):
        return []
    value = _without_punctuation(word[0], found.lead)
    end = start + len(value)
    if is_expression(value, found.lead, found.name, found.gap, text[end : end + 40]):
        return list(read_expression(found)) if found.link is Link.EQUALS else []
    if found.link is Link.EQUALS:
        end = end if has_scheme else _end_of_phrase(found, word) or end
    elif found.link is Link.COLON and _MORE_WORDS.match(text, end) and kind is Kind.SECRET:
        found = found._replace(link=Link.WORDS)  # "Password: must be long" is a sentence
    spans = _judge(found, start, end, kind)
    if spans and len(word[0]) == _SAMPLE and (whole := _BARE.match(text, start)):
        return [Span(start, start + len(_without_punctuation(whole[0], found.lead)), kind)]
    return spans


def _end_of_phrase(found: Assignment, word: re.Match[str]) -> int | None:
    """After `=` a value may have several words: on a line of an INI file, or as a passphrase."""
    is_ini_line = found.gap != "=" and not found.lead.strip()
    if found.holds in UNSURE or not (is_ini_line or (word[0].isalpha() and not looks_random(word[0]))):
        return None
    more = (_REST_OF_LINE if is_ini_line else _MORE_WORDS).match(word.string, word.end())
    return more.end() if more else None


def _without_punctuation(value: str, lead: str) -> str:
    """Leave a sentence its full stop, and brackets that were opened earlier their closers."""
    if "(" in lead and (argument := re.match(r"[A-Za-z_.]+(?=\)[.,)])", value)):
        return argument[0]
    value = value.rstrip(".,;:\\")
    while (opener := _OPENERS.get(value[-1:])) and opener not in value and (opener in lead or opener in "({"):
        value = value[:-1].rstrip(".,;:")
    return value


def _on_next_line(found: Assignment, names: Names) -> list[Span]:
    gap = _NEXT_LINE.match(found.view.text, found.value_start)
    return read_value(found._replace(link=Link.WORDS, value_start=gap.end()), names) if gap else []
