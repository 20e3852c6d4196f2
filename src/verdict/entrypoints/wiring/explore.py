"""Reading what is stored."""

from verdict.adapters.sql.runs.repository import SqlRunReads
from verdict.adapters.sql.scores.repository import SqlJudgmentReads
from verdict.adapters.sql.traces.repository import SqlSpanReads, SqlTraceReads
from verdict.app.traces import Explore, Export
from verdict.entrypoints.wiring.clusters import build_cluster_directory
from verdict.entrypoints.wiring.store import Store


def build_explore(store: Store) -> Explore:
    return Explore(
        SqlTraceReads(store), SqlJudgmentReads(store), SqlSpanReads(store), build_cluster_directory(store)
    )


def build_export(store: Store) -> Export:
    return Export(SqlTraceReads(store), SqlJudgmentReads(store), SqlRunReads(store), SqlSpanReads(store))
