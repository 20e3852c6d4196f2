"""The routes that take records, with what they share."""

from typing import Any

from litestar import Router

from verdict.domain.ingest.records import ImportSummary
from verdict.entrypoints.gate import NEEDS
from verdict.entrypoints.receivers.collector import batch_routes
from verdict.entrypoints.receivers.http import InFlight, IngestCounters
from verdict.entrypoints.receivers.otlp import MAX_IN_FLIGHT, MAX_REQUEST_BYTES, otlp_routes
from verdict.entrypoints.receivers.otlp_ingest import OtlpIngest
from verdict.entrypoints.receivers.scores import score_routes
from verdict.entrypoints.services import Services


class Intake:
    """OTLP, scores and, with `batches`, spooled records. It keeps no state but counts, so any server can answer."""

    def __init__(
        self,
        services: Services,
        *,
        batches: bool = True,
        max_in_flight: int = MAX_IN_FLIGHT,
        max_request_bytes: int = MAX_REQUEST_BYTES,
        workers: int = 0,
        source_scope: str = "",
    ) -> None:
        self.in_flight = InFlight(max_in_flight)
        self.counters = IngestCounters()
        self.otlp_total = ImportSummary()
        self._services = services
        self._batches = batches
        self._max_request_bytes = max_request_bytes
        self._otlp = OtlpIngest(services, source_scope, workers)

    def routes(self) -> list[Router]:
        shared = self.in_flight, self.counters
        routes: list[Any] = [
            otlp_routes(self._receive, *shared, self._max_request_bytes),
            score_routes(self._services.scores, *shared),
            *(batch_routes(self._services.collector, self._services.keys, *shared) if self._batches else ()),
        ]
        return [Router("", route_handlers=routes, opt={NEEDS: "ingest"})]

    async def close(self) -> None:
        await self._otlp.close()

    async def _receive(
        self, tenant_id: str | None, body: bytes, is_protobuf: bool, is_logs: bool
    ) -> ImportSummary:
        summary = await self._otlp.receive(tenant_id, body, is_protobuf, is_logs)
        self.otlp_total.add(summary)
        return summary
