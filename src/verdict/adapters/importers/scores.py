"""Building a score from another tool's record of one."""

from contextlib import suppress
from typing import Any

from verdict.adapters.values import identifier, moment, text
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Entry, Skip
from verdict.domain.scores.score import MAX_CATEGORY_CHARACTERS, score_from, span_target
from verdict.domain.values import stable_id

_FLAGS = {"true": True, "pass": True, "false": False, "fail": False}


def number_or_label(number: Any, label: Any) -> Any:
    """The number if there is one, since only that has a better and a worse. A CSV's cells are text."""
    if isinstance(number, str):
        with suppress(ValueError):
            number = _FLAGS[number.lower()] if number.lower() in _FLAGS else float(number)
    # A dataframe has NaN for none.
    if isinstance(number, int | float) and number == number:
        return number
    if isinstance(label, str):
        return _FLAGS.get(label.lower(), label or None)
    return label if isinstance(label, int | float) and label == label else None


def source_name(tool: str, kind: Any, author: Any = None) -> str:
    """A score's source. It has a digest of the author, so that two authors' scores of a target are both kept."""
    who = identifier(author)
    return "/".join(filter(None, (tool, (text(kind) or "").lower()[:40], who and stable_id(who)[:6])))


def vendor_score(
    location: str,
    name: Any,
    value: Any,
    source: str,
    *,
    span_id: str | None = None,
    request_id: str | None = None,
    session_id: str | None = None,
    comment: Any = None,
    time: Any = None,
) -> Entry | Skip:
    """A score on the span, or else the request, or else the session. `request_id` is the tool's trace ID."""
    if value is None or (isinstance(value, str) and len(value) > MAX_CATEGORY_CHARACTERS):
        return Skip(location, "score_without_value")
    target = {"request_id": request_id} if request_id else {"session_id": session_id}
    if span_id:
        target = {"trace_id": span_target(span_id, request_id)}
    elif not (request_id or session_id):
        return Skip(location, "score_without_target")
    # Verdict sets a judge's name apart with this sign.
    name = name.replace("@", " at ") if isinstance(name, str) else name
    fields = {"name": name, "value": value, "source": source, "comment": text(comment)}
    try:
        return Entry(location, (score_from({**fields, **target, "created_at": moment(time)}),))
    except InputError as error:
        return Skip(location, "invalid_record", str(error))
