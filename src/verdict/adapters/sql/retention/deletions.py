"""Deleting a batch of traces, spans or agent evidence with all that hangs on it.

The caller holds the tenant's write lock, so no trace can arrive while a span's fate is decided.
"""

from collections.abc import Collection, Iterable, Sequence

from verdict.adapters.sql.database import Transaction, fetch_column
from verdict.adapters.sql.runs.repository import count_by_run, renew_snapshots
from verdict.adapters.sql.scores.deletions import forget_runs
from verdict.adapters.sql.scores.table import copy_run_scores, follow_spans, follow_targets
from verdict.adapters.sql.traces.filters import Sql
from verdict.adapters.sql.traces.rows import SPAN, StoredTrace, traces_at
from verdict.adapters.sql.traces.writes import remove_traces, save_spans
from verdict.domain.scores.score import Target
from verdict.domain.traces.model import AGENT_RUN_TAG
from verdict.domain.traces.retention import Deleted

_UNUSED_SPAN = """
    NOT EXISTS (SELECT 1 FROM traces t WHERE t.tenant_id = s.tenant_id AND t.parent_span_id = s.span_id)
    AND NOT EXISTS (SELECT 1 FROM traces t WHERE t.trace_id = s.trace_id AND t.tenant_id = s.tenant_id)
"""
_RUN_WITHOUT_CALLS = """
    NOT EXISTS (SELECT 1 FROM traces t WHERE t.tenant_id = r.tenant_id AND t.agent_run_id = r.run_id)
    AND NOT EXISTS (
        SELECT 1 FROM agent_events e CROSS JOIN traces t
        WHERE e.tenant_id = r.tenant_id AND e.run_id = r.run_id
        AND t.trace_id = e.trace_id AND t.tenant_id = e.tenant_id
    )
"""
# Takes the users whose data is being deleted.
_UNUSED_RUN = f"""{_RUN_WITHOUT_CALLS} AND NOT EXISTS (
    SELECT 1 FROM agent_turns u WHERE u.tenant_id = r.tenant_id AND u.run_id = r.run_id
    AND u.user_id_hash IS NOT NULL AND u.user_id_hash NOT IN ?
)"""
_EXPIRED_TURN = """
    COALESCE(u.ended_at, u.started_at) < ? AND NOT EXISTS (
        SELECT 1 FROM agent_events e
        WHERE e.tenant_id = u.tenant_id AND e.run_id = u.run_id AND e.turn_id = u.turn_id AND e.occurred_at >= ?
    )
"""
_TURNS_OF_RUN = "SELECT 1 FROM agent_turns u WHERE u.tenant_id = r.tenant_id AND u.run_id = r.run_id"
_EXPIRED_RUN = f"COALESCE(r.ended_at, r.started_at) < ? AND NOT EXISTS ({_TURNS_OF_RUN})"


def expired_spans(tenant_id: str, cutoff: int) -> Sql:
    return Sql(
        f"SELECT s.span_id FROM spans s WHERE s.tenant_id = ? AND s.started_at < ? AND {_UNUSED_SPAN}",
        (tenant_id, cutoff),
    )


def expiring_runs(tenant_id: str, cutoff: int) -> Sql:
    """Selects the runs that have expired, or have a turn that has."""
    return Sql(
        "SELECT r.run_id FROM agent_runs r WHERE r.tenant_id = ? AND r.started_at < ? "
        f"AND (EXISTS ({_TURNS_OF_RUN} AND {_EXPIRED_TURN}) OR {_EXPIRED_RUN})",
        (tenant_id, *[cutoff] * 4),
    )


async def delete_traces(
    tx: Transaction, tenant_id: str, rows: list[int], keep_spans: bool = False
) -> Deleted:
    return await _delete_traces(tx, tenant_id, await traces_at(tx, tenant_id, rows), keep_spans)


async def delete_traces_and_evidence(tx: Transaction, tenant_id: str, traces: list[StoredTrace]) -> Deleted:
    """Deletes traces, the turns that made them, and any run left with no call and no other user."""
    deleted = await _delete_traces(tx, tenant_id, traces)
    links = await tx.fetch(
        "SELECT run_id, turn_id FROM agent_events WHERE tenant_id = ? AND trace_id IN ?",
        *(tenant_id, [each.facts.trace.trace_id for each in traces]),
    )
    turns = set(map(tuple, links))
    await tx.execute_many(
        "DELETE FROM agent_turns WHERE tenant_id = ? AND run_id = ? AND turn_id = ?",
        [(tenant_id, *turn) for turn in turns],
    )
    thinned = {run_id for run_id, _ in turns}
    tagged = filter(None, (each.facts.trace.tags.get(AGENT_RUN_TAG) for each in traces))
    users = set(filter(None, (each.facts.trace.user_id_hash for each in traces)))
    deleted += await delete_unused_runs(tx, tenant_id, [*thinned, *tagged], users)
    deleted += await _revise(tx, tenant_id, list(thinned))
    return deleted + Deleted(turns=len(turns))


async def delete_turns(tx: Transaction, tenant_id: str, turns: list[tuple[str, str]]) -> Deleted:
    """Deletes turns, given as (run ID, turn ID). A run goes with its last turn, unless it has a stored call."""
    gone = [
        row
        for turn in turns
        for row in await tx.fetch(
            "DELETE FROM agent_turns WHERE tenant_id = ? AND run_id = ? AND turn_id = ? RETURNING user_id_hash",
            *(tenant_id, *turn),
        )
    ]
    thinned = list({run_id for run_id, _ in turns})
    emptied = await _runs(tx, tenant_id, f"r.run_id IN ? AND NOT EXISTS ({_TURNS_OF_RUN})", thinned)
    deleted = await delete_unused_runs(tx, tenant_id, emptied, {user for (user,) in gone if user})
    deleted += await _revise(tx, tenant_id, thinned)
    return deleted + Deleted(turns=len(gone))


async def delete_unused_runs(
    tx: Transaction, tenant_id: str, run_ids: list[str], users: Collection[str]
) -> Deleted:
    """Deletes those of the runs that have no stored call, and no turn of anyone but these users."""
    unused = await _runs(tx, tenant_id, f"r.run_id IN ? AND {_UNUSED_RUN}", run_ids, list(users))
    return await delete_runs_and_children(tx, tenant_id, unused, users)


async def delete_runs_and_children(
    tx: Transaction, tenant_id: str, run_ids: list[str], users: Iterable[str] = ()
) -> Deleted:
    """Deletes runs and their subagents, except one that has a stored call or served another user."""
    deleted, own = Deleted(), set(users)
    while run_ids:
        served = "SELECT DISTINCT user_id_hash FROM agent_turns WHERE tenant_id = ? AND run_id IN ?"
        own.update(filter(None, await fetch_column(tx, served, tenant_id, run_ids)))
        deleted += await _delete_runs(tx, tenant_id, run_ids)
        run_ids = await _runs(tx, tenant_id, f"r.parent_run_id IN ? AND {_UNUSED_RUN}", run_ids, list(own))
    return deleted


async def delete_expired_evidence(
    tx: Transaction, tenant_id: str, run_ids: list[str], cutoff: int
) -> Deleted:
    turns = await tx.fetch(
        f"DELETE FROM agent_turns AS u WHERE u.tenant_id = ? AND u.run_id IN ? AND {_EXPIRED_TURN} RETURNING run_id",
        *(tenant_id, run_ids, cutoff, cutoff),
    )
    expired = await _runs(tx, tenant_id, f"r.run_id IN ? AND {_EXPIRED_RUN}", run_ids, cutoff)
    deleted = await _delete_runs(tx, tenant_id, expired)
    deleted += await _revise(tx, tenant_id, list({run_id for (run_id,) in turns}))
    return deleted + Deleted(turns=len(turns))


async def delete_imported_evidence(
    tx: Transaction, tenant_id: str, run_ids: list[str], import_id: str
) -> Deleted:
    """The turns and runs that an import added. A run that has other turns passes to whatever added those."""
    added = "WHERE tenant_id = ? AND run_id IN ? AND import_id = ?"
    key = tenant_id, run_ids, import_id
    turns = await tx.fetch(f"DELETE FROM agent_turns {added} RETURNING run_id", *key)
    emptied = f"r.run_id IN ? AND r.import_id = ? AND NOT EXISTS ({_TURNS_OF_RUN})"
    deleted = await _delete_runs(tx, tenant_id, await _runs(tx, tenant_id, emptied, run_ids, import_id))
    await tx.execute(
        "UPDATE agent_runs AS r SET import_id = (SELECT u.import_id FROM agent_turns u "
        f"WHERE u.tenant_id = r.tenant_id AND u.run_id = r.run_id ORDER BY u.sequence LIMIT 1) {added}",
        *key,
    )
    deleted += await _revise(tx, tenant_id, list({run_id for (run_id,) in turns}))
    return deleted + Deleted(turns=len(turns))


async def delete_spans(tx: Transaction, tenant_id: str, span_ids: list[str], only: str = "TRUE") -> Deleted:
    gone = await tx.fetch(
        f"DELETE FROM spans AS s WHERE s.tenant_id = ? AND s.span_id IN ? AND {only} RETURNING request_id, session_id",
        *(tenant_id, span_ids),
    )
    return Deleted(spans=len(gone), scores=await follow_spans(tx, tenant_id, gone))


async def delete_unused_spans(tx: Transaction, tenant_id: str, span_ids: list[str]) -> Deleted:
    """Deletes those of the spans that are neither the parent of a stored trace nor linked to one."""
    return await delete_spans(tx, tenant_id, span_ids, _UNUSED_SPAN)


async def _delete_traces(
    tx: Transaction, tenant_id: str, traces: Sequence[StoredTrace], keep_spans: bool = False
) -> Deleted:
    ((judgments, labels),) = await tx.fetch(
        "SELECT (SELECT COUNT(*) FROM judgments WHERE tenant_id = ? AND trace_row IN ?), "
        "(SELECT COUNT(*) FROM scores WHERE tenant_id = ? AND labelled_row IN ?)",
        *(tenant_id, [each.id for each in traces]) * 2,
    )
    scores = await remove_traces(tx, tenant_id, traces)

    linked = "FROM spans s WHERE s.trace_id IN ? AND s.tenant_id = ?"
    links = [each.facts.trace.trace_id for each in traces], tenant_id
    span_ids = await fetch_column(tx, f"SELECT s.span_id {linked}", *links)
    parents = filter(None, (each.facts.trace.parent_span_id for each in traces))
    spans = Deleted() if keep_spans else await delete_unused_spans(tx, tenant_id, [*span_ids, *parents])
    # Saving a span whose trace is gone unlinks it.
    if shared := await tx.fetch(f"SELECT {SPAN.select('s')} {linked}", *links):
        await save_spans(tx, tenant_id, [SPAN.record(row) for row in shared])
    return spans + Deleted(traces=len(traces), judgments=judgments, labels=labels, scores=scores)


async def _runs(tx: Transaction, tenant_id: str, condition: str, *params: object) -> list[str]:
    query = f"SELECT r.run_id FROM agent_runs r WHERE r.tenant_id = ? AND {condition}"
    return await fetch_column(tx, query, tenant_id, *params)


async def _delete_runs(tx: Transaction, tenant_id: str, run_ids: list[str]) -> Deleted:
    turns = await count_by_run(tx, "agent_turns", tenant_id, run_ids)
    scores = await forget_runs(tx, tenant_id, run_ids)
    sources = await tx.fetch(
        "DELETE FROM agent_runs WHERE tenant_id = ? AND run_id IN ? RETURNING source_session_id, session_id",
        *(tenant_id, run_ids),
    )
    await tx.execute(
        """
        DELETE FROM source_sessions AS s WHERE s.tenant_id = ? AND s.source_session_id IN ? AND NOT EXISTS (
            SELECT 1 FROM agent_runs r WHERE r.tenant_id = s.tenant_id AND r.source_session_id = s.source_session_id
        )
        """,
        *(tenant_id, [source for source, _ in sources]),
    )
    targets = [(Target.RUN, each) for each in run_ids] + [
        (Target.SESSION, each) for _, each in sources if each
    ]
    scores += await copy_run_scores(tx, tenant_id, run_ids)
    scores += await follow_targets(tx, tenant_id, targets)
    return Deleted(runs=len(sources), turns=sum(turns.values()), scores=scores)


async def _revise(tx: Transaction, tenant_id: str, run_ids: list[str]) -> Deleted:
    """Analyses again the runs that lost turns, so that their findings name only what is left."""
    scores = await forget_runs(tx, tenant_id, run_ids)
    revisions = await tx.next_ids(len(run_ids))
    await tx.execute_many(
        "UPDATE agent_runs SET revision = ? WHERE tenant_id = ? AND run_id = ?",
        [(revision, tenant_id, run_id) for revision, run_id in zip(revisions, run_ids, strict=True)],
    )
    await renew_snapshots(tx, tenant_id, run_ids)
    return Deleted(scores=scores + await copy_run_scores(tx, tenant_id, run_ids))
