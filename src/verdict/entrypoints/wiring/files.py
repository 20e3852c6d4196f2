"""The readers of `verdict import file`."""

from collections.abc import Iterator
from pathlib import Path

from verdict.adapters.importers.table.reader import read_table
from verdict.adapters.importers.verdict_export import read_export
from verdict.domain.records import ImportItem
from verdict.domain.table_options import TableOptions


def read_file(path: Path, file_format: str, scope: str, table: TableOptions) -> Iterator[ImportItem]:
    if file_format == "table":
        return read_table(lambda: path.open("rb"), table, scope)
    return read_export(lambda: path.open("rb"), scope)
