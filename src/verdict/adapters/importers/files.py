"""Reading a file, a folder or standard input: how it is laid out, and which format it holds."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from functools import cached_property, partial
from itertools import count, islice
from pathlib import Path
from typing import IO, Any, Literal, cast

from msgspec.structs import replace

from verdict.adapters.importers.documents import (
    MAX_DOCUMENT_BYTES,
    Located,
    csv_records,
    framed_messages,
    ids_and_times,
    records_of,
)
from verdict.adapters.importers.formats import format_of, formats, translated
from verdict.adapters.importers.histories.records import TranscriptError, refuse_transcript
from verdict.adapters.importers.json_lines import (
    ENCODING_REMEDY,
    MAX_LINE_BYTES,
    UNDECODED,
    json_objects,
    lines_of,
    text_of,
)
from verdict.adapters.importers.table.columns import NotATableError, recognised
from verdict.adapters.importers.table.reader import read_table
from verdict.adapters.importers.table.rows import (
    MAX_COLUMNS,
    DelimitedTable,
    RecordTable,
    Table,
    TableRow,
    parquet_rows,
)
from verdict.adapters.importers.verdict_export import is_exported, read_export
from verdict.adapters.spool.files import SCHEMA, list_spool_files
from verdict.domain.errors import InputError, MissingExtraError
from verdict.domain.ingest.formats import UTF_8, TableOptions
from verdict.domain.ingest.records import Note, Skip
from verdict.domain.ingest.spans.model import Bookmark, TelemetryItem

# Gives a file's bytes from the start, each time that it is called.
Opener = Callable[[], IO[bytes]]

# A format is told from this many records at the start of a file.
MAX_PIPE_BYTES = 2 * 2**30
_SAMPLED_RECORDS = 20
_LONGEST_NAME = 200
_HEAD_CHARACTERS = 256_000
# Langfuse's blob export puts this beside its observations.
_FOLDERS_WITHOUT_CALLS = ("manifests",)
GZIP_FAULTS = (gzip.BadGzipFile, EOFError, zlib.error)
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Text may hold colour codes and padding, so ESC and NUL are no sign of protobuf.
_BINARY = re.compile(rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]")
# A comment, a code fence or the end of a line that was cut may stand above the first object.
_JSON = re.compile(r'\s*(\{|\[\s*[\[\]{])|(.*\n){1,3}\{"\w[^\t\n]*(\} *\n|\Z)')
_LIST_OR_INDENTED = re.compile(r"\s*(\[|\{\s*\n)")
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_TOO_LARGE = "it is over 64 MiB, the limit for one document. Split it, or use JSON Lines"


class InputFile:
    """A file that can be read more than once, as JSON values, as a table or as a tool's records."""

    def __init__(self, opener: Opener, encoding: str = UTF_8, limit: int | None = None) -> None:
        """`limit` replaces the usual limits on a JSON line and a JSON document."""
        self.open, self.encoding = opener, encoding
        self._line_limit, self._document_limit = limit or MAX_LINE_BYTES, limit or MAX_DOCUMENT_BYTES

    def text(self) -> AbstractContextManager[IO[str]]:
        return text_of(self.open(), self.encoding)

    @cached_property
    def head(self) -> str:
        with self.text() as text:
            return text.read(_HEAD_CHARACTERS).removeprefix("\ufeff")

    @cached_property
    def layout(self) -> Literal["parquet", "protobuf", "framed", "json", "delimited"]:
        with self.open() as stream:
            start = stream.read(4096)
        if start.startswith(b"PAR1"):
            return "parquet"
        if start.startswith(_WORKBOOK_MARKS):
            raise NotATableError(
                "The file is a workbook or a ZIP archive. Save the sheet as CSV in UTF-8, or unpack it"
            )
        # A message starts with the tag of its first field, which is also a line feed.
        if start.startswith(b"\n") and _BINARY.search(start):
            return "protobuf"
        if start[:1] < b"\x05" and start[4:5] == b"\n":
            return "framed"
        if not self.head.strip():
            raise InputError("it is empty")
        return "json" if _JSON.match(self.head) and "\0" not in self.head[:4] else "delimited"

    def json_values(self) -> Iterator[tuple[str, Any] | Skip]:
        """The objects of JSON Lines, or else the documents."""
        if self._is_json_lines:
            with self.text() as text:
                yield from json_objects(text, self._line_limit)
        else:
            yield from self._json_documents()

    def table(self, options: TableOptions) -> Table:
        table: Table
        if self.layout in ("parquet", "json"):
            table = RecordTable(self._objects)
        else:
            table = DelimitedTable(self.text, self.head, partial(recognised, options=options))
        if len(table.header) > MAX_COLUMNS:
            raise InputError(f"A table may have at most {MAX_COLUMNS:,} columns")
        return table

    def records(self) -> Iterator[Located]:
        """Raises InputError for a file that cannot be read at all."""
        if self.layout == "parquet":
            yield from self._objects()
        elif self.layout == "json":
            for item in self.json_values():
                yield from [item] if isinstance(item, Skip) else records_of(item[1], item[0])
        elif self.layout == "delimited":
            yield from csv_records(DelimitedTable(self.text, self.head, ids_and_times))
        else:
            with self.open() as stream:
                if self.layout == "framed":
                    yield from framed_messages(stream)
                elif len(message := stream.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
                    raise InputError(_TOO_LARGE)
                else:
                    yield "", message

    def _objects(self) -> Iterator[TableRow | Skip]:
        if self.layout == "parquet":
            with self.open() as stream:
                yield from parquet_rows(stream)
            return
        for item in self.json_values():
            if isinstance(item, Skip):
                yield item
                continue
            location, value = item
            for number, row in enumerate(value if isinstance(value, list) else [value], 1):
                where = location if location and row is value else f"{location} item {number}".lstrip()
                is_object = isinstance(row, dict)
                yield (where, row) if is_object else Skip(where, "not_an_object", "not a JSON object")

    @cached_property
    def _is_json_lines(self) -> bool:
        """Whether the first object ends on its line, or the first line is broken and objects follow it."""
        with self.text() as text:
            first = next(filter(str.strip, iter(lambda: text.readline(self._document_limit + 1), "")), "")
            if len(first) > self._document_limit:
                raise InputError(_TOO_LARGE)
            later = list(islice((line or "" for line in lines_of(text, MAX_LINE_BYTES) if line != "\n"), 3))
        if all(map(str.isspace, later)):
            return False
        start = "".join([first.lstrip("\ufeff \t"), *later]).rstrip()
        try:
            return json.JSONDecoder().raw_decode(start)[1] <= len(first) and start.startswith("{")
        except json.JSONDecodeError as error:
            if error.pos >= len(start):
                return False  # A document that is sound so far.
        except (RecursionError, ValueError):
            pass
        return any(line.startswith("{") and line.rstrip().endswith("}") for line in later)

    def _json_documents(self) -> Iterator[tuple[str, Any]]:
        """One document, or several in a row, as a console exporter prints them."""
        with self.text() as text:
            content = text.read(self._document_limit + 1)
        if len(content) > self._document_limit:
            raise InputError(_TOO_LARGE)
        if UNDECODED in content:
            raise InputError(f"it is not UTF-8; {ENCODING_REMEDY}")
        try:
            at = 0
            for number in count(1):
                if not (start := _NOT_SPACE.search(content, at)):
                    return
                document, at = json.JSONDecoder().raw_decode(content, start.start())
                yield f"document {number}" if number > 1 else "", document
        except json.JSONDecodeError as error:
            where = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            raise InputError(f"it is not valid JSON: {where}") from None
        except (RecursionError, ValueError):
            raise InputError("it is nested too deeply, or holds a number that is too long") from None


class SpoolError(InputError):
    def __init__(self) -> None:
        super().__init__("the SDK wrote it as a spool. Import it with: verdict import agent-file PATH")


class FileReader:
    """Reads files for import. `file_format` is a name from `formats`, or `verdict`, `table` or `auto`."""

    def __init__(self, file_format: str, table: TableOptions, scope: str = "") -> None:
        describes_table = replace(table, encoding=TableOptions().encoding) != TableOptions()
        self._format = "table" if file_format == "auto" and describes_table else file_format
        self._table = table
        self._scope = scope

    def read_path(self, path: Path) -> Iterator[TelemetryItem]:
        return self._folder(path) if path.is_dir() else self._path(path)

    def read_stream(self, stream: IO[bytes], name: str = "Standard input") -> Iterator[TelemetryItem]:
        """Reads a pipe into memory, since formats are read more than once and it is not yet redacted."""
        content = io.BytesIO()
        while block := stream.read(2**20):
            content.write(block)
            if content.tell() > MAX_PIPE_BYTES:
                raise InputError(f"{name} holds more than 2 GiB. Gzip it, or save it and import the file")
        yield from self.read_bytes(content.getvalue(), name)

    def read_bytes(self, content: bytes, name: str) -> Iterator[TelemetryItem]:
        """Reads an upload in memory, since it is not yet redacted."""
        return self._named(partial(io.BytesIO, content), name)

    def table_in(self, source: Path | bytes) -> Table | None:
        """The plain table that an upload, a file or a folder's first file holds, even if no column is known."""
        if isinstance(source, Path) and source.is_dir():
            if not (files := _files_in(source)):
                return None
            source = files[0]
        raw = partial(_opened, source) if isinstance(source, Path) else partial(io.BytesIO, source)
        file = InputFile(lambda: _inflated(raw()), self._table.encoding)
        if self._format != "table" and (self._format != "auto" or self._detected(file)):
            return None
        try:
            return file.table(self._table)
        except NotATableError:
            return DelimitedTable(file.text, file.head, _width) if file.layout == "delimited" else None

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
        if list_spool_files(folder):
            raise InputError(f"{folder} cannot be imported: {SpoolError()}")
        if not (files := _files_in(folder)):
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
            yield from self._items(InputFile(lambda: _inflated(raw()), self._table.encoding))
        except GZIP_FAULTS as error:
            raise InputError(f"its gzip data is damaged or cut short ({error})") from None

    def _items(self, file: InputFile) -> Iterator[TelemetryItem]:
        name = self._format if self._format in ("verdict", "table") else self._detected(file)
        if name == "verdict":
            with file.text() as text:
                yield from read_export(text, self._scope)
        elif name == "table":
            yield from read_table(file.table(self._table), self._table, self._scope)
        elif name is None:
            yield from self._table_or_nothing(file)
        else:
            yield from translated(file.records(), name, self._scope)

    def _detected(self, file: InputFile) -> str | None:
        """The tool's format that the file is in, or None if it may be a plain table."""
        is_auto, sampled = self._format == "auto", False
        try:
            is_lines = file.layout == "json" and not _LIST_OR_INDENTED.match(file.head)
            for item in islice(file.records(), _SAMPLED_RECORDS):
                sampled = True
                if not isinstance(item, Skip) and (name := self._format_of(item[1], is_lines)):
                    return name
        except (MissingExtraError, SpoolError, TranscriptError):
            raise
        except InputError as error:
            if not isinstance(error, NotATableError):
                raise InputError(f"{error}. {self._tried()}") from None
            if is_auto:
                return None
            sampled = True
        if is_auto:
            # A saved page or an hour's export may well have no records.
            return "otlp" if not sampled and file.layout != "delimited" else None
        if sampled and self._format != "voice":
            raise InputError(
                f"no record at its start is one of {self._format}. Try --format auto. "
                f"If the file is not UTF-8, {ENCODING_REMEDY}"
            )
        return self._format

    def _format_of(self, record: dict[str, Any] | bytes, is_lines: bool) -> str | None:
        if is_lines and isinstance(record, dict):
            refuse_transcript(record)
            if record.get("schema") == SCHEMA:
                raise SpoolError
            if self._format == "auto" and is_exported(record):
                return "verdict"
        name = format_of(record)
        # A vendor's SDK or server may also write plain OTLP.
        return (
            name if self._format in ("auto", name) or (name == "otlp" and self._format != "voice") else None
        )

    def _table_or_nothing(self, file: InputFile) -> Iterator[TelemetryItem]:
        try:
            yield from read_table(file.table(self._table), self._table, self._scope, guessed=True)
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


def _files_in(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*")) if path.is_file() and _may_hold_calls(path, folder)]


def _width(cells: Sequence[str]) -> int:
    """Rates a row as a header when none of its names is known: by its short, filled cells beyond the first."""
    return max(sum(0 < len(cell.strip()) < _LONGEST_NAME for cell in cells) - 1, 0)


def _may_hold_calls(path: Path, folder: Path) -> bool:
    parts = path.relative_to(folder).parts
    is_hidden = any(part.startswith(".") for part in parts) or path.name == "_SUCCESS"
    return not is_hidden and not set(parts[:-1]) & set(_FOLDERS_WITHOUT_CALLS)


def _within(name: str, item: TelemetryItem) -> TelemetryItem:
    if isinstance(item, Note):
        return Note(f"{name}: {item.text}")
    return item if isinstance(item, Bookmark) else replace(item, location=f"{name} {item.location}".rstrip())
