"""Embedders. Anything whose `embed(texts)` gives a 2-D array can stand in for them."""

from verdict.adapters.embeddings import FrozenMiniLMEmbedder, HashingEmbedder, SentenceTransformerEmbedder
from verdict.domain.ports.embedder import Embedder

__all__ = ["Embedder", "FrozenMiniLMEmbedder", "HashingEmbedder", "SentenceTransformerEmbedder"]
