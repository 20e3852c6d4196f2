"""Batches of spooled records over HTTP."""

from collections.abc import Callable
from typing import Any

from litestar import Request, get, post
from litestar.params import FromPath

from verdict.app.ingest.collector import Collector
from verdict.app.keys import Keys
from verdict.domain.ingest.spool import (
    BATCH_HEADER,
    INGEST_PATH,
    KEY_OWNER_PATH,
    MAX_BATCH_BYTES,
    PRODUCER_HEADER,
    KeyOwner,
    Receipt,
    SpoolBatch,
)
from verdict.entrypoints.receivers.http import InFlight, IngestCounters, RefusalError, read_body

AnyRequest = Request[Any, Any, Any]


def batch_routes(
    collector: Callable[[str], Collector], keys: Keys, in_flight: InFlight, counters: IngestCounters
) -> list[Any]:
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
        counters.count(request, "spool", answer.accepted, answer.rejected)
        return answer

    @get(INGEST_PATH + "/{batch_id:str}")
    async def receipt(request: AnyRequest, batch_id: FromPath[str]) -> Receipt:
        with in_flight.place():
            if found := await collector(request.state.caller.tenant_id).receipt(batch_id):
                return found
        raise RefusalError(404, "No batch with this ID has a receipt")

    @get(KEY_OWNER_PATH + "/{key_hash:str}")
    async def key_owner(request: AnyRequest, key_hash: FromPath[str]) -> KeyOwner:
        """Tells a sender whose key has changed whether the records of its old one may come with the new."""
        with in_flight.place():
            tenant_id = await keys.tenant_of(key_hash)
        if tenant_id is None:
            return KeyOwner("unknown")
        return KeyOwner("same" if tenant_id == request.state.caller.tenant_id else "other")

    return [ingest, receipt, key_owner]
