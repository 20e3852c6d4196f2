"""A text prepared for fast searching."""

import re
import string
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

MASK = "\x00"  # never in clean text, so it can stand for a placeholder
# The letters of Chinese, Japanese and Korean, whose words touch their neighbours.
CJK = r"\u3041-\u30ff\u4e00-\u9fff\uac00-\ud7af"

_ESCAPE = re.compile(
    r"\\(?<!\\\\)\\*+(?:(?P<newline>n)|[rt]|(?:u001[bB]|x1b|033|e)\[[\d;]{0,20}m|(?P<other>u[\da-fA-F]{4}))"
)
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}[mK]")
_TYPOGRAPHY = tuple(zip("\u00a0\u2009\u202f\u3000\u2010\u2011\u2013", "    ---", strict=True))
_CLOSING_QUOTES = {"“": "”", "‘": "’", "«": "»", "「": "」", "『": "』"}
_FOLD = bytes.maketrans(
    (string.ascii_uppercase + string.digits + string.whitespace).encode(),
    (string.ascii_lowercase + "0" * len(string.digits) + " " * len(string.whitespace)).encode(),
)
_TOKEN_BYTES = (string.ascii_letters + string.digits + "_-.:/+=~%").encode()
_OUTLINE = bytes(ord("x" if byte in _TOKEN_BYTES else " ") for byte in range(256))
_LONG_WORD = b"x" * 20
_DIGIT_OR_CAPITAL = re.compile(r"[A-Z\d]|-[a-z]{17}|_[a-z]{20}")

# `re` skips ahead quickly only to a single first letter, so each word is filed under one of these.
_PIVOTS = "kpcshb"


class TextRange(NamedTuple):
    """A part of a text to replace, and the kind of placeholder that replaces it."""

    start: int
    end: int
    kind: str


class View:
    """A text in three forms for searching, all with the same offsets."""

    def __init__(self, text: str, placeholder: re.Pattern[str] | None = None) -> None:
        self.written = (
            placeholder.sub(lambda found: MASK * len(found[0]), text) if placeholder and "<" in text else text
        )
        """As written, with placeholders masked."""
        self.text = _as_read(self.written)
        """As read: an escaped line break ends a line and a colour code is blank, at any depth of quoting."""
        self.folded = self.text.encode("ascii", "replace").translate(_FOLD)
        """Lower case, with every digit a 0 and all white space a blank. Anchors are looked for here."""

    def string_end(self, start: int, quote: str, limit: int = sys.maxsize) -> int:
        """Where the string that `quote` opened ends, or failing that, its line."""
        end = _string_end(quote).search(self.written, start, limit)
        return end.start(end.lastindex or 0) if end else start


# A site yields the few stretches of a text that are worth a rule's time. Stretches never overlap,
# which keeps a scan linear however often an anchor repeats.
Site = Callable[[View], Iterable[tuple[int, int]]]


def long_words(view: View) -> Iterator[tuple[int, int]]:
    outline = view.folded.translate(_OUTLINE) + b" "
    end = 0
    while (start := outline.find(_LONG_WORD, end)) >= 0:
        end = outline.find(b" ", start)
        if _DIGIT_OR_CAPITAL.search(view.text, start, end):
            yield start, end


def words_with(anchor: bytes) -> Site:
    """A site of the words that contain the anchor, which must start with a literal character."""
    search = re.compile(anchor).search

    def words(view: View) -> Iterator[tuple[int, int]]:
        folded = view.folded
        end = folded.find(anchor[0])  # far quicker than a pattern where the sign is absent
        while end >= 0 and (found := search(folded, end)):
            if (end := folded.find(b" ", found.end())) < 0:
                end = len(folded)
            yield folded.rfind(b" ", 0, found.start()) + 1, end

    return words


def around(anchor: bytes, before: int = 0, after: int = 0) -> Site:
    """A site of the text around each match of the anchor."""
    search = re.compile(anchor).search

    def stretches(view: View) -> list[tuple[int, int]]:
        around: list[tuple[int, int]] = []
        position = 0
        while found := search(view.folded, position):
            start, position = found.span()
            is_apart = start - before > (around[-1][1] if around else 0)
            first = start - before if is_apart else around.pop()[0] if around else 0
            around.append((first, position + after))
        return around

    return stretches


class Anchors:
    """Finds any of a few dozen words in a text, in any letter case, in a few microseconds a kilobyte."""

    def __init__(self, words: Sequence[str], *, not_within: Sequence[str]) -> None:
        endings = defaultdict(list)
        for word in filter(str.isascii, words):
            folded = word.encode().translate(_FOLD).decode()
            pivot = next(letter for letter in _PIVOTS + folded if letter in folded)
            longer = (common.partition(word) for common in not_within if word in common and word != common)
            exceptions = "".join(f"(?!(?<={before}{word}){after})" for before, _, after in longer)
            endings[pivot].append(f"{folded.partition(pivot)[2]}(?<={folded}){exceptions}")
        self._ascii = [re.compile(f"{pivot}(?:{'|'.join(rest)})".encode()) for pivot, rest in endings.items()]
        # Other words are filed under a letter that English text lacks.
        self._others = defaultdict(set)
        for word in words:
            for spelling in (word, word.title(), word.upper()):
                if not spelling.isascii():
                    self._others[max(spelling)].add(spelling)

    def find(self, view: View) -> list[tuple[int, int]]:
        """In order, for each word found, a position inside it and its end."""
        spans = [found.span() for pattern in self._ascii for found in pattern.finditer(view.folded)]
        if not view.text.isascii():
            for letter in filter(view.text.__contains__, self._others):
                for word in self._others[letter]:
                    spans += (found.span() for found in re.finditer(word, view.text))
        return sorted(spans)


@cache
def _string_end(quote: str) -> re.Pattern[str]:
    # Each level of embedding doubles the backslashes before a quote and adds one.
    if quote.count('"') == 3 or quote == "'''":
        return re.compile(rf"({re.escape(quote)})|(\Z)")
    slashes = quote.count("\\")
    mark = _CLOSING_QUOTES.get(quote, quote[slashes:])
    return re.compile(rf"(?<!\\)(?:\\{{{2 * slashes + 2}}})*(\\{{{slashes}}}{mark})|(\n|\Z)")


def _as_read(text: str) -> str:
    if "\\" in text:
        text = _ESCAPE.sub(_unescape, text)
    if "\x1b" in text:
        text = _COLOUR.sub(_unescape, text)
    if not text.isascii():
        for typographic, plain in _TYPOGRAPHY:
            text = text.replace(typographic, plain)
    return text


def _unescape(escape: re.Match[str]) -> str:
    width = len(escape[0])
    if escape.lastgroup == "other":
        return "\ufffd" * width
    return "\n".rjust(width) if escape.lastgroup == "newline" else " " * width
