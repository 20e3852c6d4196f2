"""Labels from a table: a column for each dimension, or a row for each label."""

import difflib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from verdict.adapters.importers.input_file import InputFile
from verdict.adapters.importers.json_lines import ENCODING_REMEDY
from verdict.adapters.importers.table.cells import verdict
from verdict.adapters.importers.table.columns import NotATableError, only_column, plain
from verdict.adapters.values import words
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import UTF_8, TableOptions
from verdict.domain.ingest.records import Skip
from verdict.domain.scores.model import Label

_MAX_ROWS = 200_000

_FIELDS = words("""
    trace_id dimension label verdict labels labelled_by labeled_by note evaluator_fingerprint
""")


def read_labels(
    path: Path, dimensions: Sequence[str], labelled_by: str | None, encoding: str = UTF_8
) -> Iterator[tuple[str, list[Label]] | Skip]:
    """Reads a file of labels. `labelled_by` is for rows that do not say who labelled them."""
    file = InputFile(path, encoding)
    names = {plain(name): name for name in (*_FIELDS, *dimensions)}
    needs = (
        f"{path} needs a trace_id column, and either columns named dimension and label, "
        f"or a column for any of: {', '.join(dimensions)}"
    )
    try:
        table = file.table(TableOptions(scores={name: name for name in names.values()}))
    except NotATableError:
        raise InputError(f"{needs}. If it is not UTF-8, {ENCODING_REMEDY}") from None
    except InputError as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    columns = {
        names[plain(each)]: only_column(table.header, each) for each in table.header if plain(each) in names
    }
    has_row_for_each_label = "dimension" in columns and columns.keys() & {"label", "verdict"}
    if "trace_id" not in columns or not (has_row_for_each_label or columns.keys() & {"labels", *dimensions}):
        raise InputError(needs)
    absent = [each for each in dimensions if each not in columns]
    _refuse_misspelt(set(table.header) - set(columns.values()), absent)
    for number, row in enumerate(table.rows()):
        if number >= _MAX_ROWS:
            raise InputError(f"A file of labels may have at most {_MAX_ROWS:,} rows")
        if isinstance(row, Skip):
            yield row
        else:
            cells = {name: row[1].get(column) for name, column in columns.items()}
            yield _labels(row[0], cells, {plain(name): name for name in dimensions}, labelled_by)


def _refuse_misspelt(unread: set[str], absent: Sequence[str]) -> None:
    for column in sorted(unread):
        if near := difflib.get_close_matches(column.lower(), absent, n=1, cutoff=0.85):
            raise InputError(
                f"There is no dimension {column!r}. Rename that column to {near[0]}, or remove it"
            )


def _labels(
    location: str, cells: dict[str, Any], dimensions: dict[str, str], labelled_by: str | None
) -> tuple[str, list[Label]] | Skip:
    given = {name: cells[name] for name in dimensions.values() if name in cells}
    if isinstance(cells.get("labels"), dict):
        given |= cells["labels"]
    if dimension := _text(cells, "dimension"):
        given[dimension] = _text(cells, "label", "verdict")
    who = _text(cells, "labelled_by", "labeled_by") or labelled_by
    # The queue's file guards an ID that a spreadsheet would take for a formula.
    trace_id = re.sub(r"^'(?=[=+@-])", "", _text(cells, "trace_id"))
    note, evaluator = _text(cells, "note"), _text(cells, "evaluator_fingerprint")
    labels = []
    for name, cell in given.items():
        try:
            if word := verdict(cell):
                known = dimensions.get(plain(name), name)
                labels.append(Label(trace_id, known, word, who or "", note, evaluator_fingerprint=evaluator))
        except ValueError as error:
            return Skip(location, "invalid_label", f"{name[:80]} {error}")
    if labels and not who:
        return Skip(location, "invalid_label", "nothing says who labelled it; give --by NAME")
    return (location, labels) if labels else Skip(location, "not_labelled")


def _text(cells: dict[str, Any], *names: str) -> str:
    texts = (str(cells[name]).strip() for name in names if cells.get(name) is not None)
    return next(filter(None, texts), "")
