"""The readers of `verdict import file`."""

from collections.abc import Iterator
from pathlib import Path

from verdict.adapters.importers.verdict_export import read_export
from verdict.domain.records import ImportItem


def read_file(path: Path, file_format: str, scope: str) -> Iterator[ImportItem]:
    return read_export(path, scope)
