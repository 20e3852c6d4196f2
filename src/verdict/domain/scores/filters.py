"""Checking the scores that a filter names, since a wrong one would match nothing, or with `!=` everything."""

import difflib
from collections.abc import Iterator, Sequence

from verdict.domain.errors import InputError
from verdict.domain.scores.score import Kind, Series
from verdict.domain.traces.filters import JUDGE_PREFIX, SCORE_PREFIX, Filter, Term, score_number

_MOST_NAMED = 30
_TAKES = {
    Kind.FLAG: "a flag, so it is true or false",
    Kind.NUMBER: "a number, so it is compared with one",
    Kind.CATEGORY: "a category, so it is compared with = or !=",
}


class UnknownScoreError(InputError):
    """The name is misspelt, or its first score has not arrived."""


def names_scores(where: Filter) -> bool:
    return any(term.field.startswith((SCORE_PREFIX, JUDGE_PREFIX)) for term in where.terms)


def filter_problems(
    where: Filter, series: Sequence[Series], questions: Sequence[str] | None
) -> Iterator[InputError]:
    """`questions` are the names that `judge.NAME` may have, or None for any."""
    for term in where.terms:
        name = term.field.partition(".")[2]
        if term.field.startswith(JUDGE_PREFIX) and questions is not None and name not in questions:
            yield _unknown("judged question", name, questions)
        elif term.field.startswith(SCORE_PREFIX):
            named = [each for each in series if each.key == name]
            named = named or [each for each in series if each.name == name]
            if not named:
                yield _unknown("score", name, [each.key if "@" in name else each.name for each in series])
            elif not any(_fits(term, each.kind) for each in named):
                given = f"{term.operator}{'|'.join(map(_written, term.values))}"
                yield InputError(f"The score {name!r} is {_TAKES[named[0].kind or Kind.FLAG]}, not {given}")


def _unknown(what: str, name: str, known: Sequence[str]) -> UnknownScoreError:
    names = sorted(set(known))
    near = difflib.get_close_matches(name.lower(), names, 1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    listed = ", ".join(names[:_MOST_NAMED]) + ", and more" * (len(names) > _MOST_NAMED)
    return UnknownScoreError(f"No {what} is named {name!r}.{hint} Known so far: {listed or 'none'}")


def _fits(term: Term, kind: Kind | None) -> bool:
    is_ordered = term.operator not in ("=", "!=")
    if kind in (None, Kind.CATEGORY):
        return not (kind and is_ordered)
    texts = [str(each) for each in term.values if each is not None]
    numbers = list(map(score_number, texts))
    if kind is Kind.NUMBER:
        # Other tools keep thumbs as the numbers 1 and 0, so these may be asked for as true and false.
        return None not in numbers and (term.operator == "=" or not any(map(str.isalpha, texts)))
    return all(each in (0, 1) or (is_ordered and 0 < (each or 0) < 1) for each in numbers)


def _written(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else "null" if value is None else str(value)
