"""What Verdict needs of a model that embeds text."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Vectors = NDArray[np.float32]


class EmbeddingModel(Struct, frozen=True):
    """Identifies an embedding model. Only vectors of one fingerprint can be compared.

    A `lexical` model sees shared words, not meaning.
    """

    name: str
    fingerprint: str
    lexical: bool = False
    from_folder: bool = False

    @property
    def label(self) -> str:
        return f"{self.name} (lexical: it compares words, not meaning)" if self.lexical else self.name


class Embedder(Protocol):
    """Turns texts into vectors. Both members may block for seconds, so use cases call them in a thread."""

    @property
    def model(self) -> EmbeddingModel: ...

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One row of length 1 for each text."""
