"""A table's header and rows, from delimited text, JSON objects or Parquet."""

import csv
import io
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import IO, Any

from verdict.adapters.importers.json_lines import ENCODING_REMEDY, MAX_LINE_BYTES, UNDECODED, lines_of
from verdict.adapters.importers.table.columns import NotATableError
from verdict.domain.errors import InputError, MissingExtraError
from verdict.domain.ingest.records import Skip

MAX_COLUMNS = 2000

TableRow = tuple[str, dict[str, Any]]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_MAX_ROW_BYTES = 4 * MAX_LINE_BYTES
# What a cell takes in memory beyond its text, so that a row of nothing but delimiters is bounded too.
_CELL_BYTES = 32
_TOO_LARGE = "a cell is over 16 MiB, or the row over 64 MiB"
_PARQUET_BATCH_ROWS = 100
_MAX_PARQUET_BOMB_BYTES = 256 * 2**20


class RecordTable:
    """Rows that name their own columns."""

    delimiter: str | None = None

    def __init__(self, rows: Callable[[], Iterator[TableRow | Skip]]) -> None:
        self.rows = rows
        # A key may first appear in any row.
        names: dict[str, None] = {}
        fault = None
        for row in rows():
            if isinstance(row, Skip):
                fault = fault or row
            elif len(names) <= MAX_COLUMNS:
                names.update(dict.fromkeys(row[1]))
        if fault and not names:
            raise NotATableError(f"No row can be read. At {fault.location}: {fault.detail}")
        self.header = list(names)


class DelimitedTable:
    """A CSV, TSV or similar file. Its header is the early row, under any delimiter, that `likeness` rates highest."""

    def __init__(
        self,
        text: Callable[[], AbstractContextManager[IO[str]]],
        head: str,
        likeness: Callable[[Sequence[str]], int],
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        self._text = text
        best = 0
        for delimiter in _DELIMITERS:
            reader = csv.reader(io.StringIO(head), delimiter=delimiter, skipinitialspace=True)
            with suppress(csv.Error):
                for cells in itertools.islice(reader, _HEADER_WITHIN_ROWS):
                    if (score := likeness(cells)) > best:
                        best, self.delimiter, self._header_line = score, delimiter, reader.line_num
                        self.header = [cell.strip() for cell in cells]
        if not best or any("\0" in name for name in self.header):
            raise NotATableError(
                f"No header was found in the first {_HEADER_WITHIN_ROWS} rows. Name the columns with --map "
                f"FIELD=COLUMN. If the file is not UTF-8, {ENCODING_REMEDY}"
            )
        while not self.header[-1]:
            self.header.pop()

    def rows(self) -> Iterator[TableRow | Skip]:
        with self._text() as text:
            for number, cells in _records(text, self.delimiter, self._header_line):
                location, width = f"line {number}", len(self.header)
                if isinstance(cells, str):
                    yield Skip(location, "malformed_row", cells)
                elif self._is_filler([cell.strip() for cell in cells]):
                    continue
                elif any(UNDECODED in cell for cell in cells):
                    yield Skip(location, "invalid_encoding", f"the file is not UTF-8; {ENCODING_REMEDY}")
                elif len(cells) < width or any(map(str.strip, cells[width:])):
                    remedy = (
                        "add the empty ones" if len(cells) < width else "quote those that hold the delimiter"
                    )
                    detail = f"it has {len(cells)} cells, and the header {width}; {remedy}"
                    yield Skip(location, "malformed_row", detail)
                else:
                    yield location, dict(zip(self.header, cells, strict=False))

    def _is_filler(self, cells: list[str]) -> bool:
        """An empty row, the header again, or the end of a code fence."""
        return not any(cells) or cells[: len(self.header)] == self.header or cells == ["```"]


Table = RecordTable | DelimitedTable


def parquet_rows(stream: IO[bytes]) -> Iterator[TableRow | Skip]:
    """Reads a Parquet file. A small one can unpack to gigabytes, so sizes are checked before each step."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise MissingExtraError("Parquet", "telemetry") from None
    try:
        file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        numbers = itertools.count(1)
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            rows: Iterator[dict[str, Any] | None] = itertools.repeat(None, group.num_rows)
            if size := _safe_batch_size(group):
                batches = file.iter_batches(size, row_groups=[index], use_threads=False)
                rows = itertools.chain.from_iterable(map(_batch_rows, batches))
            for row in rows:
                location = f"row {next(numbers)}"
                cause = "a cell is over 16 MiB" if size else "its row group unpacks to too much"
                yield Skip(location, "malformed_row", cause) if row is None else (location, row)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"it is not a readable Parquet file: {error}") from None


def _records(text: IO[str], delimiter: str, lines_to_pass: int) -> Iterator[tuple[int, list[str] | str]]:
    """Each record's first line number with its cells, or with what is wrong with it."""
    unread = itertools.islice(lines_of(text, _MAX_ROW_BYTES), lines_to_pass, None)
    again: deque[str | None] = deque()
    taken: list[str | None] = []
    size = 0

    def next_line() -> str:
        nonlocal size
        size = size if taken else 0
        taken.append(line := again.popleft() if again else next(unread, ""))
        if line is None or (size := size + len(line) + _CELL_BYTES * line.count(delimiter)) > _MAX_ROW_BYTES:
            raise csv.Error("over the limit")
        return line.removeprefix("\ufeff")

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
            stray = "a quotation mark is out of place (quote the cell and double it)"
            large = _TOO_LARGE if len(taken) == 1 else f"{stray}, or {_TOO_LARGE}"
            yield number, large if "limit" in str(error) else stray
            number += 1
            again.extendleft(reversed(taken[1:]))
            taken.clear()


def _safe_batch_size(group: Any) -> int:
    """How many rows of a Parquet row group can be unpacked at once. 0 if none can."""
    rows = _PARQUET_BATCH_ROWS
    for chunk in map(group.column, range(group.num_columns)):
        size = chunk.total_uncompressed_size
        ratio = size / max(chunk.total_compressed_size, 1)
        # A page is unpacked whole, and a column of ordinary cells has many small ones.
        if size > _MAX_PARQUET_BOMB_BYTES and (ratio > 1000 or size > group.num_rows * MAX_LINE_BYTES):
            return 0
        if chunk.has_dictionary_page:
            # Every row may repeat a value that is as large as the dictionary.
            dictionary = (chunk.data_page_offset - chunk.dictionary_page_offset) * ratio
            rows = min(rows, max(1, int(_MAX_ROW_BYTES / max(dictionary, 1))))
    return rows


def _batch_rows(batch: Any) -> list[dict[str, Any] | None]:
    """A batch's rows, with None for one that has a cell over the limit."""
    import pyarrow

    for at, field in enumerate(batch.schema):
        if pyarrow.types.is_timestamp(field.type):
            # Python's times stop at microseconds.
            times = batch.column(at).cast(pyarrow.timestamp("us", field.type.tz and "UTC"), safe=False)
            batch = batch.set_column(at, field.name, times)
        elif pyarrow.types.is_dictionary(field.type):
            batch = batch.set_column(at, field.name, batch.column(at).dictionary_decode())
    if all(column.nbytes <= MAX_LINE_BYTES for column in batch.columns):
        return list(batch.to_pylist(maps_as_pydicts="lossy"))
    if len(batch) == 1:
        return [None]
    return [row for at in range(len(batch)) for row in _batch_rows(batch.slice(at, 1))]
