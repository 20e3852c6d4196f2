"""A list of arguments, such as ["curl", "-u", "ana:tulip"], is judged as the command line that it spells."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from verdict.domain.redaction.literals import is_reference
from verdict.domain.redaction.names import Holds, Names, is_secret_value
from verdict.domain.redaction.placeholders import Kind
from verdict.domain.redaction.shapes import COMMANDS, find_at_sites
from verdict.domain.redaction.view import Span, View

MAX_ARGUMENTS = 256
_LONGEST_ARGUMENT = 1024
_REACH = 600

_SIGN = re.compile(rb"""-(?:(?<=["']-)[a-z-]|cli\\{0,7}["'])""")
_ITEM = re.compile(r"""\s{0,80}+(?:[bfr]?(?P<quote>\\{0,7}["'])|[\w.()]{1,64}+)""")
_BREAKS_A_WORD = re.compile(r"""[\s"'`\\|;]""")
_LONG_FLAG = re.compile(r"--[\w-]{1,96}")
_VARIABLE = "$VARIABLE"


def is_command(items: Sequence[object]) -> bool:
    if len(items) < 2 or type(items[0]) is not str:
        return False
    return any(
        type(each) is str and (each[:1] == "-" or each[-4:] == "-cli") for each in items[:MAX_ARGUMENTS]
    )


def secrets_among(arguments: Sequence[str]) -> dict[int, int]:
    """For each argument that holds a password, where in it that starts. It runs to the argument's end."""
    words = [_BREAKS_A_WORD.sub("_", each[:_LONGEST_ARGUMENT]) or _VARIABLE for each in arguments]
    starts = [0, *accumulate(len(word) + 1 for word in words)]
    found: dict[int, int] = {}
    for span in find_at_sites(View(" ".join(words)), COMMANDS):
        index = bisect_right(starts, span.start) - 1
        found.setdefault(index, span.start - starts[index])
    return found


def find_in_lists(view: View, names: Names) -> Iterator[Span]:
    """In a list that is written out, as JSON or as source code."""
    done = 0
    for sign in _SIGN.finditer(view.folded):
        if sign.start() < done:
            continue
        opening = view.text.rfind("[", max(sign.start() - _REACH, done), sign.start())
        places = list(_items(view, opening + 1)) if opening >= 0 else []
        done = max(sign.end(), places[-1][1] if places else 0)
        arguments = [view.written[start:end] for start, end in places]
        for index, offset in (secrets_among(arguments) | _after_long_flags(arguments, names)).items():
            yield Span(places[index][0] + offset, places[index][1], Kind.SECRET)


def _items(view: View, position: int) -> Iterator[tuple[int, int]]:
    """The place of each string. A variable's is empty."""
    for _ in range(MAX_ARGUMENTS):
        if not (item := _ITEM.match(view.text, position)):
            return
        quote = item["quote"] or ""
        end = view.string_end(item.end(), quote) if quote else item.end()
        yield item.end(), end
        if not view.text.startswith(f"{quote},", end):
            return
        position = end + len(quote) + 1


def _after_long_flags(arguments: Sequence[str], names: Names) -> dict[int, int]:
    return {
        index: 0
        for index, (flag, value) in enumerate(pairwise(arguments), 1)
        if _LONG_FLAG.fullmatch(flag)
        and (holds := names.holds(flag)) is not Holds.NOTHING
        and is_secret_value(value, holds)
        and not (value.startswith("-") or is_reference(value))
    }
