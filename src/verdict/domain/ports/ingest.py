"""The repository that commits new records and remembers what was imported."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Protocol

from msgspec import Struct

from verdict.domain.ingest.histories.records import Retraction, StoredTurn
from verdict.domain.ingest.histories.threads import Claim, ThreadState
from verdict.domain.ingest.records import CheckedTrace, Outcome, Prepared
from verdict.domain.ingest.spans.merge import SpanChanges
from verdict.domain.ingest.spans.model import Bookmark, PendingContent, SpanNode
from verdict.domain.ingest.spool import Receipt, SpoolBatch
from verdict.domain.runs.model import AgentRunBundle
from verdict.domain.traces.model import SpanRecord, Trace


class SpanTransaction(Protocol):
    """One tenant's remembered spans, while no other writer can change its records."""

    async def nodes(self, spans: Collection[int]) -> list[SpanNode]: ...

    async def below(self, spans: Collection[int]) -> list[SpanNode]:
        """The nodes whose parent or head is among the spans."""

    async def possible_duplicates(self, calls: Sequence[SpanNode]) -> list[SpanNode]: ...

    async def parts_of(self, trace_ids: Collection[str]) -> list[SpanNode]:
        """The nodes that were merged into these traces."""

    async def pending(self, spans: Collection[int]) -> list[PendingContent]: ...

    async def traces(self, trace_ids: Collection[str]) -> dict[str, Trace]: ...

    async def records(self, span_ids: Collection[str]) -> dict[str, SpanRecord]: ...

    async def runs(self, run_ids: Collection[str]) -> dict[str, AgentRunBundle]: ...

    async def save(self, changes: SpanChanges, now: datetime) -> None:
        """Writes the changes, and forgets what has waited for longer than PATIENCE."""

    async def keep(self, bookmark: Bookmark) -> None: ...


class SpanMerge(Struct, frozen=True):
    """Work for one transaction. `records` are those it will probably save, which a store can get ready beforehand."""

    run: Callable[[SpanTransaction], Awaitable[SpanChanges]]
    records: Sequence[Prepared] = ()


# Makes the part of a tool's output that is kept, as it is read, so that the rest is never held.
Excerpt = Callable[[str], str]


class HistoryUpdate(Struct, frozen=True):
    """All that reading one thread changes."""

    states: list[ThreadState]
    claims: list[Claim] = []
    # The claims that the others were decided on.
    known_claims: Mapping[int, Claim] = {}
    records: list[Prepared] = []
    retractions: list[Retraction] = []


class IngestRepository(Protocol):
    """Commits new records, and remembers enough of their sources to store each once."""

    @property
    def is_crowded(self) -> bool:
        """Whether the next writes should be small, because another writer has lately had to wait for `write_spans`."""

    async def write(self, tenant_id: str, records: Sequence[Prepared]) -> list[Outcome]:
        """Commits all of the records or none. A known ID is updated. Outcomes are in the records' order."""

    async def write_imported(self, tenant_id: str, records: Sequence[Prepared]) -> list[Outcome]:
        """Like `write`, but it commits in parts if other writers are waiting, and a table's row finds its call."""

    def recompute(
        self, tenant_id: str, derive: Callable[[Trace], CheckedTrace]
    ) -> AsyncIterator[list[tuple[CheckedTrace, CheckedTrace]]]:
        """Stores what `derive` makes of each trace, a batch at a time, and yields each one's facts before and after."""

    async def receipt(self, tenant_id: str, batch_id: str) -> Receipt | None: ...

    async def commit_batch(
        self,
        tenant_id: str,
        batch: SpoolBatch,
        records: Sequence[Prepared],
        write_receipt: Callable[[list[Outcome]], Receipt],
        now: datetime,
    ) -> Receipt:
        """Stores the records with their receipt. If the ID has a receipt, returns that and stores nothing."""

    async def write_spans(self, tenant_id: str, merges: Sequence[SpanMerge]) -> list[SpanChanges]:
        """Commits each merge whole or not at all, and lets waiting writers in between them."""

    async def bookmark(self, tenant_id: str, reading: str) -> str | None:
        """Where an interrupted import from an API stopped."""

    async def thread_states(self, tenant_id: str) -> list[ThreadState]: ...

    async def thread_claims(self, tenant_id: str, records: Collection[int]) -> dict[int, Claim]: ...

    async def stored_turns(
        self, tenant_id: str, run_ids: Sequence[str]
    ) -> Mapping[str, Sequence[StoredTurn]]: ...

    async def commit_thread(self, tenant_id: str, update: HistoryUpdate) -> list[Outcome] | None:
        """Commits an update. Returns None, and writes nothing, if another scan has claimed one of its records."""
