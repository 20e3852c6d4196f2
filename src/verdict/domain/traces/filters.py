"""The filter language of the command line, GraphQL and the search box."""

import difflib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime
from typing import Literal, TypeVar

from msgspec import Struct

from verdict.domain.errors import InputError
from verdict.domain.traces.checks import TraceChecks
from verdict.domain.traces.model import INTERNAL_WORKLOADS, RELEASE_TAG, WORKLOAD_TAG
from verdict.domain.traces.search import query_words
from verdict.domain.values import DAY_MICROS, Verdict, clean_text, to_micros

MAX_FILTER_CHARACTERS = 8192
_MAX_TERMS = 50

TAG_PREFIX = "tags."
JUDGE_PREFIX = "judge."
SCORE_PREFIX = "score."
_NAMED_PREFIXES = (TAG_PREFIX, JUDGE_PREFIX, SCORE_PREFIX)
PINNED_CLUSTER_PREFIX = "cluster_id@"
# The field of a term whose values are search texts, as in `a OR b` and `-a`. It cannot be typed.
WORDS_FIELD = "words"
# The field of a term whose values are the store's own numbers for traces. It cannot be typed.
ROWS_FIELD = "rows"
TEXT_FIELDS = (
    *("provider", "operation", "model", "request_model", "response_model", "finish_reason"),
    *("service_name", "environment", "workload", "cluster_id", "system_prompt_fingerprint", "cost_source"),
    *("trace_id", "session_id", "agent_run_id", "user_id_hash", "parent_span_id", "response_id"),
    *("request_id", "prompt_version", "step"),
)
NUMBER_FIELDS = (
    *("latency_ms", "time_to_first_token_ms", "cost_usd", "temperature", "max_tokens", "response_characters"),
    *("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens"),
    *("reasoning_output_tokens", "hedge_phrases", "sample_position"),
)
TIME_FIELDS = ("started_at", "ended_at")
CHECK_FIELDS = tuple(name for name in TraceChecks.__struct_fields__ if name not in NUMBER_FIELDS)
EVALUATOR_FIELD = "evaluator"
PROVIDER_MODEL = "provider_model"
STATES = {"content": ("captured", "metadata_only"), "evaluation": ("judged", "judge_error", "not_evaluated")}
FIELDS = (
    *TEXT_FIELDS,
    *NUMBER_FIELDS,
    *TIME_FIELDS,
    *CHECK_FIELDS,
    EVALUATOR_FIELD,
    *STATES,
    PROVIDER_MODEL,
)

Operator = Literal["=", "!=", ">", ">=", "<", "<="]
Value = str | float | int | None
T = TypeVar("T")
# The pieces that OR joins, each with the number of NOTs before it.
_Clause = list[tuple[int, re.Match[str]]]

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_CHOICE = rf'(?:{_QUOTED}|[^\s"|]+)'
_NAME = rf'(?:tags|judge|score)\.{_QUOTED}|[A-Za-z_][^\s"=!<>]*'
_VALUE = rf"(?P<value>{_CHOICE}(?:\|{_CHOICE})*)?(?!\S)"
_PIECE = re.compile(
    # A sign before a digit is part of a number, and two dashes begin a command's flag.
    r'(?P<sign>[-–−!](?="|[^\W\d]))?'
    r'(?:(?P<url>[A-Za-z][A-Za-z0-9+.-]*://[^\s"]*)'
    rf'|(?P<name>(?:tags|judge|score)\.{_QUOTED}|[A-Za-z_][\w.-]*):(?=[^\s:/\\=]|=[^\s=])(?![^\s"=!<>]+[=!<>])'
    rf"(?P<relation>!=|>=|<=|=|>|<)?(?P<given>{_CHOICE}(?:\|{_CHOICE})*)(?!\S)"
    rf"|(?P<field>{_NAME})\s*(?P<operator>==|!=|>=|<=|=|>|<)\s*{_VALUE}"
    rf'|(?P<texts>{_CHOICE}(?:\|{_CHOICE})+)(?!\S)|(?P<phrase>{_QUOTED})|(?P<word>[^\s"]+)|(?P<stray>"))',
    re.DOTALL,
)
_KEYWORDS = {"AND": "AND", "&&": "AND", "OR": "OR", "||": "OR", "|": "OR", "NOT": "NOT"}
_OPPOSITE = {"=": "!=", "!=": "=", ">": "<=", ">=": "<", "<": ">=", "<=": ">"}
_FLAG_NUMBERS = {"true": 1.0, "yes": 1.0, "pass": 1.0, "false": 0.0, "no": 0.0, "fail": 0.0}
_ALIASES = {"cluster": "cluster_id", "release": TAG_PREFIX + RELEASE_TAG}
_BARE = re.compile(r'[^\s"|=!<>]+')


class Term(Struct, frozen=True):
    """One condition on a field. `=` matches any of the values and `!=` none of them.

    Times are microseconds, and None is unknown.
    """

    field: str
    operator: Operator
    values: tuple[Value, ...]


class Filter(Struct, frozen=True):
    """A parsed filter. A trace matches when it meets every term and contains every search text."""

    terms: tuple[Term, ...] = ()
    searches: tuple[str, ...] = ()

    def __and__(self, other: "Filter") -> "Filter":
        return Filter(self.terms + other.terms, self.searches + other.searches)

    def period(self) -> range:
        """The microseconds within its bounds on `started_at`."""
        start, stop = -(2**62), 2**62
        for term in self.terms:
            match term:
                case Term("started_at", ">" | ">=", (int(time),)):
                    start = max(start, time + (term.operator == ">"))
                case Term("started_at", "<" | "<=", (int(time),)):
                    stop = min(stop, time + (term.operator == "<="))
        return range(start, stop)

    def during(self, micros: range) -> "Filter":
        """With these bounds in place of its own, since of two SQLite may search by the wider."""
        rest = (term for term in self.terms if term.field != "started_at" or term.operator in ("=", "!="))
        bounds = Term("started_at", ">=", (micros.start,)), Term("started_at", "<", (micros.stop,))
        return Filter((*rest, *bounds), self.searches)

    def for_application(self) -> "Filter":
        """Leaves out Verdict's own calls, unless the filter asks about workloads or names a trace."""
        if any(term.operator == "=" and term.field in ("workload", "trace_id") for term in self.terms):
            return self
        return self & where("workload", "!=", *INTERNAL_WORKLOADS)


def where(field: str, operator: Operator, *values: Value) -> Filter:
    return Filter((Term(field, operator, values),))


def pinned_cluster_field(version_id: str) -> str:
    """A field like `cluster_id`, but under this version, active or not. Users cannot type it."""
    return PINNED_CLUSTER_PREFIX + version_id


def parse_filter(text: str) -> Filter:
    if len(text) > MAX_FILTER_CHARACTERS:
        raise InputError(f"A filter may have at most {MAX_FILTER_CHARACTERS:,} characters")
    text = clean_text(text)
    _refuse_brackets(list(_PIECE.finditer(text)))
    terms: list[Term] = []
    searches: list[str] = []
    for clause in _clauses(text):
        for term in _either(clause):
            match term:
                case Term(field, "=", (str(search),)) if field == WORDS_FIELD:
                    searches.append(search)
                case _:
                    terms.append(term)
    if (
        len(searches) + sum(len(each.values) if each.field == WORDS_FIELD else 1 for each in terms)
        > _MAX_TERMS
    ):
        raise InputError(f"A filter may have at most {_MAX_TERMS} terms and words")
    return Filter(tuple(terms), tuple(searches))


def filter_pieces(text: str) -> list[str]:
    """The terms, words and phrases of a filter, as they were written. `NOT a` and `a OR b` are one each."""
    return [
        " OR ".join("NOT " * nots + piece[0] for nots, piece in clause)
        for clause in _clauses(clean_text(text))
    ]


def with_operators_quoted(text: str) -> str:
    """Rewrites a filter saved when `-`, `NOT`, `OR` and `:` were plain text, so that it means the same."""

    def literal(piece: re.Match[str]) -> str:
        word = piece["word"]
        return (
            f'"{word.replace(chr(92), " ")}"'
            if word and (word in _KEYWORDS or not word.isalnum())
            else piece[0]
        )

    term = rf"(?:{_NAME})\s*(?:==|!=|>=|<=|=|>|<)\s*{_VALUE}"
    return re.sub(rf'{term}|{_QUOTED}|(?P<word>[^\s"]+)', literal, text, flags=re.DOTALL)


def term_text(field: str, value: str | None, operator: Operator = "=") -> str:
    """A term that parses back to exactly this field and value, for links from a number to its traces."""
    for prefix in _NAMED_PREFIXES:
        if field.startswith(prefix):
            field = prefix + _quoted(field.removeprefix(prefix))
    return f"{field}{operator}{'null' if value is None else _quoted(value)}"


def any_of_text(field: str, values: Sequence[str]) -> str:
    """Like `term_text`, for one or more values."""
    return "|".join([term_text(field, values[0]), *map(_quoted, values[1:])])


def _quoted(text: str) -> str:
    if _BARE.fullmatch(text) and text != "null":
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def _unquoted(text: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if text.startswith('"') else text


def _clauses(text: str) -> list[_Clause]:
    clauses: list[_Clause] = []
    nots, waiting, joined = 0, None, False
    for piece in _PIECE.finditer(text):
        keyword = _KEYWORDS.get(piece[0])
        if keyword == "NOT":
            nots += 1
        elif keyword and (waiting or not clauses):
            raise InputError(
                f'{piece[0]} needs a word or a term on each side. To search for it, write "{keyword}"'
            )
        elif keyword:
            joined = keyword == "OR"
        else:
            clauses.append([*(clauses.pop() if joined else ()), (nots, piece)])
            nots, joined = 0, False
        waiting = keyword
    if waiting:
        raise InputError(f'{waiting} needs a word or a term after it. To search for it, write "{waiting}"')
    return clauses


def _refuse_brackets(pieces: list[re.Match[str]]) -> None:
    """Refuses brackets beside an operator, where they would seem to group. Elsewhere they are punctuation."""
    opening = [piece[0] for piece in pieces if piece[0].lstrip("-–−!").startswith(("(", "NOT("))]
    has_operator = any(piece[0] in _KEYWORDS or piece["sign"] for piece in pieces)
    if any(has_operator or not re.fullmatch(r"\([^-=<>:]*", each) for each in opening):
        raise InputError(
            "A filter has no brackets. OR joins its two neighbours, so (a OR b) AND c is written a OR b c, "
            "and NOT (a OR b) is -a -b. To search for text with brackets, quote it"
        )


def _either(clause: _Clause) -> list[Term]:
    sides = [_piece_terms(piece, negated=(nots + bool(piece["sign"])) % 2 == 1) for nots, piece in clause]
    if len(sides) == 1:
        return sides[0]
    terms = [term for side in sides for term in side]
    if any((term.field, term.operator) != (terms[0].field, "=") for term in terms):
        raise InputError(
            "OR joins words, as in refund OR invoice, or values of one field, as in model=a OR model=b. "
            "For anything else, use one filter at a time"
        )
    return [Term(terms[0].field, "=", tuple(value for term in terms for value in term.values))]


def _piece_terms(piece: re.Match[str], negated: bool) -> list[Term]:
    if piece["stray"]:
        raise InputError("The filter has a quotation mark that is never closed")
    if not (name := piece["field"] or piece["name"]):
        written = piece[0].removeprefix(piece["sign"] or "")
        start = re.match(rf"({_NAME})[=!<>]", written)
        if start and "|" in written and (start[1] in FIELDS or start[1].startswith(_NAMED_PREFIXES)):
            raise InputError(
                f'{start[1]} needs a value on each side of |, such as null for unknown or "" for empty'
            )
        texts = re.findall(_CHOICE, written, re.DOTALL) if piece["texts"] else [written]
        return [Term(WORDS_FIELD, "!=" if negated else "=", tuple(map(_search, texts)))]
    operator = (piece["operator"] or piece["relation"] or "=").replace("==", "=")
    value = piece["value"] or piece["given"]
    field = _field(name, operator + (value or ""))
    if negated and operator not in ("=", "!="):
        raise InputError(f"A comparison cannot be negated. Write {name}{_OPPOSITE[operator]}{value or ''}")
    return list(_terms(field, _OPPOSITE[operator] if negated else operator, value))


def _search(written: str) -> str:
    if written.endswith(":") and (name := written[:-1]) in (*FIELDS, *_ALIASES):
        raise InputError(f'Write {name}=VALUE with no space, or "{written}" to search for the word')
    if re.fullmatch(r"\*?\w+\*|\*\w+", written):
        raise InputError(
            f"Search finds whole words, and has no wildcard. Name each, as in a OR b, not {written}"
        )
    text = _unquoted(written)
    if not query_words(text):
        raise InputError(f"Search finds letters and digits, and {text!r} has none")
    return text


def _field(written: str, rest: str) -> str:
    for prefix in _NAMED_PREFIXES:
        if written.startswith(prefix) and written != prefix:
            field = prefix + _unquoted(written.removeprefix(prefix))
            return "workload" if field == TAG_PREFIX + WORKLOAD_TAG else field
    if written.lower() in _ALIASES:
        return _ALIASES[written.lower()]
    if written.lower() in FIELDS:
        return written.lower()
    near = [field for field in FIELDS if field.startswith(written)] or difflib.get_close_matches(
        written, FIELDS, cutoff=0.75
    )
    hint = near[0] if near else TAG_PREFIX + written
    raise InputError(
        f"Unknown filter field {written!r}. Did you mean {hint}{rest}? To search for text, quote it"
    )


def _terms(field: str, operator: str, written: str | None) -> Iterator[Term]:
    if written is None:
        raise InputError(f'{field}{operator} needs a value, such as null for unknown or "" for empty')
    choices = re.findall(_CHOICE, written, re.DOTALL)
    relation: Operator = operator  # type: ignore[assignment]
    is_ordered = relation not in ("=", "!=")
    if is_ordered:
        if field not in NUMBER_FIELDS + TIME_FIELDS and not field.startswith(SCORE_PREFIX):
            raise InputError(f"{field} can be compared with = and != only")
        if len(choices) > 1 or choices == ["null"]:
            raise InputError(f"{field}{operator} needs exactly one known value")
    if field in TIME_FIELDS and choices != ["null"]:
        yield from _time_terms(field, relation, _unquoted(written))
    elif is_ordered:
        yield Term(field, relation, (_number(field, _unquoted(written)),))
    else:
        values = (None if choice == "null" else _value(field, _unquoted(choice)) for choice in choices)
        yield Term(field, relation, tuple(values))


def score_number(text: str) -> float | None:
    """What a score that is a flag or a number must be, to equal this value of a filter."""
    number = _FLAG_NUMBERS.get(text.lower(), _parsed(float, text))
    return number if number is not None and math.isfinite(number) else None


def _number(field: str, text: str) -> float:
    number = _parsed(float, text)
    if number is None or not math.isfinite(number):
        raise InputError(f"{field} needs a number, not {text!r}")
    return number


def _value(field: str, text: str) -> Value:
    if field in NUMBER_FIELDS:
        return _number(field, text)
    if field in CHECK_FIELDS:
        return int(_one_of(field, text, ("true", "false")) == "true")
    if field in STATES:
        return _one_of(field, text, STATES[field])
    return _one_of(field, text, tuple(Verdict)) if field.startswith(JUDGE_PREFIX) else text


def _one_of(field: str, text: str, allowed: tuple[str, ...]) -> str:
    if text.lower() not in allowed:
        raise InputError(f"{field} is {', '.join(allowed)} or null, not {text!r}")
    return text.lower()


def _time_terms(field: str, operator: Operator, text: str) -> Iterator[Term]:
    try:
        start = to_micros(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise InputError(f"{field} needs a time like 2026-12-01 or 2026-12-01T09:30Z, not {text!r}") from None
    if _parsed(date.fromisoformat, text) is None:
        yield Term(field, operator, (start,))
        return
    # A date stands for its whole UTC day.
    if operator == "!=":
        raise InputError(f"To leave out a day, compare {field} with < or >")
    if operator in ("=", ">=", ">"):
        yield Term(field, ">=", (start + DAY_MICROS * (operator == ">"),))
    if operator in ("=", "<=", "<"):
        yield Term(field, "<", (start + DAY_MICROS * (operator != "<"),))


def _parsed(parse: Callable[[str], T], text: str) -> T | None:
    try:
        return parse(text)
    except ValueError:
        return None
