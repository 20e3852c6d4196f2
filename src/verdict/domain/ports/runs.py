"""The repository of agent runs and their findings."""

from collections.abc import AsyncIterator, Sequence
from typing import Protocol

from msgspec import Struct

from verdict.domain.paging import Cursor, Page
from verdict.domain.runs.findings import RunAnalysis
from verdict.domain.runs.model import AgentEvent, AgentRunBundle
from verdict.domain.runs.views import RunFilter, RunRow, RunTotals, RunTree, TurnRow


class Revised(Struct, frozen=True):
    """A run as it stood at one revision."""

    revision: int
    bundle: AgentRunBundle


class RunRepository(Protocol):
    """Reads agent runs and stores their findings."""

    async def bundle(self, tenant_id: str, run_id: str) -> AgentRunBundle | None:
        """The whole run, with turns and events in order."""

    def stream(self, tenant_id: str) -> AsyncIterator[AgentRunBundle]: ...

    async def page(self, tenant_id: str, where: RunFilter, size: int, after: Cursor | None) -> Page[RunRow]:
        """Newest first."""

    async def by_id(self, tenant_id: str, run_ids: Sequence[str]) -> dict[str, RunRow]:
        """Unknown IDs are left out."""

    async def tree(self, tenant_id: str, run_id: str) -> RunTree: ...

    async def totals(self, tenant_id: str, where: RunFilter) -> RunTotals: ...

    async def agent_names(self, tenant_id: str, limit: int) -> dict[str, int]:
        """Each agent's name with its number of runs, busiest first."""

    async def turns(self, tenant_id: str, run_id: str, size: int, after: Cursor | None) -> Page[TurnRow]: ...

    async def events(
        self, tenant_id: str, run_id: str, turn_id: str, size: int, after: Cursor | None
    ) -> Page[AgentEvent]: ...

    async def events_by_id(self, tenant_id: str, run_id: str, event_ids: Sequence[str]) -> list[AgentEvent]:
        """In the order asked for. Unknown IDs are left out."""

    def unanalysed(self, tenant_id: str) -> AsyncIterator[list[Revised]]:
        """The runs without an analysis of their current revision, newest first, a batch at a time."""

    async def save_analyses(self, tenant_id: str, analyses: Sequence[tuple[int, RunAnalysis]]) -> int:
        """Stores each analysis unless its run has changed or already has one. Returns how many."""
