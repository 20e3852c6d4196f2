"""Which tags divide the traffic into strata: those with few values, as found from the calls themselves."""

import re
from collections.abc import Iterable, Mapping, Sequence
from zlib import crc32

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.drift.model import TrafficSegment
from verdict.domain.drift.rollups import Rollups, values_in
from verdict.domain.drift.strata import is_version
from verdict.domain.traces.filters import TAG_PREFIX, Term
from verdict.domain.traces.model import AGENT_VERSION_TAG, INTENT_TAG, PROMPT_VERSION_TAG

# More values than this, or longer ones, make a tag an identifier or a text.
MOST_VALUES = 50
_LONGEST_VALUE = 128
# Versions succeed each other without end, so only those that occur together are counted.
_MOST_VERSIONS_AT_ONCE = 250
# Beyond this many combinations of tags' values, the tag with the most values is given up.
_MOST_COMBINATIONS = 500
_MOST_TAGS = 64
# A cell takes about 300 bytes, and a look goes through all of them.
MOST_CELLS = 500_000
# Verdict's other tags record how a call went or where it was read from. The prompt's version is a field.
_OWN_PREFIX = "verdict."
_OWN_STRATA = (AGENT_VERSION_TAG, INTENT_TAG)
# A long number, a time of day, or a run of hex digits with a number in it.
_IDENTIFIER = re.compile(r"\d{3}|\d:\d\d|(?=[a-f]{0,7}\d)[0-9a-f]{8}", re.IGNORECASE)


def step_stratum(step: str | None) -> str | None:
    """A step that is named after an ID or a text, as in `order 8812`, would make a stratum of each call."""
    return None if step is None or len(step) > _LONGEST_VALUE or _IDENTIFIER.search(step) else step


class TagCensus(Struct):
    """The values that each tag has had, as hashes. A tag that is given up has None, and never comes back.

    So sums that were made at any time hold every tag that still counts.
    """

    values: dict[int, set[int] | None] = {}
    # The combinations of values that occurred. A tag that follows from another, as a plan from a customer, adds none.
    combinations: set[frozenset[tuple[int, int]]] = set()

    def divides(self, key: str) -> bool:
        return self.values.get(_hash(key)) is not None

    def gave_up(self, key: str) -> bool:
        return self.values.get(_hash(key), set()) is None

    def observe(self, calls: Sequence[Mapping[str, str]]) -> list[str]:
        """Takes in some calls' tags, and returns those of their keys that divide the traffic."""
        seen: dict[str, set[str]] = {}
        for tags in calls:
            for key, value in tags.items():
                seen.setdefault(key, set()).add(value)
        found = TagCensus()
        for key, values in sorted(seen.items()):
            if key in _OWN_STRATA or not (key.startswith(_OWN_PREFIX) or key == PROMPT_VERSION_TAG):
                most = _MOST_VERSIONS_AT_ONCE if is_version(key) else MOST_VALUES
                few = len(values) <= most and max(map(len, values)) <= _LONGEST_VALUE
                found.values[_hash(key)] = (
                    None if not few else set() if is_version(key) else set(map(_hash, values))
                )
        counted = [key for key in seen if found.values.get(_hash(key))]
        distinct = {frozenset((key, tags[key]) for key in counted if key in tags) for tags in calls}
        found.combinations = {
            frozenset((_hash(key), _hash(value)) for key, value in each) for each in distinct
        }
        self.merge(found)
        return [key for key in sorted(seen) if self.divides(key)]

    def merge(self, other: "TagCensus") -> None:
        for key, new in other.values.items():
            if key in self.values or len(self.values) < _MOST_TAGS:
                old = self.values.get(key, set())
                too_many = old is None or new is None or len(old | new) > MOST_VALUES
                self.values[key] = None if too_many else {*(old or ()), *(new or ())}
        counts = {key: len(values) for key, values in self.values.items() if values}
        self.combinations |= other.combinations
        while True:
            self.combinations = {
                frozenset(tag for tag in each if tag[0] in counts) for each in self.combinations
            }
            if len(self.combinations) <= _MOST_COMBINATIONS:
                return
            widest = max(counts, key=lambda key: (counts[key], key))
            self.values[widest] = None
            del counts[widest]


def _hash(text: str) -> int:
    return crc32(text.encode())


class RollupsBuilder:
    """Joins the sums of many hours, by `fields` and the tags. With `only`, it keeps just the sums of those names.

    Past MOST_CELLS it leaves out the tag with the most values, but none that a `needed` segment has.
    If the census gives up such a tag, it keeps the needed values alone.
    """

    def __init__(
        self, census: TagCensus, fields: Sequence[str], only: Sequence[str], needed: Sequence[TrafficSegment]
    ) -> None:
        self._census, self._fields, self._only = census, fields, only
        self._needed = {
            each.field: values_in(needed, each.field) for each in needed if each.field not in fields
        }
        self._parts: list[Rollups] = []
        self._left_out: list[str] = []

    def add(self, hours: Iterable[Rollups], terms: Sequence[Term] = ()) -> None:
        """Takes the cells whose strata meet the `terms`."""
        self._parts.append(self._joined([self._matching(hour, terms) for hour in hours]))
        # Memory that held many small tables is seldom of use for a large one, so they do not pile up.
        if 4 * sum(map(len, self._parts[1:])) > len(self._parts[0]):
            self._parts = [self._joined(self._parts, emptied=True)]
        while sum(map(len, self._parts)) > MOST_CELLS and (widest := self._widest()):
            self._left_out.append(widest)
            self._parts = [self._joined(self._parts, emptied=True)]

    def build(self, fields: Sequence[str]) -> Rollups:
        """`fields` come first, then the tags that count, and then its other fields."""
        tags = (tag for tag in _tags(self._parts) if tag in self._needed or self._divides(tag))
        whole = Rollups.joined(
            self._parts, list(dict.fromkeys((*fields, *tags, *self._fields))), emptied=True
        )
        return replace(self._narrowed(whole), left_out=(*self._left_out, *self._given_up(whole)))

    def _divides(self, tag: str) -> bool:
        return self._census.divides(tag.removeprefix(TAG_PREFIX))

    def _given_up(self, rollups: Rollups) -> list[str]:
        return [tag for tag in _tags([rollups]) if tag in self._needed and not self._divides(tag)]

    def _narrowed(self, rollups: Rollups) -> Rollups:
        for tag in self._given_up(rollups):
            rollups = rollups.keeping(tag, self._needed[tag])
        return rollups

    def _matching(self, hour: Rollups, terms: Sequence[Term]) -> Rollups:
        matching = np.ones(len(hour), bool)
        for term in terms:
            values = [None if value is None else str(value) for value in term.values]
            matching &= hour.having(term.field, values) == (term.operator == "=")
        if self._only:
            hour = replace(hour, sums={name: hour.table(name) for name in self._only})
        return hour if matching.all() else hour.take(matching)

    def _joined(self, parts: Sequence[Rollups], *, emptied: bool = False) -> Rollups:
        tags = (tag for tag in _tags(parts) if tag not in self._left_out)
        fields = list(dict.fromkeys((*self._fields, *tags)))
        return self._narrowed(Rollups.joined(parts, fields, emptied=emptied))

    def _widest(self) -> str | None:
        tags = (
            tag
            for tag in _tags(self._parts)
            if tag not in (*self._fields, *self._needed) and not is_version(tag)
        )
        sizes = {tag: len({value for part in self._parts for value in part.values(tag)}) for tag in tags}
        return max((tag for tag in sizes if sizes[tag] > 1), key=sizes.__getitem__, default=None)


def _tags(parts: Sequence[Rollups]) -> list[str]:
    return sorted({field for part in parts for field in part.fields if field.startswith(TAG_PREFIX)})
