from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import Protocol

from verdict.domain.agent_run import AgentRunBundle
from verdict.domain.telemetry.nodes import Node, Parcel
from verdict.domain.telemetry.observations import Bookmark
from verdict.domain.telemetry.settlement import Changes
from verdict.domain.trace import Trace


class LedgerWrite(Protocol):
    """One tenant's remembered spans, while no other writer can change its records."""

    async def nodes(self, spans: Collection[int]) -> list[Node]: ...

    async def below(self, spans: Collection[int]) -> list[Node]:
        """The nodes whose parent or head is among the spans."""

    async def possible_twins(self, calls: Sequence[Node]) -> list[Node]: ...

    async def parts_of(self, trace_ids: Collection[str]) -> list[Node]: ...

    async def parcels(self, spans: Collection[int]) -> list[Parcel]: ...

    async def traces(self, trace_ids: Collection[str]) -> dict[str, Trace]: ...

    async def runs(self, run_ids: Collection[str]) -> dict[str, AgentRunBundle]: ...

    async def save(self, changes: Changes, now: datetime) -> None:
        """Also forgets what has waited for longer than PATIENCE."""

    async def keep(self, bookmark: Bookmark) -> None: ...


class SpanLedger(Protocol):
    def write(self, tenant_id: str) -> AbstractAsyncContextManager[LedgerWrite]:
        """Commits unless the block raises."""

    async def place(self, tenant_id: str, reading: str) -> str | None:
        """Where an interrupted reading stopped."""
