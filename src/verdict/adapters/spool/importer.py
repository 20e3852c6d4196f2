"""Reading segments straight into a store. The files are left as they are."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from verdict.adapters.spool.files import list_segments, open_segment
from verdict.adapters.spool.lines import decode_lines
from verdict.domain.records import ImportItem, Note, Skip


class SpoolImport:
    """The items of a spool or of one file. Once they are read, `incomplete` is the number of torn last lines."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.incomplete = 0

    def __iter__(self) -> Iterator[ImportItem]:
        if not self._path.is_dir():
            with self._path.open("rb") as file:
                yield from self._read(self._path.name, file)
            return
        segments = list_segments(self._path)
        if not segments:
            yield Note(f"{self._path} holds no segments: their names start with verdict-agent-")
        for segment in segments:
            with suppress(FileNotFoundError), open_segment(self._path, segment) as file:  # shipped meanwhile
                yield from self._read(f"{segment.name}.{segment.state}", file)

    def _read(self, name: str, file: IO[bytes]) -> Iterator[ImportItem]:
        lines = _UpToTornLine(file)
        for item in decode_lines(lines):  # type: ignore[arg-type]
            if isinstance(item, Skip) and lines.is_torn:
                self.incomplete += 1
                yield Note(f"{name} ends in half a line, which was left out")
            else:
                yield replace(item, location=f"{name}, {item.location}")


class _UpToTornLine:
    """Ends at a line without a newline, since its other half may be written at any moment."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.is_torn = False

    def readline(self, limit: int) -> bytes:
        if self.is_torn:
            return b""
        line = self._file.readline(limit)
        self.is_torn = 0 < len(line) < limit and not line.endswith(b"\n")
        return line
