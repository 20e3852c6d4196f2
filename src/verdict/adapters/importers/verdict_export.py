"""Reads back what `verdict export` writes: traces, judgments, scores, runs and spans, in any mixture."""

import json
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Any

import msgspec

from verdict.adapters.importers.json_lines import json_objects
from verdict.adapters.importers.table.identity import ContentIds
from verdict.adapters.values import as_user_hash
from verdict.domain.ingest.records import Entry, ImportItem, Note, Record, Skip
from verdict.domain.runs.model import AgentRun, unnest
from verdict.domain.scores.model import Judgment
from verdict.domain.scores.score import Score, Target, score_from
from verdict.domain.traces.model import SpanRecord, Trace
from verdict.domain.values import clean_text, json_text

# A line holds a whole run or a whole conversation, twice over with its prompt.
_MAX_LINE_BYTES = 256 * 2**20
_MAX_NAMED_FIELDS = 20
_OF_SCORES = frozenset(Score.__struct_fields__)


def read_export(text: IO[str], scope: str = "") -> Iterator[ImportItem]:
    unknown: set[str] = set()
    with closing(ContentIds(scope)) as ids:
        for item in json_objects(text, _MAX_LINE_BYTES):
            if isinstance(item, Skip):
                yield item
                continue
            location, fields = item
            try:
                record, known = _record(fields, ids)
            except (ValueError, RecursionError) as error:
                yield Skip(location, "invalid_record", str(error))
                continue
            if len(unknown) < _MAX_NAMED_FIELDS:
                unknown |= fields.keys() - known
            yield Entry(location, (record,))
    if unknown:
        yield Note(
            f"Fields that Verdict does not know were left out: {clean_text(', '.join(sorted(unknown)))}"
        )


def is_exported(fields: dict[str, Any]) -> bool:
    """Whether `verdict export` wrote this line. A trace with unknown fields is more likely a table's row."""
    if "turns" in fields:
        return "run_id" in fields
    if {"name", "value"} <= fields.keys() <= _OF_SCORES:
        return not fields.keys().isdisjoint(Target)
    kinds = ((Trace, "started_at"), (SpanRecord, "started_at"), (Judgment, "created_at"))
    return any(time in fields and fields.keys() <= set(kind.__struct_fields__) for kind, time in kinds)


def _record(fields: dict[str, Any], ids: ContentIds) -> tuple[Record, tuple[str, ...]]:
    """The record, and the field names that its kind has."""
    if "turns" in fields:
        return unnest(fields), (*AgentRun.__struct_fields__, "turns", "session")
    if "value" in fields or ("name" in fields and fields.keys() <= _OF_SCORES):
        return score_from(fields), Score.__struct_fields__
    kind: type[Trace | Judgment | SpanRecord] = Trace
    time_field, id_field = "started_at", "trace_id"
    if "judgment_id" in fields or "dimensions" in fields:
        kind, time_field, id_field = Judgment, "created_at", "judgment_id"
    elif "span_id" in fields and "name" in fields:
        kind, id_field = SpanRecord, "span_id"
    given = {name: value for name, value in fields.items() if value is not None}
    if time_field not in given:
        raise ValueError(f"{time_field} is missing")
    if not given.get(id_field):
        given[id_field] = ids.next_id(json.dumps(given, sort_keys=True))
    if "user_id_hash" in given:
        given["user_id_hash"] = as_user_hash(given["user_id_hash"])
    if isinstance(tags := given.get("tags"), dict):
        given["tags"] = {name: json_text(value) for name, value in tags.items() if value is not None}
    return msgspec.convert(given, kind, strict=False), kind.__struct_fields__
