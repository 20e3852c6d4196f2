"""From a table's rows to traces and their scores."""

from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, timedelta, tzinfo
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from msgspec.structs import replace

from verdict.adapters.importers.table.cells import QUOTED_CHARACTERS, Spelling, about_cell, survey, verdict
from verdict.adapters.importers.table.columns import Layout, lay_out, plain, refuse_spans, require_time
from verdict.adapters.importers.table.identity import RowIdentities, with_time_of_day
from verdict.adapters.importers.table.payloads import completed
from verdict.adapters.importers.table.rows import Table
from verdict.adapters.importers.table.scores import (
    ScoreColumn,
    ScoreLayout,
    cell_score,
    is_summary,
    placed_rows,
    read_scores,
    scores_alone,
    summary_skip,
    survey_scores,
)
from verdict.adapters.values import BadRecordError
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.ingest.records import Entry, ImportItem, Note, Record, Skip
from verdict.domain.scores.model import imported_judgment
from verdict.domain.scores.score import Kind, Score
from verdict.domain.traces.checks import check_trace
from verdict.domain.traces.filters import TAG_PREFIX
from verdict.domain.traces.model import SOURCE_TAG, Operation, Trace


def read_table(
    table: Table, options: TableOptions, scope: str = "", *, guessed: bool = False
) -> Iterator[ImportItem]:
    """Reads a table's rows as calls. `guessed` means that nobody said that the file is a table."""
    zone = _zone(options.timezone)
    if guessed:
        refuse_spans(table.header)
    layout = lay_out(table.header, options)
    if alone := scores_alone(layout, options):
        yield from read_scores(table, alone, options, zone)
        return
    require_time(table.header, layout, options)
    spelling = survey(table.rows(), layout, table.delimiter, options, zone)
    calls = placed_rows(table, layout.fields, () if options.started_at else ("started_at",))
    scores = (
        survey_scores(calls, ScoreLayout(layout.scores), options, zone) if layout.scores else ({}, spelling)
    )
    yield from _notes(layout)
    with closing(RowIdentities(table.header, layout, spelling, options, scope)) as ids:
        translator = _Translator(layout, spelling, ids, options.started_at, *scores)
        for row in table.rows():
            if isinstance(row, Skip):
                yield row
                continue
            try:
                yield from translator.items(*row)
            except BadRecordError as bad:
                yield Skip(row[0], bad.reason, str(bad))


class _Translator:
    def __init__(
        self,
        layout: Layout,
        spelling: Spelling,
        ids: RowIdentities,
        started_at: str | None,
        scores: dict[str, ScoreColumn],
        score_spelling: Spelling,
    ) -> None:
        self._scores, self._score_spelling = scores, score_spelling
        self._layout, self._spelling, self._ids = layout, spelling, ids
        self._excludes_cache = layout.excludes_cache
        try:
            self._undated = {"started_at": spelling.time(started_at)} if started_at else {}
        except ValueError as error:
            raise InputError(f"--started-at {error}") from None

    def items(self, location: str, cells: dict[str, Any]) -> Iterator[Entry | Skip]:
        fields = self._layout.fields
        written, cells = cells, with_time_of_day(cells, fields)
        values = {
            field: _read(partial(self._spelling.value, field), cells, column)
            for field, column in fields.items()
        }
        known = {**self._undated, **{field: value for field, value in values.items() if value is not None}}
        if "started_at" not in known:
            raise BadRecordError("missing_time", f"{fields['started_at']} is empty")
        if self._scores and is_summary(written, fields):
            yield summary_skip(location)
            return
        if "trace_id" in known and self._ids.is_repeated(known.get("tenant_id"), known["trace_id"]):
            detail = "an earlier row has its trace ID; if they are separate calls, add --map trace_id="
            raise BadRecordError("repeated_trace_id", detail)
        try:
            known["trace_id"], row = self._ids.identify(
                written, known.get("trace_id"), bool(values.get("started_at"))
            )
        except ValueError as error:
            raise BadRecordError("invalid_value", f"its time {error}") from None
        shows_errors = not fields.keys().isdisjoint(("error", "http_status"))
        trace = _trace(completed(known, shows_errors=shows_errors, excludes_cache=self._excludes_cache))
        records: list[Record] = [trace]
        verdicts = {}
        own = {"trace_id": trace.trace_id, "created_at": trace.started_at, "tenant_id": trace.tenant_id}
        for name, column in self._layout.scores.items():
            cell, kind = cells.get(column), self._scores[name]
            score = cell_score(location, name, column, cell, kind, self._score_spelling, own)
            if isinstance(score, Skip):
                yield score
            elif kind.kind is Kind.FLAG and (word := verdict(cell)):
                verdicts[name] = word
            elif isinstance(score, Score):
                records.append(score)
        # Flags are also the verdicts of the evaluator `imported`, which the store copies to scores.
        if verdicts:
            judgment = imported_judgment(trace.trace_id, verdicts, trace.started_at)
            records.append(replace(judgment, tenant_id=trace.tenant_id))
        yield Entry(location, tuple(records), row=row)


def _read(parse: Callable[[Any], Any], cells: dict[str, Any], column: str) -> Any:
    try:
        return parse(cells.get(column))
    except ValueError as error:
        raise BadRecordError("invalid_value", about_cell(column, cells[column], error)) from None


def _trace(values: dict[str, Any]) -> Trace:
    tags = {
        field.removeprefix(TAG_PREFIX): each for field, each in values.items() if field.startswith(TAG_PREFIX)
    }
    try:
        tags |= {name: str(each) for name, each in values.pop("tags", {}).items() if each is not None}
        if "latency_s" in values:
            values.setdefault("latency_ms", values["latency_s"] * 1000)
        if "ended_at" in values:
            values.setdefault(
                "latency_ms", (values["ended_at"] - values["started_at"]).total_seconds() * 1000
            )
        elif "latency_ms" in values:
            values["ended_at"] = values["started_at"] + timedelta(milliseconds=values["latency_ms"])
        trace = msgspec.convert({**values, "tags": {SOURCE_TAG: "table", **tags}}, Trace)
    except AttributeError:
        raise BadRecordError(
            "invalid_value", "tags is not a JSON object; leave it out with --map tags="
        ) from None
    except (ValueError, OverflowError) as error:
        raise BadRecordError("invalid_value", str(error)) from None
    # A cell cannot be null, and a call that failed, embedded or only asked for a tool has no response.
    if trace.response_redacted == "" and (
        trace.error or trace.operation == Operation.EMBEDDINGS or check_trace(trace).tool_call
    ):
        return replace(trace, response_redacted=None)
    return trace


def _notes(layout: Layout) -> Iterator[Note]:
    if layout.unused:
        names = ", ".join(column[:QUOTED_CHARACTERS] for column in layout.unused[:30])
        yield Note(f"Columns left out: {names}. Keep one with --map FIELD=COLUMN or --map tags.NAME=COLUMN.")
    has_latency = "latency_ms" in layout.fields or "latency_s" in layout.fields
    for column in layout.unused:
        if plain(column) in ("latency", "duration") and not has_latency:
            yield Note(f"{column} has no unit. Add --map latency_ms={column} or --map latency_s={column}.")


def _zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise InputError(f"--timezone needs a name such as Europe/Paris, not {name!r}") from None
