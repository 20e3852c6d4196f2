"""The records of a file, whether it is JSON, JSON Lines, CSV, Parquet or protobuf."""

import csv
import json
import re
from collections.abc import Iterator
from itertools import count, islice
from typing import IO, Any

from verdict.adapters.importers.encodings import ENCODING_REMEDY, has_undecoded, text_of
from verdict.adapters.importers.json_lines import MAX_LINE_BYTES, json_object, json_objects
from verdict.adapters.importers.table.numbers import ROUNDED, is_rounded
from verdict.adapters.importers.telemetry.values import Fields
from verdict.domain.errors import InputError, MissingExtraError
from verdict.domain.records import Skip

MAX_DOCUMENT_BYTES = 64 * 2**20

# Bytes are a protobuf message.
Located = tuple[str, Fields | bytes] | Skip

HEAD_BYTES = 4096
PARQUET_MARK = b"PAR1"
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1f]")
# JSON Lines that were cut from a longer file may start in the middle of a line.
_LATER_OBJECT = re.compile(rb'\A[^\n]*\n\{"\w')
_DOCUMENT = re.compile(rb"\s*(\[\s*\{|\{\s*\n)")
_AMOUNT_COLUMN = re.compile(r"(?i)cost|latency|duration|ttft|first_?token|temperature")
_DECIMAL_COMMA = re.compile(r"\d+,\d+(E[+-]\d+)?")
_EXACT_COLUMN = re.compile(r"(\bid|_id|Id|[tT]ime|timestamp|_ns)$")
_NOT_SPACE = re.compile(r"\S")
_PAGE_KEYS = ("data", "runs", "items", "content", "traces")
_HEADER_WITHIN_LINES = 20
_FEWEST_COLUMNS = 3
_PARQUET_ROWS = 100
_TOO_LARGE = (
    f"it is over {MAX_DOCUMENT_BYTES // 2**20} MiB, the limit for one document. Split it, or use JSON Lines"
)


def records_in(stream: IO[bytes]) -> Iterator[Located]:
    """Raises InputError for a file that cannot be read at all. The stream must be seekable."""
    head = stream.read(HEAD_BYTES)
    stream.seek(0)
    if head.startswith(PARQUET_MARK):
        return parquet_rows(stream)
    # A message starts with the tag of its first field, which is also a line feed.
    if head.startswith(b"\n") and _BINARY.search(head):
        return iter([("", _whole(stream))])
    if head[:1] < b"\x05" and head[4:5] == b"\n":
        return _framed(stream)
    if not head.removeprefix(_BYTE_ORDER_MARK).strip():
        raise InputError("it is empty")
    if _BINARY.search(head.partition(b"\n")[0]):
        raise InputError(
            f"it is neither UTF-8 text, nor protobuf, nor Parquet. If it is text, {ENCODING_REMEDY}"
        )
    return _json(stream) if starts_as_json(head) else _csv(stream)


def records_of(document: Any, location: str) -> Iterator[Located]:
    """The items of a list or of a saved API page, or else the document itself."""
    if isinstance(document, dict):
        is_page = document.keys().isdisjoint(("id", "name", "conversation_id"))
        key = next((key for key in _PAGE_KEYS if is_page and isinstance(document.get(key), list)), None)
        if key is None:
            yield location, document
            return
        document = document[key]
    if not isinstance(document, list):
        yield Skip(location, "not_an_object", "a record must be a JSON object")
        return
    for number, item in enumerate(document, 1):
        where = f"{location} item {number}".lstrip()
        yield from records_of(item if isinstance(item, dict) else None, where)


def starts_as_json(head: bytes) -> bool:
    return head.removeprefix(_BYTE_ORDER_MARK).lstrip().startswith((b"{", b"[")) or bool(
        _LATER_OBJECT.search(head)
    )


def starts_as_document(head: bytes) -> bool:
    """Whether it is a list of objects or an indented object, and so no JSON Lines."""
    return _DOCUMENT.match(head.removeprefix(_BYTE_ORDER_MARK)) is not None


def _whole(stream: IO[bytes]) -> bytes:
    data = stream.read(MAX_DOCUMENT_BYTES + 1)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise InputError(_TOO_LARGE)
    return data


def _framed(stream: IO[bytes]) -> Iterator[Located]:
    """The Collector's file exporter puts the length of each message before it."""
    for number in count(1):
        if not (prefix := stream.read(4)):
            return
        size = int.from_bytes(prefix)
        if size > MAX_DOCUMENT_BYTES or len(message := stream.read(size)) < size:
            yield Skip(f"message {number}", "invalid_protobuf", "it is cut short, or is over 64 MiB")
            return
        yield f"message {number}", message


def _json(stream: IO[bytes]) -> Iterator[Located]:
    if not _has_whole_lines(stream):
        for location, document in json_documents(stream):
            yield from records_of(document, location)
        return
    for item in json_objects(stream):
        yield from [item] if isinstance(item, Skip) else records_of(item[1], item[0])


def _has_whole_lines(stream: IO[bytes]) -> bool:
    """Whether the file has several lines, and one of its first is an object. The very first may be broken."""
    lines = (line for line in iter(lambda: stream.readline(MAX_DOCUMENT_BYTES + 1), b"") if line.strip())
    try:
        opening = next(lines).removeprefix(_BYTE_ORDER_MARK)
        if len(opening) > MAX_DOCUMENT_BYTES:
            raise InputError(_TOO_LARGE)
        if opening.strip() == b"{" or opening.lstrip().startswith(b"[") or not (second := next(lines, b"")):
            return False
        starts = (line for line in (opening.lstrip(), second, next(lines, b"")) if line.startswith(b"{"))
        return any(not isinstance(json_object("", line), Skip) for line in starts)
    finally:
        stream.seek(0)


def json_documents(stream: IO[bytes]) -> Iterator[tuple[str, Any]]:
    """One document, or several in a row, as a console exporter prints them."""
    data = _whole(stream)
    try:
        content = data.decode("utf-8-sig")
        del data
        at = 0
        for number in count(1):
            if not (start := _NOT_SPACE.search(content, at)):
                return
            document, at = json.JSONDecoder().raw_decode(content, start.start())
            yield f"document {number}" if number > 1 else "", document
    except UnicodeDecodeError:
        raise InputError(f"it is not UTF-8; {ENCODING_REMEDY}") from None
    except json.JSONDecodeError as error:
        raise InputError(
            f"it is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}"
        ) from None
    except (RecursionError, ValueError):
        raise InputError("it is nested too deeply, or holds a number that is too long") from None


def _csv(stream: IO[bytes]) -> Iterator[Located]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    content = text_of(stream, newline="")
    try:
        lines = iter(lambda: content.readline(MAX_DOCUMENT_BYTES), "")
        names, delimiter, is_spaced = _header(lines)
        amounts = list(filter(_AMOUNT_COLUMN.search, names))
        exact = list(filter(_EXACT_COLUMN.search, names))
        for number, cells in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced), 2):
            if not "".join(cells).strip():
                continue
            location, row = f"row {number}", dict(zip(names, cells, strict=False))
            if len(cells) < len(names):
                yield Skip(
                    location, "malformed_row", f"it has {len(cells)} cells, and the header {len(names)}"
                )
            elif has_undecoded(cells):
                yield Skip(location, "invalid_encoding", f"the file is not UTF-8; {ENCODING_REMEDY}")
            elif rounded := next((name for name in exact if is_rounded(row[name])), None):
                yield Skip(location, "invalid_record", f"{rounded[:80]} {ROUNDED}")
            else:
                if delimiter == ";":
                    row |= {name: _with_decimal_point(row[name]) for name in amounts}
                yield location, {name: cell or None for name, cell in row.items()}
    except csv.Error as error:
        raise InputError(f"it is not valid CSV, or has a cell over 16 MiB: {error}") from None


def _with_decimal_point(cell: str) -> str:
    """Spreadsheets write semicolons where the comma is the decimal mark."""
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell


def _header(lines: Iterator[str]) -> tuple[list[str], str, bool]:
    """The columns, their delimiter, and whether a space follows it. A spreadsheet may put a title above."""
    for line in islice(lines, _HEADER_WITHIN_LINES):
        delimiter = max(",;\t", key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), ())
        names = [name.strip() for name in cells]
        if sum(map(bool, names)) >= _FEWEST_COLUMNS:
            return names, delimiter, f"{delimiter} " in line
    raise InputError("it has no header that names a tool's columns")


def parquet_rows(stream: IO[bytes]) -> Iterator[tuple[str, dict[str, Any]]]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise MissingExtraError("Parquet", "telemetry") from None
    try:
        numbers = count(1)
        for batch in pyarrow.parquet.ParquetFile(stream, buffer_size=2**20).iter_batches(_PARQUET_ROWS):
            # Python's times stop at microseconds.
            for at, field in enumerate(batch.schema):
                if pyarrow.types.is_timestamp(field.type):
                    times = batch.column(at).cast(
                        pyarrow.timestamp("us", field.type.tz and "UTC"), safe=False
                    )
                    batch = batch.set_column(at, field.name, times)
            yield from ((f"row {next(numbers)}", row) for row in batch.to_pylist(maps_as_pydicts="lossy"))
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"it is not a readable Parquet file: {error}") from None
