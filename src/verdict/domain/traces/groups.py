"""Grouping calls by the fields of the filter language, and the filter that finds a group again."""

import difflib
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta

from msgspec import Struct

from verdict.domain.errors import InputError
from verdict.domain.traces.filters import (
    FIELDS,
    JUDGE_PREFIX,
    PROVIDER_MODEL,
    SCORE_PREFIX,
    TAG_PREFIX,
    TEXT_FIELDS,
    parse_filter,
    term_text,
)
from verdict.domain.values import Verdict

MAX_GROUP_FIELDS = 3
MAX_GROUPS = 250_000
CALENDAR_FIELDS = ("day", "week", "month")

# A group's value of one field. Times are whole UTC days, and None is unknown or empty.
Label = str | bool | int | float | date | None
Labels = tuple[Label, ...]

_NAME = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^,])+')


class GroupField(Struct, frozen=True):
    """A field to group by. `name` is as it was typed, and `field` is the filter language's."""

    name: str
    field: str

    def label(self, value: Label) -> Label:
        """A day stands for its week or month, by their first day."""
        if isinstance(value, date) and self.name.lower() == "week":
            return value - timedelta(value.weekday())
        return value.replace(day=1) if isinstance(value, date) and self.name.lower() == "month" else value

    def term(self, label: Label) -> str:
        if isinstance(label, date):
            later = {"week": 7, "month": 31}.get(self.name.lower())
            if not later:
                return f"{self.field}={label}"
            if (date.max - label).days < later:
                return f"{self.field}>={label}"
            return f"{self.field}>={label} {self.field}<{self.label(label + timedelta(later))}"
        if label is None and self.field.startswith(JUDGE_PREFIX):
            # A judge's error is no verdict either.
            return "|".join([term_text(self.field, Verdict.PASS, "!="), Verdict.FAIL, Verdict.UNCLEAR])
        if label is None:
            return term_text(self.field, None) + '|""' * _is_text(self.field)
        return term_text(self.field, label_text(label))


def group_fields(written: Iterable[str]) -> list[GroupField]:
    """Each text names one field, or several with commas."""
    names = (name.strip() for text in written for name in _NAME.findall(text))
    fields = [GroupField(name, _field(name)) for name in dict.fromkeys(filter(None, names))]
    if len(fields) > MAX_GROUP_FIELDS:
        raise InputError(f"A report is grouped by at most {MAX_GROUP_FIELDS} fields, not {len(fields)}")
    return fields


def label_text(label: Label) -> str:
    return "" if label is None else str(label).lower() if isinstance(label, bool) else str(label)


def _field(name: str) -> str:
    if name.lower() in CALENDAR_FIELDS:
        return "started_at"
    is_plain = name.startswith((TAG_PREFIX, JUDGE_PREFIX, SCORE_PREFIX)) and not name.endswith('"')
    with suppress(InputError):
        found = parse_filter(term_text(name, None) if is_plain else f"{name}=null")
        if len(found.terms) == 1 and not found.searches and name[0].isalpha():
            field = found.terms[0].field
            if field in FIELDS or field.partition(".")[2]:
                return field
    known = (*FIELDS, *CALENDAR_FIELDS)
    near = [each for each in known if each.startswith(name)] or difflib.get_close_matches(
        name, known, 1, 0.75
    )
    raise InputError(
        f"Cannot group by {name!r}, which is no field. Did you mean {near[0] if near else TAG_PREFIX + name}?"
    )


def _is_text(field: str) -> bool:
    return field in (*TEXT_FIELDS, PROVIDER_MODEL) or field.startswith(TAG_PREFIX)
