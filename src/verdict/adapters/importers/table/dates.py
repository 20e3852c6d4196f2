"""Times as spreadsheets, programs and locales write them."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache

from dateutil import parser

from verdict.domain.errors import InputError
from verdict.domain.table_options import DateOrder
from verdict.domain.times import as_utc, from_micros

_YEAR_LAST = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?!\d)")
_NUMBER = re.compile(r"\d+([.,]\d+)?([eE]\+?\d{1,2})?")
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
# Two defaults that differ in every part show whether the text gave a whole date.
_DEFAULTS = datetime.fromisoformat("2000-01-01"), datetime.fromisoformat("2004-03-02")


@lru_cache(maxsize=1024)
def parse_time(text: str, order: DateOrder, zone: tzinfo) -> datetime:
    """`zone` applies to a time that names none."""
    try:
        moment = (
            _counted(text) if _NUMBER.fullmatch(text) and not _is_compact(text) else _spelled(text, order)
        )
        return as_utc(moment if moment.tzinfo else moment.replace(tzinfo=zone))
    except (ValueError, ArithmeticError):
        raise ValueError("is not a date that can be read; 2026-01-31 09:15:00+01:00 always can") from None


def _is_compact(text: str) -> bool:
    return text.isdigit() and len(text) in (8, 14)


def _counted(text: str) -> datetime:
    """Spreadsheet days, or Unix time in any unit. Their plausible ranges do not overlap."""
    number = Decimal(text.replace(",", "."))
    if 30_000 < number < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    for per_second in (1, 10**3, 10**6, 10**9):
        if 5 * 10**8 < number / per_second < 5 * 10**9:
            return from_micros(int(number * 10**6 / per_second))
    raise ValueError(text)


def _spelled(text: str, order: DateOrder) -> datetime:
    with suppress(ValueError):
        if not text.isdigit():
            return datetime.fromisoformat(text)
    if match := _YEAR_LAST.match(text):
        day, month = (match[1], match[3]) if order == "day-first" else (match[3], match[1])
        year = match[4] if len(match[4]) == 4 else f"20{match[4]}"
        datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}")
        text = f"{year}-{month}-{day}{text[match.end() :]}"
    # dateutil reads GMT+2 as two hours behind, which is not what people mean.
    text = re.sub(r"(GMT|UTC)(?=[+-])|\(.*\)$", "", text[:100])
    first, second = (parser.parse(text, default=default, tzinfos=_offset) for default in _DEFAULTS)
    if first != second:
        raise ValueError(text)
    return first


def _offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"{name} names more than one zone")
    return offset


class DateOrderSurvey:
    """Learns whether 01/02/2026 starts with the day from the dates that can be read in only one way."""

    def __init__(self) -> None:
        self._proofs: dict[DateOrder, str] = {}
        self._doubt: str | None = None
        self._dotted = False

    def see(self, text: str, where: str) -> None:
        if not (match := _YEAR_LAST.match(text)):
            return
        first, second, example = int(match[1]), int(match[3]), f"{match[0]} ({where})"
        if 31 >= first > 12 >= second:
            self._proofs.setdefault("day-first", example)
        elif 31 >= second > 12 >= first:
            self._proofs.setdefault("month-first", example)
        elif first != second and first <= 12 and not self._doubt:
            self._doubt, self._dotted = example, match[2] == "."

    def settled(self) -> DateOrder:
        remedy = "Say which with --date-order day-first or --date-order month-first"
        if len(self._proofs) > 1:
            raise InputError(
                f"{' and '.join(self._proofs.values())} put day and month in opposite orders. {remedy}"
            )
        # No locale writes month.day.year.
        if not self._proofs and self._doubt and not self._dotted:
            raise InputError(f"{self._doubt} could start with the day or with the month. {remedy}")
        return next(iter(self._proofs), "day-first")
