"""What the receivers share: checking the key, reading a body within limits, and refusing a request."""

import asyncio
import base64
import binascii
import gzip
import hmac
import io
import logging
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from litestar import Request
from litestar.exceptions import InternalServerException

from verdict.domain.errors import StoreUnavailableError

_log = logging.getLogger("verdict")
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}

# A sender that stalls must not keep its place among the requests in flight.
_UPLOAD_SECONDS = 60


class RefusalError(Exception):
    """Why a receiver refuses a request. Each protocol renders the reason in its own form."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = _HEADERS.get(status, {})


class InFlight:
    """Bounds the requests being handled, and with them the memory. Routes that share one share the bound."""

    def __init__(self, limit: int) -> None:
        self._free = limit

    @contextmanager
    def place(self) -> Iterator[None]:
        """Counts a request while it is handled. Refuses with 503, which senders retry, if full or the store is busy."""
        if not self._free:
            raise RefusalError(
                503, "Too many requests are in flight. Nothing was stored; send this one again"
            )
        self._free -= 1
        try:
            yield
        except StoreUnavailableError as error:
            # Its message names the store, which a sender must not learn.
            _log.warning("%s", error)
            raise RefusalError(503, "The store is busy or unreachable. Send this request again") from None
        finally:
            self._free += 1


def media_type(request: Request[Any, Any, Any]) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def read_body(request: Request[Any, Any, Any], limit: int) -> bytes:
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
    return (
        bytes(body) if encoding == "identity" else await asyncio.to_thread(_inflated, body, encoding, limit)
    )


def require_key(request: Request[Any, Any, Any], key: str | None) -> None:
    """Requires the key as a bearer token, or as a Basic password, which is all that some SDKs can send."""
    if key is not None and not hmac.compare_digest(
        _offered(request.headers.get("authorization", "")), key.encode()
    ):
        raise RefusalError(401, "Send the receiver's key as `Authorization: Bearer KEY`")


def _offered(authorization: str) -> bytes:
    scheme, _, credentials = authorization.encode(errors="replace").partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    try:
        return base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == b"basic" else b""
    except binascii.Error:
        return b""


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
