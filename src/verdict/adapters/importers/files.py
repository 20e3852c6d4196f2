"""Importing a file, a folder or standard input, in whichever format it holds."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

from msgspec.structs import replace

from verdict.adapters.importers.formats import FORMATS, format_of, translated
from verdict.adapters.importers.input_file import InputFile, UnusableFileError
from verdict.adapters.importers.json_lines import ENCODING_REMEDY
from verdict.adapters.importers.table.columns import NotATableError
from verdict.adapters.importers.table.reader import read_table
from verdict.adapters.importers.table.rows import DelimitedTable, Table
from verdict.adapters.importers.verdict_export import is_exported, read_export
from verdict.adapters.spool.files import SCHEMA, list_spool_files
from verdict.domain.errors import InputError, MissingExtraError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.ingest.records import Note, Skip
from verdict.domain.ingest.spans.model import Bookmark, TelemetryItem

MAX_PIPE_BYTES = 2 * 2**30
# A format is told from this many records at the start of a file.
_SAMPLED_RECORDS = 20
_LONGEST_NAME = 200
_IS_SPOOL = "the SDK wrote it as a spool. Import it with: verdict import agent-file PATH"
# Langfuse's blob export puts this beside its observations.
_FOLDERS_WITHOUT_CALLS = ("manifests",)
_LIST_OR_INDENTED = re.compile(r"\s*(\[|\{\s*\n)")
_CLAUDE_CODE_SHAPES = ({"type", "uuid", "parentUuid", "sessionId"}, {"type", "summary", "leafUuid"})
_CODEX_TYPES = ("session_meta", "response_item", "event_msg", "turn_context")
# The first line of Codex's oldest files, which have no envelope.
_BARE_CODEX_HEAD = {"id", "timestamp", "instructions"}


class FileReader:
    """Reads files for import. `file_format` is one of `FORMATS`, or `verdict`, `table` or `auto`."""

    def __init__(self, file_format: str, table: TableOptions, scope: str = "") -> None:
        describes_table = replace(table, encoding=TableOptions().encoding) != TableOptions()
        self._format = "table" if file_format == "auto" and describes_table else file_format
        self._table = table
        self._scope = scope

    def read_path(self, path: Path) -> Iterator[TelemetryItem]:
        return self._folder(path) if path.is_dir() else self._path(path)

    def read_stream(self, stream: IO[bytes], name: str = "Standard input") -> Iterator[TelemetryItem]:
        """Reads a pipe into memory, since formats are read more than once and it is not yet redacted."""
        content = io.BytesIO()
        while block := stream.read(2**20):
            content.write(block)
            if content.tell() > MAX_PIPE_BYTES:
                raise InputError(f"{name} holds more than 2 GiB. Gzip it, or save it and import the file")
        yield from self.read_bytes(content.getvalue(), name)

    def read_bytes(self, content: bytes, name: str) -> Iterator[TelemetryItem]:
        """Reads an upload in memory, since it is not yet redacted."""
        return self._named(content, name)

    def table_in(self, source: Path | bytes) -> Table | None:
        """The plain table that an upload, a file or a folder's first file holds, even if no column is known."""
        if isinstance(source, Path) and source.is_dir():
            if not (files := _files_in(source)):
                return None
            source = files[0]
        file = InputFile(source, self._table.encoding)
        if self._format != "table" and (self._format != "auto" or self._detected(file)):
            return None
        try:
            return file.table(self._table)
        except NotATableError:
            return DelimitedTable(file.text, file.head, _width) if file.layout == "delimited" else None

    def _path(self, path: Path) -> Iterator[TelemetryItem]:
        if path.is_file():
            yield from self._named(path, str(path))
        else:
            with path.open("rb") as pipe:
                yield from self.read_stream(pipe, str(path))

    def _named(self, source: Path | bytes, name: str) -> Iterator[TelemetryItem]:
        try:
            yield from self._items(InputFile(source, self._table.encoding))
        except MissingExtraError:
            raise
        except InputError as error:
            raise InputError(f"{name} cannot be imported: {error}") from None

    def _folder(self, folder: Path) -> Iterator[TelemetryItem]:
        if list_spool_files(folder):
            raise InputError(f"{folder} cannot be imported: {_IS_SPOOL}")
        if not (files := _files_in(folder)):
            raise InputError(f"{folder} holds no files")
        for path in files:
            name = str(path.relative_to(folder))
            try:
                for item in self._items(InputFile(path, self._table.encoding)):
                    yield _within(name, item)
            except InputError as error:
                yield Skip(name, "unreadable_file", str(error))
            except OSError as error:
                yield Skip(name, "unreadable_file", error.strerror)

    def _items(self, file: InputFile) -> Iterator[TelemetryItem]:
        name = self._format if self._format in ("verdict", "table") else self._detected(file)
        if name == "verdict":
            with file.text() as text:
                yield from read_export(text, self._scope)
        elif name == "table":
            yield from read_table(file.table(self._table), self._table, self._scope)
        elif name is None:
            yield from self._table_or_nothing(file)
        else:
            yield from translated(file.records(), name, self._scope)

    def _detected(self, file: InputFile) -> str | None:
        """The tool's format that the file is in, or None if it may be a plain table."""
        is_auto, sampled = self._format == "auto", False
        try:
            is_lines = file.layout == "json" and not _LIST_OR_INDENTED.match(file.head)
            for item in islice(file.records(), _SAMPLED_RECORDS):
                sampled = True
                if not isinstance(item, Skip) and (name := self._format_of(item[1], is_lines)):
                    return name
        except (MissingExtraError, UnusableFileError):
            raise
        except InputError as error:
            if not isinstance(error, NotATableError):
                raise InputError(f"{error}. {self._tried()}") from None
            if is_auto:
                return None
            sampled = True
        if is_auto:
            # A saved page or an hour's export may well have no records.
            return "otlp" if not sampled and file.layout != "delimited" else None
        if sampled and self._format != "voice":
            raise InputError(
                f"no record at its start is one of {self._format}. Try --format auto. "
                f"If the file is not UTF-8, {ENCODING_REMEDY}"
            )
        return self._format

    def _format_of(self, record: dict[str, Any] | bytes, is_lines: bool) -> str | None:
        if is_lines and isinstance(record, dict):
            _refuse_transcript(record)
            if record.get("schema") == SCHEMA:
                raise UnusableFileError(_IS_SPOOL)
            if self._format == "auto" and is_exported(record):
                return "verdict"
        name = format_of(record)
        # A vendor's SDK or server may also write plain OTLP.
        is_wanted = self._format in ("auto", name) or (name == "otlp" and self._format != "voice")
        return name if is_wanted else None

    def _table_or_nothing(self, file: InputFile) -> Iterator[TelemetryItem]:
        try:
            yield from read_table(file.table(self._table), self._table, self._scope, guessed=True)
        except NotATableError as error:
            raise InputError(f"it is in no known format. {self._tried()} As a table: {error}") from None

    def _tried(self) -> str:
        names = (*sorted(FORMATS), "verdict", "table") if self._format == "auto" else (self._format,)
        return f"Tried: {', '.join(names)}."


def _refuse_transcript(record: dict[str, Any]) -> None:
    """Refuses a coding agent's transcript, whose timestamps would let it pass for a table.

    It must be read with the files beside it, since forks and subagents repeat one another's calls.
    """
    remedy = "it is a {} transcript. Import its folder with: verdict import local {} FOLDER"
    if any(shape <= record.keys() for shape in _CLAUDE_CODE_SHAPES):
        raise UnusableFileError(remedy.format("Claude Code", "--claude-root"))
    is_enveloped = record.get("type") in _CODEX_TYPES and isinstance(record.get("payload"), dict)
    if is_enveloped or record.keys() - {"git"} == _BARE_CODEX_HEAD:
        raise UnusableFileError(remedy.format("Codex", "--codex-root"))


def _files_in(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*")) if path.is_file() and _may_hold_calls(path, folder)]


def _width(cells: Sequence[str]) -> int:
    """Rates a row as a header when none of its names is known: by its short, filled cells beyond the first."""
    return max(sum(0 < len(cell.strip()) < _LONGEST_NAME for cell in cells) - 1, 0)


def _may_hold_calls(path: Path, folder: Path) -> bool:
    parts = path.relative_to(folder).parts
    is_hidden = any(part.startswith(".") for part in parts) or path.name == "_SUCCESS"
    return not is_hidden and not set(parts[:-1]) & set(_FOLDERS_WITHOUT_CALLS)


def _within(name: str, item: TelemetryItem) -> TelemetryItem:
    if isinstance(item, Note):
        return Note(f"{name}: {item.text}")
    return item if isinstance(item, Bookmark) else replace(item, location=f"{name} {item.location}".rstrip())
