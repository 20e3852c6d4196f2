"""Reads a SQLite store of Verdict 0.1.0a19, and never writes to it."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from verdict.adapters.values import words
from verdict.domain.drift.legacy import DriftRun, DriftSignal
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Entry, ImportItem, Note, Record, Skip
from verdict.domain.runs.model import AgentEvent, AgentRun, AgentRunBundle, AgentTurn, SourceSession
from verdict.domain.scores.model import Judgment
from verdict.domain.traces.model import SpanRecord, Trace

T = TypeVar("T")

_COPIED = words("""
    traces judgments spans import_sources agent_runs agent_turns agent_events drift_runs drift_signals
""")
_BOOKKEEPING = "verdict_schema_migrations"
# Judgments and spans had no tenant of their own.
_JUDGMENTS = "SELECT j.*, t.tenant_id FROM judgments j LEFT JOIN traces t USING (trace_id) ORDER BY j.rowid"
_SPANS = """
    SELECT s.*, coalesce(t.tenant_id, c.tenant_id) AS tenant_id,
        t.trace_id IS NULL AND c.parent_span_id IS NULL AS unowned
    FROM spans s LEFT JOIN traces t USING (trace_id)
    LEFT JOIN (SELECT parent_span_id, min(tenant_id) AS tenant_id FROM traces GROUP BY parent_span_id) c
        ON c.parent_span_id = s.span_id
    ORDER BY s.rowid
"""


class LegacyStore:
    """One snapshot of an old store. Raises InputError if the file is not such a store."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        # Merely reading a file in WAL mode makes two more beside it. With no log to read, that is avoidable.
        mode = "mode=ro" if Path(f"{self._path}-wal").exists() else "immutable=1"
        try:
            self._db = sqlite3.connect(f"{self._path.as_uri()}?{mode}", uri=True, check_same_thread=False)
        except sqlite3.Error as error:
            raise InputError(f"{path} cannot be opened: {error}") from None
        self._db.row_factory = sqlite3.Row
        try:
            list(self._rows("BEGIN"))
            self._counts = self._count_rows()
        except InputError:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def found(self) -> dict[str, int]:
        return {table: self._counts.get(table, 0) for table in _COPIED}

    def left_behind(self) -> dict[str, int]:
        kept = (*_COPIED, _BOOKKEEPING)
        return {table: rows for table, rows in self._counts.items() if rows and table not in kept}

    def items(self) -> Iterator[ImportItem]:
        traces = "SELECT * FROM traces ORDER BY started_at, trace_id"
        yield from self._entries("traces", traces, partial(_decode, Trace))
        yield from self._entries("judgments", _JUDGMENTS, partial(_decode, Judgment))
        yield from self._entries("spans", _SPANS, partial(_decode, SpanRecord))
        yield from self._entries("agent_runs", "SELECT * FROM agent_runs ORDER BY started_at", self._bundle)
        if self._counts.get("spans") and (unowned := sum(row["unowned"] for row in self._rows(_SPANS))):
            yield Note(
                f"Spans that no trace links to a tenant go to the default one. There were {unowned:,}."
            )

    def drift(self) -> Iterator[DriftRun | DriftSignal | Skip]:
        yield from self._decoded("drift_runs", "SELECT * FROM drift_runs", partial(_decode, DriftRun))
        yield from self._decoded(
            "drift_signals", "SELECT * FROM drift_signals", partial(_decode, DriftSignal)
        )

    def _count_rows(self) -> dict[str, int]:
        listed = (
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%' ORDER BY name"
        )
        tables = [name for (name,) in self._rows(listed)]
        if "prompt_redacted" not in {row["name"] for row in self._rows("PRAGMA table_info(traces)")}:
            ours = (
                " It is a store of this release, and opens as it is."
                if "verdict_migrations" in tables
                else ""
            )
            raise InputError(f"{self._path} is not a store of Verdict 0.1.0a19.{ours}")
        quoted = {name: name.replace('"', '""') for name in tables}
        return {name: next(self._rows(f'SELECT count(*) FROM "{quoted[name]}"'))[0] for name in tables}

    def _entries(
        self, table: str, query: str, decode: Callable[[sqlite3.Row], Record]
    ) -> Iterator[ImportItem]:
        return self._decoded(table, query, lambda row: Entry(_location(table, row), (decode(row),)))

    def _decoded(self, table: str, query: str, decode: Callable[[sqlite3.Row], T]) -> Iterator[T | Skip]:
        for row in self._rows(query) if self._counts.get(table) else ():
            try:
                yield decode(row)
            except (ValueError, RecursionError) as error:
                yield Skip(_location(table, row), "invalid_record", str(error))

    def _bundle(self, row: sqlite3.Row) -> AgentRunBundle:
        run = _decode(AgentRun, row)
        sources = self._rows(
            "SELECT * FROM import_sources WHERE tenant_id = ? AND source_session_id = ?",
            *(run.tenant_id, run.source_session_id),
        )
        session = next(
            (_decode(SourceSession, each) for each in sources), SourceSession(run.source_session_id)
        )
        turns, events = (
            self._rows(f"SELECT * FROM {table} WHERE tenant_id = ? AND run_id = ?", run.tenant_id, run.run_id)
            for table in ("agent_turns", "agent_events")
        )
        return AgentRunBundle(
            session,
            run,
            tuple(_with_cached_input(_decode(AgentTurn, each)) for each in turns),
            tuple(_decode(AgentEvent, each) for each in events),
        )

    def _rows(self, query: str, *params: Any) -> Iterator[sqlite3.Row]:
        try:
            yield from iter(self._db.execute(query, params).fetchone, None)
        except sqlite3.Error as error:
            raise InputError(f"{self._path} cannot be read as a store of Verdict 0.1.0a19: {error}") from None


def _decode(kind: type[T], row: sqlite3.Row) -> T:
    """Decodes a row, whose columns have the names of our fields, with `_json` added where they hold JSON."""
    columns = {name: value for name, value in dict(row).items() if value is not None}
    fields = {
        name.removesuffix("_json"): json.loads(value or "null") if name.endswith("_json") else value
        for name, value in columns.items()
    }
    if isinstance(tags := fields.get("tags"), dict):
        fields["tags"] = {
            name: each if isinstance(each, str) else json.dumps(each) for name, each in tags.items()
        }
    return msgspec.convert(
        {name: value for name, value in fields.items() if value is not None}, kind, strict=False
    )


def _with_cached_input(turn: AgentTurn) -> AgentTurn:
    """Where a turn's total shows that its input left out the cached tokens, they are put in."""
    cached = (turn.cached_input_tokens or 0) + (turn.cache_write_input_tokens or 0)
    if turn.input_tokens is None:
        return turn
    total = turn.input_tokens + cached + (turn.output_tokens or 0)
    apart = cached > turn.input_tokens or turn.total_tokens == total
    return replace(turn, input_tokens=turn.input_tokens + cached) if apart else turn


def _location(table: str, row: sqlite3.Row) -> str:
    return f"{table} {row['run_id' if table == 'agent_runs' else 0]}"
