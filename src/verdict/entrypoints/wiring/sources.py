"""The sources that a store has evidence from."""

from verdict.adapters.sql.sources import SqlSourceReads
from verdict.domain.ports.sources import SourceReads
from verdict.entrypoints.wiring.store import Store


def build_source_reads(store: Store) -> SourceReads:
    return SqlSourceReads(store)
