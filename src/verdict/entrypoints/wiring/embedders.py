"""Choosing an embedder."""

import os
from pathlib import Path

from verdict.adapters.embeddings import FrozenMiniLMEmbedder, HashingEmbedder, SentenceTransformerEmbedder
from verdict.domain.ports.embedder import Embedder


def build_embedder(kind: str = "sentence-transformer", model_path: Path | str | None = None) -> Embedder:
    """`kind` is sentence-transformer or hashing. This is cheap: a model loads when it first embeds."""
    if kind == "hashing":
        return HashingEmbedder()
    folder = model_path or os.environ.get("VERDICT_CLUSTER_MODEL_PATH")
    return FrozenMiniLMEmbedder(folder) if folder else SentenceTransformerEmbedder()
