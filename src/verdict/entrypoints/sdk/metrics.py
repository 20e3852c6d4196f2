"""Measurements of capture itself: counts and times, never text."""

import logging
import threading
from collections import deque
from typing import Any

from verdict.domain.errors import VerdictError

log = logging.getLogger("verdict")

_OVERHEAD_SAMPLES = 2048
_MOST_WARNINGS = 50


def cause_of(error: BaseException) -> str:
    """Describes an error without quoting a conversation, which only Verdict's own messages are known not to do."""
    return f"{type(error).__name__}: {error}" if isinstance(error, VerdictError) else type(error).__name__


class CaptureCounters:
    """Counts what capture kept, dropped and failed at."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Re-entrant, because the garbage collector may end a stream in the middle of a count.
        self._lock = threading.RLock()
        self._counts = {"attempts": 0, "failures": 0, "dropped_records": 0}
        self._overhead_ms: deque[float] = deque(maxlen=_OVERHEAD_SAMPLES)
        self._warned: set[tuple[str, type]] = set()

    def attempted(self, records: int) -> None:
        with self._lock:
            self._counts["attempts"] += records

    def spent(self, seconds: float) -> None:
        with self._lock:
            self._overhead_ms.append(seconds * 1000)

    @property
    def dropped(self) -> int:
        return self._counts["dropped_records"]

    def count_failure(self) -> None:
        with self._lock:
            self._counts["failures"] += 1

    def count_dropped(self, records: int) -> None:
        with self._lock:
            self._counts["dropped_records"] += records

    def warn_afresh(self) -> None:
        with self._lock:
            self._warned.clear()

    def failed(self, task: str, error: BaseException, dropped: int = 0, cause: str = "") -> None:
        """Counts every failure, and warns of the first of each kind."""
        kind = task + cause, type(error)
        with self._lock:
            self._counts["failures"] += 1
            self._counts["dropped_records"] += dropped
            is_new = kind not in self._warned
            self._warned.add(kind)
        if is_new:
            log.warning(
                "Verdict could not %s (%s). More of the same is counted in runtime_metrics.",
                task,
                cause_of(error),
            )

    def rejected(self, error: BaseException) -> None:
        """Counts a bad score, and warns of the first with each cause, up to a few dozen."""
        self.failed("record a score", error, 1, cause_of(error) if len(self._warned) < _MOST_WARNINGS else "")

    def summary(self) -> dict[str, Any]:
        with self._lock:
            counts, overhead = dict(self._counts), sorted(self._overhead_ms)
        percentiles = {
            name: overhead[round(share * (len(overhead) - 1))] if overhead else None
            for name, share in (("p50", 0.5), ("p95", 0.95), ("p99", 0.99), ("max", 1))
        }
        return {**counts, "overhead_ms": {"samples": len(overhead), **percentiles}}
