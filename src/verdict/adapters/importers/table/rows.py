"""A table's header and rows, from delimited text or from JSON Lines."""

import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from verdict.adapters.importers.json_lines import MAX_LINE_BYTES, json_objects
from verdict.adapters.importers.table.columns import recognised
from verdict.domain.errors import InputError
from verdict.domain.records import Skip
from verdict.domain.table_options import TableOptions

MAX_COLUMNS = 2000

Opener = Callable[[], IO[bytes]]
Row = tuple[str, dict[str, Any]]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_HEAD_CHARACTERS = 256_000
_UNDECODED = re.compile("[\udc80-\udcff]")
_ENCODING_HINT = "name its encoding with --encoding, such as cp1252 or utf-16"


class JsonTable:
    delimiter = None

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        # A key may first appear in any row.
        names: dict[str, None] = {}
        for row in self.rows():
            if not isinstance(row, Skip) and len(names) <= MAX_COLUMNS:
                names.update(dict.fromkeys(row[1]))
        self.header = list(names)

    def rows(self) -> Iterator[Row | Skip]:
        with self._opener() as stream:
            yield from json_objects(stream)


class DelimitedTable:
    """The header is the early row, under whichever delimiter, that names the most known columns."""

    def __init__(self, opener: Opener, options: TableOptions, head: str) -> None:
        self._opener = opener
        self._encoding = options.encoding
        best = 0
        for delimiter in _DELIMITERS:
            reader = csv.reader(io.StringIO(head), delimiter=delimiter, skipinitialspace=True)
            with suppress(csv.Error):
                for cells in itertools.islice(reader, _HEADER_WITHIN_ROWS):
                    if (score := recognised(cells, options)) > best:
                        best, self.delimiter, self._header_line = score, delimiter, reader.line_num
                        self.header = [cell.strip() for cell in cells]
        if not best or any("\0" in name for name in self.header):
            raise InputError(
                f"No header was found in the first {_HEADER_WITHIN_ROWS} rows. Name the columns with --map "
                f"FIELD=COLUMN. If the file is not UTF-8 text, save it as CSV or {_ENCODING_HINT}"
            )
        while not self.header[-1]:
            self.header.pop()

    def rows(self) -> Iterator[Row | Skip]:
        with _text(self._opener, self._encoding) as text:
            for number, cells in _records(text, self.delimiter, self._header_line):
                location, width = f"line {number}", len(self.header)
                if isinstance(cells, str):
                    yield Skip(location, "malformed_row", cells)
                elif not any(map(str.strip, cells)) or list(map(str.strip, cells[:width])) == self.header:
                    continue
                elif len(cells) < width or any(map(str.strip, cells[width:])):
                    yield Skip(
                        location, "malformed_row", f"it has {len(cells)} cells, and the header {width}"
                    )
                elif any(not cell.isascii() and _UNDECODED.search(cell) for cell in cells):
                    yield Skip(location, "invalid_encoding", f"it is not UTF-8; {_ENCODING_HINT}")
                else:
                    yield location, dict(zip(self.header, cells, strict=False))


def open_table(opener: Opener, options: TableOptions) -> JsonTable | DelimitedTable:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    with _text(opener, options.encoding) as text:
        head = text.read(_HEAD_CHARACTERS)
    if not head.strip():
        raise InputError("The file is empty")
    if re.match(r"\s*(\[\s*\{|\{\s*\n)", head):
        raise InputError("This is one JSON document. A table needs JSON Lines, with one object on each line")
    table = JsonTable(opener) if head.lstrip().startswith("{") else DelimitedTable(opener, options, head)
    if len(table.header) > MAX_COLUMNS:
        raise InputError(f"A table may have at most {MAX_COLUMNS:,} columns")
    return table


def _text(opener: Opener, encoding: str) -> IO[str]:
    # Bytes that do not decode cost their row, not the file.
    return io.TextIOWrapper(opener(), encoding, errors="surrogateescape")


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
        except csv.Error as error:
            # A stray quotation mark swallows the lines after it, which may be good rows.
            yield number, f"a quotation mark is out of place, or a cell is over 16 MiB ({error})"
            number += 1
            again.extendleft(reversed(taken[1:]))
            taken.clear()
