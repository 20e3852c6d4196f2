"""Reading a judge's reply. Whatever cannot be read with certainty is UNCLEAR."""

import json
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from verdict.domain.checks import declares_refusal, stopped_at_limit
from verdict.domain.evaluation.cases import Case
from verdict.domain.judgment import DimensionScore, Verdict
from verdict.domain.languages import is_refusal
from verdict.domain.text import without_reasoning

_OBJECT_START = re.compile(r'\{\s*"')
_MOST_OBJECTS = 1000
_VERDICTS = {verdict.value: verdict for verdict in Verdict}


def read_reply(
    text: str, finish_reason: str | None, names: Sequence[str], case: Case, model: str
) -> tuple[list[DimensionScore], str | None]:
    """A score for each name, and the reason if not one of them could be read."""
    text = without_reasoning(text)
    judged = _squeezed(f"{case.query}{case.context}{case.response}")
    # An object that the judged text also holds is a quotation, not the judge's own word.
    own = [
        {key.casefold(): entry for key, entry in value.items()}
        for source, value in _objects(text)
        if _squeezed(source) not in judged
    ]
    scores = [_score(name, [each.get(name.casefold()) for each in own], model) for name in names]
    why = _why_unreadable(text, (finish_reason or "").lower())
    unread = [DimensionScore(name, Verdict.UNCLEAR, f"No verdict: {why}.", model) for name in names]
    return [score or blank for score, blank in zip(scores, unread, strict=True)], None if any(scores) else why


def _objects(text: str) -> list[tuple[str, dict[str, Any]]]:
    """The outermost JSON objects in a text, each with its source. Those before a `</think>` are drafts."""
    decoder, read_to = json.JSONDecoder(strict=False), 0
    found: list[tuple[str, dict[str, Any]]] = []
    for match in islice(_OBJECT_START.finditer(text), _MOST_OBJECTS):
        if match.start() >= read_to:
            if "</think>" in text[read_to : match.start()]:
                found.clear()
            try:
                value, read_to = decoder.raw_decode(text, match.start())
            except (ValueError, RecursionError):
                continue
            found.append((text[match.start() : read_to], value))
    return found


def _score(name: str, entries: list[Any], model: str) -> DimensionScore | None:
    given = {
        verdict: entry.get("reasoning")
        for entry in entries
        if isinstance(entry, dict) and (verdict := _VERDICTS.get(str(entry.get("verdict")).strip().lower()))
    }
    if len(given) != 1:
        return None
    ((verdict, reasoning),) = given.items()
    return DimensionScore(name, verdict, reasoning if isinstance(reasoning, str) else "", model)


def _why_unreadable(text: str, finish_reason: str) -> str:
    if stopped_at_limit(finish_reason):
        return "the judge's reply was cut off at its token limit"
    if declares_refusal(finish_reason) or ("{" not in text and is_refusal(text)):
        return "the judge refused to answer"
    return "the judge's reply was not in the form that was asked for"


def _squeezed(text: str) -> str:
    return "".join(text.split())
