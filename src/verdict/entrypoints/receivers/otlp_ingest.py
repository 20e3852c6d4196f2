"""From the body of an OTLP request to its commit. Worker processes load this, so it imports no web server."""

import asyncio
from functools import partial

from verdict.adapters.importers.otlp.reader import read_body
from verdict.adapters.workers import Workers
from verdict.app.ingest.records import prepare
from verdict.app.ingest.telemetry import SpanBatch, batches_of
from verdict.domain.ingest.records import ImportSummary
from verdict.domain.ingest.sanitize import Sanitizer
from verdict.domain.ingest.spans.sanitize import SpanSanitizer
from verdict.entrypoints.services import Services

# A smaller body is read in a few milliseconds, so light traffic starts no worker.
LARGE_BODY_BYTES = 64 * 2**10


class OtlpIngest:
    """Stores OTLP requests. Up to `workers` processes decode and redact large bodies while this one writes."""

    def __init__(self, services: Services, tenant_id: str | None, scope: str = "", workers: int = 0) -> None:
        sanitize = partial(prepare, Sanitizer(services.redactor), services.prices, tenant_id=tenant_id)
        self._read = partial(_read, SpanSanitizer(sanitize, scope))
        self._workers = Workers(self._read, workers) if workers else None
        self._telemetry = services.telemetry
        self._services = services
        self._tenant_id = tenant_id

    async def receive(self, body: bytes, is_protobuf: bool, is_logs: bool) -> ImportSummary:
        if self._workers and len(body) >= LARGE_BODY_BYTES:
            batches = await self._workers.run(body, is_protobuf, is_logs)
        else:
            batches = await asyncio.to_thread(self._read, body, is_protobuf, is_logs)
        return await self._telemetry.import_batches(batches, self._tenant_id)

    async def close(self) -> None:
        """Stops the workers and closes the store."""
        if self._workers:
            await self._workers.close()
        await self._services.close()


def _read(sanitizer: SpanSanitizer, body: bytes, is_protobuf: bool, is_logs: bool) -> list[SpanBatch]:
    return list(batches_of(read_body(body, is_protobuf, is_logs), sanitizer))
