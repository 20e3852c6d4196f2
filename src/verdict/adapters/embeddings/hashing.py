"""An embedder that needs no model, and so knows nothing of meaning."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from verdict.domain.ports.embedder import EmbeddingModel, Vectors
from verdict.domain.search import indexed_words

_DIMENSIONS = 1024
_PIECE = 4


class HashingEmbedder:
    """Lexical: texts are near when they share words, or pieces of words."""

    model = EmbeddingModel("hashing", f"hashing-v1-{_DIMENSIONS}", lexical=True)

    def embed(self, texts: Sequence[str]) -> Vectors:
        vectors = np.zeros((len(texts), _DIMENSIONS), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            slots = [zlib.crc32(each.encode(errors="replace")) % _DIMENSIONS for each in _features(text)]
            vector[slots] = 1
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors


def _features(text: str) -> Iterator[str]:
    for word in indexed_words(text) or [text]:
        marked = f"<{word}>"
        yield marked
        yield from (marked[start : start + _PIECE] for start in range(len(marked) - _PIECE + 1))
