"""Importing other tools' spans. Each batch is merged with what is stored, in the transaction that commits it."""

import asyncio
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial

from msgspec import Struct

from verdict.app.ingest.records import BATCH_CHARACTERS, CHARACTERS_PER_ROW, Ingest, record_size, text_size
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Entry, ImportItem, ImportSummary, Outcome, Prepared, Skip
from verdict.domain.ingest.spans.merge import SpanChanges, SpanMerger
from verdict.domain.ingest.spans.model import (
    Bookmark,
    LoggedText,
    Observation,
    PendingContent,
    SanitizedSpan,
    SpanKind,
    SpanNode,
    SpanTree,
    TelemetryItem,
    span_id_of,
)
from verdict.domain.ingest.spans.sanitize import SpanSanitizer
from verdict.domain.ports.ingest import IngestRepository, SpanMerge, SpanTransaction
from verdict.domain.runs.model import AgentRunBundle
from verdict.domain.values import LOCAL_TENANT, quietly, utc_now

# Another writer waits for at most one merge of about this much text.
_MERGE_CHARACTERS = 400_000
_CROWDED_MERGE_CHARACTERS = 30_000
_OVERRUN_CHARACTERS = 100_000
# A receiver commits each merge by itself, and that costs as much as ten calls do.
_RECEIVED_MERGE_CHARACTERS = 2_000_000


class SpanBatch(Struct):
    """Redacted spans and log records, ready for one transaction."""

    spans: list[SanitizedSpan] = []
    pending: list[PendingContent] = []
    # Whole records, skips and notes, which need no merging.
    others: list[ImportItem] = []
    bookmark: Bookmark | None = None
    size: int = 0

    @property
    def records(self) -> list[Prepared]:
        return [record for span in self.spans if (record := span.call or span.record)]


class _SpanCounts(Struct):
    call_spans: int = 0
    other_spans: int = 0
    log_records: int = 0
    calls: int = 0


class TelemetryImport:
    """Imports spans, merging those that report the same call."""

    def __init__(
        self, ingest: Ingest, repository: IngestRepository, clock: Callable[[], datetime] = utc_now
    ) -> None:
        self._ingest = ingest
        self._repository = repository
        self._clock = clock

    async def place(self, tenant_id: str | None, reading: str) -> str | None:
        """Where an interrupted import with this bookmark key stopped, if there was one."""
        return await self._repository.bookmark(tenant_id or LOCAL_TENANT, reading)

    async def import_all(
        self,
        items: Iterable[TelemetryItem],
        tenant_id: str | None = None,
        scope: str = "",
        on_progress: Callable[[ImportSummary], None] = quietly,
    ) -> ImportSummary:
        """Returns once everything is committed. The summary counts calls, not spans.

        The source is read and redacted on another thread, so it may block.
        """
        summary, counts = ImportSummary(), _SpanCounts()
        sanitizer = SpanSanitizer(partial(self._ingest.prepare, tenant_id=tenant_id), scope)
        batches = batches_of(items, sanitizer, lambda: self._repository.is_crowded)
        # Among other writers each batch is committed by itself, and they have their turn while the next is read.
        groups = _groups(batches, lambda: 0 if self._repository.is_crowded else BATCH_CHARACTERS)
        while group := await asyncio.to_thread(next, groups, None):
            await self._store_others(group, tenant_id, summary)
            await self._store_spans(group, tenant_id, summary, counts)
            on_progress(summary)
        summary.notes += _notes(summary, counts)
        return summary

    async def import_batches(
        self, parts: AsyncIterable[list[SpanBatch]], tenant_id: str | None
    ) -> ImportSummary:
        """Imports batches as they come from `batches_of`, such as in worker processes. They have no bookmarks."""
        summary, seen = ImportSummary(), []
        async for batches in parts:
            seen += batches
            for group in _groups(batches, lambda: _RECEIVED_MERGE_CHARACTERS):
                spans = [span for batch in group for span in batch.spans]
                whole = SpanBatch(spans, [each for batch in group for each in batch.pending])
                await self._store_spans([whole], tenant_id, summary, _SpanCounts())
        # Last, since a score that comes before its span is written twice.
        await self._store_others(seen, tenant_id, summary)
        return summary

    async def _store_others(
        self, group: list[SpanBatch], tenant_id: str | None, summary: ImportSummary
    ) -> None:
        if others := [item for batch in group for item in batch.others]:
            summary.add(await self._ingest.import_all(others, tenant_id))

    async def _store_spans(
        self, group: list[SpanBatch], tenant_id: str | None, summary: ImportSummary, counts: _SpanCounts
    ) -> None:
        group = [batch for batch in group if batch.spans or batch.pending or batch.bookmark]
        merges = [SpanMerge(partial(self._merge, batch, tenant_id), batch.records) for batch in group]
        written = await self._repository.write_spans(tenant_id or LOCAL_TENANT, merges)
        for batch, changes in zip(group, written, strict=True):
            _count(batch, changes, summary, counts)
            summary.import_id = self._ingest.import_id

    async def _merge(self, batch: SpanBatch, tenant_id: str | None, tx: SpanTransaction) -> SpanChanges:
        tree, spans = await _gather(tx, batch.spans, batch.pending)
        waiting = await tx.pending([node.span for node in tree.changed()])
        merger = SpanMerger(tree, spans, [*waiting, *batch.pending], self._ingest.prices)
        merger.merge_calls(await tx.traces(merger.traces_needed()))
        merger.merge_runs(
            await tx.runs(merger.runs_needed()), await self._runs_of(merger.promoted_roots(), tx, tenant_id)
        )
        await tx.save(merger.changes, self._clock())
        if batch.bookmark:
            await tx.keep(batch.bookmark)
        return merger.changes

    async def _runs_of(
        self, roots: list[SpanNode], tx: SpanTransaction, tenant_id: str | None
    ) -> dict[int, AgentRunBundle]:
        records = await tx.records([span_id_of(root.span) for root in roots]) if roots else {}
        sanitizer = SpanSanitizer(partial(self._ingest.prepare, tenant_id=tenant_id), "")
        return {
            root.span: sanitizer.run_of(root.run, record)
            for root in roots
            if root.run and (record := records.get(span_id_of(root.span)))
        }


def batches_of(
    items: Iterable[TelemetryItem], sanitizer: SpanSanitizer, is_crowded: Callable[[], bool] = lambda: False
) -> Iterator[SpanBatch]:
    batch, request = SpanBatch(), None
    try:
        for item in items:
            # A call that is merged apart from the span around it is written twice, so a request may overrun.
            previous, request = request, item.trace_id if isinstance(item, Observation) else request
            most = _CROWDED_MERGE_CHARACTERS if is_crowded() else _MERGE_CHARACTERS
            overruns = request and request == previous and batch.size < most + _OVERRUN_CHARACTERS
            if batch.size >= most and not overruns and not isinstance(item, Bookmark):
                yield batch
                batch = SpanBatch()
            _add(batch, item, sanitizer)
            if batch.bookmark:
                yield batch
                batch = SpanBatch()
    except Exception:
        # What was read before a source broke is still good.
        yield batch
        raise
    yield batch


def _groups(batches: Iterable[SpanBatch], size: Callable[[], int]) -> Iterator[list[SpanBatch]]:
    """The batches that share a transaction, unless another writer is waiting."""
    group: list[SpanBatch] = []
    try:
        for batch in batches:
            group.append(batch)
            if batch.bookmark or sum(each.size for each in group) >= size():
                yield group
                group = []
    except Exception:
        if group:
            yield group
        raise
    yield group


async def _gather(
    tx: SpanTransaction, spans: Sequence[SanitizedSpan], pending: Sequence[PendingContent]
) -> tuple[SpanTree, list[SanitizedSpan]]:
    """Builds a tree of the new spans and the stored ones that they affect. Also returns the new ones not outdated."""
    tree = SpanTree()
    named = {span for each in spans for span in (each.node.span, each.node.parent, each.node.head)}
    tree.recall(await tx.nodes([span for span in named | {each.span for each in pending} if span]))
    current = [each for each in spans if tree.add(each.node)]

    # The call that wraps another may be several plain steps above it.
    while above := tree.unknown_parents() - named:
        tree.recall(await tx.nodes(above))
        named |= above

    # A call's other children tell whether it is a duplicate or a wrapper.
    unexplored = {each.node.span for each in current} | {node.span for node in tree.of_kind(SpanKind.CALL)}
    explored: set[int] = set()
    while unexplored:
        tree.recall(await tx.below(unexplored))
        explored |= unexplored
        learned = tree.hand_down()
        roots = tree.roots_of_loose_tools()
        tree.recall(await tx.nodes(roots - tree.nodes.keys()))
        if promoted := tree.promote(roots):
            learned |= promoted | tree.hand_down()
        unexplored = (learned | tree.steps_inside_calls()) - explored

    tree.recall(await tx.possible_duplicates([each.node for each in current if each.call]))
    tree.recall(await tx.parts_of({node.trace_id for node in tree.nodes.values() if node.trace_id}))
    return tree, current


def _add(batch: SpanBatch, item: TelemetryItem, sanitizer: SpanSanitizer) -> None:
    batch.size += CHARACTERS_PER_ROW
    if isinstance(item, Bookmark):
        batch.bookmark = item
    elif not isinstance(item, Observation | LoggedText):
        batch.others.append(item)
        batch.size += sum(map(record_size, item.records)) if isinstance(item, Entry) else 0
    else:
        try:
            if isinstance(item, Observation):
                batch.spans.append(sanitized := sanitizer.span(item))
                batch.size += text_size(sanitized.record) if sanitized.record else 0
                batch.size += record_size(item.call) if item.call else 0
            else:
                batch.pending.append(sanitizer.logged_text(item))
                batch.size += record_size(item.content)
        except InputError as error:
            batch.others.append(Skip(item.location, "invalid_record", str(error)))


def _count(batch: SpanBatch, changes: SpanChanges, summary: ImportSummary, counts: _SpanCounts) -> None:
    # A span that links two stored traces shows that they were one call.
    stored = max(changes.new_calls - len(changes.dropped_traces), -summary.stored)
    repeated = changes.repeated_calls
    reasons = {Outcome.ALREADY_STORED.value: repeated} if repeated else {}
    summary.add(ImportSummary(stored + repeated, stored, repeated, reasons))
    call_spans = sum(each.call is not None for each in batch.spans)
    counts.calls += stored + repeated
    counts.call_spans += call_spans
    counts.other_spans += len(batch.spans) - call_spans
    counts.log_records += len(batch.pending)


def _notes(summary: ImportSummary, counts: _SpanCounts) -> Iterator[str]:
    if summary.scores:
        yield f"Stored records that are scores, and not calls: {summary.scores:,} of {summary.stored:,}"
    if (duplicates := counts.call_spans - counts.calls) > 0:
        yield f"Spans that repeat a call, and were merged into it: {duplicates:,}"
    if counts.other_spans:
        yield f"Spans that are not model calls, kept with their requests: {counts.other_spans:,}"
    if counts.log_records:
        yield f"Log records, whose text joins the calls of their spans: {counts.log_records:,}"
