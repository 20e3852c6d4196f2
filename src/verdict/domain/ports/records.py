from collections.abc import AsyncIterator, Callable, Sequence
from typing import Protocol

from verdict.domain.records import CheckedTrace, Outcome, Prepared
from verdict.domain.trace import Trace


class RecordWriter(Protocol):
    async def write(self, tenant_id: str, records: Sequence[Prepared]) -> list[Outcome]:
        """Commits all of the records or none. A known ID is updated. Outcomes are in the records' order."""

    def recompute(
        self, tenant_id: str, derive: Callable[[Trace], CheckedTrace]
    ) -> AsyncIterator[list[tuple[CheckedTrace, CheckedTrace]]]:
        """Stores what `derive` makes of each trace, a batch at a time, and yields each one's facts before and after."""


class Prices(Protocol):
    def cost_usd(self, trace: Trace) -> float | None:
        """An estimate from the call's model and tokens, or None if either is unknown."""

    def is_own(self, trace: Trace) -> bool:
        """Whether the user gave the prices of this call's model."""
