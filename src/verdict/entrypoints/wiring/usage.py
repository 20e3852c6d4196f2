"""The overview and the report."""

from verdict.adapters.sql.run_lists import SqlRunLists
from verdict.adapters.sql.usage import SqlUsageReads
from verdict.app.usage import UsageViews
from verdict.entrypoints.wiring.store import Store


def build_usage(store: Store) -> UsageViews:
    return UsageViews(SqlUsageReads(store), SqlRunLists(store))
