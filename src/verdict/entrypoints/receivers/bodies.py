"""Reading a request's body within a limit that holds both before and after it is inflated."""

import asyncio
import gzip
import io
import zlib
from typing import Any

from litestar import Request
from litestar.exceptions import InternalServerException

from verdict.entrypoints.receivers.refusals import RefusalError

# A sender that stalls must not keep its place among the requests in flight.
_UPLOAD_SECONDS = 60


def media_type(request: Request[Any, Any, Any]) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def read_body(request: Request[Any, Any, Any], limit: int) -> bytes:
    """Raises RefusalError. The route must set `request_max_body_size=None`, so that this limit is the only one."""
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
    return (
        bytes(body) if encoding == "identity" else await asyncio.to_thread(_inflated, body, encoding, limit)
    )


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
