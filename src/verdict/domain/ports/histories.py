from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from verdict.domain.histories.evidence import Retraction, StoredTurn
from verdict.domain.histories.threads import Claim, Listing, Reading, Thread, ThreadState
from verdict.domain.histories.transcript import Source
from verdict.domain.records import Outcome, Prepared

# Makes the part of a tool's output that is kept, as it is read, so that the rest is never held.
Excerpt = Callable[[str], str]


class HistoryFiles(Protocol):
    """Both methods block."""

    def find(self, source: Source, root: Path | None) -> Listing:
        """Without a root, looks where the tool itself would write."""

    def read(self, thread: Thread, excerpt: Excerpt) -> Reading:
        """Raises InputError if a file cannot be read."""


class HistoryUpdate(Struct, frozen=True):
    """All that reading one thread changes."""

    states: list[ThreadState]
    claims: list[Claim] = []
    # The claims that the others were decided on.
    known_claims: Mapping[int, Claim] = {}
    records: list[Prepared] = []
    retractions: list[Retraction] = []


class HistoryLedger(Protocol):
    async def states(self, tenant_id: str) -> list[ThreadState]: ...

    async def claims(self, tenant_id: str, records: Collection[int]) -> dict[int, Claim]: ...

    async def turns(self, tenant_id: str, run_ids: Sequence[str]) -> Mapping[str, Sequence[StoredTurn]]: ...

    async def commit(self, tenant_id: str, update: HistoryUpdate) -> list[Outcome] | None:
        """One transaction. None, with nothing written, if another scan has claimed one of the records since."""
