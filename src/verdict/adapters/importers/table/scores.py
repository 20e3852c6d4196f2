"""Scores in a table: beside its calls, or alone with the IDs of their targets."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import tzinfo
from functools import cached_property, lru_cache
from typing import Any

from msgspec import Struct

from verdict.adapters.importers.table.cells import (
    DateOrderSurvey,
    DecimalSurvey,
    Spelling,
    about_cell,
    bare,
    parse_number,
    verdict,
)
from verdict.adapters.importers.table.columns import Layout, listed_columns, plain
from verdict.adapters.importers.table.identity import with_time_of_day
from verdict.adapters.importers.table.rows import Table, TableRow
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.ingest.records import Entry, ImportItem, Note, Skip
from verdict.domain.scores.score import (
    IMPORTED_SOURCE,
    MAX_NAMES,
    Kind,
    Score,
    ScoreValue,
    Target,
    score_from,
)
from verdict.domain.values import Verdict

# What a table of scores may have too. Any other field makes its rows calls.
_BESIDE_SCORES = {*Target, "started_at", "time_of_day", "tenant_id", "user_id", "user_id_hash"}
_OWN_COLUMNS = {
    Target.RUN.value: "run_id agent_run_id",
    "comment": "comment comments note notes reason explanation",
    "source": "source",
    "name": "name score_name",
    "value": "value score score_value",
}
_SPELLINGS_KEPT = 1000
_NO_VALUE = "no_value"
# What spreadsheets write beside a column's sum, mean or count.
_SUMMARY = re.compile(
    r"(?:(?:grand|sub|overall)[ -]?)?(?:totals?|sum|average|avg|mean|median|count|overall"
    r"|total général|total general|totale|totaal|gesamt(?:ergebnis)?|summe|ergebnis|mittelwert|moyenne|promedio)"
    r"(?: result)? ?:?",
    re.IGNORECASE,
)


class ScoreColumn:
    """Learns from all of a score's cells which kind they are. A few strays do not change that."""

    def __init__(self) -> None:
        self._sorts: Counter[str] = Counter()
        self._spellings: dict[str, Counter[str]] = defaultdict(Counter)

    def see(self, text: str) -> None:
        self._sorts[sort := _sort_of(text)] += 1
        if sort in ("text", "word") and len(self._spellings) < _SPELLINGS_KEPT:
            self._spellings[_folded(text)][text] += 1

    @cached_property
    def kind(self) -> Kind:
        words, digits, numbers, texts = map(self._sorts.__getitem__, ("word", "digit", "number", "text"))
        others = words + digits + numbers
        if texts > min(others, max(1, others / 10)):
            return Kind.CATEGORY
        return Kind.NUMBER if numbers > words else Kind.FLAG

    def value(self, cell: Any, spelling: Spelling) -> ScoreValue | None:
        """A cell's score, or None if it is blank. Raises ValueError, with the end of a sentence about the cell."""
        text = _text(cell)
        if _sort_of(text) == "infinite" and self.kind is not Kind.CATEGORY:
            raise ValueError("is not a finite number")
        if self.kind is Kind.FLAG:
            return _flag(text)
        if self.kind is Kind.NUMBER:
            if _sort_of(text) == "blank":
                return None
            return parse_number(text, spelling.decimal if isinstance(cell, str) else "point")
        if _sort_of(text) == "blank" and text.casefold() != "none":
            return None
        # `Good` and `good.` are one category, under the commoner spelling.
        return next((each for each, _ in self._spellings.get(_folded(text), Counter()).most_common(1)), text)


def _folded(text: str) -> str:
    return text.casefold().rstrip(".")


def _text(cell: Any) -> str:
    return "" if cell is None else bare("", str(cell))


@lru_cache(maxsize=1024)
def _flag(text: str) -> bool | None:
    return {Verdict.PASS: True, Verdict.FAIL: False, None: None}.get(verdict(text))


@lru_cache(maxsize=1024)
def _sort_of(text: str) -> str:
    if text.casefold().lstrip("+-") in ("inf", "infinity", "∞"):
        return "infinite"
    with suppress(ValueError):
        if verdict(text) is None:
            return "blank"
        return "digit" if text[0].isdigit() else "word"
    for mark in ("point", "comma"):
        with suppress(ValueError):
            parse_number(text, mark)
            return "number"
    return "text"


class ScoreLayout(Struct, frozen=True):
    """The column of each score, or none if each row names its score. `own` has those of its other fields."""

    scores: dict[str, str]
    own: dict[str, str] = {}

    def cells(self, row: dict[str, Any]) -> Iterator[tuple[str, str]]:
        """Each score's name, and its column."""
        yield from self.scores.items()
        if not self.scores and self.own:
            yield _text(row.get(self.own["name"])), self.own["value"]


def scores_alone(layout: Layout, options: TableOptions) -> ScoreLayout | None:
    """The layout of a table that holds nothing but scores, or None if its rows are calls."""
    if layout.fields.keys() - _BESIDE_SCORES or options.columns.get("started_at") or options.started_at:
        return None
    free = {plain(column): column for column in layout.unused}
    own = {field: column for field, column in layout.fields.items() if "user" not in field}
    for field, names in _OWN_COLUMNS.items():
        if not (layout.scores and field in ("name", "value")):
            found = [free[name] for name in map(plain, names.split()) if name in free]
            own |= {field: found[0]} if found else {}
    has_scores = layout.scores or {"name", "value"} <= own.keys()
    return ScoreLayout(layout.scores, own) if has_scores and own.keys() & set(Target) else None


def is_summary(row: dict[str, Any], fields: dict[str, str]) -> bool:
    """Whether the row has a word such as Total in place of an ID or a time."""
    columns = (fields[field] for field in (*Target, "started_at") if field in fields)
    return any(names_a_summary(row.get(column)) for column in columns)


def names_a_summary(cell: Any) -> bool:
    return bool(_SUMMARY.fullmatch(_text(cell)))


def summary_skip(location: str) -> Skip:
    return Skip(location, "summary_row", "it sums up other rows")


def placed_rows(table: Table, fields: dict[str, str], needed: Iterable[str]) -> Iterator[TableRow]:
    """Leaves out summaries, and rows in which all `needed` fields are blank. A sum would make flags numbers."""
    columns = [fields[field] for field in needed if field in fields]
    for item in table.rows():
        if isinstance(item, Skip) or is_summary(item[1], fields):
            continue
        if not columns or any(_text(item[1].get(column)) for column in columns):
            yield item


def survey_scores(
    rows: Iterable[TableRow], layout: ScoreLayout, options: TableOptions, zone: tzinfo
) -> tuple[dict[str, ScoreColumn], Spelling]:
    """Reads the whole file first, so that an ambiguity stops the import before anything is stored."""
    columns: dict[str, ScoreColumn] = defaultdict(ScoreColumn)
    decimals, dates = DecimalSurvey(), DateOrderSurvey()
    for location, row in rows:
        if isinstance(time := row.get(layout.own.get("started_at", "")), str):
            dates.see(bare("", time), location)
        for name, column in layout.cells(row):
            if name not in columns and len(columns) >= 10 * MAX_NAMES:
                raise InputError(
                    f"it has over {len(columns):,} names of scores, and a tenant may have {MAX_NAMES}"
                )
            columns[name].see(text := _text(row.get(column)))
            if isinstance(row.get(column), str):
                decimals.see(text, False, f"{location}, {column}")
    decimal = options.decimal or decimals.settled(may_group_with_dots=False)
    return columns, Spelling(decimal, options.date_order or dates.settled(), zone)


def cell_score(
    location: str,
    name: str,
    column: str,
    cell: Any,
    kind: ScoreColumn,
    spelling: Spelling,
    fields: dict[str, Any],
) -> Score | Skip | None:
    """The score in a cell, with these other `fields`. None if the cell is blank."""
    if not name and _text(cell):
        return Skip(location, "invalid_value", "the score's name is blank")
    try:
        if (value := kind.value(cell, spelling)) is None:
            return None
        return score_from({"source": IMPORTED_SOURCE, **fields, "name": name, "value": value})
    except InputError as error:
        return Skip(location, "invalid_value", f"{column}: {error}")
    except ValueError as error:
        return Skip(location, "invalid_value", about_cell(column, cell, error))


def read_scores(
    table: Table, layout: ScoreLayout, options: TableOptions, zone: tzinfo
) -> Iterator[ImportItem]:
    """Reads a table of scores. A row scores the narrowest target that it names."""
    columns, spelling = survey_scores(placed_rows(table, layout.own, Target), layout, options, zone)
    yield Note("The rows were read as scores. Each counts once its call, request, run or session is stored.")
    used = {*layout.own.values(), *layout.scores.values()}
    if unused := [each for each in table.header if each not in used]:
        yield Note(f"Columns left out: {listed_columns(unused)}.")
    for item in table.rows():
        if isinstance(item, Skip):
            yield item
            continue
        location, row = item
        fields = _fields(location, with_time_of_day(row, layout.own), layout, spelling)
        if isinstance(fields, Skip):
            yield fields
            continue
        for name, column in layout.cells(row):
            score = cell_score(location, name, column, row.get(column), columns[name], spelling, fields)
            yield (
                Entry(location, (score,)) if isinstance(score, Score) else score or Skip(location, _NO_VALUE)
            )


def _fields(
    location: str, row: dict[str, Any], layout: ScoreLayout, spelling: Spelling
) -> dict[str, Any] | Skip:
    if is_summary(row, layout.own):
        return summary_skip(location)
    fields: dict[str, Any] = {}
    for field in (*Target, "started_at", "tenant_id", "source", "comment"):
        if (column := layout.own.get(field)) and not (field in list(Target) and fields):
            try:
                if (value := spelling.value(field, row.get(column))) is not None:
                    fields["created_at" if field == "started_at" else str(field)] = value
            except ValueError as error:
                return Skip(location, "invalid_value", about_cell(column, row.get(column), error))
    if fields.keys().isdisjoint(Target):
        return Skip(location, "missing_id", "it has no ID of a call, a request, a run or a session")
    return fields
