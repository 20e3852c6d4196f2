"""Small values that every layer uses: IDs, times, text, and numbers in words."""

import hashlib
import hmac
import ipaddress
import json
import os
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import TypeVar

from verdict.domain.errors import InputError

N = TypeVar("N", int, float)
# How long-running work says where it is.
Progress = Callable[[str], None]

LOCAL_TENANT = "__verdict_local__"
_MAX_ID_BYTES = 256
# Names a file of the user's own redaction rules, which every way into a store must read.
RULES_VARIABLE = "VERDICT_REDACTION_RULES"

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

HOUR_MICROS = 3_600_000_000
DAY_MICROS = 24 * HOUR_MICROS

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

_TAGS = "think|thinking|thought|reasoning"
# An opening tag that is never closed is reasoning that was cut off.
_OPENED_REASONING = re.compile(rf"\s*<({_TAGS})>.*?(?:</\1>|\Z)\s*", re.DOTALL)
# Some chat templates open the block themselves, so that the reply only closes it.
_CLOSED_REASONING = re.compile(r"(?:(?<![^\n])</think>|</think>(?=[\n{]))\s*")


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
    if not isinstance(value, str):
        return False
    if value.isascii():
        return 0 < len(value) <= _MAX_ID_BYTES and "\0" not in value
    return not _UNSTORABLE.search(value) and len(value.encode()) <= _MAX_ID_BYTES


def checked_id(name: str, value: str) -> str:
    if not is_id(value):
        raise InputError(f"{name} must be text of 1 to {_MAX_ID_BYTES} bytes without NUL")
    return value


def unit_key(unit: str) -> int:
    """The name of an independent unit, such as a conversation, as a number that fits a 64-bit column."""
    return int(stable_id(unit)[:15], 16)


def sample_position(trace_id: str) -> float:
    """Where a trace falls between 0 and 1. Stores keep it, so it must never change."""
    return int(stable_id("sample", trace_id)[:13], 16) / 16**13


def utc_now() -> datetime:
    """The current time. Domain rules never call it: they take the time as an argument."""
    return datetime.now(UTC)


def as_utc(moment: datetime) -> datetime:
    """The same instant in UTC. A time without a zone is taken as UTC, never as local time."""
    return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment.astimezone(UTC)


def parse_time(text: str) -> datetime:
    """A time that a person typed, in ISO 8601."""
    try:
        return as_utc(datetime.fromisoformat(text))
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{text!r} is not a time: write it as 2026-12-01 or 2026-12-01T09:30:00Z") from None


def iso(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")


def to_micros(moment: datetime) -> int:
    return (as_utc(moment) - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def clean_text(text: str) -> str:
    """Replace NUL and lone surrogates with U+FFFD. A surrogate pair becomes the character it spells."""
    if not text.isascii():
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text.replace("\x00", "\ufffd")


def without_reasoning(reply: str) -> str:
    """The answer, without the `<think>` block that opens it. Tags that the answer mentions stay."""
    if opened := _OPENED_REASONING.match(reply):
        return reply[opened.end() :]
    closed = _CLOSED_REASONING.search(reply) if "</think>" in reply else None
    is_quoted = closed and any(sign in reply[: closed.start()] for sign in ("<think>", "```"))
    return reply[closed.end() :] if closed and not is_quoted else reply


def json_text(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def spreadsheet_text(text: str) -> str:
    """A cell that a spreadsheet shows as text, and never runs as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def plus(total: N | None, more: N | None) -> N | None:
    """The sum of those that are known, or None if neither is."""
    return total if more is None else more if total is None else total + more


def known_total(amounts: Sequence[N | None]) -> N | None:
    """The sum of the amounts, or None if any of them is unknown."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known and len(known) == len(amounts) else None


def percent(rate: float) -> str:
    """A rate as a percentage that never rounds to 0% or 100% unless it is exactly that."""
    if 0 < rate < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= rate < 1 else f"{100 * rate:.1f}%"


def amount(value: float, unit: str) -> str:
    if unit == "ms":
        if value >= 1000:
            return f"{value / 1000:,.2f} s"
        return f"{value:.0f} ms" if value >= 10 else f"{value:.2g} ms"
    if unit == "usd":
        if value >= 1 or value == 0:
            return f"${value:,.2f}"
        decimals = 2 - int(f"{value:e}".partition("e")[2])
        return f"${value:.{decimals}f}"
    return f"{value:,.0f} {unit}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quietly(state: object) -> None:
    """The default progress callback, which does nothing."""


class Verdict(StrEnum):
    """The answer of a judge or a person to one question about a response."""

    PASS = "pass"
    FAIL = "fail"
    UNCLEAR = "unclear"
