"""Reading what is stored."""

from verdict.adapters.sql.judgments import SqlJudgmentReads
from verdict.adapters.sql.run_reads import SqlRunReads
from verdict.adapters.sql.spans import SqlSpanReads
from verdict.adapters.sql.trace_reads import SqlTraceReads
from verdict.app.explore import Explore
from verdict.app.export import Export
from verdict.entrypoints.wiring.clusters import build_cluster_directory
from verdict.entrypoints.wiring.store import Store


def build_explore(store: Store) -> Explore:
    return Explore(
        SqlTraceReads(store), SqlJudgmentReads(store), SqlSpanReads(store), build_cluster_directory(store)
    )


def build_export(store: Store) -> Export:
    return Export(SqlTraceReads(store), SqlJudgmentReads(store), SqlRunReads(store), SqlSpanReads(store))
