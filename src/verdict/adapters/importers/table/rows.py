"""A table's header and rows, from delimited text, JSON or Parquet."""

import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from verdict.adapters.importers.encodings import ENCODING_REMEDY, Opener, has_undecoded, text_of
from verdict.adapters.importers.json_lines import MAX_LINE_BYTES, json_objects
from verdict.adapters.importers.table.columns import NotATableError, recognised
from verdict.adapters.importers.telemetry.documents import (
    HEAD_BYTES,
    PARQUET_MARK,
    json_documents,
    parquet_rows,
    starts_as_document,
)
from verdict.domain.errors import InputError
from verdict.domain.records import Skip
from verdict.domain.table_options import TableOptions

MAX_COLUMNS = 2000

Row = tuple[str, dict[str, Any]]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_HEAD_CHARACTERS = 256_000
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# A comment or a code fence may stand above the first object.
_JSON_LINES = re.compile(r'\s*\{|.*\n\{"[^\t\n]*\}$', re.MULTILINE)


class RecordTable:
    """Rows that name their own columns."""

    delimiter = None

    def __init__(self, opener: Opener, read: Callable[[IO[bytes]], Iterator[Row | Skip]]) -> None:
        self._opener, self._read = opener, read
        # A key may first appear in any row.
        names: dict[str, None] = {}
        fault = None
        for row in self.rows():
            if isinstance(row, Skip):
                fault = fault or row
            elif len(names) <= MAX_COLUMNS:
                names.update(dict.fromkeys(row[1]))
        if fault and not names:
            raise NotATableError(f"No row can be read. At {fault.location}: {fault.detail}")
        self.header = list(names)

    def rows(self) -> Iterator[Row | Skip]:
        with self._opener() as stream:
            yield from self._read(stream)


class DelimitedTable:
    """The header is the early row, under whichever delimiter, that names the most known columns."""

    def __init__(self, opener: Opener, options: TableOptions, head: str) -> None:
        self._opener = opener
        best = 0
        for delimiter in _DELIMITERS:
            reader = csv.reader(io.StringIO(head), delimiter=delimiter, skipinitialspace=True)
            with suppress(csv.Error):
                for cells in itertools.islice(reader, _HEADER_WITHIN_ROWS):
                    if (score := recognised(cells, options)) > best:
                        best, self.delimiter, self._header_line = score, delimiter, reader.line_num
                        self.header = [cell.strip() for cell in cells]
        if not best or any("\0" in name for name in self.header):
            raise NotATableError(
                f"No header was found in the first {_HEADER_WITHIN_ROWS} rows. Name the columns with --map "
                f"FIELD=COLUMN. If the file is not UTF-8, {ENCODING_REMEDY}"
            )
        while not self.header[-1]:
            self.header.pop()

    def rows(self) -> Iterator[Row | Skip]:
        with text_of(self._opener()) as text:
            for number, cells in _records(text, self.delimiter, self._header_line):
                location, width = f"line {number}", len(self.header)
                if isinstance(cells, str):
                    yield Skip(location, "malformed_row", cells)
                elif not any(map(str.strip, cells)) or list(map(str.strip, cells[:width])) == self.header:
                    continue
                elif len(cells) < width or any(map(str.strip, cells[width:])):
                    remedy = (
                        "add the empty ones" if len(cells) < width else "quote those that hold the delimiter"
                    )
                    yield Skip(
                        location,
                        "malformed_row",
                        f"it has {len(cells)} cells, and the header {width}; {remedy}",
                    )
                elif has_undecoded(cells):
                    yield Skip(location, "invalid_encoding", f"the file is not UTF-8; {ENCODING_REMEDY}")
                else:
                    yield location, dict(zip(self.header, cells, strict=False))


def open_table(opener: Opener, options: TableOptions) -> RecordTable | DelimitedTable:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    with opener() as stream:
        start = stream.read(HEAD_BYTES)
    with text_of(opener()) as text:
        head = text.read(_HEAD_CHARACTERS)
    if not head.strip():
        raise InputError("The file is empty")
    if start.startswith(_WORKBOOK_MARKS):
        raise InputError(
            "The file is a workbook or a ZIP archive. Save the sheet as CSV in UTF-8, or unpack it"
        )
    table: RecordTable | DelimitedTable
    if start.startswith(PARQUET_MARK):
        table = RecordTable(opener, parquet_rows)
    elif starts_as_document(start):
        table = RecordTable(opener, _listed_objects)
    elif _JSON_LINES.match(head):
        table = RecordTable(opener, json_objects)
    else:
        table = DelimitedTable(opener, options, head)
    if len(table.header) > MAX_COLUMNS:
        raise InputError(f"A table may have at most {MAX_COLUMNS:,} columns")
    return table


def _listed_objects(stream: IO[bytes]) -> Iterator[Row | Skip]:
    lists = (each if isinstance(each, list) else [each] for _, each in json_documents(stream))
    for number, item in enumerate(itertools.chain.from_iterable(lists), 1):
        location = f"item {number}"
        yield (
            (location, item)
            if isinstance(item, dict)
            else Skip(location, "not_an_object", "not a JSON object")
        )


def _records(text: IO[str], delimiter: str, lines_to_pass: int) -> Iterator[tuple[int, list[str] | str]]:
    """Each record's first line number with its cells, or with what is wrong with it."""
    unread = itertools.islice(iter(lambda: text.readline(4 * MAX_LINE_BYTES), ""), lines_to_pass, None)
    again: deque[str] = deque()
    taken: list[str] = []

    def next_line() -> str:
        taken.append(again.popleft() if again else next(unread, ""))
        return taken[-1]

    number = lines_to_pass + 1
    while True:
        try:
            for cells in csv.reader(
                iter(next_line, ""), delimiter=delimiter, skipinitialspace=True, strict=True
            ):
                yield number, cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error:
            # A stray quotation mark swallows the lines after it, which may be good rows.
            yield (
                number,
                "a quotation mark is out of place (quote the cell and double it), or a cell is over 16 MiB",
            )
            number += 1
            again.extendleft(reversed(taken[1:]))
            taken.clear()
