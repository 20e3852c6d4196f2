"""The times of a transcript's records, which not all have one."""

from datetime import datetime
from typing import Any

from verdict.adapters.values import moment


class Clock:
    """Gives each record a time: its own, else that of the record before it, else the file's."""

    def __init__(self, written_at: datetime) -> None:
        self.now = written_at
        self._latest: datetime | None = None

    @property
    def latest(self) -> datetime:
        return self._latest or self.now

    def advance(self, timestamp: Any) -> None:
        if instant := moment(timestamp):
            self.now = instant
            self._latest = max(instant, self._latest or instant)
