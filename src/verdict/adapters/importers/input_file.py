"""A file to import, and telling how it is laid out: as JSON, delimited text, Parquet or protobuf."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import count, islice
from pathlib import Path
from typing import IO, Any, Literal, cast

from verdict.adapters.importers.documents import (
    MAX_DOCUMENT_BYTES,
    Located,
    csv_records,
    framed_messages,
    ids_and_times,
    records_of,
)
from verdict.adapters.importers.json_lines import (
    ENCODING_REMEDY,
    MAX_LINE_BYTES,
    UNDECODED,
    json_objects,
    lines_of,
    text_of,
)
from verdict.adapters.importers.table.columns import NotATableError, recognised
from verdict.adapters.importers.table.rows import (
    MAX_COLUMNS,
    DelimitedTable,
    RecordTable,
    Table,
    TableRow,
    parquet_rows,
)
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import UTF_8, TableOptions
from verdict.domain.ingest.records import Skip

_HEAD_CHARACTERS = 256_000
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Text may hold colour codes and padding, so ESC and NUL are no sign of protobuf.
_BINARY = re.compile(rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]")
# A comment, a code fence or the end of a line that was cut may stand above the first object.
_JSON = re.compile(r'\s*(\{|\[\s*[\[\]{])|(.*\n){1,3}\{"\w[^\t\n]*(\} *\n|\Z)')
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_TOO_LARGE = "it is over 64 MiB, the limit for one document. Split it, or use JSON Lines"
GZIP_MARK = b"\x1f\x8b"


class UnusableFileError(InputError):
    """A file that no choice of format would make readable."""


class InputFile:
    """A file or its bytes, perhaps gzipped, to read as JSON values, as a table or as a tool's records.

    `limit` replaces the usual limits on a JSON line and a JSON document.
    """

    def __init__(self, source: Path | bytes, encoding: str = UTF_8, limit: int | None = None) -> None:
        self._source, self._encoding = source, encoding
        self._line_limit, self._document_limit = limit or MAX_LINE_BYTES, limit or MAX_DOCUMENT_BYTES

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with (
            self._source.open("rb") if isinstance(self._source, Path) else io.BytesIO(self._source) as stream
        ):
            is_gzip = stream.read(2) == GZIP_MARK
            stream.seek(0)
            try:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if is_gzip else stream
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise UnusableFileError(f"its gzip data is damaged or cut short ({error})") from None

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        with self.open() as stream, text_of(stream, self._encoding) as text:
            yield text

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
