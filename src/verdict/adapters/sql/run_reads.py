"""Reading agent runs."""

from collections.abc import AsyncIterator

from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.run_rows import EVENT, RUN, SESSION, TURN
from verdict.domain.agent_run import AgentRunBundle


class SqlRunReads:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def bundle(self, tenant_id: str, run_id: str) -> AgentRunBundle | None:
        async with self._database.read() as tx:
            return await load_bundle(tx, tenant_id, run_id)

    async def stream(self, tenant_id: str) -> AsyncIterator[AgentRunBundle]:
        async with self._database.read() as tx:
            async for rows in tx.stream(
                "SELECT run_id FROM agent_runs WHERE tenant_id = ? ORDER BY id", tenant_id
            ):
                for (run_id,) in rows:
                    if bundle := await load_bundle(tx, tenant_id, run_id):
                        yield bundle


async def load_bundle(tx: Transaction, tenant_id: str, run_id: str) -> AgentRunBundle | None:
    key = tenant_id, run_id
    heads = await tx.fetch(
        f"""
        SELECT {RUN.select("r")}, {SESSION.select("s")}
        FROM agent_runs r JOIN source_sessions s USING (tenant_id, source_session_id)
        WHERE r.tenant_id = ? AND r.run_id = ?
        """,
        *key,
    )
    if not heads:
        return None
    turns = await tx.fetch(
        f"SELECT {TURN.select('u')} FROM agent_turns u WHERE tenant_id = ? AND run_id = ? ORDER BY sequence, turn_id",
        *key,
    )
    events = await tx.fetch(
        f"""
        SELECT {EVENT.select("e")} FROM agent_turns u JOIN agent_events e USING (tenant_id, run_id, turn_id)
        WHERE u.tenant_id = ? AND u.run_id = ? ORDER BY u.sequence, u.turn_id, e.sequence, e.event_id
        """,
        *key,
    )
    return AgentRunBundle(
        session=SESSION.record(heads[0][len(RUN.columns) :]),
        run=RUN.record(heads[0]),
        turns=tuple(map(TURN.record, turns)),
        events=tuple(map(EVENT.record, events)),
    )
