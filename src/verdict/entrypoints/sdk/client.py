"""What an application holds after `init`."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from verdict.entrypoints.sdk.metrics import CaptureCounters
from verdict.entrypoints.sdk.storage import Storage


class RuntimeMetrics:
    """Measurements of capture itself, in this process."""

    def __init__(self, counters: CaptureCounters) -> None:
        self._counters = counters

    def snapshot(self, storage: Storage | None = None) -> dict[str, Any]:
        """Counts and times, never text. With a storage, also the state of its queue."""
        buffer = storage._outbox.status() if storage else {"enabled": False}
        return {"capture": self._counters.summary(), "buffer": buffer}


class VerdictClient(Struct, frozen=True):
    """The result of `init`. Its `storage` is None when records do not go to a store."""

    storage: Storage | None
    runtime_metrics: RuntimeMetrics
    # The same as `verdict.flush`.
    flush: Callable[..., bool]
