"""The cluster registry."""

from pathlib import Path

from verdict.adapters.sql.clusters.repository import (
    SqlAssignments,
    SqlClusterInputs,
    SqlClusterVersions,
    SqlEmbeddingCache,
    SqlSegmentReads,
)
from verdict.app.clusters.assignment import Projection, TraceReader
from verdict.app.clusters.fitting import Fitting
from verdict.app.clusters.lifecycle import Lifecycle
from verdict.app.clusters.queries import ClusterQueries, Clusters
from verdict.domain.ports.clusters import ClusterDirectory
from verdict.entrypoints.wiring.embedders import build_embedder
from verdict.entrypoints.wiring.ingest import build_redactor
from verdict.entrypoints.wiring.store import Store


def build_clusters(store: Store, model_path: Path | str | None = None) -> Clusters:
    versions, reader = SqlClusterVersions(store), _reader(store, model_path)
    lifecycle = Lifecycle(versions, SqlAssignments(store), reader, build_redactor())
    return Clusters(
        Fitting(versions, SqlClusterInputs(store), reader),
        lifecycle,
        ClusterQueries(versions, SqlSegmentReads(store), lifecycle),
    )


def build_cluster_directory(store: Store) -> ClusterDirectory:
    return SqlClusterVersions(store)


def build_projection(store: Store, model_path: Path | str | None = None) -> Projection:
    return Projection(SqlClusterVersions(store), SqlAssignments(store), _reader(store, model_path))


def _reader(store: Store, model_path: Path | str | None) -> TraceReader:
    embedders = build_embedder(model_path=model_path), build_embedder("hashing")
    return TraceReader(SqlClusterInputs(store), SqlEmbeddingCache(store), *embedders)
