"""Batches of spooled records over HTTP."""

from collections.abc import Callable
from typing import Any

from litestar import Request, get, post
from litestar.params import FromPath

from verdict.app.ingest.collector import Collector
from verdict.domain.ingest.spool import (
    BATCH_HEADER,
    INGEST_PATH,
    MAX_BATCH_BYTES,
    PRODUCER_HEADER,
    Receipt,
    SpoolBatch,
)
from verdict.entrypoints.receivers.http import InFlight, RefusalError, Tally, read_body

AnyRequest = Request[Any, Any, Any]


def batch_routes(collector: Callable[[str], Collector], in_flight: InFlight, tally: Tally) -> list[Any]:
    @post(INGEST_PATH, status_code=200, request_max_body_size=None)
    async def ingest(request: AnyRequest) -> Receipt:
        with in_flight.place():
            body = await read_body(request, MAX_BATCH_BYTES)
            batch_id, producer_id = (
                request.headers.get(name, "") for name in (BATCH_HEADER, PRODUCER_HEADER)
            )
            answer = await collector(request.state.caller.tenant_id).receive(
                SpoolBatch(batch_id, producer_id, body)
            )
        tally.count(request, "spool", answer.accepted, answer.rejected)
        return answer

    @get(INGEST_PATH + "/{batch_id:str}")
    async def receipt(request: AnyRequest, batch_id: FromPath[str]) -> Receipt:
        with in_flight.place():
            if found := await collector(request.state.caller.tenant_id).receipt(batch_id):
                return found
        raise RefusalError(404, "No batch with this ID has a receipt")

    return [ingest, receipt]
