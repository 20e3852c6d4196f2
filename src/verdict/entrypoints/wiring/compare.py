"""Comparing cohorts."""

from verdict.adapters.sql.aggregates.repository import SqlFactReads
from verdict.adapters.sql.scores.repository import SqlEvaluatorState, SqlJudgmentReads
from verdict.adapters.sql.traces.repository import SqlTraceReads
from verdict.app.drift.compare import Compare, Explainer, SemanticComparer
from verdict.domain.ports.embedder import Embedder
from verdict.entrypoints.wiring.clusters import build_cluster_directory
from verdict.entrypoints.wiring.store import Store


def build_compare(store: Store, embedder: Embedder | None = None) -> Compare:
    """With an embedder, comparisons have a semantic part."""
    meaning = SemanticComparer(SqlFactReads(store), SqlTraceReads(store), embedder) if embedder else None
    clusters = build_cluster_directory(store)
    return Compare(SqlFactReads(store), SqlJudgmentReads(store), clusters, build_explainer(store), meaning)


def build_explainer(store: Store) -> Explainer:
    return Explainer(SqlFactReads(store), SqlEvaluatorState(store), build_cluster_directory(store))
