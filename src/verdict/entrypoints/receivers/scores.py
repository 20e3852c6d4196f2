"""Scores over HTTP. An answer counts only those that are committed."""

import asyncio
import json
from typing import Any

from litestar import Request, Response, Router, post

from verdict.app.scores.scores import Scores
from verdict.domain.scores.score import MAX_SCORES_PER_REQUEST
from verdict.entrypoints.receivers.http import (
    InFlight,
    IngestCounters,
    RefusalError,
    media_type,
    read_body,
    target_tenant,
)

MAX_SCORES_BYTES = 16 * 2**20


def score_routes(scores: Scores, in_flight: InFlight, counters: IngestCounters) -> Router:
    @post("/v1/scores", request_max_body_size=None)
    async def record(request: Request[Any, Any, Any]) -> Response[Any]:
        # A web page can post any other type to a receiver that has no key.
        if media_type(request) != "application/json":
            raise RefusalError(415, "Content-Type must be application/json")
        with in_flight.place():
            given = await asyncio.to_thread(_listed, await read_body(request, MAX_SCORES_BYTES))
            receipt = await scores.record(target_tenant(request), given)
        counters.count(request, "scores", receipt.accepted, receipt.rejected)
        return Response(receipt, status_code=400 if receipt.rejected and not receipt.accepted else 200)

    return Router("", route_handlers=[record])


def _listed(body: bytes) -> list[Any]:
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
