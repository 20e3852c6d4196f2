"""What a deletion selects, and the counts that it reports."""

import re
from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import asdict, astuple

from verdict.domain.errors import InputError
from verdict.domain.traces.filters import TAG_PREFIX, WORDS_FIELD, Filter, any_of_text, parse_filter
from verdict.domain.traces.search import holds, unescaped
from verdict.domain.values import count, hash_user, is_id

SECRET_VARIABLE = "VERDICT_REDACTION_SECRET"

_OWNERS = ("user_id_hash", "session_id", "request_id")
_NAMES_OF_RUNS = ("session_id", "agent_run_id")
_FIELDS_OF_RUNS = (*_NAMES_OF_RUNS, "service_name", "environment")
_UNITS = {"h": "hours", "d": "days", "w": "weeks", "": "days"}
# Fewer words than this could stand inside anybody's text.
_TELLING_WORDS = 8
_WORDS_AT_EACH_END = 100


class Scrub(StrEnum):
    """Whether deleted text is gone from a store's files as well as from its tables, and if not, why."""

    DONE = "done"
    STORE_BUSY = "store_busy"
    NEEDS_COMPACTING = "needs_compacting"
    NOT_A_FILE = "not_a_file"


class Deleted(Struct, frozen=True):
    """How many records of each kind were deleted.

    `turns` includes those of the deleted `runs`. `judge_calls` are captured judge calls that quoted the deleted
    traces, and are not counted in `traces`. `kept_calls` are the copies in datasets and replays.
    """

    traces: int = 0
    judgments: int = 0
    spans: int = 0
    runs: int = 0
    turns: int = 0
    labels: int = 0
    judge_calls: int = 0
    scores: int = 0
    kept_calls: int = 0

    def __bool__(self) -> bool:
        return any(astuple(self))

    def __add__(self, other: "Deleted") -> "Deleted":
        return Deleted(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def summary(self) -> str:
        counts = (count(n, kind.removesuffix("s").replace("_", " ")) for kind, n in asdict(self).items() if n)
        return ", ".join(counts) or "nothing"


# Takes what has been deleted so far.
DeletionProgress = Callable[[Deleted], None]


class DeletionPreview(Struct, frozen=True):
    """What a deletion would remove. The times are those of the first and last trace.

    `runs` would lose some or all of their turns, and at most `spans` would go. `waiting` counts the other imported
    spans that wait for the rest of their trace.
    """

    traces: int
    judgments: int
    sessions: int
    runs: int
    oldest: datetime | None
    newest: datetime | None
    labels: int = 0
    spans: int = 0
    waiting: int = 0
    scores: int = 0
    kept_calls: int = 0

    @property
    def is_empty(self) -> bool:
        return not (self.traces or self.runs or self.spans or self.waiting or self.scores or self.kept_calls)


class RecordFilter(Struct, frozen=True):
    """A filter as it applies to records other than traces. One text of each group in `words` must occur."""

    fields: Filter
    words: list[list[str]]

    @classmethod
    def of(cls, where: Filter, fields: Collection[str]) -> "RecordFilter | None":
        """The filter for records with these fields, or None if it needs others or names no owner or words."""
        choices = [term for term in where.terms if (term.field, term.operator) == (WORDS_FIELD, "=")]
        words = [[text] for text in where.searches] + [list(map(str, term.values)) for term in choices]
        rest = Filter(tuple(term for term in where.terms if term not in choices))
        applies = all(term.field in fields for term in rest.terms) and (words or _names(rest, _OWNERS))
        return cls(rest, words) if applies else None

    def found_in(self, text: str) -> bool:
        return all(any(holds(text, query) for query in group) for group in self.words)


def selection_text(user_id: str | None, where: str | None, secret: str | None = None) -> str:
    """The filter for a user's data, narrowed by `where`, or else `where` alone."""
    if user_id is None:
        return where or ""
    if not user_id.strip():
        raise InputError("The user ID is empty. Give the one that the application or the import gave")
    # Alone first, so that a stray NOT at its end cannot turn the user into everyone else.
    parse_filter(where or "")
    # Imports hash without the secret, and the first release kept a table's users as they were written.
    stored = [hash_user(user_id), hash_user(user_id, secret), *filter(is_id, [user_id])]
    return f"{where or ''} {any_of_text('user_id_hash', list(dict.fromkeys(stored)))}"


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
        and _names(where, _NAMES_OF_RUNS)
    )


def names_only_users(where: Filter) -> bool:
    return not where.searches and len(where.terms) == 1 and _names(where, ["user_id_hash"])


def names_only_requests(where: Filter) -> bool:
    return not where.searches and len(where.terms) == 1 and _names(where, ["request_id"])


def names_in(where: Filter) -> list[str]:
    """What the filter calls the person by: its words, users, sessions and requests, or else its tags' values."""
    equal = [
        (term.field, str(each))
        for term in where.terms
        if term.operator == "="
        for each in term.values
        if each
    ]
    names = [*where.searches, *(value for field, value in equal if field in (*_OWNERS, WORDS_FIELD))]
    return names or [value for field, value in equal if field.startswith(TAG_PREFIX)]


def quotes(prompt: str, text: str) -> bool:
    """Whether a judge's prompt repeats the text: as a whole field, or anywhere if the text is long."""
    words = _words(text)
    if len(words) < _TELLING_WORDS:
        return words in map(_words, [prompt, *re.findall(r'"((?:[^"\\]|\\.)*)"', prompt)])
    written = " ".join(_words(prompt))
    return all(" ".join(end) in written for end in (words[:_WORDS_AT_EACH_END], words[-_WORDS_AT_EACH_END:]))


def parse_age(text: str) -> timedelta:
    match = re.fullmatch(r"([0-9]{1,4})([hdw]?)", text.strip().lower())
    if not match or not int(match[1]):
        raise InputError(f"An age is 1 to 9999 hours, days or weeks, such as 12h, 90d or 4w, not {text!r}")
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", unescaped(text).casefold())


def _names(where: Filter, fields: Collection[str]) -> bool:
    return any(term.field in fields and term.operator == "=" and all(term.values) for term in where.terms)
