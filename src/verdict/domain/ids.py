"""Identifiers: making them, and the limits on those that come from outside."""

import hashlib
import hmac
import os
import re

from verdict.domain.errors import InputError

LOCAL_TENANT = "__verdict_local__"
MAX_ID_BYTES = 256

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def new_id() -> str:
    return os.urandom(16).hex()


def stable_id(*parts: object) -> str:
    """The same 32 hex digits whenever the parts read the same, so that a repeated import adds nothing."""
    joined = "\x1f".join(map(str, parts))
    return hashlib.blake2b(joined.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def hash_user(user_id: str, secret: str | None = None) -> str:
    """What is stored of a user's ID: its SHA-256 digest, or its HMAC-SHA-256 under a secret."""
    user = user_id.encode(errors="surrogatepass")
    return (hmac.new(secret.encode(), user, "sha256") if secret else hashlib.sha256(user)).hexdigest()


def is_id(value: object) -> bool:
    return (
        isinstance(value, str) and not _UNSTORABLE.search(value) and 0 < len(value.encode()) <= MAX_ID_BYTES
    )


def checked_id(name: str, value: str) -> str:
    if not is_id(value):
        raise InputError(f"{name} must be text of 1 to {MAX_ID_BYTES} bytes without NUL")
    return value


def unit_key(unit: str) -> int:
    """A unit of independence as a number that fits a 64-bit column."""
    return int(stable_id(unit)[:15], 16)


def sample_position(trace_id: str) -> float:
    """Where a trace falls between 0 and 1. Stores keep it, so it must never change."""
    return int(stable_id("sample", trace_id)[:13], 16) / 16**13
