"""Live monitors."""

from pathlib import Path

from verdict.adapters.sql.evaluator_state import SqlEvaluatorState
from verdict.adapters.sql.facts import SqlFactReads
from verdict.adapters.sql.hourly_rollups import SqlRollupReads
from verdict.adapters.sql.judgments import SqlJudgmentReads
from verdict.adapters.sql.monitors import SqlMonitorStore
from verdict.app.monitor.backtest import Backtests
from verdict.app.monitor.inputs import Inputs
from verdict.app.monitor.monitors import Monitors
from verdict.app.monitor.policies import Policies
from verdict.app.monitor.reads import MonitorReads
from verdict.app.monitor.runner import MonitorRunner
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
