"""Display names: made from the words that set a cluster apart, and checked when a person gives one."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import count

from verdict.domain.registry.eligibility import PLACEHOLDER
from verdict.domain.registry.errors import RegistryError
from verdict.domain.search import query_words

MAX_NAME_CHARACTERS = 128
UNNAMED = "unnamed"

_WORDS_IN_A_NAME = 3
# A word that is this much less telling than the best one adds noise to a name.
_WEAKEST = 0.2
_CONTRACTION = re.compile(r"['’](?:s|re|ve|ll|d|m)\b|\w+n['’]t\b")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s)$")
_FILLER = frozenset(
    re.findall(
        r"\w+",
        """about am an and any are as at be been but by can cannot could did do does for from get give got had
        has have hello help hi how if in into is it its just know like me much my need of on or our please
        should so some tell than thanks that the their them then there these they this to us want was way we
        were what when where which who why will with would you your""",
    )
)


def default_names(clusters: Sequence[Sequence[str]]) -> list[str]:
    """One name for each cluster's texts. Words score by how common they are in it, and how rare elsewhere."""
    worded = [[_words(text) for text in texts] for texts in clusters]
    counts = [Counter(word for words in texts for word in words) for texts in worded]
    spread: Counter[str] = Counter()
    for texts, counted in zip(worded, counts, strict=True):
        spread.update({word: times / len(texts) for word, times in counted.items()})
    names = []
    for texts, counted in zip(worded, counts, strict=True):
        # What only one of several people wrote describes that person, not the intent.
        shares = {word: times / len(texts) for word, times in counted.items() if times > 1 or len(texts) == 1}
        scores = {word: share * math.log1p(len(clusters) / spread[word]) for word, share in shares.items()}
        names.append(" ".join(_in_usual_order(_best(scores), texts))[: MAX_NAME_CHARACTERS - 6] or UNNAMED)
    return names


def unused(name: str, taken: Collection[str]) -> str:
    numbered = (name if number == 1 else f"{name} ({number})" for number in count(1))
    return next(each for each in numbered if each not in taken)


def checked_name(what: str, name: str) -> str:
    name = name.strip()
    unprintable = any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") for each in name)
    if unprintable or not 0 < len(name) <= MAX_NAME_CHARACTERS:
        raise RegistryError(
            "invalid_request", f"{what} must be one line of 1 to {MAX_NAME_CHARACTERS} characters"
        )
    return name


def _words(text: str) -> list[str]:
    words = query_words(_CONTRACTION.sub(" ", PLACEHOLDER.sub(" ", text).lower()))
    return [
        word for word in dict.fromkeys(words) if len(word) > 1 and word not in _FILLER and not word.isdigit()
    ]


def _best(scores: dict[str, float]) -> list[str]:
    """Of words that begin alike, such as refund and refunded, only the best."""
    best: dict[str, str] = {}
    floor = _WEAKEST * max(scores.values(), default=0)
    for word in sorted(scores, key=lambda each: (-scores[each], each)):
        if scores[word] >= floor:
            best.setdefault(_ENDING.sub("", word)[:5], word)
    return list(best.values())[:_WORDS_IN_A_NAME]


def _in_usual_order(chosen: list[str], texts: list[list[str]]) -> list[str]:
    def usual_place(word: str) -> float:
        places = [(words.index(word) + 0.5) / len(words) for words in texts if word in words]
        return sum(places) / len(places)

    return sorted(chosen, key=usual_place)
