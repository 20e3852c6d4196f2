"""Facets: the clickable side of the filter language. A click edits the query, so the two never disagree."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from verdict.domain.traces.filters import CHECK_FIELDS, Term, filter_pieces, parse_filter, term_text

# Beyond this many matches, only what the daily totals know is counted.
COUNTED_MATCHES = 10_000
_MAX_CHOICES = 12

LABEL_FIELDS = {
    "model": "Model",
    "service_name": "Service",
    "step": "Step",
    "tags.release": "Release",
    "cluster_id": "Cluster",
    "provider": "Provider",
    "environment": "Environment",
}
_STATES = {
    "Outcome": {
        ("provider_error", "false"): "ok",
        ("provider_error", "true"): "provider error",
        ("provider_error", "null"): "outcome unknown",
    },
    "Response": {
        ("refusal_signature", "true"): "refusal",
        ("response_empty", "true"): "empty",
        ("truncated", "true"): "cut off",
        ("tool_call", "true"): "tool call",
        ("content", "metadata_only"): "metadata only",
    },
    "Evaluation": {
        ("evaluation", "judged"): "judged",
        ("evaluation", "judge_error"): "judge error",
        ("evaluation", "not_evaluated"): "not evaluated",
    },
}
STATE_FIELDS = tuple(dict.fromkeys(field for states in _STATES.values() for field, _ in states))

# By field and value, how many of the matching traces have it. None: the value exists, and was not counted.
FacetCounts = Mapping[str, Mapping[str | int | None, int | None]]


class Choice(Struct, frozen=True):
    """One value of a facet. `query` is the filter with this choice switched on, or off if it is `selected`."""

    field: str
    value: str
    label: str
    count: int | None
    selected: bool
    query: str


class Facet(Struct, frozen=True):
    """A titled group of choices. `more` is the number of rarer choices that are left out."""

    title: str
    choices: list[Choice]
    more: int = 0


def facets(query: str, counts: FacetCounts, cluster_names: Mapping[str, str]) -> list[Facet]:
    editor = _Editor(query)
    found = []
    for title, states in _STATES.items():
        choices = [
            editor.choice(
                field, value, label, counts[field].get(_stored(field, value), 0) if field in counts else None
            )
            for (field, value), label in states.items()
        ]
        found.append(Facet(title, [each for each in choices if each.selected or each.count != 0]))
    for field, title in LABEL_FIELDS.items():
        names = cluster_names if field == "cluster_id" else {}
        # A name that two clusters share would find both.
        uses = Counter(names.values())
        unique = {key: name for key, name in names.items() if uses[name] == 1}
        values = {unique.get(str(key), str(key)): n for key, n in counts.get(field, {}).items() if key}
        chosen = editor.chosen(field)
        ranked = sorted({*values, *chosen}, key=lambda v: (v not in chosen, -(values.get(v) or 0), v))
        choices = [editor.choice(field, v, names.get(v, v), values.get(v, 0)) for v in ranked[:_MAX_CHOICES]]
        found.append(Facet(title, choices, len(ranked) - len(choices)))
    return [facet for facet in found if facet.choices]


def removals(query: str) -> list[tuple[str, str]]:
    """Each term or word of a filter, and the filter without it."""
    pieces = filter_pieces(query)
    return [(piece, " ".join(pieces[:at] + pieces[at + 1 :])) for at, piece in enumerate(pieces)]


class _Editor:
    def __init__(self, query: str) -> None:
        self._pieces = [(piece, parse_filter(piece).terms) for piece in filter_pieces(query)]

    def chosen(self, field: str) -> list[str]:
        return [str(value) for value in self._values(field) if value]

    def choice(self, field: str, value: str, label: str, count: int | None) -> Choice:
        selected = _stored(field, value) in self._values(field)
        kept = [piece for piece, terms in self._pieces if not _names(field, terms)]
        term = f"{field}={value}" if field in CHECK_FIELDS else term_text(field.removesuffix("_id"), value)
        return Choice(field, value, label, count, selected, " ".join(kept if selected else [*kept, term]))

    def _values(self, field: str) -> list[object]:
        return [value for _, terms in self._pieces if _names(field, terms) for value in terms[0].values]


def _stored(field: str, value: str) -> str | int | None:
    return {"true": 1, "false": 0, "null": None}[value] if field in CHECK_FIELDS else value


def _names(field: str, terms: tuple[Term, ...]) -> bool:
    return any(term.field == field and term.operator == "=" for term in terms)
