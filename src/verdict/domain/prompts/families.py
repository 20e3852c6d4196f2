"""Sorting calls into families: those that were filled in from one template.

A slot whose values come and go at random holds a variable. One whose value lasts, and then changes, hides two
templates.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from statistics import fmean, median

from verdict.domain.prompts.template import (
    SENTENCES,
    SETTINGS,
    SLOT,
    TOOL,
    sentences,
    shared_text,
    size_of,
    slot_values,
    undated,
    words,
)

# A long conversation counts once for each stretch of this many calls.
_CALLS_PER_UNIT = 20
# This many calls in a row may be one conversation that has no session ID.
_TURNS = 4
_NEARLY_ALL = 0.9
_FEW_VALUES = 4
FEWEST_UNITS = 3
# The surprise, −ln p, that a run of one value must have. Many values offer many runs.
_SURPRISE_AMONG_FEW, _SURPRISE_AMONG_MANY = 9.0, 20.0
_SURPRISE_OF_A_NEW_LINE, _SURPRISE_OF_A_COMMON_VALUE = 12.0, 45.0
_SHORTEST_RUN, _SHORTEST_RUN_AT_AN_EDGE = 10, 6
# For a run with no other calls to compare with.
_RUN_ALONE = 60
_REACH = 300
# With fewer fixed words than this, prompts have nothing in common. With fewer than the second, very little.
FEWEST_WORDS, _THIN_WORDS = 4, 10
_MOST_SIBLINGS = 8
_LINE_WORDS = 30
_RETRIEVED = re.compile(
    r"(?i)context|passage|document|knowledge|article|source|excerpt|reference|retriev|snippet|result|faq|\bkb\b"
)
_INTRODUCES = re.compile(r"(?i)[:>`\"-]\W*$|\b(?:following|below|using)\b")


@dataclass(frozen=True, eq=False)
class PromptCall:
    """`position` counts its step's calls in order of time, and `unit` is its conversation."""

    row: int
    position: int
    unit: str
    text: str

    @cached_property
    def undated(self) -> str:
        return undated(self.text)


Calls = list[PromptCall]


def units_of(calls: Sequence[PromptCall]) -> int:
    """How many independent conversations these calls count as."""
    return sum(-(-count // _CALLS_PER_UNIT) for count in Counter(each.unit for each in calls).values())


def stretches_of(calls: Sequence[PromptCall]) -> int:
    """Counts conversations as `units_of` does, but a few calls in a row count once, whatever their sessions."""
    rows = Counter(each.position - at for at, each in enumerate(calls))
    return min(units_of(calls), sum(-(-count // _TURNS) for count in rows.values()))


def fixed_words(template: str) -> int:
    return len(words(template.partition(SETTINGS)[0]))


def is_value(text: str) -> bool:
    """Whether a text looks like what a variable holds: a word or two, a number or a name."""
    found = words(text)
    return len(found) <= 2 or (len(found) <= 5 and all(each[0].isupper() for each in found))


def families(calls: Calls, fewest: int) -> Iterator[tuple[str, Calls]]:
    """Each template that at least `fewest` conversations have, with its calls."""
    left = [calls]
    while left:
        if units_of(calls := left.pop()) < fewest:
            continue
        template = shared_text(each.undated for each in calls)
        if part := _part(template, calls, fewest):
            left += [each for each in calls if each not in part], [each for each in calls if each in part]
        elif fixed_words(template) >= FEWEST_WORDS or len({each.undated for each in calls}) == 1:
            yield template, calls


def lasting_edge(calls: Calls, values: list[str]) -> set[PromptCall]:
    """The calls whose slot has a text at one end that stayed there, while the rest of the slot varied."""
    if len(distinct := set(values)) <= _FEW_VALUES:
        return set()
    # A conversation without a session ID shows only as the same value again.
    fresh = [at for at, value in enumerate(values) if not at or value != values[at - 1]]
    is_long = max(map(size_of, distinct)) >= SENTENCES
    for edge in _EDGES if is_long else _WORD_EDGES:
        mark_of = {each: edge(each) for each in distinct}
        marks = [mark_of[each] for each in values]
        mark, run, surprise = _longest_run([calls[at] for at in fresh], [marks[at] for at in fresh])
        holding = {each for each in distinct if mark_of[each] == mark}
        if not mark or run < _SHORTEST_RUN_AT_AN_EDGE or len(holding) < _FEW_VALUES:
            continue
        if others := distinct - holding:
            # A popular passage also turns up in other places, and takes another's place.
            is_added = not is_long or fmean(map(size_of, holding)) >= fmean(map(size_of, others)) + 0.5
            # A line has one run, or two around a rollback. With more, it may be a common value that repeated.
            runs = sum(each == mark for each, _ in groupby(marks))
            is_unheard_of = edge not in _WORD_EDGES and runs <= 2
            bar = _SURPRISE_OF_A_NEW_LINE if is_unheard_of else _SURPRISE_OF_A_COMMON_VALUE
            is_lasting = is_added and surprise >= bar and not any(mark in each for each in others)
        else:
            is_lasting = run >= _RUN_ALONE
        if is_lasting:
            return _having(calls, marks, mark)
    return set()


def _part(template: str, calls: Calls, fewest: int) -> set[PromptCall] | None:
    """A subset of the calls that has a template of its own, if there is one."""
    tools = [each.undated.partition(SETTINGS)[2].partition(TOOL)[2] for each in calls]
    if 1 < len(set(tools)) <= _FEW_VALUES:
        return _having(calls, tools, tools[0])
    fixed = template.split(SLOT)
    columns = zip(*(slot_values(fixed, each.undated) or [] for each in calls), strict=True)
    slots = [(fixed[at], list(values)) for at, values in enumerate(columns) if len(set(values)) > 1]
    parts = chain(
        (_other_prompt(template, before, calls, values, fewest) for before, values in slots),
        (_other_version(before, calls, values) for before, values in slots),
        (lasting_edge(calls, values) for _, values in slots),
    )
    return next((part for part in parts if 0 < len(part) < len(calls)), None)


def _other_prompt(
    template: str, before: str, calls: Calls, values: list[str], fewest: int
) -> set[PromptCall]:
    """Calls that share much text which no other call has."""
    shared = fixed_words(template)
    lead = "\n".join(before.rstrip().split("\n")[-2:])[-200:]
    if shared >= FEWEST_WORDS and (_RETRIEVED.search(lead) or _INTRODUCES.search(lead.rpartition("\n")[2])):
        return set()
    least = fewest if shared < _THIN_WORDS else max(FEWEST_UNITS, len(calls) // _MOST_SIBLINGS)
    system = [each.partition(SETTINGS)[0] for each in values]
    opening = sentences(template)[0]
    may_be_a_line = SLOT not in opening and len(words(opening)) >= FEWEST_WORDS and len(set(system)) > 2
    for edge in _EDGES:
        marks = list(map(edge, system))
        for mark, count in Counter(filter(None, marks)).most_common(2):
            if not least <= count < len(calls):
                continue
            part = _having(calls, marks, mark)
            if shared < FEWEST_WORDS and edge in _WORD_EDGES:
                return part
            others = "\n".join(each.undated for each in calls if each not in part)
            own = shared_text(each.undated for each in part).partition(SETTINGS)[0]
            texts = [each for piece in own.split(SLOT) for each in sentences(piece) if each not in others]
            size = sum(len(words(each)) for each in texts if not is_value(each))
            # One of several lines below the same opening is a passage, or a line for each customer.
            is_a_line = any(all(each in line for each in texts) for line in own.split("\n")) and (
                "\n" in own.strip() or size <= _LINE_WORDS
            )
            if 2 * size > max(shared, 1) and not (may_be_a_line and is_a_line):
                return part
    return set()


def _other_version(before: str, calls: Calls, values: list[str]) -> set[PromptCall]:
    """Calls that agree on one of a slot's few values, where that is no variable."""
    kinds = sorted(set(values))
    is_retrieved = _RETRIEVED.search(before.rstrip().rpartition("\n")[2]) and before.rstrip()[-1] in ":>"
    if len(kinds) == 2 and all(map(words, kinds)) and not (all(map(is_value, kinds)) or is_retrieved):
        return _having(calls, values, kinds[0])
    for marks in (values, *(list(map(edge, values)) for edge in _EDGES)):
        counts = Counter(marks)
        ((commonest, count),) = counts.most_common(1)
        if len(counts) > 1 and count >= _NEARLY_ALL * len(calls) and (commonest or marks is values):
            return _having(calls, marks, commonest)
        if 1 < len(counts) <= _FEW_VALUES:
            mark, run, surprise = _longest_run(calls, marks)
            in_turn = len(list(groupby(marks))) == len(counts) and count >= FEWEST_UNITS
            at_an_end = len(set(marks[:run])) == 1 or len(set(marks[-run:])) == 1
            bar = _SURPRISE_AMONG_FEW if at_an_end else _SURPRISE_AMONG_MANY
            if in_turn or (run >= _SHORTEST_RUN and surprise >= bar):
                return _having(calls, marks, mark)
    return set()


def _longest_run(calls: Calls, marks: list[str]) -> tuple[str, int, float]:
    """The mark whose run is least likely given how common it is elsewhere, the run's length, and its surprise."""
    seen: Counter[tuple[str, str]] = Counter()
    counted = []
    for call, mark in zip(calls, marks, strict=True):
        if seen[call.unit, mark] % _CALLS_PER_UNIT == 0:
            counted.append(mark)
        seen[call.unit, mark] += 1
    counts = Counter(counted)
    runs = [(mark, len(list(run))) for mark, run in groupby(counted)]
    surprise, run, mark = max(
        (-run * math.log((counts[mark] - run + 1) / (len(counted) - run + 2)), run, mark)
        for mark, run in runs
    )
    # Without session IDs, a conversation's turns show as short runs of every mark, and count as one.
    lengths = ([length for each, length in runs if each == own] for own, _ in counts.most_common(_FEW_VALUES))
    turns = min((median(each) for each in lengths if len(each) >= _FEW_VALUES), default=1)
    return mark, run, surprise / min(turns, _TURNS)


def _having(calls: Calls, marks: list[str], mark: str) -> set[PromptCall]:
    return {call for call, each in zip(calls, marks, strict=True) if each == mark}


def _sentence(at: int) -> Callable[[str], str]:
    return lambda value: (sentences(value[:_REACH] if at == 0 else value[-_REACH:]) or [""])[at]


def _word(at: int) -> Callable[[str], str]:
    return lambda value: (words(value[:40] if at == 0 else value[-40:]) or [""])[at]


def _opening_of_last(value: str) -> str:
    """The first words of a value's last sentence, which stay the same even if that ends in a variable."""
    last = _sentence(-1)(value)
    return "" if last == value else " ".join(last.split()[: 1 if ": " in last[:30] else 2])


# What a slot's value has at its ends.
_WORD_EDGES = [_word(0), _word(-1)]
_EDGES = [_sentence(0), _sentence(-1), *_WORD_EDGES, _opening_of_last]
