"""The times of a file's records, some of which have none."""

from datetime import datetime
from typing import Any

from verdict.adapters.values import moment


class Clock:
    """A record without a time takes the one before it, or failing that the file's."""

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
