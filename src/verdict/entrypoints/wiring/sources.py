"""The sources that a store has evidence from."""

from verdict.adapters.sql.traces.repository import SqlSourceReads
from verdict.domain.ports.traces import SourceReads
from verdict.entrypoints.wiring.store import Store


def build_source_reads(store: Store) -> SourceReads:
    return SqlSourceReads(store)
