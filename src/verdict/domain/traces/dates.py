"""Days as people type them, for choosing calls by date."""

import calendar
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from verdict.domain.errors import InputError
from verdict.domain.values import parse_time

_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")
_MONTHS = ("%Y %m", "%b %Y", "%B %Y")
_AGO = re.compile(r"([0-9]{1,5}) ?(d|days?|w|weeks?)(?: ago)?")


def parse_days(text: str, today: date) -> tuple[date, date]:
    """The first and the last UTC day that the text names. They differ for a month or a year."""
    written = text.strip().lower()
    if written in ("today", "now", "yesterday"):
        return _one(today - timedelta(written == "yesterday"))
    if ago := _AGO.fullmatch(written):
        return _one(today - timedelta(int(ago[1]) * (7 if ago[2][0] == "w" else 1)))
    moment = None
    with suppress(InputError):
        moment = parse_time(written.upper())
    if moment:
        if moment.time() != time():
            raise InputError(
                f"Dates are whole UTC days, and {text!r} has a time of day. "
                "Leave it out, or put it in the filter, as in started_at>=2026-12-01T09:30Z"
            )
        return _one(moment.date())
    words = " ".join(re.findall(r"[^\s,./-]+", re.sub(r"(?<=[0-9])(st|nd|rd|th)\b|(?<=sep)t\b", "", written)))
    if found := _read(words, _DAYS):
        return _one(found[0])
    if found := _read(words, _MONTHS):
        return found[0], found[0].replace(day=calendar.monthrange(found[0].year, found[0].month)[1])
    if found := _read(words, ("%Y",)):
        return found[0], found[0].replace(month=12, day=31)
    if found := _read(words, ("%d %m %Y", "%m %d %Y")):
        if found[0] != found[-1]:
            raise InputError(f"{text!r} could be {found[0]} or {found[-1]}. Write the one that you mean")
        return _one(found[0])
    if re.search("[a-z]", words) and _read(f"{words} 2024", (*_DAYS, *_MONTHS)):
        raise InputError(f"{text!r} has no year. Write it like 1 Dec 2026 or 2026-12-01")
    raise InputError(
        f"{text!r} is not a date in the calendar. Write it like 2026-12-01, 1 Dec 2026, 2026-12, yesterday or 7d"
    )


def _read(words: str, formats: tuple[str, ...]) -> list[date]:
    found = []
    for each in formats:
        with suppress(ValueError):
            found.append(datetime.strptime(words, each).replace(tzinfo=UTC).date())
    return found


def _one(day: date) -> tuple[date, date]:
    return day, day
