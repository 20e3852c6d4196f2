"""What a deletion selects, and the account that it gives."""

import re
from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import astuple

from verdict.domain.errors import InputError
from verdict.domain.filters import Filter, parse_filter

_NAMES_OF_RUNS = ("session_id", "agent_run_id")
_FIELDS_OF_RUNS = (*_NAMES_OF_RUNS, "service_name", "environment")
_UNITS = {"h": "hours", "d": "days", "w": "weeks", "": "days"}


class Scrub(StrEnum):
    """Whether deleted text is gone from a store's files as well as from its tables, and if not, why."""

    DONE = "done"
    STORE_BUSY = "store_busy"
    NEEDS_COMPACTING = "needs_compacting"
    NOT_A_FILE = "not_a_file"


class Deleted(Struct, frozen=True):
    """`turns` includes those of the deleted `runs`."""

    traces: int = 0
    judgments: int = 0
    spans: int = 0
    runs: int = 0
    turns: int = 0

    def __bool__(self) -> bool:
        return any(astuple(self))

    def __add__(self, other: "Deleted") -> "Deleted":
        return Deleted(*map(sum, zip(astuple(self), astuple(other), strict=True)))


class Preview(Struct, frozen=True):
    """`runs` would lose some or all of their turns. Times are those of the first and last trace."""

    traces: int
    judgments: int
    sessions: int
    runs: int
    oldest: datetime | None
    newest: datetime | None


def parse_selection(text: str) -> Filter:
    where = parse_filter(text)
    if where == Filter():
        raise InputError(
            "An empty filter would delete everything. Say what to delete, such as session_id=conv-7"
        )
    return where


def names_runs(where: Filter) -> bool:
    """Whether the filter picks out conversations or runs, and so also those that made no stored call."""
    return (
        not where.searches
        and all(term.field in _FIELDS_OF_RUNS for term in where.terms)
        and any(
            term.field in _NAMES_OF_RUNS and term.operator == "=" and all(term.values) for term in where.terms
        )
    )


def parse_age(text: str) -> timedelta:
    match = re.fullmatch(r"([0-9]{1,4})([hdw]?)", text.strip().lower())
    if not match or not int(match[1]):
        raise InputError(f"An age is 1 to 9999 hours, days or weeks, such as 12h, 90d or 4w, not {text!r}")
    return timedelta(**{_UNITS[match[2]]: int(match[1])})
