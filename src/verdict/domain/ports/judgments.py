from collections.abc import AsyncIterator, Sequence
from typing import Protocol

from verdict.domain.filters import Filter
from verdict.domain.judgment import Evaluator, Judgment


class JudgmentReads(Protocol):
    async def evaluators(self, tenant_id: str) -> list[Evaluator]: ...

    async def by_trace(self, tenant_id: str, trace_ids: Sequence[str]) -> dict[str, list[Judgment]]:
        """Newest first. Traces without a judgment are left out."""

    def stream(self, tenant_id: str, where: Filter) -> AsyncIterator[list[Judgment]]:
        """The judgments of the matching traces, a bounded batch at a time."""
