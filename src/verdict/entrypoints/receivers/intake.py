"""The routes that take records: OTLP, scores and spooled batches. An answer counts only what is committed."""

import asyncio
import json
from typing import Any

from litestar import Response, Router, get, post
from litestar.params import FromPath

from verdict.domain.ingest.records import ImportSummary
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
from verdict.domain.scores.score import MAX_SCORES_PER_REQUEST
from verdict.entrypoints.auth import AnyRequest
from verdict.entrypoints.gate import NEEDS
from verdict.entrypoints.receivers.http import (
    InFlight,
    IngestCounters,
    RefusalError,
    media_type,
    read_body,
    target_tenant,
)
from verdict.entrypoints.receivers.otlp import MAX_IN_FLIGHT, MAX_REQUEST_BYTES, otlp_router
from verdict.entrypoints.receivers.otlp_ingest import OtlpIngest
from verdict.entrypoints.services import Services

MAX_SCORES_BYTES = 16 * 2**20


class Intake:
    """Receives OTLP, scores and, with `batches`, spooled records. It holds only counts, so any server can answer."""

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
        self.services = services
        self._batches = batches
        self.max_request_bytes = max_request_bytes
        self.otlp = OtlpIngest(services, source_scope, workers)

    def routes(self) -> list[Router]:
        batches = [_receive_batch, _receipt, _key_owner] if self._batches else []
        return [Router("", route_handlers=[otlp_router(), _receive_scores, *batches], opt={NEEDS: "ingest"})]

    async def close(self) -> None:
        await self.otlp.close()


@post("/v1/scores", request_max_body_size=None)
async def _receive_scores(request: AnyRequest) -> Response[Any]:
    intake: Intake = request.app.state.intake
    # A web page can post any other type to a receiver that has no key.
    if media_type(request) != "application/json":
        raise RefusalError(415, "Content-Type must be application/json")
    with intake.in_flight.place():
        given = await asyncio.to_thread(_listed_scores, await read_body(request, MAX_SCORES_BYTES))
        receipt = await intake.services.scores.record(target_tenant(request), given)
    intake.counters.count(request, "scores", receipt.accepted, receipt.rejected)
    return Response(receipt, status_code=400 if receipt.rejected and not receipt.accepted else 200)


@post(INGEST_PATH, status_code=200, request_max_body_size=None)
async def _receive_batch(request: AnyRequest) -> Receipt:
    intake: Intake = request.app.state.intake
    with intake.in_flight.place():
        body = await read_body(request, MAX_BATCH_BYTES)
        batch = SpoolBatch(
            request.headers.get(BATCH_HEADER, ""), request.headers.get(PRODUCER_HEADER, ""), body
        )
        receipt = await intake.services.collector(request.state.caller.tenant_id).receive(batch)
    intake.counters.count(request, "spool", receipt.accepted, receipt.rejected)
    return receipt


@get(INGEST_PATH + "/{batch_id:str}")
async def _receipt(request: AnyRequest, batch_id: FromPath[str]) -> Receipt:
    intake: Intake = request.app.state.intake
    with intake.in_flight.place():
        if found := await intake.services.collector(request.state.caller.tenant_id).receipt(batch_id):
            return found
    raise RefusalError(404, "No batch with this ID has a receipt")


@get(KEY_OWNER_PATH + "/{key_hash:str}")
async def _key_owner(request: AnyRequest, key_hash: FromPath[str]) -> KeyOwner:
    """Tells a sender that has a new key whether its old key was of the same tenant."""
    intake: Intake = request.app.state.intake
    with intake.in_flight.place():
        tenant_id = await intake.services.keys.tenant_of(key_hash)
    if tenant_id is None:
        return KeyOwner("unknown")
    return KeyOwner("same" if tenant_id == request.state.caller.tenant_id else "other")


def _listed_scores(body: bytes) -> list[Any]:
    try:
        # This parser reads NaN, which then costs only its own score.
        given = json.loads(body)
    except (ValueError, RecursionError):
        raise RefusalError(400, "The body is not valid JSON") from None
    if not isinstance(given, list | dict):
        raise RefusalError(400, "The body must be a JSON list of scores")
    if len(given) > MAX_SCORES_PER_REQUEST:
        raise RefusalError(413, f"A request may hold at most {MAX_SCORES_PER_REQUEST:,} scores")
    return given if isinstance(given, list) else [given]
