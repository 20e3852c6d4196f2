"""What the receivers share: reading a body within limits, and counting and refusing requests."""

import asyncio
import gzip
import io
import logging
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from litestar import Response
from litestar.exceptions import HTTPException, InternalServerException

from verdict.domain.access import ForbiddenError
from verdict.domain.errors import MASKED, InputError, StoreUnavailableError
from verdict.domain.ingest.spool import BatchConflictError, BatchTooLargeError
from verdict.entrypoints.auth import AnyRequest

_log = logging.getLogger("verdict")
_STATUSES: dict[type, int] = {ForbiddenError: 403, BatchConflictError: 409, BatchTooLargeError: 413}

# A sender that stalls must not keep its place among the requests in flight.
_UPLOAD_SECONDS = 60


class RefusalError(Exception):
    """Why a receiver refuses a request. Each protocol renders the reason in its own form."""

    def __init__(self, status: int, reason: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = headers or ({"Retry-After": "1"} if status == 503 else {})


def as_refusal(request: AnyRequest, error: Exception) -> RefusalError:
    """What to tell a program of any failure. It is logged, and counted if its sender is known."""
    match error:
        case RefusalError():
            refusal = error
        case HTTPException() if error.status_code < 500:
            refusal = RefusalError(error.status_code, error.detail, error.headers)
        case InputError():
            refusal = RefusalError(_STATUSES.get(type(error), 400), str(error))
        case StoreUnavailableError():
            # Its message names the store, which a sender must not learn.
            _log.warning("%s", error)
            refusal = RefusalError(503, "The store is busy or unreachable. Send this request again")
        case _:
            _log.error("A request failed", exc_info=error)
            refusal = RefusalError(500, MASKED)
    _log.warning("Answered %d to %s: %s", refusal.status, quote(request.scope["path"]), refusal)
    if (intake := request.app.state.intake) and request.method == "POST" and "caller" in request.state:
        intake.counters.refusals[request.state.caller.tenant_id][refusal.status] += 1
    return refusal


def refusal_response(request: AnyRequest, error: Exception) -> Response[dict[str, str]]:
    refusal = as_refusal(request, error)
    return Response({"message": str(refusal)}, status_code=refusal.status, headers=refusal.headers)


def target_tenant(request: AnyRequest) -> str | None:
    """Where a request's records go, whichever tenant they name. None lets them keep their own."""
    caller, settings = request.state.caller, request.app.state.settings
    tenant_id: str | None = caller.tenant_id if caller.via == "key" else settings.tenant_id
    return tenant_id


class IngestCounters:
    """For each tenant, the records that this process has answered for, and the requests that it refused."""

    def __init__(self) -> None:
        self.records: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self.refusals: dict[str, Counter[int]] = defaultdict(Counter)

    def count(self, request: AnyRequest, protocol: str, accepted: int, rejected: int) -> None:
        counts = {(protocol, "accepted"): accepted, (protocol, "rejected"): rejected}
        self.records[request.state.caller.tenant_id].update(counts)


class InFlight:
    """Bounds the requests being handled, and with them the memory. Routes that share one share the bound."""

    def __init__(self, limit: int) -> None:
        self._free = limit

    @contextmanager
    def place(self) -> Iterator[None]:
        """Counts a request while it is handled. Refuses with 503, which senders retry, if full."""
        if not self._free:
            raise RefusalError(
                503, "Too many requests are in flight. Nothing was stored; send this one again"
            )
        self._free -= 1
        try:
            yield
        finally:
            self._free += 1


def media_type(request: AnyRequest) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def read_body(request: AnyRequest, limit: int) -> bytes:
    """Reads a body within a limit that holds before and after decompression, or raises RefusalError.

    The route must set `request_max_body_size=None`, so that this limit is the only one.
    """
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
        raise RefusalError(415, "Content-Encoding must be gzip or deflate, or be left out")
    if (request.content_length or 0) > limit:
        raise _too_large(limit, "")
    body = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise _too_large(limit, "")
    except (TimeoutError, InternalServerException):
        raise RefusalError(
            408, f"The body was broken off, or took more than {_UPLOAD_SECONDS} seconds"
        ) from None
    if encoding == "identity":
        return bytes(body)
    return await asyncio.to_thread(_inflated, body, encoding, limit)


def _inflated(body: bytearray, encoding: str, limit: int) -> bytes:
    try:
        if encoding == "deflate":
            inflater = zlib.decompressobj()
            inflated = inflater.decompress(body, limit + 1)
            if len(inflated) <= limit and not inflater.eof:
                raise EOFError
        else:
            inflated = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
    except (OSError, EOFError, zlib.error):
        raise RefusalError(400, f"The body is not valid {encoding} data") from None
    if len(inflated) > limit:
        raise _too_large(limit, " once inflated")
    return inflated


def _too_large(limit: int, when: str) -> RefusalError:
    return RefusalError(413, f"The body is over {limit:,} bytes{when}. Send smaller batches")
