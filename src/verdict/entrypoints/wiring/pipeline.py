"""The pipeline."""

import os

from verdict.adapters.sql.scores.repository import SqlEvaluatorState, SqlJudgeBacklog, SqlJudgeRuns
from verdict.adapters.sql.traces.repository import SqlTraceReads
from verdict.app.scores.pipeline import JudgeSetup, JudgingPorts, Pipeline, Planner
from verdict.domain.redaction import Redactor
from verdict.domain.scores.planning import PipelineConfig
from verdict.entrypoints.wiring.clusters import build_projection
from verdict.entrypoints.wiring.ingest import build_ingest, build_redactor
from verdict.entrypoints.wiring.judges import build_judge, build_judge_prices, load_sentinel_set
from verdict.entrypoints.wiring.monitor import build_monitors
from verdict.entrypoints.wiring.store import Store


def build_pipeline(
    store: Store, config: PipelineConfig, redactor: Redactor | None = None, bench: JudgeSetup | None = None
) -> Pipeline:
    """A given `bench` takes the place of the judge that the configuration names."""
    redactor = redactor or build_redactor()
    traces, state = SqlTraceReads(store), SqlEvaluatorState(store)
    planner = Planner(SqlJudgeBacklog(store), traces, state, build_monitors(store).runner)
    call_fields = {
        "service_name": "verdict-pipeline",
        "environment": os.environ.get("VERDICT_ENVIRONMENT"),
        "session_id": os.environ.get("VERDICT_JOB_ID"),
    }
    ports = JudgingPorts(
        SqlJudgeRuns(store), state, traces, build_ingest(store, redactor), redactor, call_fields
    )
    projection = build_projection(store, config.registry_model_path)
    return Pipeline(config, bench or _bench(config), planner, ports, projection)


def _bench(config: PipelineConfig) -> JudgeSetup | None:
    if not config.judge:
        return None
    name, examples = load_sentinel_set(config.sentinel.path) if config.sentinel else ("", [])
    return JudgeSetup(build_judge(config.judge), build_judge_prices(config.judge), name, examples)
