"""A table's columns, their first values and what each is read as, for someone who is choosing among them."""

from collections.abc import Callable
from itertools import islice

from msgspec import Struct, json

from verdict.adapters.importers.table.columns import lay_out
from verdict.adapters.importers.table.rows import Table
from verdict.adapters.importers.table.scores import scores_alone
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.ingest.records import Skip

_ROWS = 50
_SAMPLES = 3


class Sketch(Struct, frozen=True):
    """A table in outline: each column's first values, the column of each field, and the columns that nothing reads."""

    samples: dict[str, list[str]]
    fields: dict[str, str]
    unused: list[str]


def sketch_of(table: Table, options: TableOptions, shown: Callable[[str], str]) -> Sketch:
    """Outlines a table from its first rows. Each value passes through `shown`, which redacts it."""
    try:
        layout = lay_out(table.header, options)
    except InputError:
        # The import's preview says what is wrong with the choices.
        layout = lay_out(table.header, TableOptions())
    rows = [row[1] for row in islice(table.rows(), _ROWS) if not isinstance(row, Skip)]
    samples = {}
    for column in filter(None, table.header):
        cells = (row[column] for row in rows if row.get(column) not in (None, ""))
        samples[column] = list(map(shown, islice(dict.fromkeys(map(_text, cells)), _SAMPLES)))
    alone = scores_alone(layout, options)
    of_scores = alone.own.values() if alone else ()
    return Sketch(samples, layout.fields, [column for column in layout.unused if column not in of_scores])


def _text(cell: object) -> str:
    return json.encode(cell, enc_hook=str).decode() if isinstance(cell, dict | list) else str(cell)
