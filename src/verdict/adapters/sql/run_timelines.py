"""A run's turns, and a turn's events, a page at a time.

Sources may repeat a sequence number, so a cursor is a number and how many rows with it were already shown.
"""

from collections.abc import Sequence
from typing import Any

from verdict.adapters.sql.database import Database, Row
from verdict.adapters.sql.run_rows import EVENT, TURN
from verdict.domain.agent_run import AgentEvent
from verdict.domain.paging import Cursor, Page
from verdict.domain.run_views import TurnRow

_TURNS = f"""
    SELECT {TURN.select("u")}, (
        SELECT COUNT(*) FROM agent_events e
        WHERE e.tenant_id = u.tenant_id AND e.run_id = u.run_id AND e.turn_id = u.turn_id
    ), sequence
    FROM agent_turns u WHERE tenant_id = ? AND run_id = ? AND sequence >= ? ORDER BY sequence, started_at, turn_id
"""
_EVENTS = f"""
    SELECT {EVENT.select("e")}, sequence FROM agent_events e
    WHERE tenant_id = ? AND run_id = ? AND turn_id = ? AND sequence >= ? ORDER BY sequence, event_id
"""


class SqlRunTimelines:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def turns(self, tenant_id: str, run_id: str, size: int, after: Cursor | None) -> Page[TurnRow]:
        page = await self._page(_TURNS, (tenant_id, run_id), size, after)
        return Page([TurnRow(TURN.record(row), row[-2]) for row in page.items], page.cursors, page.has_more)

    async def events(
        self, tenant_id: str, run_id: str, turn_id: str, size: int, after: Cursor | None
    ) -> Page[AgentEvent]:
        page = await self._page(_EVENTS, (tenant_id, run_id, turn_id), size, after)
        return Page([EVENT.record(row) for row in page.items], page.cursors, page.has_more)

    async def events_by_id(self, tenant_id: str, run_id: str, event_ids: Sequence[str]) -> list[AgentEvent]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"SELECT {EVENT.select('e')} FROM agent_events e "
                "WHERE tenant_id = ? AND run_id = ? AND event_id IN ?",
                *(tenant_id, run_id, list(event_ids)),
            )
        found = {event.event_id: event for event in map(EVENT.record, rows)}
        return [found[event_id] for event_id in event_ids if event_id in found]

    async def _page(self, sql: str, key: tuple[Any, ...], size: int, after: Cursor | None) -> Page[Row]:
        """`sql` selects the sequence number last."""
        place = after or Cursor(0, 0)
        async with self._database.read() as tx:
            rows = await tx.fetch(f"{sql} LIMIT ? OFFSET ?", *key, place.key, size + 1, place.row)
        cursors = []
        for *_, sequence in rows[:size]:
            place = Cursor(sequence, place.row + 1 if sequence == place.key else 1)
            cursors.append(place)
        return Page(list(rows[:size]), cursors, has_more=len(rows) > size)
