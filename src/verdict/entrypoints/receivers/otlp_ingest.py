"""From the body of an OTLP request to its commit. Worker processes load this, so it imports no web server."""

import asyncio
from collections.abc import Callable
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


class OtlpIngest:
    """Stores OTLP requests. Up to `workers` processes decode and redact large bodies while this one writes."""

    def __init__(self, services: Services, scope: str = "", workers: int = 0) -> None:
        self._read = partial(_read, partial(prepare, Sanitizer(services.redactor), services.prices), scope)
        self._workers = Workers(self._read, workers) if workers else None
        self._telemetry = services.telemetry

    async def receive(
        self, tenant_id: str | None, body: bytes, is_protobuf: bool, is_logs: bool
    ) -> ImportSummary:
        if self._workers and len(body) >= LARGE_BODY_BYTES:
            batches = await self._workers.run(tenant_id, body, is_protobuf, is_logs)
        else:
            batches = await asyncio.to_thread(self._read, tenant_id, body, is_protobuf, is_logs)
        return await self._telemetry.import_batches(batches, tenant_id)

    async def close(self) -> None:
        if self._workers:
            await self._workers.close()


def _read(
    sanitize: Callable[..., Prepared],
    scope: str,
    tenant_id: str | None,
    body: bytes,
    is_protobuf: bool,
    is_logs: bool,
) -> list[SpanBatch]:
    sanitizer = SpanSanitizer(partial(sanitize, tenant_id=tenant_id), scope)
    return list(batches_of(read_body(body, is_protobuf, is_logs), sanitizer))
