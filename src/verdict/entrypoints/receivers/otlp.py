"""OTLP over HTTP. A 200 means that the request is committed."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from litestar import Litestar, Request, Response, Router, get, post

from verdict.domain.errors import InputError, MissingExtraError
from verdict.domain.records import ImportSummary, Outcome
from verdict.entrypoints.receivers.bodies import media_type, read_body
from verdict.entrypoints.receivers.keys import require_key
from verdict.entrypoints.receivers.refusals import InFlight, RefusalError

MAX_REQUEST_BYTES = 16 * 2**20
MAX_IN_FLIGHT = 16

# Takes a body, whether it is protobuf, and whether it holds logs. Returns after the commit.
Receive = Callable[[bytes, bool, bool], Awaitable[ImportSummary]]

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_REJECTED = {"traces": "rejectedSpans", "logs": "rejectedLogRecords", "metrics": "rejectedDataPoints"}
# The second is where the Langfuse SDK posts.
_PREFIXES = ("/v1", "/api/public/otel/v1")

_log = logging.getLogger("verdict")


def otlp_routes(
    receive: Receive, key: str | None, in_flight: InFlight, max_request_bytes: int = MAX_REQUEST_BYTES
) -> Router:
    async def accept(request: Request[Any, Any, Any], signal: str, is_protobuf: bool) -> tuple[int, str]:
        """How many records were rejected, and why."""
        require_key(request, key)
        if not is_protobuf and media_type(request) != _JSON:
            raise RefusalError(415, f"Content-Type must be {_PROTOBUF} or {_JSON}")
        if signal == "metrics":
            return 0, "Verdict does not store metrics"
        with in_flight.place():
            body = await read_body(request, max_request_bytes)
            try:
                return _rejections(await receive(body, is_protobuf, signal == "logs"))
            except MissingExtraError as error:
                raise RefusalError(415, str(error)) from None
            except InputError as error:
                raise RefusalError(400, f"The body cannot be read: {error}") from None

    paths = [f"{prefix}/{signal}" for prefix in _PREFIXES for signal in _REJECTED]

    @post(paths, status_code=200, request_max_body_size=None)
    async def export(request: Request[Any, Any, Any]) -> Response[bytes]:
        signal = request.url.path.rstrip("/").rpartition("/")[2]
        is_protobuf = media_type(request) == _PROTOBUF
        reply_type = _PROTOBUF if is_protobuf else _JSON
        try:
            rejected, reason = await accept(request, signal, is_protobuf)
        except RefusalError as refusal:
            _log.warning("Answered %d to a request for %s: %s", refusal.status, signal, refusal)
            status = (
                _field(2, str(refusal).encode())
                if is_protobuf
                else msgspec.json.encode({"message": str(refusal)})
            )
            return Response(
                status, status_code=refusal.status, headers=refusal.headers, media_type=reply_type
            )
        return Response(_receipt(signal, rejected, reason, is_protobuf), media_type=reply_type)

    return Router("", route_handlers=[export])


def receiver_app(routes: Router, close: Callable[[], Awaitable[None]]) -> Litestar:
    @get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    async def stop() -> None:
        await close()

    return Litestar(
        [routes, health],
        on_shutdown=[stop],
        after_exception=[_log_bug],
        logging_config=None,
        openapi_config=None,
    )


async def _log_bug(error: Exception, scope: Any) -> None:
    if not hasattr(error, "status_code") and not isinstance(error, RefusalError | InputError):
        _log.error("A request failed", exc_info=error)


def _rejections(summary: ImportSummary) -> tuple[int, str]:
    rejected = summary.skipped - summary.skip_reasons.get(Outcome.ALREADY_STORED, 0)
    return rejected, "; ".join(f"{skip.location}: {skip.detail}" for skip in summary.problems[:3])


def _receipt(signal: str, rejected: int, reason: str, is_protobuf: bool) -> bytes:
    if not reason:
        return b"" if is_protobuf else b"{}"
    if is_protobuf:
        return _field(1, b"\x08" + _varint(rejected) + _field(2, reason.encode()))
    return msgspec.json.encode({"partialSuccess": {_REJECTED[signal]: str(rejected), "errorMessage": reason}})


# The replies are written by hand, so that a receiver without the protobuf library can still say what it lacks.
def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
