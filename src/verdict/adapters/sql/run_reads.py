"""Reading whole agent runs."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.run_rows import EVENT, RUN, SESSION, TURN
from verdict.domain.agent_run import AgentEvent, AgentRunBundle, AgentTurn
from verdict.domain.ports.runs import Revised

_BATCH_ROWS = 2_000


class SqlRunReads:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def bundle(self, tenant_id: str, run_id: str) -> AgentRunBundle | None:
        async with self._database.read() as tx:
            return next((each.bundle for each in await load_runs(tx, tenant_id, [run_id])), None)

    async def newest(self, tenant_id: str, limit: int) -> list[AgentRunBundle]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                "SELECT run_id FROM agent_runs WHERE tenant_id = ? ORDER BY started_at DESC, id DESC LIMIT ?",
                *(tenant_id, limit),
            )
            return [each.bundle for each in await load_runs(tx, tenant_id, [run_id for (run_id,) in rows])]

    async def stream(self, tenant_id: str) -> AsyncIterator[AgentRunBundle]:
        async with self._database.read() as tx:
            async for rows in tx.stream(
                "SELECT run_id FROM agent_runs WHERE tenant_id = ? ORDER BY id", tenant_id
            ):
                for run_ids in await run_batches(tx, tenant_id, [run_id for (run_id,) in rows]):
                    for each in await load_runs(tx, tenant_id, run_ids):
                        yield each.bundle


async def count_by_run(
    tx: Transaction, table: str, tenant_id: str, run_ids: Sequence[str], column: str = "run_id"
) -> dict[str, int]:
    """How many rows of a table name each run. Runs with none are left out."""
    rows = await tx.fetch(
        f"SELECT {column}, COUNT(*) FROM {table} WHERE tenant_id = ? AND {column} IN ? GROUP BY {column}",
        *(tenant_id, list(run_ids)),
    )
    return {row[0]: row[1] for row in rows}


async def run_batches(tx: Transaction, tenant_id: str, run_ids: Sequence[str]) -> list[list[str]]:
    """The runs in order, in groups that are small enough to hold in memory. A long run comes alone."""
    if len(run_ids) < 2:
        return [[run_id] for run_id in run_ids]
    events = await count_by_run(tx, "agent_events", tenant_id, run_ids)
    batches: list[list[str]] = []
    room = 0
    for run_id in run_ids:
        rows = 2 + events.get(run_id, 0)
        if rows > room:
            batches.append([])
            room = _BATCH_ROWS
        batches[-1].append(run_id)
        room -= rows
    return batches


async def load_runs(tx: Transaction, tenant_id: str, run_ids: Sequence[str]) -> list[Revised]:
    """In the order asked for. Unknown runs are left out."""
    key = tenant_id, list(run_ids)
    heads = await tx.fetch(
        f"""
        SELECT {RUN.select("r")}, {SESSION.select("s")}, r.revision
        FROM agent_runs r JOIN source_sessions s USING (tenant_id, source_session_id)
        WHERE r.tenant_id = ? AND r.run_id IN ?
        """,
        *key,
    )
    turns: dict[str, list[AgentTurn]] = defaultdict(list)
    for row in await tx.fetch(
        f"SELECT {TURN.select('u')} FROM agent_turns u WHERE tenant_id = ? AND run_id IN ? "
        "ORDER BY sequence, started_at, turn_id",
        *key,
    ):
        turn = TURN.record(row)
        turns[turn.run_id].append(turn)
    events: dict[tuple[str, str], list[AgentEvent]] = defaultdict(list)
    async for rows in tx.stream(
        f"SELECT {EVENT.select('e')}, e.run_id FROM agent_events e WHERE tenant_id = ? AND run_id IN ? "
        "ORDER BY run_id, turn_id, sequence, event_id",
        *key,
    ):
        for row in rows:
            event = EVENT.record(row)
            events[row[-1], event.turn_id].append(event)
    found = {}
    for head in heads:
        run = RUN.record(head)
        own = turns[run.run_id]
        in_order = tuple(event for turn in own for event in events[run.run_id, turn.turn_id])
        session = SESSION.record(head[len(RUN.columns) :])
        found[run.run_id] = Revised(head[-1], AgentRunBundle(session, run, tuple(own), in_order))
    return [found[run_id] for run_id in run_ids if run_id in found]
