"""Receiving batches for one tenant. A batch and its receipt are committed together, or not at all."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from io import BytesIO
from typing import IO

from verdict.app.ingest.records import Ingest
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Entry, Outcome, Prepared, Skip, refusal
from verdict.domain.ingest.spool import NAME, BatchConflictError, Receipt, RecordResult, SpoolBatch, digest
from verdict.domain.ports.ingest import IngestRepository
from verdict.domain.values import utc_now

Decode = Callable[[IO[bytes]], Iterable[Entry | Skip]]


class Collector:
    """Stores the batches that shippers upload."""

    def __init__(self, tenant_id: str, decode: Decode, ingest: Ingest, repository: IngestRepository) -> None:
        self._tenant_id = tenant_id
        self._decode = decode
        self._ingest = ingest
        self._repository = repository

    async def receive(self, batch: SpoolBatch) -> Receipt:
        """Stores a batch, rejecting only its bad records. A repeated batch gets its first receipt again."""
        receipt = await self.receipt(batch.batch_id) or await self._store(batch)
        if not await asyncio.to_thread(receipt.answers, batch):
            raise BatchConflictError("This batch ID was already used for other records. Nothing was stored")
        return receipt

    async def receipt(self, batch_id: str) -> Receipt | None:
        return await self._repository.receipt(self._tenant_id, batch_id) if NAME.fullmatch(batch_id) else None

    async def _store(self, batch: SpoolBatch) -> Receipt:
        lines = await asyncio.to_thread(self._prepare, batch)
        if not lines:
            raise InputError("The batch holds no records")
        records = [item for _, item in lines if not isinstance(item, Skip)]
        write_receipt = partial(_receipt, batch.batch_id, lines)
        return await self._repository.commit_batch(self._tenant_id, batch, records, write_receipt, utc_now())

    def _prepare(self, batch: SpoolBatch) -> list[tuple[str, Prepared | Skip]]:
        """Each line's digest, and what became of it."""
        return [
            (digest(line), self._prepare_item(item))
            for line in batch.lines()
            for item in self._decode(BytesIO(line))
        ]

    def _prepare_item(self, item: Entry | Skip) -> Prepared | Skip:
        if isinstance(item, Skip):
            return item
        try:
            return self._ingest.prepare(item.records[0], self._tenant_id)
        except InputError as error:
            return Skip(item.location, "invalid_record", str(error))


def _receipt(batch_id: str, lines: list[tuple[str, Prepared | Skip]], outcomes: list[Outcome]) -> Receipt:
    written = iter(outcomes)
    results = []
    for index, (line_digest, item) in enumerate(lines):
        if isinstance(item, Skip):
            results.append(RecordResult(index, line_digest, "rejected", item.reason, item.detail))
        elif why := refusal(outcome := next(written), item):
            results.append(RecordResult(index, line_digest, "rejected", outcome.reason, why))
        else:
            results.append(RecordResult(index, line_digest))
    accepted = sum(result.status == "accepted" for result in results)
    return Receipt(batch_id, accepted, len(results) - accepted, results)
