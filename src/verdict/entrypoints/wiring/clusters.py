"""The cluster registry."""

from pathlib import Path

from verdict.adapters.sql.clusters.assignments import SqlAssignments
from verdict.adapters.sql.clusters.embeddings import SqlEmbeddingCache
from verdict.adapters.sql.clusters.inputs import SqlClusterInputs
from verdict.adapters.sql.clusters.versions import SqlClusterVersions
from verdict.app.clusters.projection import Projection
from verdict.app.clusters.reading import TraceReader
from verdict.domain.ports.clusters import ClusterDirectory
from verdict.entrypoints.wiring.embedders import build_embedder
from verdict.entrypoints.wiring.store import Store


def build_cluster_directory(store: Store) -> ClusterDirectory:
    return SqlClusterVersions(store)


def build_projection(store: Store, model_path: Path | None = None) -> Projection:
    return Projection(SqlClusterVersions(store), SqlAssignments(store), _reader(store, model_path))


def _reader(store: Store, model_path: Path | None) -> TraceReader:
    embedders = build_embedder(model_path=model_path), build_embedder("hashing")
    return TraceReader(SqlClusterInputs(store), SqlEmbeddingCache(store), *embedders)
