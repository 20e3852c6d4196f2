"""From the body of an OTLP request to its commit. Worker processes load this, so it imports no web server."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

from verdict.adapters.importers.otlp.reader import read_body
from verdict.adapters.workers import Workers
from verdict.app.ingest.records import prepare
from verdict.app.ingest.telemetry import SpanBatch, batches_of
from verdict.domain.ingest.records import ImportSummary, Prepared
from verdict.domain.ingest.sanitize import Sanitizer
from verdict.domain.ingest.spans.sanitize import SpanSanitizer
from verdict.entrypoints.services import Services

# A smaller body is read in a few milliseconds, so light traffic starts no worker.
LARGE_BODY_BYTES = 64 * 2**10
# Each part costs a transaction, and a copy of the whole body.
PART_BYTES = 128 * 2**10
_PARTS_PER_WORKER = 2


class OtlpIngest:
    """Stores OTLP requests. Up to `workers` processes decode and redact large bodies while this one writes."""

    def __init__(self, services: Services, scope: str = "", workers: int = 0) -> None:
        self._read = partial(_read, partial(prepare, Sanitizer(services.redactor), services.prices), scope)
        self._workers = Workers(self._read, workers) if workers else None
        self._most_parts = _PARTS_PER_WORKER * workers
        self._receiving = 0
        self._telemetry = services.telemetry

    async def receive(
        self, tenant_id: str | None, body: bytes, is_protobuf: bool, is_logs: bool
    ) -> ImportSummary:
        request = tenant_id, body, is_protobuf, is_logs
        if not self._workers or len(body) < LARGE_BODY_BYTES:
            readings = [asyncio.create_task(asyncio.to_thread(self._read, *request))]
        else:
            # An exporter sends one request at a time, which whole would keep one core busy and the rest idle.
            divides = is_protobuf and not is_logs and not self._receiving
            parts = min(max(len(body) // PART_BYTES, 1), self._most_parts) if divides else 1
            readings = [asyncio.create_task(self._workers.run(*request, at, parts)) for at in range(parts)]
        self._receiving += 1
        try:
            return await self._telemetry.import_batches(_as_read(readings), tenant_id)
        finally:
            self._receiving -= 1
            for each in readings:
                each.cancel()
            await asyncio.gather(*readings, return_exceptions=True)

    async def close(self) -> None:
        if self._workers:
            await self._workers.close()


async def _as_read(readings: Sequence[asyncio.Task[list[SpanBatch]]]) -> AsyncIterator[list[SpanBatch]]:
    """The batches in their order, each time all those that are ready."""
    left = deque(readings)
    while left:
        batches = await left.popleft()
        while left and left[0].done():
            batches += left.popleft().result()
        yield batches


def _read(
    sanitize: Callable[..., Prepared],
    scope: str,
    tenant_id: str | None,
    body: bytes,
    is_protobuf: bool,
    is_logs: bool,
    part: int = 0,
    parts: int = 1,
) -> list[SpanBatch]:
    sanitizer = SpanSanitizer(partial(sanitize, tenant_id=tenant_id), scope)
    return list(batches_of(read_body(body, is_protobuf, is_logs, part, parts), sanitizer))
