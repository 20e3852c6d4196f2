from collections.abc import Sequence
from typing import Protocol

from verdict.domain.records import Outcome, Prepared
from verdict.domain.trace import Trace


class RecordWriter(Protocol):
    async def write(self, tenant_id: str, records: Sequence[Prepared]) -> list[Outcome]:
        """Commits all of the records or none. A known ID is updated. Outcomes are in the records' order."""


class Prices(Protocol):
    def cost_usd(self, trace: Trace) -> float | None:
        """An estimate from the call's model and tokens, or None if either is unknown."""
