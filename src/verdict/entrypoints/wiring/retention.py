"""Pruning and deleting."""

from verdict.adapters.sql.retention import SqlDeleter
from verdict.adapters.sql.scrubbing import FileScrubber
from verdict.app.retention import Retention
from verdict.entrypoints.wiring.store import Store


def build_retention(store: Store) -> Retention:
    return Retention(SqlDeleter(store), FileScrubber(store))
