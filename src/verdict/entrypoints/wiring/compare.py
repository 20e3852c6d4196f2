"""Comparing cohorts."""

from verdict.adapters.sql.facts import SqlFactReads
from verdict.adapters.sql.judgments import SqlJudgmentReads
from verdict.app.compare import Compare
from verdict.entrypoints.wiring.store import Store


def build_compare(store: Store) -> Compare:
    return Compare(SqlFactReads(store), SqlJudgmentReads(store))
