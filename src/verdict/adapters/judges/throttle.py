"""Staying within a provider's rate limit, which all of an adapter's threads share."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Throttle:
    """Being told to slow down pauses every call and halves how many may run at once. Successes win that back."""

    def __init__(self) -> None:
        self.successes = 0
        self._changed = threading.Condition()
        self._running = 0
        self._allowed = math.inf
        self._paused_until = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        while pause := self._try_to_start():
            time.sleep(pause)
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

    def _try_to_start(self) -> float:
        """Zero once the call has its place, or else how long the pause still lasts."""
        with self._changed:
            self._changed.wait_for(lambda: self._running + 1 <= self._allowed)
            pause = max(0.0, self._paused_until - time.monotonic())
            self._running += not pause
            return pause
