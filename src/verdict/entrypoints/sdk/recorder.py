"""The capture settings, and the recorder that takes records to their store."""

import asyncio
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct

from verdict.domain.ingest.records import Prepared, Record
from verdict.domain.traces.context import REPLAYING
from verdict.domain.values import hash_user
from verdict.entrypoints.sdk.client import RuntimeMetrics, VerdictClient
from verdict.entrypoints.sdk.outbox import Outbox, WriteBatch
from verdict.entrypoints.sdk.records import RecordRules
from verdict.entrypoints.sdk.storage import Storage

# It leaves alone the sequence of an application that has seeded `random`, and differs in each forked worker.
_chance = random.SystemRandom()


class CaptureSettings(Struct, frozen=True):
    """What `init` was told to capture, and how to label it."""

    tenant_id: str
    service_name: str
    environment: str
    capture_content: bool
    sample_rate: float
    tags: dict[str, str]


class Recorder:
    """Takes the SDK's records, and queues them to be redacted and stored."""

    def __init__(
        self, settings: CaptureSettings, outbox: Outbox[Any], storage: Storage | None = None
    ) -> None:
        self.settings = settings
        self.client = VerdictClient(storage, RuntimeMetrics(outbox.metrics), outbox.flush)
        self.metrics = outbox.metrics
        self.outbox = outbox
        self.rules = storage._rules if storage else RecordRules()

    def draw_sample(self) -> bool:
        rate = self.settings.sample_rate
        return rate == 1 or _chance.random() < rate

    def error_text(self, error: BaseException) -> str:
        """`Type: message`, or only the type when content is not captured."""
        return describe(error) if self.settings.capture_content else type(error).__name__

    def user_hash(self, user_id: str) -> str:
        return hash_user(user_id, self.rules.policy.secret if self.rules.policy else None)

    def offer(
        self, records: Sequence[Record], source: str, on_lost: Callable[[], None] | None = None
    ) -> None:
        """Queues the records, which nobody may change afterwards. They are redacted on the worker."""
        if records:
            self.metrics.attempted(len(records))
            self.outbox.put(
                WriteBatch(len(records), source, lambda: self._prepared(records), on_lost), records
            )

    def settle(self) -> None:
        """Waits, for a bounded time, until what was offered is committed, unless writes are buffered."""
        if self.outbox.must_wait:
            self.outbox.settle()

    async def asettle(self) -> None:
        if not _on_event_loop():  # another async library, whose tasks cannot await asyncio's futures
            self.hurry()
        elif self.outbox.must_wait:
            await self.outbox.asettle()

    def hurry(self) -> None:
        """Starts to write what was offered, without waiting."""
        if self.outbox.must_wait:
            self.outbox.hurry()

    def record(self, *records: Record, on_lost: Callable[[], None] | None = None) -> None:
        """Offers the records and waits for them. On an event loop it does not block: the next awaited exit waits."""
        self.offer(records, "the application", on_lost)
        if _on_event_loop():
            self.hurry()
        else:
            self.settle()

    async def arecord(self, *records: Record, on_lost: Callable[[], None] | None = None) -> None:
        self.offer(records, "the application", on_lost)
        await self.asettle()

    def _prepared(self, records: Sequence[Record]) -> list[Prepared]:
        return [self.rules.prepare(record, self.settings.tenant_id) for record in records]


def describe(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:  # an exception's own __str__ may fail
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


_current: Recorder | None = None
_paused = False


def installed_recorder() -> Recorder | None:
    """The recorder that `init` made, even during a replay."""
    return _current


def get_recorder() -> Recorder | None:
    """The recorder for new records. None during a replay, whose calls are not traffic."""
    return None if _paused or REPLAYING.get() else _current


@contextmanager
def capture_paused() -> Iterator[None]:
    """Captures nothing on any thread, for a process that only replays."""
    global _paused
    _paused = True
    try:
        yield
    finally:
        _paused = False


def set_recorder(recorder: Recorder | None) -> None:
    global _current
    _current = recorder


def _on_event_loop() -> bool:
    try:
        return asyncio.get_running_loop() is not None
    except RuntimeError:
        return False
