"""Finding, reading and analysing agent runs."""

import asyncio
from collections.abc import Sequence

from verdict.domain.paging import MAX_PAGE_SIZE, PAGE_SIZE, Cursor, Page, checked_page_size
from verdict.domain.ports.runs import Revised, RunRepository
from verdict.domain.runs.findings import RunAnalysis, analyze_agent_run
from verdict.domain.runs.model import AgentEvent
from verdict.domain.runs.views import RunDetail, RunFilter, RunRow, RunTotals, RunTree, TurnRow
from verdict.domain.values import checked_id, is_id

EVENT_PAGE_SIZE = 100

_ALL = RunFilter()


class Runs:
    """Lists, reads and analyses a tenant's agent runs."""

    def __init__(self, runs: RunRepository) -> None:
        self._runs = runs

    async def page(
        self, tenant_id: str, where: RunFilter = _ALL, size: int = PAGE_SIZE, after: str | None = None
    ) -> Page[RunRow]:
        return await self._runs.page(tenant_id, where, checked_page_size(size), Cursor.parse(after))

    async def totals(self, tenant_id: str, where: RunFilter = _ALL) -> RunTotals:
        return await self._runs.totals(tenant_id, where)

    async def agent_names(self, tenant_id: str) -> dict[str, int]:
        return await self._runs.agent_names(tenant_id, MAX_PAGE_SIZE)

    async def rows(self, tenant_id: str, run_ids: Sequence[str]) -> list[RunRow | None]:
        found = await self._runs.by_id(tenant_id, list(filter(is_id, run_ids)))
        return [found.get(run_id) for run_id in run_ids]

    async def run(self, tenant_id: str, run_id: str) -> RunDetail | None:
        """A run with its first page of children. The rest are pages of `RunFilter(parent_run_id=run_id)`."""
        (row,) = await self.rows(tenant_id, [run_id])
        if row is None:
            return None
        children = await self.page(tenant_id, RunFilter(parent_run_id=run_id))
        return RunDetail(row, children, await self.tree(tenant_id, run_id))

    async def tree(self, tenant_id: str, run_id: str) -> RunTree:
        return await self._runs.tree(tenant_id, checked_id("run_id", run_id))

    async def turns(
        self, tenant_id: str, run_id: str, size: int = PAGE_SIZE, after: str | None = None
    ) -> Page[TurnRow]:
        run_id = checked_id("run_id", run_id)
        return await self._runs.turns(tenant_id, run_id, checked_page_size(size), Cursor.parse(after))

    async def events(
        self, tenant_id: str, run_id: str, turn_id: str, size: int = EVENT_PAGE_SIZE, after: str | None = None
    ) -> Page[AgentEvent]:
        turn = checked_id("run_id", run_id), checked_id("turn_id", turn_id)
        return await self._runs.events(tenant_id, *turn, checked_page_size(size), Cursor.parse(after))

    async def evidence(self, tenant_id: str, run_id: str, event_ids: Sequence[str]) -> list[AgentEvent]:
        """The events that a finding names, wherever in the run they are."""
        wanted = list(filter(is_id, event_ids[:MAX_PAGE_SIZE]))
        return await self._runs.events_by_id(tenant_id, checked_id("run_id", run_id), wanted)

    async def analyse(self, tenant_id: str) -> int:
        """Stores the findings of the runs that have none, and returns how many.

        Most runs get theirs when they are written. That leaves the SDK's runs that are open, or whose process died.
        """
        done = 0
        async for runs in self._runs.unanalysed(tenant_id):
            done += await self._runs.save_analyses(tenant_id, await asyncio.to_thread(_analyse, runs))
        return done


def _analyse(runs: list[Revised]) -> list[tuple[int, RunAnalysis]]:
    return [(each.revision, analyze_agent_run(each.bundle)) for each in runs]
