"""A spool as its shipper sees it."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from io import FileIO
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from verdict.adapters.spool import files
from verdict.domain.errors import VerdictError
from verdict.domain.receipts import MAX_BATCH_LINES
from verdict.domain.spool import MAX_RECORD_BYTES, Ledger, Segment, SegmentState, Stretch
from verdict.domain.times import utc_now

# A producer creates its segment a moment before it locks it, and other programs may write without a lock.
ABANDONED_AFTER = timedelta(minutes=1)


class SpoolDirectory:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._ledger = directory / ".shipper.json"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other shippers out."""
        with FileIO(self._directory / ".shipper.lock", "a", opener=files.owner_only) as lock:
            if not files.try_lock(lock.fileno()):
                raise VerdictError(f"Another shipper is working on {self._directory}")
            yield

    def segments(self) -> list[Segment]:
        return files.list_segments(self._directory)

    def read(self, segment: Segment, start: int, max_bytes: int) -> Stretch | None:
        with files.open_segment(self._directory, segment) as file:
            file.seek(start)
            body = bytearray()
            for line in itertools.islice(_lines(file), MAX_BATCH_LINES):
                if len(line) > MAX_RECORD_BYTES and not body:
                    return _oversized(file, line)
                if not line.endswith(b"\n") or (body and len(body) + len(line) > max_bytes):
                    break
                body += line
        return Stretch(start + len(body), bytes(body)) if body else None

    def torn_bytes(self, segment: Segment) -> int:
        try:
            with files.open_segment(self._directory, segment) as file:
                return files.torn_bytes(file)
        except FileNotFoundError:
            return 0

    def seal_if_abandoned(self, segment: Segment) -> Segment:
        is_quiet = segment.modified_at and utc_now() - segment.modified_at > ABANDONED_AFTER
        if segment.state is SegmentState.OPEN and is_quiet:
            with suppress(OSError):
                with files.path_of(self._directory, segment).open("rb") as file:
                    is_free = files.try_lock(file.fileno())
                if is_free:
                    size = self._rename(segment, SegmentState.SEALED).stat().st_size
                    return replace(segment, state=SegmentState.SEALED, size=size)
        return segment

    def quarantine(self, segment: Segment) -> None:
        self._rename(segment, SegmentState.REJECTED)

    def delete(self, segment: Segment) -> None:
        files.path_of(self._directory, segment).unlink()

    def load_ledger(self) -> Ledger:
        try:
            return msgspec.json.decode(self._ledger.read_bytes(), type=Ledger)
        except (FileNotFoundError, ValueError):
            return Ledger()

    def save_ledger(self, ledger: Ledger) -> None:
        # A full disk must not stop the one thing that frees it.
        with suppress(OSError):
            draft = self._ledger.with_suffix(".new")
            draft.write_bytes(msgspec.json.encode(ledger))
            draft.replace(self._ledger)

    def _rename(self, segment: Segment, state: SegmentState) -> Path:
        return files.path_of(self._directory, segment).rename(files.path_of(self._directory, segment, state))


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """A line that is too long comes in pieces."""
    return iter(lambda: file.readline(MAX_RECORD_BYTES + 1), b"")


def _oversized(file: BinaryIO, first_piece: bytes) -> Stretch | None:
    has_end = any(piece.endswith(b"\n") for piece in itertools.chain([first_piece], _lines(file)))
    return Stretch(file.tell(), None) if has_end else None
