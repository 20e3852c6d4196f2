"""Deleting what a person or a conversation left beside its calls: spans, turns, waiting text and judges' calls.

The caller holds the tenant's write lock.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from verdict.adapters.sql.database import Row, Transaction
from verdict.adapters.sql.ingest.spans import forget_waiting
from verdict.adapters.sql.retention import deletions
from verdict.adapters.sql.retention.searches import TURNS, UNSHARED_SPAN
from verdict.adapters.sql.scores.table import follow_spans, forget_comments
from verdict.adapters.sql.traces.filters import lists_with, messages_with_words
from verdict.adapters.sql.traces.messages import load_links, load_messages
from verdict.adapters.sql.traces.rows import StoredTrace, traces_at
from verdict.domain.ingest.spans.model import SpanKind, run_id_of
from verdict.domain.scores.score import targets_of
from verdict.domain.traces.messages import message_text
from verdict.domain.traces.model import INTERNAL_WORKLOADS
from verdict.domain.traces.retention import Deleted, quotes
from verdict.domain.traces.search import query_words

_IMPORTED_SPAN_ID = re.compile(r"[0-9a-f]{16}")
_WORDS_LOOKED_UP = 12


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
    stored = await traces_at(tx, tenant_id, rows)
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

    deleted = await deletions.delete_traces_and_evidence(tx, tenant_id, stored)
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
        f"UNION SELECT session_id FROM {TURNS} WHERE {others} UNION SELECT session_id FROM source_spans "
        f"WHERE {others} AND received_at IS NOT NULL",
        *(*key, *(*key, list(users)) * 3),
    )
    if not (ended := list(sessions.difference(_known(shared)))):
        return Deleted()
    key = tenant_id, ended
    spans = await tx.fetch(f"SELECT span_id FROM spans t WHERE {theirs} AND {UNSHARED_SPAN}", *key)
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
