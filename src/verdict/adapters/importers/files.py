"""A file, a folder or standard input, in whichever format."""

import gzip
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, cast

from msgspec.structs import replace

from verdict.adapters.importers.encodings import Opener, as_utf8, reopener
from verdict.adapters.importers.histories.signs import TranscriptError, refuse_transcript
from verdict.adapters.importers.table.columns import NotATableError
from verdict.adapters.importers.table.reader import read_table
from verdict.adapters.importers.telemetry.documents import (
    HEAD_BYTES,
    PARQUET_MARK,
    records_in,
    starts_as_document,
    starts_as_json,
)
from verdict.adapters.importers.telemetry.formats import format_of, formats, translated
from verdict.adapters.importers.telemetry.values import Fields
from verdict.adapters.importers.verdict_export import is_exported, read_export
from verdict.domain.errors import InputError, MissingExtraError
from verdict.domain.records import Note, Skip
from verdict.domain.table_options import TableOptions
from verdict.domain.telemetry.observations import Bookmark, TelemetryItem

# A format is told from this many records at the start of a file.
_SAMPLED_RECORDS = 20
# Langfuse's blob export puts these beside its observations.
_FOLDERS_WITHOUT_CALLS = ("scores", "manifests")
_GZIP_FAULTS = (gzip.BadGzipFile, EOFError, zlib.error)


class FileReader:
    """`file_format` is a name of `formats`, or `verdict`, `table` or `auto`."""

    def __init__(self, file_format: str, table: TableOptions, scope: str = "") -> None:
        describes_table = replace(table, encoding=TableOptions().encoding) != TableOptions()
        self._format = "table" if file_format == "auto" and describes_table else file_format
        self._table = table
        self._scope = scope

    def read_path(self, path: Path) -> Iterator[TelemetryItem]:
        return self._folder(path) if path.is_dir() else self._path(path)

    def read_stream(self, stream: IO[bytes], name: str = "Standard input") -> Iterator[TelemetryItem]:
        """Formats are read more than once, so a pipe goes to a temporary file that has no name."""
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            yield from self._named(reopener(copy), name)

    def _path(self, path: Path) -> Iterator[TelemetryItem]:
        if path.is_file():
            yield from self._named(partial(_opened, path), str(path))
        else:
            with path.open("rb") as pipe:
                yield from self.read_stream(pipe, str(path))

    def _named(self, opener: Opener, name: str) -> Iterator[TelemetryItem]:
        try:
            yield from self._file(opener)
        except MissingExtraError:
            raise
        except InputError as error:
            raise InputError(f"{name} cannot be imported: {error}") from None

    def _folder(self, folder: Path) -> Iterator[TelemetryItem]:
        files = [
            path for path in sorted(folder.rglob("*")) if path.is_file() and _may_hold_calls(path, folder)
        ]
        if not files:
            raise InputError(f"{folder} holds no files")
        for path in files:
            name = str(path.relative_to(folder))
            try:
                for item in self._file(partial(_opened, path)):
                    yield _within(name, item)
            except InputError as error:
                yield Skip(name, "unreadable_file", str(error))
            except OSError as error:
                yield Skip(name, "unreadable_file", error.strerror)

    def _file(self, raw: Opener) -> Iterator[TelemetryItem]:
        try:
            with as_utf8(lambda: _inflated(raw()), self._table.encoding) as opener:
                yield from self._items(opener)
        except _GZIP_FAULTS as error:
            raise InputError(f"its gzip data is damaged or cut short ({error})") from None

    def _items(self, opener: Opener) -> Iterator[TelemetryItem]:
        name = self._format if self._format in ("verdict", "table") else self._detected(opener)
        if name == "verdict":
            yield from read_export(opener, self._scope)
        elif name == "table":
            yield from read_table(opener, self._table, self._scope)
        elif name is None:
            yield from self._table_or_nothing(opener)
        else:
            with opener() as stream:
                yield from translated(records_in(stream), name, self._scope)

    def _detected(self, opener: Opener) -> str | None:
        """None if the file is no tool's, and so may be a plain table."""
        with opener() as stream:
            head = stream.read(HEAD_BYTES)
        is_auto, is_json = self._format == "auto", starts_as_json(head)
        is_lines = is_json and not starts_as_document(head)
        sampled = False
        try:
            with opener() as stream:
                for item in islice(records_in(stream), _SAMPLED_RECORDS):
                    sampled = True
                    if not isinstance(item, Skip) and (name := self._format_of(item[1], is_lines)):
                        return name
        except (MissingExtraError, TranscriptError):
            raise
        except InputError as error:
            if is_auto and not is_json and not head.startswith(PARQUET_MARK):
                return None
            raise InputError(f"{error}. {self._tried()}") from None
        if is_auto:
            # A saved page or an hour's export may well have no records.
            return "otlp" if not sampled and (is_json or head.startswith(PARQUET_MARK)) else None
        if sampled and self._format != "voice":
            raise InputError(f"no record at its start is one of {self._format}. Try --format auto")
        return self._format

    def _format_of(self, record: Fields | bytes, is_lines: bool) -> str | None:
        if is_lines and isinstance(record, dict):
            refuse_transcript(record)
            if self._format == "auto" and is_exported(record):
                return "verdict"
        name = format_of(record)
        # A vendor's SDK or server may also write plain OTLP.
        return (
            name if self._format in ("auto", name) or (name == "otlp" and self._format != "voice") else None
        )

    def _table_or_nothing(self, opener: Opener) -> Iterator[TelemetryItem]:
        try:
            yield from read_table(opener, self._table, self._scope, guessed=True)
        except NotATableError as error:
            raise InputError(f"it is in no known format. {self._tried()} As a table: {error}") from None

    def _tried(self) -> str:
        names = (*sorted(formats()), "verdict", "table") if self._format == "auto" else (self._format,)
        return f"Tried: {', '.join(names)}."


class _Inflating(gzip.GzipFile):
    """Closes the stream that it was given, as a file opened by its name would."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(fileobj=stream, mode="rb")
        self._stream = stream

    def close(self) -> None:
        with closing(self._stream):
            super().close()


def _opened(path: Path) -> IO[bytes]:
    return path.open("rb")


def _inflated(stream: IO[bytes]) -> IO[bytes]:
    is_gzip = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    return cast(IO[bytes], _Inflating(stream)) if is_gzip else stream


def _may_hold_calls(path: Path, folder: Path) -> bool:
    parts = path.relative_to(folder).parts
    is_hidden = any(part.startswith(".") for part in parts) or path.name == "_SUCCESS"
    return not is_hidden and not set(parts[:-1]) & set(_FOLDERS_WITHOUT_CALLS)


def _within(name: str, item: TelemetryItem) -> TelemetryItem:
    if isinstance(item, Note):
        return Note(f"{name}: {item.text}")
    return item if isinstance(item, Bookmark) else replace(item, location=f"{name} {item.location}".rstrip())
