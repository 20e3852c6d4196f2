"""Finds any of a few dozen words in a text, in any letter case, in a few microseconds a kilobyte."""

import re
from collections import defaultdict
from collections.abc import Sequence

from verdict.domain.redaction.view import FOLD, View

# `re` skips ahead quickly only to a single first letter, so each word is filed under one of these.
_PIVOTS = "kpcshb"


class Anchors:
    def __init__(self, words: Sequence[str], *, not_within: Sequence[str]) -> None:
        endings = defaultdict(list)
        for word in filter(str.isascii, words):
            folded = word.encode().translate(FOLD).decode()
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
