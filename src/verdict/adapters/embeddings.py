"""The embedders, which turn texts into unit vectors. No model is imported, downloaded or loaded until needed."""

import hashlib
import os
import threading
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from verdict.domain.clusters.model import ClusterError
from verdict.domain.errors import MissingExtraError
from verdict.domain.ports.embedder import Embedder, EmbeddingModel, Vectors
from verdict.domain.traces.search import indexed_words

_DIMENSIONS = 1024
_PIECE = 4

MINILM = EmbeddingModel(
    "sentence-transformers/all-MiniLM-L6-v2",
    # The SHA-256 of the weights at the pinned revision, so that a copy in a folder is the same model.
    fingerprint="53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
)
_MINILM_REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"

# Embedders share loaded models, whose tokenizers cannot serve two threads at once.
_IN_USE = threading.Lock()


class HashingEmbedder:
    """An embedder that needs no model and is only lexical: texts are near if they share words or word pieces."""

    model = EmbeddingModel("hashing", f"hashing-v1-{_DIMENSIONS}", lexical=True)

    def embed(self, texts: Sequence[str]) -> Vectors:
        vectors = np.zeros((len(texts), _DIMENSIONS), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            slots = [zlib.crc32(each.encode(errors="replace")) % _DIMENSIONS for each in _features(text)]
            vector[slots] = 1
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors


class SentenceTransformerEmbedder:
    """Any sentence-transformers model, by its name on the Hugging Face hub or its folder."""

    def __init__(self, model_name: str = MINILM.name) -> None:
        self._source = MINILM.name if f"sentence-transformers/{model_name}" == MINILM.name else model_name

    @cached_property
    def model(self) -> EmbeddingModel:
        return MINILM if self._source == MINILM.name else EmbeddingModel(self._source, self._source)

    def embed(self, texts: Sequence[str]) -> Vectors:
        with _IN_USE:
            loaded = _load(self._source)
            if not len(texts):
                return np.empty((0, loaded.get_embedding_dimension()), np.float32)
            vectors = loaded.encode(list(texts), normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, np.float32)


class FrozenMiniLMEmbedder(SentenceTransformerEmbedder):
    """The model in a folder, known by the digest of its weights. It never uses the network."""

    def __init__(self, model_path: str | os.PathLike[str]) -> None:
        self._folder = Path(model_path).expanduser().absolute()
        super().__init__(str(self._folder))

    @cached_property
    def model(self) -> EmbeddingModel:
        if not self._folder.is_dir():
            raise ClusterError("model_unavailable", f"There is no model folder at {self._folder}")
        if not (weights := self._folder / "model.safetensors").is_file():
            raise ClusterError(
                "invalid_model_configuration",
                f"{self._folder} has no model.safetensors. Name the folder of a sentence-transformers model",
            )
        with weights.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if digest == MINILM.fingerprint:
            return MINILM
        return EmbeddingModel(self._folder.name, digest, from_folder=True)


def embedder_named(kind: str = "sentence-transformer", model_path: Path | str | None = None) -> Embedder:
    """The embedder of a `kind`, sentence-transformer or hashing. This is cheap: a model loads when it first embeds."""
    if kind == "hashing":
        return HashingEmbedder()
    folder = model_path or os.environ.get("VERDICT_CLUSTER_MODEL_PATH")
    return FrozenMiniLMEmbedder(folder) if folder else SentenceTransformerEmbedder()


def _features(text: str) -> Iterator[str]:
    for word in indexed_words(text) or [text]:
        marked = f"<{word}>"
        yield marked
        yield from (marked[start : start + _PIECE] for start in range(len(marked) - _PIECE + 1))


@lru_cache(maxsize=2)
def _load(source: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar
    except ImportError as error:
        raise MissingExtraError("Semantic analysis", "semantic") from error
    disable_progress_bar()
    try:
        return SentenceTransformer(source, revision=_MINILM_REVISION if source == MINILM.name else None)
    except Exception as error:  # The hub, the tokenizer and the weights each fail with types of their own.
        raise ClusterError(
            "model_unavailable",
            f"Cannot load the model {source}: {error}\nWithout a network, name a folder that holds it",
        ) from error
