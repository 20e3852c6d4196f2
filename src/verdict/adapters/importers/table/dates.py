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
_DAY_MONTH_YEAR = {"day-first": (1, 3, 4), "month-first": (3, 1, 4), "year-first": (4, 3, 1)}
_NUMBER = re.compile(r"\d+([.,]\d+)?([eE]\+?\d{1,2})?")
# A later year is of another calendar, as 2569 is in Thailand.
_YEARS = range(1970, 2200)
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
        if moment.year not in _YEARS:
            raise ValueError(text)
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
        day, month, year = (match[group] for group in _DAY_MONTH_YEAR[order])
        year = year if len(year) == 4 else f"20{year}"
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
        self.is_dotted = False
        self._short_ends: set[tuple[int, int]] = set()

    def see(self, text: str, where: str) -> None:
        if not (match := _YEAR_LAST.match(text)):
            return
        first, second, example = int(match[1]), int(match[3]), f"{match[0]} ({where})"
        self.is_dotted |= match[2] == "."
        if len(match[4]) == 2:
            self._short_ends.add((first, int(match[4])))
        if 31 >= first > 12 >= second:
            self._proofs.setdefault("day-first", example)
        elif 31 >= second > 12 >= first:
            self._proofs.setdefault("month-first", example)
        elif first != second and first <= 12 and match[2] != "." and not self._doubt:
            self._doubt = example  # no locale writes month.day.year

    def settled(self) -> DateOrder:
        remedy = "Say which with --date-order day-first or --date-order month-first"
        if len(self._proofs) > 1:
            raise InputError(
                f"{' and '.join(self._proofs.values())} put day and month in opposite orders. {remedy}"
            )
        if self._may_start_with_year():
            raise InputError(
                f"{self._proofs['day-first']} could start with the day or with the year. "
                "Say which with --date-order day-first or --date-order year-first"
            )
        if not self._proofs and self._doubt:
            raise InputError(f"{self._doubt} could start with the day or with the month. {remedy}")
        return next(iter(self._proofs), "day-first")

    def _may_start_with_year(self) -> bool:
        """26/12/01 does, unless the calls are from 2001. So does a file whose first numbers vary the least."""
        firsts, lasts = ({ends[at] for ends in self._short_ends} for at in (0, 1))
        could = "day-first" in self._proofs and min(firsts, default=0) >= 20 and max(lasts) <= 31
        return could and (min(lasts) < 20 or len(firsts) < len(lasts))
