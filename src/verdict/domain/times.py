"""Instants are timezone-aware UTC in records, and microseconds since 1970 in columns."""

from datetime import UTC, datetime, timedelta

from verdict.domain.errors import InputError

DAY_MICROS = 86_400_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def utc_now() -> datetime:
    """The default for records built by hand and for use cases' clocks. Rules take the time as an argument."""
    return datetime.now(UTC)


def as_utc(moment: datetime) -> datetime:
    """A time without a zone is taken as UTC, never as this machine's zone."""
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
