"""Finding the records that a filter matches. A preview counts what these searches find, and a deletion removes it."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from verdict.adapters.sql.database import Dialect, Row, Transaction
from verdict.adapters.sql.ingest.spans import waiting_of
from verdict.adapters.sql.replays import KEPT_FIELDS
from verdict.adapters.sql.scores.table import CALL_COLUMNS, SCORE_KEY
from verdict.adapters.sql.traces.filters import Sql, condition
from verdict.adapters.sql.traces.messages import inflated, written_text
from verdict.adapters.sql.traces.rows import TEXT_FIELDS, content_of
from verdict.domain.ingest.spans.model import PendingContent
from verdict.domain.traces.filters import TAG_PREFIX, Filter, Term
from verdict.domain.traces.model import LINK_STATUS
from verdict.domain.traces.retention import RecordFilter, names_only_requests, names_runs

_OWNER_FIELDS = ("user_id_hash", "session_id", "request_id", "started_at")
_TURN_FIELDS = (*_OWNER_FIELDS, "agent_run_id", "service_name", "environment")
# These give other records the columns of a trace, so that a filter's condition applies to them.
TURNS = """(
    SELECT u.*, u.run_id AS agent_run_id, u.turn_id AS request_id, r.session_id, r.service_name, r.environment
    FROM agent_turns u JOIN agent_runs r ON r.tenant_id = u.tenant_id AND r.run_id = u.run_id
) t"""
_EVENTS = f"""{TURNS} JOIN agent_events e
    ON e.tenant_id = t.tenant_id AND e.run_id = t.run_id AND e.turn_id = t.turn_id AND e.trace_id IS NULL"""
_RUNS = "(SELECT *, run_id AS agent_run_id FROM agent_runs) t"
_PARCELS = """(
    SELECT p.*, s.user_id_hash, s.session_id, s.request_id, COALESCE(s.started_at, p.received_at) AS started_at
    FROM source_parcels p LEFT JOIN source_spans s ON s.tenant_id = p.tenant_id AND s.span = p.span
) t"""
# A batch job's span takes the context of its last item, and is no more that person's than the others'.
_SOMEONE_ELSES = "COALESCE(o.user_id_hash <> t.user_id_hash, o.session_id <> t.session_id)"
UNSHARED_SPAN = f"""
    NOT EXISTS (
        SELECT 1 FROM traces o WHERE o.tenant_id = t.tenant_id AND o.parent_span_id = t.span_id AND {_SOMEONE_ELSES}
    ) AND NOT EXISTS (
        SELECT 1 FROM spans o WHERE o.tenant_id = t.tenant_id AND o.request_id = t.span_id AND {_SOMEONE_ELSES}
    )
"""
_SPAN_TEXTS = "attributes, documents, error, name, parent_name, input_redacted, output_redacted"


class TextSearch(Struct, frozen=True):
    """A search of text that no index covers. `select` gives `key_columns` of a key, then what `text_of` reads."""

    select: Sql
    key_columns: int
    words: RecordFilter
    text_of: Callable[[Row], Any] = tuple


# A plain query selects only keys.
Search = Sql | TextSearch


async def keys_of(tx: Transaction, search: Search, limit: int = sys.maxsize) -> list[Any]:
    """Up to `limit` keys, or all that a text search finds. A key of several columns is a tuple."""
    if isinstance(search, Sql):
        rows = await tx.fetch(f"{search.text} LIMIT ?", *search.params, limit)
    else:
        rows = [
            row[: search.key_columns]
            async for batch in tx.stream(search.select.text, *search.select.params)
            for row in batch
            if search.words.found_in(written_text(search.text_of(row[search.key_columns :])))
        ]
    return [row[0] if len(row) == 1 else tuple(row) for row in rows]


async def all_keys(tx: Transaction, searches: Iterable[Search]) -> set[Any]:
    return {key for search in searches for key in await keys_of(tx, search)}


class Matches(Struct, frozen=True):
    """The searches for each kind of record that a filter matches, with or without a call."""

    dialect: Dialect
    tenant_id: str
    where: Filter

    def traces(self, column: str = "id") -> Sql:
        return self._select(f"t.{column} FROM traces t", self.where)

    def runs(self) -> Iterator[Sql]:
        if names_runs(self.where):
            yield self._select(f"t.run_id FROM {_RUNS}", self.where)

    def turns(self) -> Iterator[Search]:
        direct, key = RecordFilter.of(self.where, _TURN_FIELDS), "t.run_id, t.turn_id"
        if direct and direct.words:
            said = f"{key}, t.user_request_redacted, t.final_response_redacted FROM {TURNS}"
            yield TextSearch(self._select(said, direct.fields), 2, direct)
            done = self._select(f"{key}, e.attributes FROM {_EVENTS}", direct.fields)
            yield TextSearch(done, 2, direct, lambda row: json.loads(row[0]))
        elif direct:
            yield self._select(f"{key} FROM {TURNS}", direct.fields)

    def spans(self) -> Iterator[Search]:
        direct = RecordFilter.of(self.where, _OWNER_FIELDS)
        if direct and direct.words:
            texts = self._select(f"t.span_id, {_SPAN_TEXTS} FROM spans t", direct.fields)
            yield TextSearch(texts, 1, direct, _span_text)
        elif direct:
            unshared = "TRUE" if names_only_requests(self.where) else UNSHARED_SPAN
            yield self._select("t.span_id FROM spans t", direct.fields, unshared)

    def waiting(self) -> Iterator[Search]:
        """Imported spans, and their text, that wait for the rest of their trace."""
        direct = RecordFilter.of(self.where, _OWNER_FIELDS)
        if direct and direct.words:
            parcels = self._select(f"t.span, t.parcel FROM {_PARCELS}", direct.fields)
            yield TextSearch(parcels, 1, direct, _parcel_text)
            labels = self._select(
                "t.span, t.tags, t.name, t.step FROM source_spans t",
                direct.fields,
                "t.received_at IS NOT NULL",
            )
            yield TextSearch(labels, 1, direct, lambda row: [json.loads(row[0] or "{}"), *row[1:]])
        elif direct:
            yield waiting_of(condition(self.dialect, self.tenant_id, direct.fields))

    def scores(self) -> Iterator[Search]:
        """The scores of the targets that the filter names, stored or not, or else those that say its words."""
        key, targets = ", ".join(SCORE_KEY), {column: target.value for target, column in CALL_COLUMNS.items()}
        match self.where:
            case Filter((Term(field, "=", ids),), ()) if field in targets:
                named = f"SELECT {key} FROM scores WHERE tenant_id = ? AND target = ? AND target_id IN ?"
                yield Sql(named, (self.tenant_id, targets[field], list(filter(None, ids))))
            case _ if direct := RecordFilter.of(self.where, ()):
                has_text = "COALESCE(comment, category) IS NOT NULL"
                said = self._select(f"{key}, comment, category FROM scores t", direct.fields, has_text)
                yield TextSearch(said, len(SCORE_KEY), direct)

    def kept_calls(self) -> Iterator[Search]:
        """The copies of the traces that match, and the copies that match by themselves, whose traces may be pruned."""
        where, key = self.where, "t.set_id, t.position"
        yield copies_of(self.tenant_id, condition(self.dialect, self.tenant_id, where))
        fields = {*KEPT_FIELDS, *(term.field for term in where.terms if term.field.startswith(TAG_PREFIX))}
        direct = RecordFilter.of(where, fields)
        if direct and direct.words:
            texts = self._select(f"{key}, t.recorded, t.answers FROM kept_calls t", direct.fields)
            yield TextSearch(texts, 2, direct, _kept_text)
        elif not where.searches and all(term.field in fields for term in where.terms):
            yield self._select(f"{key} FROM kept_calls t", where)

    def _select(self, columns_and_table: str, where: Filter, also: str = "TRUE") -> Sql:
        matching = condition(self.dialect, self.tenant_id, where)
        return Sql(f"SELECT {columns_and_table} WHERE {matching.text} AND {also}", matching.params)


def copies_of(tenant_id: str, traces: Sql) -> Sql:
    """Selects the kept copies of the traces `t` that meet a condition."""
    return Sql(
        "SELECT c.set_id, c.position FROM kept_calls c WHERE c.tenant_id = ? AND EXISTS (SELECT 1 FROM traces t "
        f"WHERE t.tenant_id = c.tenant_id AND t.trace_id = c.trace_id AND {traces.text})",
        (tenant_id, *traces.params),
    )


def _span_text(row: Row) -> Any:
    attributes, documents, *texts = (each and inflated(each) for each in row)
    return [texts, json.loads(documents), {**json.loads(attributes), LINK_STATUS: None}]


def _parcel_text(row: Row) -> Any:
    pending = msgspec.json.decode(row[0], type=PendingContent)
    said = content_of(pending.content).messages if pending.content else []
    return [said, [event.attributes for event in pending.events]]


def _kept_text(row: Row) -> Any:
    call, answers = map(json.loads, row)
    said = [[each.get(name) for name in ("text", "tool_calls", "error")] for each in answers if each]
    return [list(map(call.get, TEXT_FIELDS)), call["tags"], said]
