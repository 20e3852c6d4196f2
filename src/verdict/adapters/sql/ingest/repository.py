"""The transactions in which new records are committed."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from itertools import chain

import msgspec

from verdict.adapters.sql.database import Database, Transaction, to_json, write_steps
from verdict.adapters.sql.ingest import histories
from verdict.adapters.sql.ingest.records import SAVING_ORDER, RecordWriter, under_stored_ids
from verdict.adapters.sql.ingest.spans import SqlSpanTransaction
from verdict.adapters.sql.traces.rows import Texts, select_traces
from verdict.adapters.sql.traces.writes import rederived, replace_facts
from verdict.domain.ingest.histories.records import StoredTurn
from verdict.domain.ingest.histories.threads import Claim, ThreadState
from verdict.domain.ingest.records import CheckedTrace, Import, Outcome, Prepared
from verdict.domain.ingest.spans.merge import SpanChanges
from verdict.domain.ingest.spool import RECEIPT_LIFETIME, Receipt, SpoolBatch
from verdict.domain.ports.ingest import HistoryUpdate, SpanMerge
from verdict.domain.ports.prices import Prices
from verdict.domain.traces.model import Trace
from verdict.domain.values import to_micros

_RECOMPUTED_AT_ONCE = 100
_RECORDS_PER_STEP = 100
# After a writer has had to wait, more are expected for this long.
_CROWDED_SECONDS = 2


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
        async with self._writing(tenant_id, records) as writer:
            return await writer.save(records)

    async def write_imported(self, tenant_id: str, records: Sequence[Prepared]) -> list[Outcome]:
        async with self._database.read() as tx:
            records = await under_stored_ids(tx, tenant_id, records)
        texts = await self._packed(tenant_id, records)
        order = [at for kind in SAVING_ORDER for at, record in enumerate(records) if type(record) is kind]

        def save(first: int, tx: Transaction) -> Awaitable[list[Outcome]]:
            some = [records[at] for at in order[first : first + _RECORDS_PER_STEP]]
            return self._writer(tx, tenant_id, texts).save(some)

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
        async with self._writing(tenant_id, records) as writer:
            tx = writer.tx
            # Another collector may have had the same batch and the lock first.
            if earlier := await _find_receipt(tx, tenant_id, batch.batch_id):
                return earlier
            receipt = write_receipt(await writer.save(records))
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
            return merge.run(SqlSpanTransaction(self._writer(tx, tenant_id, texts)))

        def note_handover() -> None:
            self._awaited_at = time.monotonic()

        if self._database.dialect.name == "postgres":
            # Its writers queue for the lock, so each commit lets the next one in.
            changes = []
            for merge in merges:
                async with self._writing(tenant_id, merge.records) as writer:
                    changes.append(await merge.run(SqlSpanTransaction(writer)))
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
            return await histories.thread_states(tx, tenant_id)

    async def thread_claims(self, tenant_id: str, records: Collection[int]) -> dict[int, Claim]:
        async with self._database.read() as tx:
            return await histories.thread_claims(tx, tenant_id, list(records))

    async def stored_turns(self, tenant_id: str, run_ids: Sequence[str]) -> dict[str, list[StoredTurn]]:
        async with self._database.read() as tx:
            return await histories.stored_turns(tx, tenant_id, list(run_ids))

    async def commit_thread(self, tenant_id: str, update: HistoryUpdate) -> list[Outcome] | None:
        async with self._writing(tenant_id, update.records) as writer:
            return await histories.save_thread(writer, update)

    def _writer(self, tx: Transaction, tenant_id: str, texts: Texts) -> RecordWriter:
        return RecordWriter(tx, tenant_id, texts, self._prices, self._origin)

    @asynccontextmanager
    async def _writing(self, tenant_id: str, records: Sequence[Prepared]) -> AsyncIterator[RecordWriter]:
        """A write transaction. The records' text is compressed or indexed before it takes the lock."""
        texts = Texts(self._database.dialect, tenant_id, records)
        lists = texts.lists
        early = lists.index_early if self._database.dialect.name == "postgres" else lists.compress
        # For one call, asking twice which messages are new takes longer than the work that it moves.
        async with self._database.write(tenant_id, before=early if texts.has_several_calls else None) as tx:
            yield self._writer(tx, tenant_id, texts)
            await lists.unindex_unused(tx)

    async def _packed(self, tenant_id: str, records: Sequence[Prepared]) -> Texts:
        """The records' text, hashed and compressed, for a write that may take several transactions."""
        texts = Texts(self._database.dialect, tenant_id, records)
        if texts.has_several_calls and self._database.dialect.name == "sqlite":
            async with self._database.read() as tx:
                await texts.lists.compress(tx)
        return texts


async def _find_receipt(tx: Transaction, tenant_id: str, batch_id: str) -> Receipt | None:
    rows = await tx.fetch(
        "SELECT receipt FROM ingest_receipts WHERE tenant_id = ? AND batch_id = ?", tenant_id, batch_id
    )
    return msgspec.json.decode(rows[0][0], type=Receipt) if rows else None
