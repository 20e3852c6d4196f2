"""Receipts, committed in the transaction of their batch."""

from collections.abc import Callable, Sequence
from datetime import datetime

import msgspec

from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.rows import to_json
from verdict.adapters.sql.writer import save_records
from verdict.domain.receipts import RECEIPT_LIFETIME, Batch, Receipt
from verdict.domain.records import Outcome, Prepared
from verdict.domain.times import to_micros


class SqlReceipts:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, tenant_id: str, batch_id: str) -> Receipt | None:
        async with self._database.read() as tx:
            return await _find(tx, tenant_id, batch_id)

    async def commit(
        self,
        tenant_id: str,
        batch: Batch,
        records: Sequence[Prepared],
        write_receipt: Callable[[list[Outcome]], Receipt],
        now: datetime,
    ) -> Receipt:
        async with self._database.write(tenant_id) as tx:
            # Another collector may have had the same batch and the lock first.
            if earlier := await _find(tx, tenant_id, batch.batch_id):
                return earlier
            receipt = write_receipt(await save_records(tx, tenant_id, records))
            await tx.execute(
                "INSERT INTO ingest_receipts VALUES (?, ?, ?, ?, ?)",
                *(tenant_id, batch.batch_id, batch.producer_id, to_micros(now), to_json(receipt)),
            )
            await tx.execute(
                "DELETE FROM ingest_receipts WHERE tenant_id = ? AND received_at < ?",
                *(tenant_id, to_micros(now - RECEIPT_LIFETIME)),
            )
            return receipt


async def _find(tx: Transaction, tenant_id: str, batch_id: str) -> Receipt | None:
    rows = await tx.fetch(
        "SELECT receipt FROM ingest_receipts WHERE tenant_id = ? AND batch_id = ?", tenant_id, batch_id
    )
    return msgspec.json.decode(rows[0][0], type=Receipt) if rows else None
