"""Pass rates, calibration and labelling."""

from verdict.adapters.importers.labels import read_labels
from verdict.adapters.sql.scores.repository import (
    SqlEvaluatorState,
    SqlJudgeRuns,
    SqlJudgmentReads,
    SqlLabels,
    SqlTallies,
)
from verdict.adapters.sql.traces.repository import SqlTraceReads
from verdict.app.scores.labelling import Labelling
from verdict.app.scores.results import EvaluationResults
from verdict.domain.redaction import Redactor
from verdict.entrypoints.wiring.clusters import build_cluster_directory
from verdict.entrypoints.wiring.ingest import build_redactor
from verdict.entrypoints.wiring.store import Store

__all__ = ["build_evaluation_results", "build_labelling", "read_labels"]


def build_evaluation_results(store: Store) -> EvaluationResults:
    return EvaluationResults(
        SqlJudgmentReads(store),
        SqlTallies(store),
        SqlLabels(store),
        SqlEvaluatorState(store),
        SqlJudgeRuns(store),
        build_cluster_directory(store),
    )


def build_labelling(store: Store, redactor: Redactor | None = None) -> Labelling:
    return Labelling(
        SqlLabels(store), SqlJudgmentReads(store), SqlTraceReads(store), redactor or build_redactor()
    )
