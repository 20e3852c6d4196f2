"""One model under two names: a failed call has the name asked for, and an answered one a dated snapshot."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from verdict.domain.cohorts.facts import Labels
from verdict.domain.filters import Filter, term_text

MODEL_FIELDS = ("model", "request_model", "response_model")

_DATE = re.compile(r"[-@](?:\d{4}-\d\d-\d\d|\d{8}|\d{4})$")


def undated(name: str) -> str:
    return _DATE.sub("", name)


def with_requested_models(labels: Mapping[str, Labels]) -> Mapping[str, Labels]:
    """Some sources keep the name asked for only when a call fails, which makes that name seem to fail always."""
    asked, answered = labels.get("request_model"), labels.get("response_model")
    if not (asked and answered):
        return labels
    own = {name: code for code, name in enumerate(asked.values)}
    likely = np.array([own.get(name, own.get(undated(name or ""), own[None])) for name in answered.values])
    codes = np.where(asked.having(None), likely[answered.codes], asked.codes).astype(np.int32)
    return {**labels, "request_model": Labels(codes, asked.values)}


def named_models(where: Filter) -> list[str]:
    terms = (term for term in where.terms if term.field in MODEL_FIELDS and term.operator == "=")
    return [value for term in terms for value in term.values if isinstance(value, str)]


def for_any_model(where: Filter) -> Filter:
    terms = tuple(term for term in where.terms if term.field not in MODEL_FIELDS or term.operator != "=")
    return Filter(terms, where.searches)


def left_out_warnings(named: list[str], left_out: Labels) -> Iterator[str]:
    """`left_out` has the models of the calls that are on neither side."""
    counts = {name: len(rows) for name, rows in left_out.positions() if name}
    for model in named:
        if kin := [name for name in counts if model in (name, undated(name)) or name == undated(model)]:
            names = (term_text("model", name).removeprefix("model=") for name in dict.fromkeys([model, *kin]))
            yield (
                f"The filter for {model} leaves out {sum(counts[name] for name in kin):,} of its calls, as failed "
                f"and answered calls name a model differently. Use 'model={'|'.join(names)}'"
            )
