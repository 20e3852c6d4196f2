"""Committing new records, together with what is remembered of their source."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import replace

from verdict.adapters.prices import PriceTable
from verdict.adapters.sql.database import Database, RowCodec, Transaction, to_json, upsert_sql, write_steps
from verdict.adapters.sql.imports import note_import
from verdict.adapters.sql.runs.repository import load_runs, renew_snapshots
from verdict.adapters.sql.runs.writes import save_runs
from verdict.adapters.sql.scores.deletions import forget_units
from verdict.adapters.sql.scores.spans import adopt_span_scores, save_span_scores
from verdict.adapters.sql.scores.writes import save_judgments
from verdict.adapters.sql.traces.filters import Sql
from verdict.adapters.sql.traces.rows import (
    SELECT_SPANS,
    SPAN,
    StoredTrace,
    Texts,
    rows_by_trace_id,
    select_traces,
    with_text,
)
from verdict.adapters.sql.traces.writes import (
    rederived,
    remove_traces,
    replace_facts,
    save_spans,
    save_traces,
    stored_ids_of_rows,
)
from verdict.domain.ingest.histories.records import Retraction, StoredTurn
from verdict.domain.ingest.histories.threads import Claim, ThreadState
from verdict.domain.ingest.records import CheckedTrace, Import, Outcome, Prepared
from verdict.domain.ingest.spans.duplicates import REACH, slot, slots_of_lookalikes
from verdict.domain.ingest.spans.merge import SpanChanges
from verdict.domain.ingest.spans.model import PATIENCE, Bookmark, PendingContent, SpanNode, span_id_of
from verdict.domain.ingest.spool import RECEIPT_LIFETIME, Receipt, SpoolBatch
from verdict.domain.ports.ingest import HistoryUpdate, SpanMerge
from verdict.domain.ports.prices import Prices
from verdict.domain.runs.model import AgentRunBundle
from verdict.domain.scores.model import Judgment, of_trace
from verdict.domain.scores.score import Score, Target
from verdict.domain.traces.model import SpanRecord, Trace
from verdict.domain.traces.retention import Deleted
from verdict.domain.values import to_micros

_LIST_PRICES = PriceTable()
_RECOMPUTED_AT_ONCE = 100
_RECORDS_PER_STEP = 100
# After a writer has had to wait, more are expected for this long.
_CROWDED_SECONDS = 2
# Traces come first, since the others refer to them.
_SAVERS: dict[type, Callable[..., Awaitable[list[Outcome]]]] = {
    CheckedTrace: save_traces,
    Judgment: save_judgments,
    SpanRecord: save_spans,
    AgentRunBundle: save_runs,
    Score: save_span_scores,
}

_STATE = RowCodec(ThreadState)
_CLAIM = RowCodec(Claim)
_TURN = RowCodec(StoredTurn)
_UPSERT_STATE = upsert_sql("history_threads", ("tenant_id", *_STATE.columns), key=("tenant_id", "thread"))
_UPSERT_CLAIM = upsert_sql("history_claims", ("tenant_id", *_CLAIM.columns), key=("tenant_id", "record"))
_OF_RUN = "WHERE tenant_id = ? AND run_id = ?"

_EXPIRING = ("source_spans", "source_parcels")
_WAITING = "SELECT t.span FROM source_spans t WHERE t.received_at IS NOT NULL"

_NODE = RowCodec(SpanNode, without=("trace_id",))
_SELECT_NODES = f"""
    SELECT {_NODE.select("s")}, (SELECT trace_id FROM traces t WHERE t.tenant_id = s.tenant_id AND t.id = s.trace_row)
    FROM source_spans s WHERE s.tenant_id = ? AND
"""
_UPSERT_NODE = upsert_sql(
    "source_spans",
    ("tenant_id", *_NODE.columns, "slot", "trace_row", "received_at", "import_id"),
    key=("tenant_id", "span"),
    keep=("import_id",),
)
_UPSERT_PENDING = upsert_sql(
    "source_parcels",
    ("tenant_id", "span", "mark", "received_at", "parcel", "request", "import_id"),
    key=("tenant_id", "span", "mark"),
    keep=("import_id",),
)
_UPSERT_BOOKMARK = upsert_sql(
    "source_bookmarks", ("tenant_id", "reading", "place"), key=("tenant_id", "reading")
)


async def save_records(
    tx: Transaction,
    tenant_id: str,
    records: Sequence[Prepared],
    prices: Prices = _LIST_PRICES,
    origin: Import | None = None,
    texts: Texts | None = None,
) -> list[Outcome]:
    """Writes records in the caller's transaction, so that they commit with its own rows, such as a receipt."""
    if origin:
        await note_import(tx, tenant_id, origin)
    texts = texts or Texts(tx.dialect, tenant_id)
    savers = _SAVERS.copy()
    savers[CheckedTrace] = partial(save_traces, prices=prices, texts=texts)
    savers[SpanRecord] = partial(save_spans, texts=texts)
    outcomes = {}
    for kind, save in savers.items():
        if same := [record for record in records if type(record) is kind]:
            outcomes[kind] = iter(await save(tx, tenant_id, same, import_id=origin and origin.import_id))
    return [next(outcomes[type(record)]) for record in records]


def waiting_before(tenant_id: str, cutoff: int) -> Sql:
    """The spans that are no calls, and the spans of waiting text, that are older than the cutoff."""
    return Sql(
        f"{_WAITING} AND t.tenant_id = ? AND t.started_at < ? "
        "UNION SELECT span FROM source_parcels WHERE tenant_id = ? AND received_at < ?",
        (tenant_id, cutoff) * 2,
    )


def waiting_of(whose: Sql) -> Sql:
    """Selects the waiting spans that meet `whose`, a condition on the tenant, the session and the user."""
    return Sql(f"{_WAITING} AND {whose.text}", whose.params)


async def forget_waiting(tx: Transaction, tenant_id: str, spans: list[int]) -> Deleted:
    """Deletes waiting spans and their text. The spans of calls are deleted with their traces instead."""
    for table in _EXPIRING:
        await tx.execute(
            f"DELETE FROM {table} WHERE tenant_id = ? AND span IN ? AND received_at IS NOT NULL",
            tenant_id,
            spans,
        )
    return Deleted()


class _SqlSpanTransaction:
    def __init__(self, tx: Transaction, tenant_id: str, origin: Import | None, texts: Texts) -> None:
        self._tx = tx
        self._texts = texts
        self._origin = origin
        self._tenant_id = tenant_id

    async def nodes(self, spans: Collection[int]) -> list[SpanNode]:
        return await self._select("span", spans)

    async def below(self, spans: Collection[int]) -> list[SpanNode]:
        return [*await self._select("parent", spans), *await self._select("head", spans)]

    async def possible_duplicates(self, calls: Sequence[SpanNode]) -> list[SpanNode]:
        if not calls:
            return []
        first, last = min(node.started_at for node in calls), max(node.last_seen_at for node in calls)
        start, end = to_micros(first), to_micros(last)
        reach = to_micros(first - REACH), to_micros(last + REACH)
        overlapping = "AND s.started_at <= ? AND COALESCE(s.ended_at, s.started_at) >= ?"
        responses = {node.response for node in calls if node.response}
        found = await self._select(
            "response", responses, f"AND s.started_at >= ? {overlapping}", reach[0], end, start
        )
        streams = {node.stream for node in calls if node.stream}
        found += await self._select("stream", streams, "AND s.started_at BETWEEN ? AND ?", *reach)
        slots: dict[int | None, set[int]] = defaultdict(set)
        for node in calls:
            slots[node.producer].update(slots_of_lookalikes(node))
        # Two ranges of the index step over the producer's own calls, which are usually all that there are.
        for producer, wanted in slots.items():
            for side in "<>":
                others = f"AND s.producer {side} ? {overlapping}"
                found += await self._select("slot", wanted, others, producer, end, start)
        return found

    async def parts_of(self, trace_ids: Collection[str]) -> list[SpanNode]:
        return await self._select("trace_row", (await self._rows(trace_ids)).values())

    async def pending(self, spans: Collection[int]) -> list[PendingContent]:
        rows = await self._tx.fetch(
            "SELECT parcel FROM source_parcels WHERE tenant_id = ? AND span IN ?",
            self._tenant_id,
            list(spans),
        )
        return [msgspec.json.decode(content, type=PendingContent) for (content,) in rows]

    async def traces(self, trace_ids: Collection[str]) -> dict[str, Trace]:
        if not trace_ids:
            return {}
        whole = await with_text(self._tx, self._tenant_id, await self._stored(trace_ids))
        return {trace.trace_id: trace for trace in whole}

    async def records(self, span_ids: Collection[str]) -> dict[str, SpanRecord]:
        rows = await self._tx.fetch(f"{SELECT_SPANS} AND span_id IN ?", self._tenant_id, list(span_ids))
        return {span.span_id: span for span in map(SPAN.record, rows)}

    async def runs(self, run_ids: Collection[str]) -> dict[str, AgentRunBundle]:
        found = await load_runs(self._tx, self._tenant_id, list(run_ids)) if run_ids else []
        return {each.bundle.run.run_id: each.bundle for each in found}

    async def save(self, changes: SpanChanges, now: datetime) -> None:
        tx, tenant_id, received_at = self._tx, self._tenant_id, to_micros(now)
        import_id = self._origin.import_id if self._origin else None
        await tx.execute_many(
            "DELETE FROM agent_events WHERE tenant_id = ? AND run_id = ? AND event_id = ?",
            [
                (tenant_id, run_id, each)
                for run_id, events in changes.dropped_events.items()
                for each in events
            ],
        )
        await save_records(
            tx,
            tenant_id,
            [*changes.traces, *changes.spans, *changes.runs],
            origin=self._origin,
            texts=self._texts,
        )
        await tx.execute_many(
            "UPDATE spans SET parent_span_id = ?, parent_name = ?, session_id = COALESCE(?, session_id), "
            "user_id_hash = ? WHERE tenant_id = ? AND span_id = ?",
            [
                (
                    each.parent_span_id,
                    each.parent_name,
                    each.session_id,
                    each.user_id_hash,
                    tenant_id,
                    each.span_id,
                )
                for each in changes.placed
            ],
        )
        await adopt_span_scores(tx, tenant_id, changes.nodes, changes.dropped_traces)
        rows = await self._rows({node.trace_id for node in changes.nodes if node.trace_id})
        await tx.execute_many(
            _UPSERT_NODE,
            [
                (tenant_id, *_NODE.row(node), slot(node))
                + ((rows[node.trace_id], None) if node.trace_id else (None, received_at))
                + (import_id,)
                for node in changes.nodes
            ],
        )
        # Only now that their spans belong to other traces, which would otherwise be deleted with them.
        if changes.dropped_traces:
            await remove_traces(tx, tenant_id, await self._stored(changes.dropped_traces))
        if changes.delivered:
            delivered = "DELETE FROM source_parcels WHERE tenant_id = ? AND span IN ?"
            await tx.execute(delivered, tenant_id, changes.delivered)
        await tx.execute_many(
            _UPSERT_PENDING,
            [
                (tenant_id, each.span, each.mark, received_at, to_json(each), each.request, import_id)
                for each in changes.pending
            ],
        )
        await self._drop_bare_spans(to_micros(now - PATIENCE))
        for table in _EXPIRING:
            expired = f"DELETE FROM {table} WHERE tenant_id = ? AND received_at < ?"
            await tx.execute(expired, tenant_id, to_micros(now - PATIENCE))

    async def _drop_bare_spans(self, cutoff: int) -> None:
        """Deletes the spans that waited in vain for a call, such as those of health checks."""
        bare = await self._tx.fetch(
            "SELECT span FROM source_spans s WHERE tenant_id = ? AND received_at < ? AND kind = 'step' "
            "AND agent IS NULL AND NOT EXISTS "
            "(SELECT 1 FROM traces t WHERE t.tenant_id = s.tenant_id AND t.request_id = s.request_id)",
            *(self._tenant_id, cutoff),
        )
        await self._tx.execute_many(
            "DELETE FROM spans WHERE tenant_id = ? AND span_id = ?",
            [(self._tenant_id, span_id_of(span)) for (span,) in bare],
        )

    async def keep(self, bookmark: Bookmark) -> None:
        key = self._tenant_id, bookmark.reading
        if bookmark.place is None:
            await self._tx.execute("DELETE FROM source_bookmarks WHERE tenant_id = ? AND reading = ?", *key)
        else:
            await self._tx.execute(_UPSERT_BOOKMARK, *key, bookmark.place)

    async def _select(
        self, column: str, keys: Collection[int], more: str = "", *params: Any
    ) -> list[SpanNode]:
        if not keys:
            return []
        rows = await self._tx.fetch(
            f"{_SELECT_NODES} s.{column} IN ? {more}", self._tenant_id, list(keys), *params
        )
        return [_NODE.record(row, trace_id=row[-1]) for row in rows]

    async def _rows(self, trace_ids: Collection[str]) -> dict[str, int]:
        return await rows_by_trace_id(self._tx, self._tenant_id, list(trace_ids))

    async def _stored(self, trace_ids: Collection[str]) -> list[StoredTrace]:
        return await select_traces(
            self._tx, "t.trace_id IN ? AND t.tenant_id = ?", list(trace_ids), self._tenant_id
        )


class SqlIngestRepository:
    """Implements `IngestRepository`.

    `prices` are for a call that can only be priced once it is merged. New records are marked with the import
    `origin`.
    """

    def __init__(self, database: Database, prices: Prices, origin: Import | None = None) -> None:
        self._database = database
        self._prices = prices
        self._origin = origin
        self._merging = asyncio.Lock()
        self._awaited_at = -math.inf

    @property
    def is_crowded(self) -> bool:
        return time.monotonic() - self._awaited_at < _CROWDED_SECONDS

    async def write(self, tenant_id: str, records: Sequence[Prepared]) -> list[Outcome]:
        async with self._writing(tenant_id, records) as (tx, texts):
            return await save_records(tx, tenant_id, records, self._prices, self._origin, texts)

    async def write_imported(self, tenant_id: str, records: Sequence[Prepared]) -> list[Outcome]:
        async with self._database.read() as tx:
            records = await _under_stored_ids(tx, tenant_id, records)
        texts = await self._packed(tenant_id, records)
        order = [at for kind in _SAVERS for at, record in enumerate(records) if type(record) is kind]

        def save(first: int, tx: Transaction) -> Awaitable[list[Outcome]]:
            some = [records[at] for at in order[first : first + _RECORDS_PER_STEP]]
            return save_records(tx, tenant_id, some, self._prices, self._origin, texts)

        steps = (partial(save, first) for first in range(0, len(order), _RECORDS_PER_STEP))
        outcomes = chain.from_iterable(await write_steps(self._database, tenant_id, steps))
        return [outcome for _, outcome in sorted(zip(order, outcomes, strict=True))]

    async def recompute(
        self, tenant_id: str, derive: Callable[[Trace], CheckedTrace]
    ) -> AsyncIterator[list[tuple[CheckedTrace, CheckedTrace]]]:
        after = -1
        while True:
            async with self._database.read() as tx:
                following = "t.tenant_id = ? AND t.id > ? ORDER BY t.id LIMIT ?"
                traces = await select_traces(tx, following, tenant_id, after, _RECOMPUTED_AT_ONCE)
                pairs = await rederived(tx, tenant_id, traces, derive)
            if not pairs:
                return
            if stale := [old.id for old, new in pairs if new != old]:
                # Read again under the lock, since another writer may have changed or deleted them.
                async with self._database.write(tenant_id) as tx:
                    current = await select_traces(tx, "t.tenant_id = ? AND t.id IN ?", tenant_id, stale)
                    await replace_facts(tx, tenant_id, await rederived(tx, tenant_id, current, derive))
            yield [(old.facts, new.facts) for old, new in pairs]
            after = traces[-1].id

    async def receipt(self, tenant_id: str, batch_id: str) -> Receipt | None:
        async with self._database.read() as tx:
            return await _find_receipt(tx, tenant_id, batch_id)

    async def commit_batch(
        self,
        tenant_id: str,
        batch: SpoolBatch,
        records: Sequence[Prepared],
        write_receipt: Callable[[list[Outcome]], Receipt],
        now: datetime,
    ) -> Receipt:
        async with self._writing(tenant_id, records) as (tx, texts):
            # Another collector may have had the same batch and the lock first.
            if earlier := await _find_receipt(tx, tenant_id, batch.batch_id):
                return earlier
            receipt = write_receipt(await save_records(tx, tenant_id, records, self._prices, texts=texts))
            await tx.execute(
                "INSERT INTO ingest_receipts VALUES (?, ?, ?, ?, ?)",
                *(tenant_id, batch.batch_id, batch.producer_id, to_micros(now), to_json(receipt)),
            )
            await tx.execute(
                "DELETE FROM ingest_receipts WHERE tenant_id = ? AND received_at < ?",
                *(tenant_id, to_micros(now - RECEIPT_LIFETIME)),
            )
            return receipt

    async def write_spans(self, tenant_id: str, merges: Sequence[SpanMerge]) -> list[SpanChanges]:
        def run(merge: SpanMerge, texts: Texts, tx: Transaction) -> Awaitable[SpanChanges]:
            return merge.run(_SqlSpanTransaction(tx, tenant_id, self._origin, texts))

        def note_handover() -> None:
            self._awaited_at = time.monotonic()

        if self._database.dialect.name == "postgres":
            # Its writers queue for the lock, so each commit lets the next one in.
            changes = []
            for merge in merges:
                async with self._writing(tenant_id, merge.records) as (tx, texts):
                    changes.append(await run(merge, texts, tx))
            return changes
        if not merges:
            return []
        texts = await self._packed(tenant_id, [record for merge in merges for record in merge.records])
        # Merges queue here, so that only other writers count as waiting.
        async with self._merging:
            steps = (partial(run, merge, texts) for merge in merges)
            return await write_steps(self._database, tenant_id, steps, note_handover)

    async def bookmark(self, tenant_id: str, reading: str) -> str | None:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                "SELECT place FROM source_bookmarks WHERE tenant_id = ? AND reading = ?", tenant_id, reading
            )
        return rows[0][0] if rows else None

    async def thread_states(self, tenant_id: str) -> list[ThreadState]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"SELECT {_STATE.select('h')} FROM history_threads h WHERE tenant_id = ?", tenant_id
            )
        return list(map(_STATE.record, rows))

    async def thread_claims(self, tenant_id: str, records: Collection[int]) -> dict[int, Claim]:
        async with self._database.read() as tx:
            return await _claims(tx, tenant_id, list(records))

    async def stored_turns(self, tenant_id: str, run_ids: Sequence[str]) -> dict[str, list[StoredTurn]]:
        turns = defaultdict(list)
        async with self._database.read() as tx:
            for row in await tx.fetch(
                f"SELECT {_TURN.select('u')}, run_id FROM agent_turns u WHERE tenant_id = ? AND run_id IN ?",
                *(tenant_id, list(run_ids)),
            ):
                turns[row[-1]].append(_TURN.record(row))
        return turns

    async def commit_thread(self, tenant_id: str, update: HistoryUpdate) -> list[Outcome] | None:
        bundles = {each.run.run_id: each for each in update.records if isinstance(each, AgentRunBundle)}
        async with self._writing(tenant_id, update.records) as (tx, texts):
            held = await _claims(tx, tenant_id, [claim.record for claim in update.claims])
            if any(update.known_claims.get(record) != claim for record, claim in held.items()):
                return None
            for bundle in bundles.values():
                await _reopen(tx, tenant_id, bundle)
            outcomes = await save_records(tx, tenant_id, update.records, origin=self._origin, texts=texts)
            for retraction in update.retractions:
                await _retract(tx, tenant_id, retraction)
                if retraction.run_id not in bundles:
                    await _drop_if_empty(tx, tenant_id, retraction.run_id)
            await tx.execute_many(_UPSERT_CLAIM, [(tenant_id, *_CLAIM.row(each)) for each in update.claims])
            await tx.execute_many(_UPSERT_STATE, [(tenant_id, *_STATE.row(each)) for each in update.states])
            if self._origin:
                await tx.execute_many(
                    "INSERT INTO import_threads VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                    [(tenant_id, self._origin.import_id, each.thread) for each in update.states],
                )
        return outcomes

    @asynccontextmanager
    async def _writing(
        self, tenant_id: str, records: Sequence[Prepared]
    ) -> AsyncIterator[tuple[Transaction, Texts]]:
        """A write that has done what it can with these records' text before it takes the lock."""
        texts = Texts(self._database.dialect, tenant_id, records)
        lists = texts.lists
        early = lists.index_early if self._database.dialect.name == "postgres" else lists.compress
        # For one call, asking twice which messages are new takes longer than the work that it moves.
        async with self._database.write(tenant_id, before=early if texts.has_several_calls else None) as tx:
            yield tx, texts
            await lists.unindex_unused(tx)

    async def _packed(self, tenant_id: str, records: Sequence[Prepared]) -> Texts:
        """The records' text, hashed and compressed, for a write that may take several transactions."""
        texts = Texts(self._database.dialect, tenant_id, records)
        if texts.has_several_calls and self._database.dialect.name == "sqlite":
            async with self._database.read() as tx:
                await texts.lists.compress(tx)
        return texts


async def _under_stored_ids(tx: Transaction, tenant_id: str, records: Sequence[Prepared]) -> list[Prepared]:
    """A table's rows and their scores, under the IDs that their calls already have."""
    traces = [record for record in records if isinstance(record, CheckedTrace)]
    stored_ids = await stored_ids_of_rows(tx, tenant_id, traces)
    moved = {
        old: new for each, new in zip(traces, stored_ids, strict=True) if (old := each.trace.trace_id) != new
    }

    def renamed(record: Prepared) -> Prepared:
        if isinstance(record, CheckedTrace) and record.trace.trace_id in moved:
            return replace(record, trace=replace(record.trace, trace_id=moved[record.trace.trace_id]))
        if isinstance(record, Judgment) and record.trace_id in moved:
            return of_trace(record, moved[record.trace_id])
        if isinstance(record, Score) and record.trace_id in moved:
            return replace(record, trace_id=moved[record.trace_id])
        return record

    return list(map(renamed, records))


async def _find_receipt(tx: Transaction, tenant_id: str, batch_id: str) -> Receipt | None:
    rows = await tx.fetch(
        "SELECT receipt FROM ingest_receipts WHERE tenant_id = ? AND batch_id = ?", tenant_id, batch_id
    )
    return msgspec.json.decode(rows[0][0], type=Receipt) if rows else None


async def _claims(tx: Transaction, tenant_id: str, records: list[int]) -> dict[int, Claim]:
    rows = await tx.fetch(
        f"SELECT {_CLAIM.select('c')} FROM history_claims c WHERE tenant_id = ? AND record IN ?",
        *(tenant_id, records),
    )
    return {claim.record: claim for claim in map(_CLAIM.record, rows)}


async def _reopen(tx: Transaction, tenant_id: str, bundle: AgentRunBundle) -> None:
    """Clears the end of a run or turn that has gone on. An ordinary update never reopens what has ended."""
    key = tenant_id, bundle.run.run_id
    if bundle.run.ended_at is None:
        await tx.execute(f"UPDATE agent_runs SET ended_at = NULL {_OF_RUN}", *key)
    if open_turns := [turn.turn_id for turn in bundle.turns if turn.ended_at is None]:
        await tx.execute(
            f"UPDATE agent_turns SET ended_at = NULL {_OF_RUN} AND turn_id IN ?", *key, open_turns
        )


async def _retract(tx: Transaction, tenant_id: str, retraction: Retraction) -> None:
    key = tenant_id, retraction.run_id
    removed = False
    for table, column, ids in (
        ("agent_events", "event_id", retraction.event_ids),
        ("agent_turns", "turn_id", retraction.turn_ids),
    ):
        if ids and await tx.fetch(f"DELETE FROM {table} {_OF_RUN} AND {column} IN ? RETURNING 1", *key, ids):
            removed = True
    if removed:
        await tx.execute(f"UPDATE agent_runs SET revision = ? {_OF_RUN}", *await tx.next_ids(1), *key)
        await renew_snapshots(tx, tenant_id, [retraction.run_id])


async def _drop_if_empty(tx: Transaction, tenant_id: str, run_id: str) -> None:
    key = tenant_id, run_id
    if not await tx.fetch(f"SELECT 1 FROM agent_turns {_OF_RUN} LIMIT 1", *key):
        await forget_units(tx, tenant_id, [(Target.RUN, run_id)])
        for (session,) in await tx.fetch(
            f"DELETE FROM agent_runs {_OF_RUN} RETURNING source_session_id", *key
        ):
            await tx.execute(
                "DELETE FROM source_sessions WHERE tenant_id = ? AND source_session_id = ?",
                tenant_id,
                session,
            )
