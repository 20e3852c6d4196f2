"""Reading a spool, to ship it or to import it."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from io import FileIO
from pathlib import Path
from typing import IO, BinaryIO

import msgspec
from msgspec.structs import replace

from verdict.adapters.importers.json_lines import UNFINISHED
from verdict.adapters.spool import files
from verdict.domain.ingest.records import ImportItem, Note, Skip
from verdict.domain.ingest.spool import (
    MAX_BATCH_LINES,
    MAX_RECORD_BYTES,
    ShipperState,
    SpoolBusyError,
    SpoolChunk,
    SpoolFile,
    SpoolFileState,
)
from verdict.domain.values import utc_now

# A producer creates its file a moment before it locks it, and other programs may write without a lock.
_ABANDONED_AFTER = timedelta(minutes=1)


class SpoolDirectory:
    """A spool as its shipper sees it."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._state_path = directory / ".shipper.json"
        self._lock: FileIO | None = None

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Locks the spool against other shippers."""
        with FileIO(self._directory / ".shipper.lock", "a", opener=files.owner_only) as lock:
            self._lock = lock
            if not files.try_lock(lock.fileno()):
                raise SpoolBusyError(f"Another shipper is working on {self._directory}")
            try:
                yield
            finally:
                if not lock.closed:
                    files.unlock(lock.fileno())

    def disown(self) -> None:
        """Closes a forked child's copy of the lock, which would outlive a parent that is killed."""
        if self._lock:
            self._lock.close()

    def spool_files(self) -> list[SpoolFile]:
        return files.list_spool_files(self._directory)

    def read(self, spool_file: SpoolFile, start: int, max_bytes: int) -> SpoolChunk | None:
        with files.open_spool_file(self._directory, spool_file) as file:
            file.seek(start)
            body = bytearray()
            for line in itertools.islice(_lines(file), MAX_BATCH_LINES):
                if len(line) > MAX_RECORD_BYTES and not body:
                    return _oversized(file, line)
                if not line.endswith(b"\n") or (body and len(body) + len(line) > max_bytes):
                    break
                body += line
        return SpoolChunk(start + len(body), bytes(body)) if body else None

    def torn_bytes(self, spool_file: SpoolFile) -> int:
        try:
            with files.open_spool_file(self._directory, spool_file) as file:
                return files.torn_bytes(file)
        except FileNotFoundError:
            return 0

    def seal_if_abandoned(self, spool_file: SpoolFile) -> SpoolFile:
        is_quiet = spool_file.modified_at and utc_now() - spool_file.modified_at > _ABANDONED_AFTER
        if spool_file.state is SpoolFileState.OPEN and is_quiet:
            with suppress(OSError):
                with files.path_of(self._directory, spool_file).open("rb") as file:
                    is_free = files.try_lock(file.fileno())
                if is_free:
                    size = self._rename(spool_file, SpoolFileState.SEALED).stat().st_size
                    return replace(spool_file, state=SpoolFileState.SEALED, size=size)
        return spool_file

    def quarantine(self, spool_file: SpoolFile) -> None:
        self._rename(spool_file, SpoolFileState.REJECTED)

    def delete(self, spool_file: SpoolFile) -> None:
        files.path_of(self._directory, spool_file).unlink()

    def load_state(self) -> ShipperState:
        try:
            return msgspec.json.decode(self._state_path.read_bytes(), type=ShipperState)
        except (FileNotFoundError, ValueError):
            return ShipperState()

    def save_state(self, state: ShipperState) -> None:
        # A full disk must not stop the one thing that frees it.
        with suppress(OSError):
            draft = self._state_path.with_suffix(".new")
            draft.write_bytes(msgspec.json.encode(state))
            draft.replace(self._state_path)

    def _rename(self, spool_file: SpoolFile, state: SpoolFileState) -> Path:
        renamed = files.path_of(self._directory, spool_file, state)
        return files.path_of(self._directory, spool_file).rename(renamed)


class SpoolImport:
    """Reads the records of a spool or of one file, and changes no file.

    Once they are read, `incomplete` is the number of files that end in half a line.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.incomplete = 0

    def __iter__(self) -> Iterator[ImportItem]:
        if not self._path.is_dir():
            with self._path.open("rb") as file:
                yield from self._read(self._path.name, file)
            return
        spool_files = files.list_spool_files(self._path)
        if not spool_files:
            yield Note(f"{self._path} holds no spool files: their names start with verdict-agent-")
        for spool_file in spool_files:
            # It may have been shipped meanwhile.
            with suppress(FileNotFoundError), files.open_spool_file(self._path, spool_file) as file:
                yield from self._read(f"{spool_file.name}.{spool_file.state}", file)

    def _read(self, name: str, file: IO[bytes]) -> Iterator[ImportItem]:
        for item in files.decode_lines(file, growing=True):
            if isinstance(item, Skip) and item.reason == UNFINISHED:
                self.incomplete += 1
                yield Note(f"{name} ends in half a line, which was left out")
            else:
                yield replace(item, location=f"{name}, {item.location}")


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """Yields the lines. One that is too long comes in pieces."""
    return iter(lambda: file.readline(MAX_RECORD_BYTES + 1), b"")


def _oversized(file: BinaryIO, first_piece: bytes) -> SpoolChunk | None:
    has_end = any(piece.endswith(b"\n") for piece in itertools.chain([first_piece], _lines(file)))
    return SpoolChunk(file.tell(), None) if has_end else None
