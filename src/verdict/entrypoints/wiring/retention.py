"""Pruning and deleting."""

from verdict.adapters.sql.retention.repository import FileScrubber, SqlDeleter
from verdict.app.retention import Retention
from verdict.entrypoints.wiring.store import Store


def build_retention(store: Store) -> Retention:
    return Retention(SqlDeleter(store), FileScrubber(store))
