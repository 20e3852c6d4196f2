"""Staying within a provider's rate limit, which all of an adapter's threads share."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from verdict.domain.ports.judge import CallLimits, CallStoppedError


class RateLimiter:
    """Spaces requests to a given rate, and slows down when told to.

    Slowing down pauses every request and halves how many may run at once. Successes win that back.
    """

    def __init__(self) -> None:
        self.successes = 0
        self._changed = threading.Condition()
        self._running = 0
        self._allowed = math.inf
        self._paused_until = self._next_start = 0.0

    @contextmanager
    def turn(self, limits: CallLimits) -> Iterator[None]:
        """Waits until a request may be sent."""
        while pause := self._try_to_start(limits):
            wait(pause, limits)
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def succeeded(self) -> None:
        with self._changed:
            self.successes += 1
            self._allowed += 1 / self._allowed

    def slow_down(self, seconds: float) -> None:
        with self._changed:
            now = time.monotonic()
            # Calls that were already under way report the same limit again.
            if now >= self._paused_until:
                self._allowed = max(1.0, min(self._allowed, self._running) / 2)
            self._paused_until = max(self._paused_until, now + seconds)

    def _try_to_start(self, limits: CallLimits) -> float:
        """Zero once the request has its place, or else how long it must still wait."""
        with self._changed:
            self._changed.wait_for(lambda: self._running + 1 <= self._allowed)
            if limits.stopped.is_set():
                raise CallStoppedError
            now = time.monotonic()
            if pause := max(0.0, self._paused_until - now, self._next_start - now):
                return pause
            self._running += 1
            self._next_start = now + 60 / (limits.requests_per_minute or math.inf)
            return 0.0


def wait(seconds: float, limits: CallLimits) -> None:
    """Sleeps, unless the run stops first."""
    limits.stopped.wait(seconds)
