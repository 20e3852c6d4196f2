"""Comparing cohorts."""

from verdict.adapters.sql.evaluator_state import SqlEvaluatorState
from verdict.adapters.sql.facts import SqlFactReads
from verdict.adapters.sql.judgments import SqlJudgmentReads
from verdict.app.compare import Compare
from verdict.app.explain import Explainer
from verdict.entrypoints.wiring.clusters import build_cluster_directory
from verdict.entrypoints.wiring.store import Store


def build_compare(store: Store) -> Compare:
    clusters = build_cluster_directory(store)
    return Compare(SqlFactReads(store), SqlJudgmentReads(store), clusters, build_explainer(store))


def build_explainer(store: Store) -> Explainer:
    return Explainer(SqlFactReads(store), SqlEvaluatorState(store), build_cluster_directory(store))
