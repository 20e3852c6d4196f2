"""The overview and the report."""

from verdict.adapters.sql.aggregates.repository import SqlUsageReads
from verdict.adapters.sql.runs.repository import SqlRunLists
from verdict.app.reports import Reports
from verdict.entrypoints.wiring.store import Store


def build_usage(store: Store) -> Reports:
    return Reports(SqlUsageReads(store), SqlRunLists(store))
