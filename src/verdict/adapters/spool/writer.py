"""Appending to a spool. Each writer has a name and files of its own, so processes can share a folder."""

import time
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path

from verdict.adapters.spool.files import encode_line, list_spool_files, owner_only, path_of, try_lock
from verdict.domain.ingest.records import Prepared
from verdict.domain.ingest.spool import (
    SEAL_AT_BYTES,
    SpoolFile,
    SpoolFileState,
    SpoolFullError,
    SpoolWriteError,
)
from verdict.domain.values import new_id

_LAST_NUMBER = 999_999
# Others write and delete too, so a measurement of the folder holds for only so long and so many bytes.
_MEASURE_SECONDS = 1
_MEASURE_BYTES = 64 * 2**10


class SpoolWriter:
    """Appends records from one thread, straight to the operating system so that they outlive the process."""

    def __init__(self, directory: Path, max_bytes: int, measure_bytes: int = 0) -> None:
        self._directory = directory
        self._max_bytes = max_bytes
        self._measure_bytes = measure_bytes or max(_MEASURE_BYTES, max_bytes // 2048)
        self._current = SpoolFile(new_id(), 0)
        self._file: FileIO | None = None
        self._allowance = 0
        self._measured_at = 0.0

    @property
    def producer_id(self) -> str:
        return self._current.producer_id

    async def open(self) -> None:
        self._directory.mkdir(0o700, parents=True, exist_ok=True)

    async def append(self, records: Sequence[Prepared]) -> None:
        lines = [encode_line(record) for record in records]
        try:
            await self._reserve(sum(map(len, lines)))
            for line in lines:
                await self._write(line)
        except OSError as error:
            # Nothing may follow half a line.
            await self.close()
            raise SpoolWriteError(f"Cannot write to {self._directory}: {error.strerror}") from error

    async def close(self) -> None:
        """Seals the current file, so that it can be shipped and deleted. The next append starts another."""
        file, self._file = self._file, None
        if file is None:
            return
        path = path_of(self._directory, self._current)
        with suppress(OSError):  # it stays open, and a shipper will seal it
            with file:
                is_empty = not file.tell()
            if is_empty:
                path.unlink()
            else:
                path.rename(path_of(self._directory, self._current, SpoolFileState.SEALED))

    async def _reserve(self, size: int) -> None:
        if size > self._allowance or time.monotonic() - self._measured_at > _MEASURE_SECONDS:
            await self.open()
            room = self._max_bytes - sum(each.size for each in list_spool_files(self._directory))
            self._allowance, self._measured_at = min(room, size + self._measure_bytes), time.monotonic()
        if size > self._allowance:
            await self.close()  # so that a shipper can free its room
            raise SpoolFullError(
                f"{self._directory} has reached its limit of {self._max_bytes:,} bytes. Is it being shipped?"
            )
        self._allowance -= size

    async def _write(self, line: bytes) -> None:
        # A file that was moved or deleted would go on taking records that nobody will read.
        if self._file and not path_of(self._directory, self._current).exists():
            await self.close()
        file = self._file or await self._start_file()
        rest = memoryview(line)
        while rest:
            rest = rest[file.write(rest) :]
        if file.tell() >= SEAL_AT_BYTES:
            await self.close()

    async def _start_file(self) -> FileIO:
        last = self._current if self._current.number < _LAST_NUMBER else SpoolFile(new_id(), 0)
        self._current = SpoolFile(last.producer_id, last.number + 1)
        await self.open()
        self._file = FileIO(path_of(self._directory, self._current), "x", opener=owner_only)
        try_lock(self._file.fileno())
        return self._file
