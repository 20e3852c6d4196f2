"""Comparing cohorts."""

from verdict.adapters.sql.evaluator_state import SqlEvaluatorState
from verdict.adapters.sql.facts import SqlFactReads
from verdict.adapters.sql.judgments import SqlJudgmentReads
from verdict.adapters.sql.trace_reads import SqlTraceReads
from verdict.app.compare import Compare
from verdict.app.evaluation.meaning import Meaning
from verdict.app.explain import Explainer
from verdict.domain.ports.embedder import Embedder
from verdict.entrypoints.wiring.clusters import build_cluster_directory
from verdict.entrypoints.wiring.store import Store


def build_compare(store: Store, embedder: Embedder | None = None) -> Compare:
    """With an embedder, comparisons have a semantic part."""
    meaning = Meaning(SqlFactReads(store), SqlTraceReads(store), embedder) if embedder else None
    clusters = build_cluster_directory(store)
    return Compare(SqlFactReads(store), SqlJudgmentReads(store), clusters, build_explainer(store), meaning)


def build_explainer(store: Store) -> Explainer:
    return Explainer(SqlFactReads(store), SqlEvaluatorState(store), build_cluster_directory(store))
