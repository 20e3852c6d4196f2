"""The collector: batches of spooled records and OTLP, for one tenant and behind one key."""

import logging
from collections.abc import Callable
from typing import Any

from litestar import Litestar, Request, Response, Router, get, post
from litestar.params import FromPath

from verdict.app.ingest.collector import Collector
from verdict.domain.errors import InputError
from verdict.domain.ingest.spool import (
    BATCH_HEADER,
    INGEST_PATH,
    MAX_BATCH_BYTES,
    PRODUCER_HEADER,
    BatchConflictError,
    BatchTooLargeError,
    Receipt,
    SpoolBatch,
)
from verdict.entrypoints.receivers.http import InFlight, RefusalError, read_body, require_key
from verdict.entrypoints.receivers.otlp import otlp_routes, receiver_app
from verdict.entrypoints.receivers.otlp_ingest import OtlpIngest
from verdict.entrypoints.receivers.scores import score_routes
from verdict.entrypoints.services import Services

AnyRequest = Request[Any, Any, Any]

_log = logging.getLogger("verdict")
_STATUSES: dict[type, int] = {BatchConflictError: 409, BatchTooLargeError: 413}


def collector_app(
    services: Services, tenant_id: str, key: str, max_in_flight: int, workers: int = 0
) -> Litestar:
    """The collector's ASGI application. It keeps no state, so any collector can answer any request."""
    in_flight = InFlight(max_in_flight)
    otlp = OtlpIngest(services, tenant_id, workers=workers)

    @get("/readyz")
    async def ready() -> dict[str, str]:
        with in_flight.place():
            async with services.database.read():
                return {"status": "ok"}

    routes: list[Any] = [
        ready,
        *_batch_routes(services.collector(tenant_id), key, in_flight),
        otlp_routes(otlp.receive, key, in_flight),
        score_routes(services.scores, tenant_id, key, in_flight),
    ]
    handlers: dict[Any, Callable[..., Response[Any]]] = {RefusalError: _refusal, InputError: _refusal}
    return receiver_app(Router("", route_handlers=routes, exception_handlers=handlers), otlp.close)


def _batch_routes(collector: Collector, key: str, in_flight: InFlight) -> list[Any]:
    @post(INGEST_PATH, status_code=200, request_max_body_size=None)
    async def ingest(request: AnyRequest) -> Receipt:
        require_key(request, key)
        with in_flight.place():
            body = await read_body(request, MAX_BATCH_BYTES)
            batch_id, producer_id = (
                request.headers.get(name, "") for name in (BATCH_HEADER, PRODUCER_HEADER)
            )
            return await collector.receive(SpoolBatch(batch_id, producer_id, body))

    @get(INGEST_PATH + "/{batch_id:str}")
    async def receipt(request: AnyRequest, batch_id: FromPath[str]) -> Receipt:
        require_key(request, key)
        with in_flight.place():
            if found := await collector.receipt(batch_id):
                return found
        raise RefusalError(404, "No batch with this ID has a receipt")

    return [ingest, receipt]


def _refusal(request: AnyRequest, error: RefusalError | InputError) -> Response[dict[str, str]]:
    if isinstance(error, InputError):
        error = RefusalError(_STATUSES.get(type(error), 400), str(error))
    _log.warning("Answered %d: %s", error.status, error)
    return Response({"message": str(error)}, status_code=error.status, headers=error.headers)
