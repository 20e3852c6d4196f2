"""What is remembered of coding agents' threads, and revising the runs that were made from them."""

from collections import defaultdict

from verdict.adapters.sql.database import RowCodec, Transaction, upsert_sql
from verdict.adapters.sql.ingest.records import RecordWriter
from verdict.adapters.sql.runs.repository import renew_snapshots
from verdict.adapters.sql.scores.deletions import forget_units
from verdict.adapters.sql.scores.table import follow_targets
from verdict.domain.ingest.histories.records import Retraction, StoredTurn
from verdict.domain.ingest.histories.threads import Claim, ThreadState
from verdict.domain.ingest.records import Outcome
from verdict.domain.ports.ingest import HistoryUpdate
from verdict.domain.runs.model import AgentRunBundle
from verdict.domain.scores.score import Target

_STATE = RowCodec(ThreadState)
_CLAIM = RowCodec(Claim)
_TURN = RowCodec(StoredTurn)
_UPSERT_STATE = upsert_sql("history_threads", ("tenant_id", *_STATE.columns), key=("tenant_id", "thread"))
_UPSERT_CLAIM = upsert_sql("history_claims", ("tenant_id", *_CLAIM.columns), key=("tenant_id", "record"))
_OF_RUN = "WHERE tenant_id = ? AND run_id = ?"


async def thread_states(tx: Transaction, tenant_id: str) -> list[ThreadState]:
    rows = await tx.fetch(
        f"SELECT {_STATE.select('h')} FROM history_threads h WHERE tenant_id = ?", tenant_id
    )
    return list(map(_STATE.record, rows))


async def thread_claims(tx: Transaction, tenant_id: str, records: list[int]) -> dict[int, Claim]:
    rows = await tx.fetch(
        f"SELECT {_CLAIM.select('c')} FROM history_claims c WHERE tenant_id = ? AND record IN ?",
        *(tenant_id, records),
    )
    return {claim.record: claim for claim in map(_CLAIM.record, rows)}


async def stored_turns(tx: Transaction, tenant_id: str, run_ids: list[str]) -> dict[str, list[StoredTurn]]:
    turns = defaultdict(list)
    query = f"SELECT {_TURN.select('u')}, run_id FROM agent_turns u WHERE tenant_id = ? AND run_id IN ?"
    for row in await tx.fetch(query, tenant_id, run_ids):
        turns[row[-1]].append(_TURN.record(row))
    return turns


async def save_thread(writer: RecordWriter, update: HistoryUpdate) -> list[Outcome] | None:
    """Writes nothing, and returns None, if another scan has claimed one of the thread's records."""
    tx, tenant_id = writer.tx, writer.tenant_id
    held = await thread_claims(tx, tenant_id, [claim.record for claim in update.claims])
    if any(update.known_claims.get(record) != claim for record, claim in held.items()):
        return None
    bundles = {each.run.run_id: each for each in update.records if isinstance(each, AgentRunBundle)}
    for bundle in bundles.values():
        await _reopen(tx, tenant_id, bundle)
    outcomes = await writer.save(update.records)
    for retraction in update.retractions:
        await _retract(tx, tenant_id, retraction)
        if retraction.run_id not in bundles:
            await _drop_if_empty(tx, tenant_id, retraction.run_id)
    await tx.execute_many(_UPSERT_CLAIM, [(tenant_id, *_CLAIM.row(each)) for each in update.claims])
    await tx.execute_many(_UPSERT_STATE, [(tenant_id, *_STATE.row(each)) for each in update.states])
    if writer.import_id:
        await tx.execute_many(
            "INSERT INTO import_threads VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            [(tenant_id, writer.import_id, each.thread) for each in update.states],
        )
    return outcomes


async def _reopen(tx: Transaction, tenant_id: str, bundle: AgentRunBundle) -> None:
    """Clears the end of a run or turn that has gone on. An ordinary update never reopens what has ended."""
    key = tenant_id, bundle.run.run_id
    if bundle.run.ended_at is None:
        await tx.execute(f"UPDATE agent_runs SET ended_at = NULL {_OF_RUN}", *key)
    if open_turns := [turn.turn_id for turn in bundle.turns if turn.ended_at is None]:
        await tx.execute(
            f"UPDATE agent_turns SET ended_at = NULL {_OF_RUN} AND turn_id IN ?", *key, open_turns
        )


async def _retract(tx: Transaction, tenant_id: str, retraction: Retraction) -> None:
    key = tenant_id, retraction.run_id
    removed = False
    for table, column, ids in (
        ("agent_events", "event_id", retraction.event_ids),
        ("agent_turns", "turn_id", retraction.turn_ids),
    ):
        if ids and await tx.fetch(f"DELETE FROM {table} {_OF_RUN} AND {column} IN ? RETURNING 1", *key, ids):
            removed = True
    if removed:
        await tx.execute(f"UPDATE agent_runs SET revision = ? {_OF_RUN}", *await tx.next_ids(1), *key)
        await renew_snapshots(tx, tenant_id, [retraction.run_id])


async def _drop_if_empty(tx: Transaction, tenant_id: str, run_id: str) -> None:
    """Deletes a run that was nothing but copies, with its scores and judgments."""
    key = tenant_id, run_id
    if await tx.fetch(f"SELECT 1 FROM agent_turns {_OF_RUN} LIMIT 1", *key):
        return
    dropped = f"DELETE FROM agent_runs {_OF_RUN} RETURNING source_session_id, session_id"
    for source, session in await tx.fetch(dropped, *key):
        await tx.execute(
            "DELETE FROM source_sessions WHERE tenant_id = ? AND source_session_id = ?", tenant_id, source
        )
        targets = [(Target.RUN, run_id), (Target.SESSION, session)]
        # A subagent shares its parent's conversation, which keeps its judgments and labels.
        others = "SELECT 1 FROM agent_runs WHERE tenant_id = ? AND session_id = ? LIMIT 1"
        is_shared = await tx.fetch(others, tenant_id, session)
        await forget_units(tx, tenant_id, targets[:1] if is_shared else targets)
        await follow_targets(tx, tenant_id, targets)
