"""A dataset's file: what `verdict dataset export` wrote, or a table of prompts."""

import re
from collections.abc import Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from verdict.adapters.importers.files import FileReader
from verdict.adapters.importers.input_file import InputFile
from verdict.adapters.importers.messages import read_message
from verdict.adapters.importers.table.columns import field_named, lay_out, listed_columns, plain
from verdict.adapters.importers.table.reader import read_table
from verdict.adapters.importers.table.rows import DelimitedTable, RecordTable, TableRow
from verdict.adapters.importers.table.scores import names_a_summary
from verdict.adapters.importers.verdict_export import is_exported, read_export
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.ingest.records import Entry, Skip
from verdict.domain.ingest.spans.model import TelemetryItem
from verdict.domain.replay.model import MAX_CALLS
from verdict.domain.traces.filters import TAG_PREFIX
from verdict.domain.traces.messages import is_system_message, message_role
from verdict.domain.traces.model import Trace
from verdict.domain.values import iso, utc_now

_SYSTEM_COLUMNS = ("system", "systemprompt", "systemmessage", "instructions")
_SYSTEM_TAG = "verdict.system"
# A replay measures these anew, so a cell that is hard to read there must not stop it.
_UNREAD = ("started_at", "ended_at", "time_of_day", "latency_ms", "latency_s", "cost_usd")
_TOOL_COLUMNS = ("tools", "functions")
_UNIT = re.compile(
    r"[(\[]?(-|%|[$€£]|usd|eur|m?s|sec(ond)?s?|tokens?|char(acter)?s|text)[)\]]?", re.IGNORECASE
)


class DatasetReader(FileReader):
    """Reads calls that need no time and no answer. Columns that are no field become tags, for scorers to read."""

    def __init__(self, table: TableOptions) -> None:
        super().__init__("auto", table)

    def _items(self, file: InputFile) -> Iterator[TelemetryItem]:
        if file.layout == "json" and _is_plain_export(file):
            with file.text() as text:
                yield from read_export(text)
            return
        table = file.table(self._table)
        given = {field_named(field): column for field, column in self._table.columns.items()}
        options = replace(self._table, columns=dict.fromkeys(_UNREAD, "") | given, started_at=iso(utc_now()))
        layout = lay_out(table.header, options)
        asking = [
            layout.fields[each] for each in ("prompt_redacted", "raw_messages") if each in layout.fields
        ]
        if not asking:
            raise InputError(
                "no column holds the prompt or the messages. Name it with --map prompt=COLUMN. "
                f"The columns are: {listed_columns(table.header)}"
            )
        if isinstance(table, DelimitedTable):
            sheet, table = table, RecordTable(partial(_question_rows, table, asking))
            table.header, table.delimiter = sheet.header, sheet.delimiter
        rest = {_field(column): column for column in layout.unused}
        items = read_table(table, replace(options, columns=rest | options.columns))
        yield from map(partial(_as_request, "response_redacted" in layout.fields), items)


def dataset_calls(items: Iterable[TelemetryItem], name: str) -> list[Trace]:
    """One bad row refuses the file, since a smaller set would be another test."""
    calls: list[Trace] = []
    for item in items:
        if isinstance(item, Skip):
            raise InputError(f"{name}, {item.location}: {item.detail or item.reason}")
        if isinstance(item, Entry):
            calls += (each for each in item.records if isinstance(each, Trace))
        if len(calls) > MAX_CALLS:
            raise InputError(f"{name} has more than {MAX_CALLS:,} calls. Split it")
    if not calls:
        raise InputError(f"{name} holds no call")
    return calls


def _is_plain_export(file: InputFile) -> bool:
    """Whether it is an export as written. One with an added key, such as an expected answer, is read as a table."""
    rows = (
        each[1] if isinstance(each, tuple) and isinstance(each[1], dict) else {}
        for each in file.json_values()
    )
    return is_exported(next(rows, {})) and all(is_exported(row) for row in rows if "started_at" in row)


def _question_rows(sheet: DelimitedTable, asking: list[str]) -> Iterator[TableRow | Skip]:
    """Leaves out totals, and units below the header. A prompt may be such a word too."""
    for number, row in enumerate(sheet.rows()):
        if not isinstance(row, Skip):
            filled = {column: cell.strip() for column, cell in row[1].items() if cell.strip()}
            if not number and filled.keys() - asking and all(map(_UNIT.fullmatch, filled.values())):
                continue
            rest = {column: cell for column, cell in filled.items() if not names_a_summary(cell)}
            has_words = not all(
                _UNIT.fullmatch(word) for cell in rest.values() for word in re.findall(r"[^\W\d_]+", cell)
            )
            if len(rest) < len(filled) and not has_words and rest.keys().isdisjoint(asking):
                continue
        yield row


def _field(column: str) -> str:
    if plain(column) in _TOOL_COLUMNS:
        return "tool_definitions"
    return TAG_PREFIX + (_SYSTEM_TAG if plain(column) in _SYSTEM_COLUMNS else column)


def _as_request(has_responses: bool, item: TelemetryItem) -> TelemetryItem:
    if not (isinstance(item, Entry) and isinstance(call := item.records[0], Trace)):
        return item
    tags = dict(call.tags)
    asked = (
        [{"role": "user", "content": call.prompt_redacted}] if (call.prompt_redacted or "").strip() else []
    )
    messages = list(call.raw_messages or asked)
    if (system := tags.pop(_SYSTEM_TAG, None)) and messages and not is_system_message(messages[0]):
        messages.insert(0, {"role": "system", "content": system})
    # Files for fine-tuning end each conversation with its answer.
    if len(messages) > 1 and message_role(messages[-1]) == "assistant" and not has_responses:
        answer = read_message(messages.pop(), "assistant")
        call = replace(call, response_redacted=answer.text, tool_calls=tuple(answer.tool_calls))
    return replace(
        item, records=(replace(call, raw_messages=messages or None, prompt_redacted=None, tags=tags),)
    )
