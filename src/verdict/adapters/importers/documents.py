"""Extracting tracing tools' records from API pages, CSV rows and protobuf messages."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import IO, Any

from verdict.adapters.importers.table.cells import ROUNDED, is_rounded
from verdict.adapters.importers.table.rows import DelimitedTable
from verdict.domain.ingest.records import Skip

MAX_DOCUMENT_BYTES = 64 * 2**20

# Bytes are a protobuf message.
Located = tuple[str, dict[str, Any] | bytes] | Skip

_AMOUNT_COLUMN = re.compile(r"(?i)cost|latency|duration|ttft|first_?token|temperature")
_DECIMAL_COMMA = re.compile(r"\d+,\d+(E[+-]\d+)?")
_EXACT_COLUMN = re.compile(r"([\w.]*(_id|Id|[tT]ime|timestamp|_ns)|([\w.]*\.)?id)")
_PAGE_KEYS = ("data", "runs", "items", "content", "traces")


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


def framed_messages(stream: IO[bytes]) -> Iterator[Located]:
    """Splits a file of the OpenTelemetry Collector's exporter, which puts each message's length before it."""
    for number in count(1):
        if not (prefix := stream.read(4)):
            return
        size = int.from_bytes(prefix)
        if size > MAX_DOCUMENT_BYTES or len(message := stream.read(size)) < size:
            yield Skip(f"message {number}", "invalid_protobuf", "it is cut short, or is over 64 MiB")
            return
        yield f"message {number}", message


def ids_and_times(cells: Sequence[str]) -> int:
    """How much a row looks like the header of a tool's CSV."""
    return sum(len(cell) < 200 and _EXACT_COLUMN.fullmatch(cell.strip()) is not None for cell in cells)


def csv_records(table: DelimitedTable) -> Iterator[Located]:
    """The rows of a tool's CSV, which a spreadsheet may have saved again."""
    exact = list(filter(_EXACT_COLUMN.fullmatch, table.header))
    # Spreadsheets write semicolons where the comma is the decimal mark.
    amounts = list(filter(_AMOUNT_COLUMN.search, table.header)) if table.delimiter == ";" else []
    for item in table.rows():
        if isinstance(item, Skip):
            yield item
            continue
        location, row = item
        if rounded := next((name for name in exact if is_rounded(row[name])), None):
            yield Skip(location, "invalid_record", f"{rounded[:80]} {ROUNDED}")
            continue
        row |= {name: row[name].replace(",", ".") for name in amounts if _DECIMAL_COMMA.fullmatch(row[name])}
        yield location, {name: cell or None for name, cell in row.items()}
