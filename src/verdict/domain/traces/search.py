"""What counts as a word in a search, decided here so that every database finds the same traces."""

import json
import re
import string
import unicodedata
from itertools import filterfalse

# Scripts written without spaces: Thai, kana, Han and Hangul. They are indexed as characters and pairs.
_UNSPACED = (
    "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003134f"
)
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_ACCENTS = re.compile("[\u0300-\u036f]+")
# Indic vowel signs are marks, which `\w` leaves out.
_WORD = re.compile(f"(?:[^\\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+")
_SEPARATORS = bytes(code for code in range(128) if chr(code) not in string.ascii_letters + string.digits)
_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
_LONGEST_WORD = 128
# JSON inside JSON has more backslashes.
_ESCAPES = re.compile(r"(?<!\\)(?:\\+u[0-9a-fA-F]{4})+|(?<!\\)\\+[nrt]")
# What may stand between a phrase's words: punctuation, space and emoji, plain or escaped.
_BETWEEN_WORDS = r"(?:\W|_|\\[nrt]|\\u(?:00[0-3ab].|2[0-7]..|30[0-3].|ff[01].|fe0.|d83.|d[c-f]..))*"


def unescaped(text: str) -> str:
    """The text with JSON's escapes of letters and line breaks decoded, wherever they occur."""
    return _ESCAPES.sub(_escaped_text, text) if "\\" in text else text


def holds(text: str, query: str) -> bool:
    """Whether a search for `query` finds this text, for text that no index covers."""
    if not indexed_words(f"{text} {unescaped(text)}").issuperset(query_words(query)):
        return False
    pattern = phrase_pattern(query)
    return pattern is None or re.search(pattern, text, re.IGNORECASE) is not None


def indexed_text(text: str) -> str:
    """The words as they are indexed: only ASCII punctuation and space divide them, and only ASCII has case."""
    if text.isascii():
        return text
    # One curly quote should not send a whole English text the slow way.
    pieces = text.split(" ")
    text = _folded(" ".join(filterfalse(str.isascii, pieces)))
    words = [*filter(str.isascii, pieces), *_WORD.findall(text)]
    for run in _UNSPACED_RUN.findall(text):
        words += [*run, *_pairs(run)]
    return " ".join(words)


def spaced_words(text: str) -> str:
    """The words in lower case, with only spaces between them."""
    return indexed_text(text).encode().translate(_TO_SPACES).lower().decode()


def indexed_words(text: str) -> set[str]:
    words = set(spaced_words(text).split())
    is_short = max(map(len, words), default=0) <= _LONGEST_WORD
    return words if is_short else {word[:_LONGEST_WORD] for word in words}


def query_words(query: str) -> list[str]:
    """The indexed words that any text holding `query` has."""
    query = _folded(query)
    words = _WORD.findall(query)
    for run in _UNSPACED_RUN.findall(query):
        words += _pairs(run) or [run]
    return [word[:_LONGEST_WORD] for word in words]


def phrase_pattern(query: str) -> str | None:
    """For a query of several words, a regular expression that finds them together and in order."""
    if len(query_words(query)) < 2:
        return None
    pieces = re.findall(f"[{_UNSPACED}]+|{_WORD.pattern}", unicodedata.normalize("NFC", query))
    return _BETWEEN_WORDS.join("".join(map(_any_spelling, piece)) for piece in pieces) or None


def _any_spelling(letter: str) -> str:
    if letter.isascii():
        return letter
    # A database in the C locale ignores case for ASCII only.
    cases = sorted({letter, letter.lower()[0], letter.upper()[0]})
    escapes = (json.dumps(each)[1:-1].replace("\\", r"\\+") for each in cases)
    return f"(?:{'|'.join([*cases, *escapes])})"


def _escaped_text(escapes: re.Match[str]) -> str:
    units = "".join(re.findall("u(....)", escapes[0]))
    return bytes.fromhex(units).decode("utf-16-be", errors="replace").replace("\0", " ") or " "


def _folded(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text)
    return unicodedata.normalize("NFC", _ACCENTS.sub("", decomposed)).casefold()


def _pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(len(run) - 1)]
