"""The one way into a store: sanitize a record, derive its checks and cost, then commit it."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from verdict.domain.errors import InputError
from verdict.domain.ingest.records import (
    CheckedTrace,
    Entry,
    ImportItem,
    ImportSummary,
    Note,
    Outcome,
    Prepared,
    Recomputed,
    Record,
    Skip,
    refusal,
)
from verdict.domain.ingest.sanitize import Sanitizer
from verdict.domain.ingest.updates import estimated, repriced
from verdict.domain.ports.ingest import IngestRepository
from verdict.domain.ports.prices import Prices
from verdict.domain.runs.model import AgentRunBundle
from verdict.domain.scores.score import Score
from verdict.domain.traces.checks import check_trace
from verdict.domain.traces.model import SpanRecord, Trace
from verdict.domain.values import LOCAL_TENANT, quietly

# A batch ends at about this much text, so memory stays bounded.
BATCH_CHARACTERS = 4_000_000
CHARACTERS_PER_ROW = 2_000

_Batch = list[tuple[Entry, list[Prepared]] | Skip | Note]


def prepare(sanitizer: Sanitizer, prices: Prices, record: Record, tenant_id: str | None) -> Prepared:
    """Sanitizes a record and derives its checks and cost, without a store. A given tenant overrides its own."""
    record = sanitizer.sanitize(record, tenant_id or record.tenant_id or LOCAL_TENANT)
    if not isinstance(record, Trace):
        return record
    if record.cost_usd is None:
        record = estimated(record, prices)
    return CheckedTrace(record, check_trace(record))


async def commit(
    write: Callable[[str, Sequence[Prepared]], Awaitable[list[Outcome]]], records: Sequence[Prepared]
) -> list[Outcome]:
    """Writes prepared records, in one transaction for each tenant among them."""
    positions: dict[str, list[int]] = defaultdict(list)
    for position, record in enumerate(records):
        positions[record.tenant_id or LOCAL_TENANT].append(position)
    outcomes: dict[int, Outcome] = {}
    for tenant_id, own in positions.items():
        written = await write(tenant_id, [records[position] for position in own])
        outcomes.update(zip(own, written, strict=True))
    return [outcomes[position] for position in range(len(records))]


class Ingest:
    """Prepares records and stores them. If it serves an import, new records are marked with `import_id`."""

    def __init__(
        self, repository: IngestRepository, sanitizer: Sanitizer, prices: Prices, import_id: str | None = None
    ) -> None:
        self._repository = repository
        self._sanitizer = sanitizer
        self.prices = prices
        self.import_id = import_id

    def prepare(self, record: Record, tenant_id: str | None = None) -> Prepared:
        return prepare(self._sanitizer, self.prices, record, tenant_id)

    async def commit(self, records: Sequence[Prepared]) -> list[Outcome]:
        return await commit(self._repository.write, records)

    async def store(self, records: Iterable[Record], tenant_id: str | None = None) -> list[Outcome]:
        return await self.commit([self.prepare(record, tenant_id) for record in records])

    async def import_all(
        self,
        items: Iterable[ImportItem],
        tenant_id: str | None = None,
        on_progress: Callable[[ImportSummary], None] = quietly,
    ) -> ImportSummary:
        """Streams a source into the store. It is read on another thread, so it may block."""
        summary = ImportSummary()
        batches = self._batches(items, tenant_id)
        while batch := await asyncio.to_thread(next, batches, None):
            await self._commit_batch(batch, summary)
            on_progress(summary)
        return summary

    async def recompute(
        self, tenant_ids: Iterable[str], on_progress: Callable[[Recomputed], None] = quietly
    ) -> Recomputed:
        """Derives the checks and the estimated cost of every stored trace again."""
        total = Recomputed()
        for tenant_id in tenant_ids:
            async for batch in self._repository.recompute(tenant_id, self._derived):
                total.traces += len(batch)
                total.checks_changed += sum(old.checks != new.checks for old, new in batch)
                total.costs_changed += sum(old.trace != new.trace for old, new in batch)
                on_progress(total)
        return total

    def _derived(self, trace: Trace) -> CheckedTrace:
        return CheckedTrace(repriced(trace, self.prices), check_trace(trace))

    def _batches(self, items: Iterable[ImportItem], tenant_id: str | None) -> Iterator[_Batch]:
        batch: _Batch = []
        size = 0
        try:
            for item in items:
                batch.append(self._prepared(item, tenant_id) if isinstance(item, Entry) else item)
                size += sum(map(record_size, item.records)) if isinstance(item, Entry) else CHARACTERS_PER_ROW
                if size >= BATCH_CHARACTERS:
                    yield batch
                    batch, size = [], 0
        except Exception:
            # What was read before a source broke is still good.
            if batch:
                yield batch
            raise
        yield batch

    def _prepared(self, entry: Entry, tenant_id: str | None) -> tuple[Entry, list[Prepared]] | Skip:
        try:
            records = [self.prepare(record, tenant_id) for record in entry.records]
        except InputError as error:
            return Skip(entry.location, "invalid_record", str(error))
        return entry, [
            replace(each, row=entry.row) if isinstance(each, CheckedTrace) else each for each in records
        ]

    async def _commit_batch(self, batch: _Batch, summary: ImportSummary) -> None:
        records = [record for item in batch if isinstance(item, tuple) for record in item[1]]
        outcomes = iter(await commit(self._repository.write_imported, records))
        if records:
            summary.import_id = self.import_id
        for item in batch:
            if isinstance(item, Note):
                summary.notes.append(item.text)
            elif isinstance(item, Skip):
                summary.count_skip(item)
            else:
                _count(item[0], [(record, next(outcomes)) for record in item[1]], summary)


def record_size(record: Record) -> int:
    """A rough size in characters, for deciding where a batch ends."""
    if isinstance(record, Trace):
        text = len(str(record.prompt_redacted)) + len(str(record.response_redacted))
        messages = len(record.raw_messages) if isinstance(record.raw_messages, list) else 0
        return CHARACTERS_PER_ROW + text + 1000 * messages
    if isinstance(record, Score):
        return CHARACTERS_PER_ROW // 10 + len(record.comment or "")
    if isinstance(record, SpanRecord):
        return CHARACTERS_PER_ROW + text_size(record)
    rows = len(record.turns) + len(record.events) if isinstance(record, AgentRunBundle) else 0
    return CHARACTERS_PER_ROW * (1 + rows)


def text_size(span: SpanRecord) -> int:
    texts = span.input_redacted, span.output_redacted, *(each.text for each in span.documents)
    return sum(len(text) for text in texts if isinstance(text, str))


def _count(entry: Entry, written: list[tuple[Prepared, Outcome]], summary: ImportSummary) -> None:
    """Counts an entry as stored or skipped. A refused score is a skip of its own, and the rest still counts."""
    kept = set()
    for record, outcome in written:
        if (why := refusal(outcome, record)) is None:
            kept.add(outcome)
            continue
        summary.count_skip(Skip(entry.location, outcome.reason, why))
        if not isinstance(record, Score):
            return
    if entry.counted and Outcome.STORED in kept:
        summary.count_stored()
        summary.scores += isinstance(entry.records[0], Score)
    elif entry.counted and kept:
        summary.count_skip(Skip(entry.location, Outcome.ALREADY_STORED.value))
