"""Agent runs and their findings."""

from verdict.adapters.sql.runs.repository import SqlRunLists, SqlRunSnapshots, SqlRunTimelines
from verdict.app.runs import AnalyseRuns, Runs
from verdict.entrypoints.wiring.store import Store


def build_runs(store: Store) -> Runs:
    return Runs(SqlRunLists(store), SqlRunTimelines(store))


def build_analyse_runs(store: Store) -> AnalyseRuns:
    return AnalyseRuns(SqlRunSnapshots(store))
