"""Seeded text that never repeats, so that no cache of scanned or stored text can help."""

import random
from itertools import accumulate

_SENTENCE_WORDS = 14
_SHARE_WITH_AN_ADDRESS = 0.1


class Prose:
    """Sentences of made-up words, some far more common than others. One text in ten needs redacting."""

    def __init__(self, seed):
        lexicon = random.Random(0)
        letters = "eeeetttaaaooiinnsshhrrdlcumwfgypbvk"
        self.words = ["".join(lexicon.choices(letters, k=lexicon.randint(2, 9))) for _ in range(20_000)]
        weights = list(accumulate(1 / rank for rank in range(1, len(self.words) + 1)))
        self._bag = lexicon.choices(self.words, cum_weights=weights, k=400_000)
        self._random = random.Random(seed)

    def __call__(self, characters):
        words = self._random.choices(self._bag, k=characters // 4)
        if self._random.random() < _SHARE_WITH_AN_ADDRESS:
            words[5] = f"{words[5]}@example.com"
        starts = range(0, len(words), _SENTENCE_WORDS)
        sentences = (" ".join(words[at : at + _SENTENCE_WORDS]).capitalize() + "." for at in starts)
        return " ".join(sentences)[:characters]
