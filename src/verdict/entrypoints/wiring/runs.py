"""Agent runs and their findings."""

from verdict.adapters.sql.run_lists import SqlRunLists
from verdict.adapters.sql.run_snapshots import SqlRunSnapshots
from verdict.adapters.sql.run_timelines import SqlRunTimelines
from verdict.app.analyse_runs import AnalyseRuns
from verdict.app.runs import Runs
from verdict.entrypoints.wiring.store import Store


def build_runs(store: Store) -> Runs:
    return Runs(SqlRunLists(store), SqlRunTimelines(store))


def build_analyse_runs(store: Store) -> AnalyseRuns:
    return AnalyseRuns(SqlRunSnapshots(store))
