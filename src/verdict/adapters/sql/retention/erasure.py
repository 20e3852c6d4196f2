"""Deleting what a person or a conversation left beside its calls: spans, turns, waiting text and judges' calls.

The caller holds the tenant's write lock.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from verdict.adapters.sql.database import Dialect, Row, Transaction
from verdict.adapters.sql.ingest.spans import forget_waiting, waiting_of
from verdict.adapters.sql.retention import deletions
from verdict.adapters.sql.scores.table import CALL_COLUMNS, SCORE_KEY, follow_spans, forget_comments
from verdict.adapters.sql.traces.filters import Sql, condition, lists_with, messages_with_words
from verdict.adapters.sql.traces.messages import inflated, load_links, load_messages, written_text
from verdict.adapters.sql.traces.rows import StoredTrace, content_of, select_traces
from verdict.domain.ingest.spans.model import PendingContent, SpanKind, run_id_of
from verdict.domain.scores.score import targets_of
from verdict.domain.traces.filters import Filter, Term
from verdict.domain.traces.messages import message_text
from verdict.domain.traces.model import INTERNAL_WORKLOADS, LINK_STATUS
from verdict.domain.traces.retention import Deleted, Direct, names_only_requests, quotes
from verdict.domain.traces.search import query_words

_OWNER_FIELDS = ("user_id_hash", "session_id", "request_id", "started_at")
_TURN_FIELDS = (*_OWNER_FIELDS, "agent_run_id", "service_name", "environment")
_TURNS = """(
    SELECT u.*, u.run_id AS agent_run_id, u.turn_id AS request_id, r.session_id, r.service_name, r.environment
    FROM agent_turns u JOIN agent_runs r ON r.tenant_id = u.tenant_id AND r.run_id = u.run_id
) t"""
# A batch job's span takes the context of its last item, and is no more that person's than the others'.
_SOMEONE_ELSES = "COALESCE(o.user_id_hash <> t.user_id_hash, o.session_id <> t.session_id)"
_UNSHARED_SPAN = f"""
    NOT EXISTS (
        SELECT 1 FROM traces o WHERE o.tenant_id = t.tenant_id AND o.parent_span_id = t.span_id AND {_SOMEONE_ELSES}
    ) AND NOT EXISTS (
        SELECT 1 FROM spans o WHERE o.tenant_id = t.tenant_id AND o.request_id = t.span_id AND {_SOMEONE_ELSES}
    )
"""
_SPAN_TEXTS = ("attributes", "documents", "error", "name", "parent_name", "input_redacted", "output_redacted")
_IMPORTED_SPAN_ID = re.compile(r"[0-9a-f]{16}")
_WORDS_LOOKED_UP = 12


class Search(Struct, frozen=True):
    """A query for the keys of rows to delete. With `keeps`, it also selects `texts` columns for that to test."""

    select: Sql
    keeps: Callable[[Row], bool] | None = None
    texts: int = 0

    async def keys(self, tx: Transaction, limit: int) -> list[Any]:
        """Up to `limit` keys, or all of them if they are found by their text. A key of several columns is a tuple."""
        if self.keeps is None:
            rows = await tx.fetch(f"{self.select.text} LIMIT ?", *self.select.params, limit)
        else:
            rows = [
                tuple(row)[: -self.texts]
                async for batch in tx.stream(self.select.text, *self.select.params)
                for row in batch
                if self.keeps(tuple(row)[-self.texts :])
            ]
        return [row[0] if len(row) == 1 else tuple(row) for row in rows]


def span_searches(dialect: Dialect, tenant_id: str, where: Filter) -> list[Search]:
    if not (direct := Direct.of(where, _OWNER_FIELDS)):
        return []
    own = condition(dialect, tenant_id, direct.fields)
    if not direct.words:
        unshared = "TRUE" if names_only_requests(where) else _UNSHARED_SPAN
        return [Search(Sql(f"SELECT t.span_id FROM spans t WHERE {own.text} AND {unshared}", own.params))]

    def keeps(row: Row) -> bool:
        row = [each and inflated(each) for each in row]
        attributes, documents = map(json.loads, row[:2])
        return direct.found_in(written_text([*row[2:], documents, {**attributes, LINK_STATUS: None}]))

    select = f"SELECT t.span_id, {', '.join(_SPAN_TEXTS)} FROM spans t WHERE {own.text}"
    return [Search(Sql(select, own.params), keeps, len(_SPAN_TEXTS))]


def turn_searches(dialect: Dialect, tenant_id: str, where: Filter) -> list[Search]:
    if not (direct := Direct.of(where, _TURN_FIELDS)):
        return []
    own = condition(dialect, tenant_id, direct.fields)
    if not direct.words:
        return [Search(Sql(f"SELECT t.run_id, t.turn_id FROM {_TURNS} WHERE {own.text}", own.params))]
    said = f"SELECT t.run_id, t.turn_id, t.user_request_redacted, t.final_response_redacted FROM {_TURNS}"
    done = (
        f"SELECT t.run_id, t.turn_id, e.attributes FROM {_TURNS} JOIN agent_events e "
        "ON e.tenant_id = t.tenant_id AND e.run_id = t.run_id AND e.turn_id = t.turn_id AND e.trace_id IS NULL"
    )
    return [
        Search(
            Sql(f"{said} WHERE {own.text}", own.params), lambda row: direct.found_in(written_text(row)), 2
        ),
        Search(
            Sql(f"{done} WHERE {own.text}", own.params),
            lambda row: direct.found_in(written_text(json.loads(row[0]))),
            1,
        ),
    ]


def waiting_searches(dialect: Dialect, tenant_id: str, where: Filter) -> list[Search]:
    if not (direct := Direct.of(where, _OWNER_FIELDS)):
        return []
    own = condition(dialect, tenant_id, direct.fields)
    if not direct.words:
        return [Search(waiting_of(own))]

    def keeps(row: Row) -> bool:
        pending = msgspec.json.decode(row[0], type=PendingContent)
        said = content_of(pending.content).messages if pending.content else []
        return direct.found_in(written_text([said, [event.attributes for event in pending.events]]))

    pending_rows = """(
        SELECT p.*, s.user_id_hash, s.session_id, s.request_id,
            COALESCE(s.started_at, p.received_at) AS started_at
        FROM source_parcels p LEFT JOIN source_spans s ON s.tenant_id = p.tenant_id AND s.span = p.span
    ) t"""
    labels = f"SELECT t.span, t.tags, t.name, t.step FROM source_spans t WHERE t.received_at IS NOT NULL AND {own.text}"
    return [
        Search(Sql(f"SELECT t.span, t.parcel FROM {pending_rows} WHERE {own.text}", own.params), keeps, 1),
        Search(
            Sql(labels, own.params),
            lambda row: direct.found_in(written_text([json.loads(row[0] or "{}"), *row[1:]])),
            3,
        ),
    ]


def score_searches(tenant_id: str, where: Filter) -> list[Search]:
    """The scores of the targets that the filter names, stored or not, or else those that say its words."""
    select = f"SELECT {', '.join(SCORE_KEY)}"
    targets = {column: target.value for target, column in CALL_COLUMNS.items()}
    match where:
        case Filter((Term(field, "=", ids),), ()) if field in targets:
            named = f"{select} FROM scores WHERE tenant_id = ? AND target = ? AND target_id IN ?"
            return [Search(Sql(named, (tenant_id, targets[field], list(filter(None, ids)))))]
    if not (direct := Direct.of(where, ())):
        return []
    said = f"{select}, comment, category FROM scores WHERE tenant_id = ? AND COALESCE(comment, category) IS NOT NULL"
    return [Search(Sql(said, (tenant_id,)), lambda row: direct.found_in(written_text(row)), 2)]


async def has_judged_text(tx: Transaction, tenant_id: str) -> bool:
    """Whether any of Verdict's own calls was captured with its prompt."""
    internal = "WHERE tenant_id = ? AND workload IN ?"
    key = tenant_id, list(INTERNAL_WORKLOADS)
    return bool(
        await tx.fetch(f"SELECT 1 FROM daily_totals {internal} LIMIT 1", *key)
        and await tx.fetch(f"SELECT 1 FROM traces {internal} AND question_id IS NOT NULL LIMIT 1", *key)
    )


async def erase_traces(
    tx: Transaction, tenant_id: str, rows: list[int], *, judged_text: bool, by_user: bool
) -> Deleted:
    """Deletes traces with the spans, turns and judge calls that belong to them.

    With `by_user`, it also deletes what has no user in a conversation that was only theirs.
    """
    stored = await select_traces(tx, "t.tenant_id = ? AND t.id IN ?", tenant_id, rows)
    traces = [each.facts.trace for each in stored]
    users = {trace.user_id_hash for trace in traces if trace.user_id_hash}
    sessions = {trace.session_id for trace in traces if trace.session_id}
    spans = await tx.fetch(
        "SELECT request_id FROM spans WHERE tenant_id = ? AND span_id IN ? "
        "UNION SELECT request_id FROM spans WHERE trace_id IN ? AND tenant_id = ?",
        *(tenant_id, [trace.parent_span_id for trace in traces if trace.parent_span_id]),
        *([trace.trace_id for trace in traces], tenant_id),
    )
    nodes = await tx.fetch(
        "SELECT request FROM source_spans WHERE tenant_id = ? AND trace_row IN ?", tenant_id, rows
    )
    texts = await _texts(tx, tenant_id, stored) if judged_text else {}
    # A session or a request that keeps other calls keeps its scores, but a comment may quote these.
    await forget_comments(tx, tenant_id, targets_of(traces))

    deleted = await deletions.delete_traces_and_evidence(tx, tenant_id, rows)
    requests = {*_known(spans), *(trace.request_id for trace in traces if trace.request_id)}
    deleted += await _finish_requests(tx, tenant_id, list(requests), users | sessions)
    deleted += await _finish_source_requests(tx, tenant_id, _known(nodes), users)
    if by_user:
        deleted += await _finish_sessions(tx, tenant_id, sessions, users)
    return deleted + await _delete_quoting_calls(tx, tenant_id, texts)


async def erase_spans(tx: Transaction, tenant_id: str, span_ids: list[str]) -> Deleted:
    gone = await tx.fetch(
        "DELETE FROM spans WHERE tenant_id = ? AND span_id IN ? RETURNING request_id, session_id, user_id_hash",
        *(tenant_id, span_ids),
    )
    owners = {*_known(gone, 1), *_known(gone, 2)}
    deleted = Deleted(spans=len(gone), scores=await follow_spans(tx, tenant_id, gone))
    # Once an imported agent's span has stopped waiting, only its ID still leads to its run.
    runs = [run_id_of(int(each, 16)) for each in span_ids if _IMPORTED_SPAN_ID.fullmatch(each)]
    deleted += await deletions.delete_unused_runs(tx, tenant_id, runs, _known(gone, 2))
    return deleted + await _finish_requests(tx, tenant_id, _known(gone), owners)


async def erase_waiting(tx: Transaction, tenant_id: str, spans: list[int]) -> Deleted:
    nodes = await tx.fetch(
        "SELECT request, user_id_hash FROM source_spans WHERE tenant_id = ? AND span IN ?", tenant_id, spans
    )
    deleted = await _finish_source_requests(tx, tenant_id, _known(nodes), _known(nodes, 1))
    return deleted + await forget_waiting(tx, tenant_id, spans)


async def _finish_requests(tx: Transaction, tenant_id: str, requests: list[str], owners: set[str]) -> Deleted:
    """A request's spans go with its last call. Of one that also served others, only those of `owners` go."""
    if not requests:
        return Deleted()
    within = "s.tenant_id = ? AND s.request_id IN ? AND t.tenant_id = s.tenant_id"
    calls = (
        f"SELECT s.request_id, t.user_id_hash, t.session_id FROM spans s CROSS JOIN traces t WHERE {within}"
    )
    served: dict[str, set[str | None]] = defaultdict(set)
    for request_id, *names in await tx.fetch(
        f"{calls} AND t.parent_span_id = s.span_id UNION {calls} AND t.trace_id = s.trace_id UNION "
        "SELECT request_id, user_id_hash, session_id FROM traces WHERE tenant_id = ? AND request_id IN ?",
        *(tenant_id, requests) * 3,
    ):
        served[request_id].update(names)
    spans = await tx.fetch(
        "SELECT request_id, span_id, COALESCE(user_id_hash, session_id) FROM spans "
        "WHERE tenant_id = ? AND request_id IN ?",
        *(tenant_id, requests),
    )
    shared = {*served, *(request_id for request_id, _, owner in spans if owner and owner not in owners)}
    going = [
        span_id
        for request_id, span_id, owner in spans
        if request_id not in shared
        or (span_id != request_id and owner in owners and owner not in served[request_id])
    ]
    return await deletions.delete_unused_spans(tx, tenant_id, going)


async def _finish_source_requests(
    tx: Transaction, tenant_id: str, requests: list[int], users: Collection[str]
) -> Deleted:
    """What other tools sent beside the calls, once no call and no other user is left in their trace."""
    if not requests:
        return Deleted()
    nodes = await tx.fetch(
        "SELECT request, span, kind, trace_row, user_id_hash FROM source_spans WHERE tenant_id = ? AND request IN ?",
        *(tenant_id, requests),
    )
    shared = {request for request, _, _, row, user in nodes if row or (user and user not in users)}
    kinds = {span: kind for request, span, kind, _, _ in nodes if request not in shared}
    logged = await tx.fetch(
        "SELECT span FROM source_parcels WHERE tenant_id = ? AND request IN ?",
        *(tenant_id, [each for each in requests if each not in shared]),
    )
    await forget_waiting(tx, tenant_id, [*kinds, *_known(logged)])
    runs = [run_id_of(span) for span, kind in kinds.items() if kind == SpanKind.AGENT.value]
    return await deletions.delete_unused_runs(tx, tenant_id, runs, users)


async def _finish_sessions(tx: Transaction, tenant_id: str, sessions: set[str], users: set[str]) -> Deleted:
    theirs = "tenant_id = ? AND session_id IN ?"
    key = tenant_id, list(sessions)
    others = f"{theirs} AND user_id_hash IS NOT NULL AND user_id_hash NOT IN ?"
    shared = await tx.fetch(
        f"SELECT session_id FROM traces WHERE {theirs} UNION SELECT session_id FROM spans WHERE {others} "
        f"UNION SELECT session_id FROM {_TURNS} WHERE {others} UNION SELECT session_id FROM source_spans "
        f"WHERE {others} AND received_at IS NOT NULL",
        *(*key, *(*key, list(users)) * 3),
    )
    if not (ended := list(sessions.difference(_known(shared)))):
        return Deleted()
    key = tenant_id, ended
    spans = await tx.fetch(f"SELECT span_id FROM spans t WHERE {theirs} AND {_UNSHARED_SPAN}", *key)
    runs = await tx.fetch(f"SELECT run_id FROM agent_runs WHERE {theirs}", *key)
    waiting = await tx.fetch(
        f"SELECT span FROM source_spans WHERE {theirs} AND received_at IS NOT NULL", *key
    )
    deleted = await erase_spans(tx, tenant_id, _known(spans))
    deleted += await deletions.delete_unused_runs(tx, tenant_id, _known(runs), users)
    return deleted + await erase_waiting(tx, tenant_id, _known(waiting))


async def _texts(tx: Transaction, tenant_id: str, traces: Sequence[StoredTrace]) -> dict[int, str]:
    """What was said in the application's calls among these, by message."""
    own = (each.pointers.content_id for each in traces if each.facts.trace.workload not in INTERNAL_WORKLOADS)
    links = await load_links(tx, tenant_id, filter(None, own))
    messages = await load_messages(tx, tenant_id, (message_id for _, message_id in links.values()))
    return {message_id: message_text(message) for message_id, message in messages.items()}


async def _delete_quoting_calls(tx: Transaction, tenant_id: str, texts: dict[int, str]) -> Deleted:
    """Deletes captured judge calls that quote deleted texts. A text that another trace still has is kept."""
    if not texts:
        return Deleted()
    kept = await tx.fetch(f"SELECT id FROM messages WHERE {tx.dialect.own_messages}", list(texts), tenant_id)
    quoting: set[int] = set()
    for text in {texts[each] for each in texts.keys() - set(_known(kept))}:
        # A judge is sent the two ends of a long text.
        words = sorted(set(query_words(text[:1000])[:-1] or query_words(text)), key=len)[-_WORDS_LOOKED_UP:]
        if not words:
            continue
        lists = lists_with(tenant_id, messages_with_words(tx.dialect, tenant_id, " ".join(words)))
        calls = await tx.fetch(
            "SELECT t.id, t.question_id FROM traces t WHERE t.tenant_id = ? AND t.workload IN ? "
            f"AND t.question_id IS NOT NULL AND t.content_id IN ({lists.text})",
            *(tenant_id, list(INTERNAL_WORKLOADS), *lists.params),
        )
        if calls:
            prompts = await load_messages(tx, tenant_id, _known(calls, 1))
            quoting.update(row for row, asked in calls if quotes(message_text(prompts[asked]), text))
    return Deleted(judge_calls=(await deletions.delete_traces(tx, tenant_id, list(quoting))).traces)


def _known(rows: Sequence[Row], column: int = 0) -> list[Any]:
    return list({row[column] for row in rows} - {None})
