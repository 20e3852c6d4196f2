"""What rescans remember, committed together with the evidence that it stands for."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.rows import RowCodec, upsert_sql
from verdict.adapters.sql.run_snapshots import renew_snapshots
from verdict.adapters.sql.writer import save_records
from verdict.domain.agent_run import AgentRunBundle
from verdict.domain.histories.evidence import Retraction, StoredTurn
from verdict.domain.histories.threads import Claim, ThreadState
from verdict.domain.ports.histories import HistoryUpdate
from verdict.domain.records import Import, Outcome

_STATE = RowCodec(ThreadState)
_CLAIM = RowCodec(Claim)
_TURN = RowCodec(StoredTurn)
_UPSERT_STATE = upsert_sql("history_threads", ("tenant_id", *_STATE.columns), key=("tenant_id", "thread"))
_UPSERT_CLAIM = upsert_sql("history_claims", ("tenant_id", *_CLAIM.columns), key=("tenant_id", "record"))
_OF_RUN = "WHERE tenant_id = ? AND run_id = ?"


class SqlHistoryLedger:
    def __init__(self, database: Database, origin: Import | None = None) -> None:
        self._database = database
        self._origin = origin

    async def states(self, tenant_id: str) -> list[ThreadState]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"SELECT {_STATE.select('h')} FROM history_threads h WHERE tenant_id = ?", tenant_id
            )
        return list(map(_STATE.record, rows))

    async def claims(self, tenant_id: str, records: Collection[int]) -> dict[int, Claim]:
        async with self._database.read() as tx:
            return await _claims(tx, tenant_id, list(records))

    async def turns(self, tenant_id: str, run_ids: Sequence[str]) -> dict[str, list[StoredTurn]]:
        turns = defaultdict(list)
        async with self._database.read() as tx:
            for row in await tx.fetch(
                f"SELECT {_TURN.select('u')}, run_id FROM agent_turns u WHERE tenant_id = ? AND run_id IN ?",
                *(tenant_id, list(run_ids)),
            ):
                turns[row[-1]].append(_TURN.record(row))
        return turns

    async def commit(self, tenant_id: str, update: HistoryUpdate) -> list[Outcome] | None:
        bundles = {each.run.run_id: each for each in update.records if isinstance(each, AgentRunBundle)}
        async with self._database.write(tenant_id) as tx:
            held = await _claims(tx, tenant_id, [claim.record for claim in update.claims])
            if any(update.known_claims.get(record) != claim for record, claim in held.items()):
                return None
            for bundle in bundles.values():
                await _reopen(tx, tenant_id, bundle)
            outcomes = await save_records(tx, tenant_id, update.records, origin=self._origin)
            for retraction in update.retractions:
                await _retract(tx, tenant_id, retraction)
                if retraction.run_id not in bundles:
                    await _drop_if_empty(tx, tenant_id, retraction.run_id)
            await tx.execute_many(_UPSERT_CLAIM, [(tenant_id, *_CLAIM.row(each)) for each in update.claims])
            await tx.execute_many(_UPSERT_STATE, [(tenant_id, *_STATE.row(each)) for each in update.states])
            if self._origin:
                await tx.execute_many(
                    "INSERT INTO import_threads VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                    [(tenant_id, self._origin.import_id, each.thread) for each in update.states],
                )
        return outcomes


async def _claims(tx: Transaction, tenant_id: str, records: list[int]) -> dict[int, Claim]:
    rows = await tx.fetch(
        f"SELECT {_CLAIM.select('c')} FROM history_claims c WHERE tenant_id = ? AND record IN ?",
        *(tenant_id, records),
    )
    return {claim.record: claim for claim in map(_CLAIM.record, rows)}


async def _reopen(tx: Transaction, tenant_id: str, bundle: AgentRunBundle) -> None:
    """Storing never reopens what has ended, but a conversation does go on after an answer."""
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
    key = tenant_id, run_id
    if not await tx.fetch(f"SELECT 1 FROM agent_turns {_OF_RUN} LIMIT 1", *key):
        for (session,) in await tx.fetch(
            f"DELETE FROM agent_runs {_OF_RUN} RETURNING source_session_id", *key
        ):
            await tx.execute(
                "DELETE FROM source_sessions WHERE tenant_id = ? AND source_session_id = ?",
                tenant_id,
                session,
            )
