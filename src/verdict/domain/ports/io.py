"""What the use cases need of files and of the network."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from verdict.domain.drift.chats import ChatExport, ChatFormat
from verdict.domain.drift.legacy import DriftRun, DriftSignal
from verdict.domain.ingest.histories.threads import Listing, Thread, ThreadReading
from verdict.domain.ingest.histories.transcript import Source
from verdict.domain.ingest.records import ImportItem, Skip
from verdict.domain.ingest.spool import Receipt, ShipperState, SpoolBatch, SpoolChunk, SpoolFile
from verdict.domain.ports.ingest import Excerpt


class Spool(Protocol):
    """The folder of files that a shipper uploads."""

    def spool_files(self) -> list[SpoolFile]: ...

    def read(self, file: SpoolFile, start: int, max_bytes: int) -> SpoolChunk | None:
        """A batch's worth of whole lines, and at least one. None if no whole line follows `start`."""

    def torn_bytes(self, file: SpoolFile) -> int:
        """The length of a last line that has no end."""

    def seal_if_abandoned(self, file: SpoolFile) -> SpoolFile: ...

    def quarantine(self, file: SpoolFile) -> None: ...

    def delete(self, file: SpoolFile) -> None: ...

    def load_state(self) -> ShipperState: ...

    def save_state(self, state: ShipperState) -> None: ...


class Uploader(Protocol):
    """Sends batches to a collector."""

    def send(self, batch: SpoolBatch) -> Receipt:
        """Raises RetryableError, BatchTooLargeError, or VerdictError for any other refusal."""


# Without a format, goes by the shape of each entry. Raises InputError if nothing in the bytes is usable.
ChatReader = Callable[[bytes, ChatFormat | None], ChatExport]


class LegacySource(Protocol):
    """The store of an older release, opened for copying."""

    def found(self) -> dict[str, int]:
        """The number of rows in each table that is copied."""

    def left_behind(self) -> dict[str, int]:
        """The number of rows in each table that has some and is not copied."""

    def items(self) -> Iterator[ImportItem]: ...

    def drift(self) -> Iterator[DriftRun | DriftSignal | Skip]: ...


class HistoryFiles(Protocol):
    """Finds and reads coding agents' transcripts. Both methods block."""

    def find(self, source: Source, root: Path | None) -> Listing:
        """Lists the threads under a root. Without one, it looks where the tool itself writes."""

    def read(self, thread: Thread, excerpt: Excerpt) -> ThreadReading:
        """Raises InputError if a file cannot be read."""
