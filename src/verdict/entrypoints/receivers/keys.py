"""The key that senders share with a receiver."""

import base64
import binascii
import hmac
import os
import re
from typing import TYPE_CHECKING, Any

from verdict.domain.errors import InputError
from verdict.entrypoints.receivers.refusals import RefusalError

if TYPE_CHECKING:  # a shipper reads its key here, and needs no server
    from litestar import Request

KEY_VARIABLE = "VERDICT_COLLECTOR_API_KEY"

_KEY = re.compile(r"[!-~][ -~]{14,510}[!-~]")


def configured_key(variable: str = KEY_VARIABLE) -> str | None:
    key = os.environ.get(variable) or None
    if key is not None and not _KEY.fullmatch(key):
        raise InputError(f"{variable} must be 16 to 512 printable ASCII characters")
    return key


def require_key(request: "Request[Any, Any, Any]", key: str | None) -> None:
    """Takes it as a bearer token, or as the password of a Basic login, which is all that some SDKs can send."""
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
