"""Which calls are alike, which parts of the traffic are watched apart, and what a new kind of call replaced."""

import re
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from verdict.domain.drift.frame import Floats, Ints, LabelColumn, Mask, numbered
from verdict.domain.drift.model import TrafficSegment
from verdict.domain.drift.rollups import ERRORS, MODEL, REFUSALS, TOTAL, N, Rollups, Stratum, add_up
from verdict.domain.traces.filters import TAG_PREFIX

# Fewer calls than this say too little of a kind to give it a level of its own.
KNOWN_CALLS = 30
# A field divides the traffic only while this share of it stays in kinds that are known.
_KNOWN_SHARE = 0.9
# A newcomer is matched with what it replaced once it has this many calls, and is judged from then on.
_SETTLING_CALLS = 10
# A kind was replaced if it kept less than this part of its share of the traffic.
_REPLACED_SHARE = 0.25
# A tag with a value that nearly always has one of these records the outcome, and would explain any rise away.
_OUTCOMES = (ERRORS, REFUSALS, "response_empty", "truncated")
_NEARLY_ALWAYS = 0.95

# A new version is expected to behave as the last one did, so versions get no level of their own.
_VERSION = re.compile(r"(^|[._-])(release|version|commit|sha|build|deploy(ment)?)([._-]id)?$", re.IGNORECASE)
# A new value of these does the work of an old one. A new customer, say, does not.
_SUCCEEDING = (MODEL, "service_name", "step", "tags.step")


def is_version(field: str) -> bool:
    return bool(_VERSION.search(field))


def is_rolled_out(field: str) -> bool:
    """Whether one value of the field takes over from another, as a release or a model does."""
    return field == MODEL or is_version(field)


class Strata(Struct, frozen=True):
    """The strata of some rollups, sorted into kinds and scopes.

    Calls of one kind share an expected level. A scope is all the traffic (None) or one value of one field.
    `members` and `member_kinds` say which strata and kinds each scope holds. `peers` gives, for each kind that
    has no history, the weights of the kinds that it should resemble, and `judged_from` the slot when it must.
    """

    kinds: Ints
    scopes: list[TrafficSegment | None]
    members: Floats
    member_kinds: Floats
    peers: dict[int, Floats]
    judged_from: Ints

    @property
    def kind_count(self) -> int:
        return len(self.judged_from)

    @classmethod
    def of(cls, rollups: Rollups, history: Mask, always: Sequence[str] = ()) -> "Strata":
        """`history` marks the cells to learn from. The fields in `always` divide the traffic however thinly."""
        calls = add_up(rollups.codes, _activity(rollups) * history, len(rollups.strata))
        fields = _dividing_fields(rollups, history, calls, always)
        kinds, names = numbered(rollups.keys(fields))
        scopes: list[TrafficSegment | None] = [None]
        members: list[Floats] = [np.ones(len(kinds))]
        member_kinds: list[Floats] = [np.ones(len(names))]
        for field in (*fields, *(each for each in rollups.fields if is_version(each) and each not in fields)):
            values = LabelColumn.of(rollups.values(field))
            for value in sorted(filter(None, values.values)) if len(values.values) > 1 else ():
                inside = values.having(value).astype(float)
                scopes.append(TrafficSegment(field, value))
                members.append(inside)
                member_kinds.append(np.sign(add_up(kinds, inside)) if field in fields else member_kinds[0])
        peers, judged_from = _newcomers(rollups, history, fields, kinds, names)
        return cls(kinds, scopes, np.array(members), np.array(member_kinds), peers, judged_from)


def inside(rollups: Rollups, scope: TrafficSegment | None) -> Mask:
    """The cells of a scope."""
    return rollups.having(scope.field, [scope.value]) if scope else np.ones(len(rollups), bool)


def _activity(rollups: Rollups) -> Floats:
    """Calls, and one for a cell that holds only agent runs."""
    return np.maximum(rollups.calls, 1)


def _dividing_fields(rollups: Rollups, history: Mask, calls: Floats, always: Sequence[str]) -> list[str]:
    def seen(field: str) -> set[str | None]:
        return {value for value, count in zip(rollups.values(field), calls, strict=True) if count}

    chosen = [field for field in rollups.fields if field in (MODEL, *always)]
    others = (field for field in rollups.fields if field not in chosen and not is_version(field))
    for field in sorted(others, key=lambda field: (len(seen(field)), field)):
        if not any(seen(field)) or _records_outcome(rollups, history, field):
            continue
        sizes = np.bincount(numbered(rollups.keys([*chosen, field]))[0], calls)
        if sizes[sizes >= KNOWN_CALLS].sum() >= _KNOWN_SHARE * sizes.sum():
            chosen.append(field)
    return chosen


def _records_outcome(rollups: Rollups, history: Mask, field: str) -> bool:
    if not field.startswith(TAG_PREFIX):
        return False
    values = numbered(rollups.values(field))[0][rollups.codes]
    for name in (name for name in _OUTCOMES if rollups.table(name)[TOTAL].any()):
        n, hits = (np.bincount(values, rollups.of(name, row) * history) for row in (N, TOTAL))
        if hits[hits >= _NEARLY_ALWAYS * n].sum() > hits.sum() / 2:
            return True
    return False


def _newcomers(
    rollups: Rollups, history: Mask, fields: Sequence[str], kinds: Ints, names: list[Stratum]
) -> tuple[dict[int, Floats], Ints]:
    """`Strata.peers` and `judged_from`, for the kinds that history lacks."""
    kind_of, calls = kinds[rollups.codes], _activity(rollups)
    before = np.bincount(kind_of, calls * history, len(names))
    known = before >= KNOWN_CALLS
    fixed = [position for position, field in enumerate(fields) if field not in _SUCCEEDING]
    beside_model = [position for position, field in enumerate(fields) if field != MODEL]
    table = np.array(names, object).reshape(len(names), len(fields))
    peers: dict[int, Floats] = {}
    judged_from = np.full(len(names), np.iinfo(np.int64).min)
    later = np.flatnonzero(~history & ~known[kind_of])
    later = later[np.argsort(kind_of[later], kind="stable")]
    starts = np.searchsorted(kind_of[later], np.arange(len(names) + 1))
    for kind in np.flatnonzero(~known).tolist():
        same = table == table[kind]
        if not (related := known & same[:, fixed].all(axis=1)).any():
            continue
        cells = later[starts[kind] : starts[kind + 1]]
        settled = cells[np.cumsum(calls[cells]) >= _SETTLING_CALLS]
        if not len(settled):
            judged_from[kind] = np.iinfo(np.int64).max
            continue
        judged_from[kind] = rollups.slots[settled[0]]
        meanwhile = slice(*np.searchsorted(rollups.slots, (rollups.slots[cells[0]], judged_from[kind] + 1)))
        since = np.bincount(kind_of[meanwhile], calls[meanwhile], len(names))
        gone = related & (since / since.sum() < _REPLACED_SHARE * before / before.sum())
        other_models = known & same[:, beside_model].all(axis=1)
        for choice in (other_models & gone, other_models, gone):
            if choice.any():
                peers[kind] = before * choice
                break
    return peers, judged_from
