"""Live monitors."""

from pathlib import Path

from verdict.adapters.sql.aggregates.repository import SqlFactReads, SqlRollupReads
from verdict.adapters.sql.monitors import SqlMonitorStore
from verdict.adapters.sql.scores.repository import SqlEvaluatorState, SqlJudgmentReads
from verdict.app.drift.backtest import Backtests
from verdict.app.drift.monitors import MonitorReads
from verdict.app.drift.policies import Inputs, Policies
from verdict.app.drift.runner import MonitorRunner, Monitors
from verdict.entrypoints.wiring.clusters import build_cluster_directory, build_projection
from verdict.entrypoints.wiring.compare import build_compare, build_explainer
from verdict.entrypoints.wiring.store import Store


def build_monitors(store: Store, model_path: Path | None = None) -> Monitors:
    """`model_path` is the embedding model of a pinned semantic cluster version."""
    monitors, facts, clusters = SqlMonitorStore(store), SqlFactReads(store), build_cluster_directory(store)
    inputs = Inputs(facts, SqlEvaluatorState(store), build_projection(store, model_path))
    return Monitors(
        Policies(monitors, build_compare(store), inputs, facts, clusters),
        MonitorRunner(monitors, inputs, facts, clusters, build_explainer(store)),
        MonitorReads(monitors),
        Backtests(SqlRollupReads(store), facts, SqlJudgmentReads(store), clusters),
    )
