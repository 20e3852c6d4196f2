"""From OTLP requests to observations, logged text and scores."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from verdict.adapters.importers.calls import attempt, call_of
from verdict.adapters.importers.json_lines import json_object
from verdict.adapters.importers.otlp.content import (
    CHOICE_EVENT,
    ROLES_BY_EVENT,
    event_choice,
    event_message,
    reply_in,
)
from verdict.adapters.importers.otlp.dialects import described_call, observe
from verdict.adapters.importers.otlp.spans import (
    LogRecord,
    OtlpSpan,
    is_json_request,
    is_span,
    read_json_request,
    read_span,
)
from verdict.adapters.importers.payloads import Request, read_request
from verdict.adapters.importers.scores import number_or_label, vendor_score
from verdict.adapters.providers.translator import Reply
from verdict.adapters.values import Fields, first, identifier, mapping, text
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Skip
from verdict.domain.ingest.spans.model import LoggedText, Observation, TelemetryItem, key_of, response_alias
from verdict.domain.scores.score import OF_RESPONSE_SOURCE, OTEL_SOURCE
from verdict.domain.traces.model import Operation

_MAX_RECORDS_IN_REQUEST = 100_000

_EVALUATION_EVENT = "gen_ai.evaluation.result"
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"


def recognises(record: Fields) -> bool:
    return is_json_request(record) or is_span(record)


def translate(record: Fields, location: str) -> Iterator[TelemetryItem]:
    is_request = is_json_request(record)
    return translate_all(read_json_request(record) if is_request else [read_span(record)], location)


def read_body(
    body: bytes, is_protobuf: bool, is_logs: bool, part: int = 0, parts: int = 1
) -> Iterator[TelemetryItem]:
    """The body of an OTLP/HTTP request. If it is not OTLP, raises InputError before it yields anything.

    Spans in protobuf can be read in `parts`, which in their order give what the whole does.
    """
    records: Iterable[OtlpSpan | LogRecord]
    if is_protobuf and not is_logs:
        from verdict.adapters.importers.otlp.protobuf import read_part

        total, before, records = read_part(body, part, parts)
    else:
        try:
            records = list(islice(_records(body, is_protobuf), _MAX_RECORDS_IN_REQUEST + 1))
        except RecursionError:
            raise InputError("it is nested too deeply") from None
        total, before = len(records), 0
    if total > _MAX_RECORDS_IN_REQUEST:
        raise InputError(f"it holds more than {_MAX_RECORDS_IN_REQUEST:,} spans or log records")
    yield from translate_all(records, before=before)


def translate_all(
    records: Iterable[OtlpSpan | LogRecord], location: str = "", before: int = 0
) -> Iterator[TelemetryItem]:
    """Reads spans and log records. `before` is how many of their request's came before them."""
    positions: dict[str | None, int] = {}
    for number, record in enumerate(records, before + 1):
        if isinstance(record, OtlpSpan):
            yield from _span_items(record, f"{location} span {number}".lstrip())
            continue
        where = f"{location} log record {number}".lstrip()
        if _EVALUATION_EVENT in (record.name, record.attributes.get("event.name"), record.body):
            attributes = {**mapping(record.body), **record.attributes}
            yield _score(attributes, record, record.nanoseconds, where, is_on_call=None)
        elif record.trace_id and record.span_id:
            # Coarse clocks give several messages one time, and then their order in the request counts.
            positions[record.span_id] = max(record.nanoseconds, positions.get(record.span_id, -1) + 1)
            if logged := _logged(record, positions[record.span_id], where):
                yield logged


def _span_items(span: OtlpSpan, location: str) -> Iterator[TelemetryItem]:
    yield (seen := attempt(observe, span, location))
    is_call = isinstance(seen, Observation) and seen.call is not None
    for event in span.events:
        if event.name == _EVALUATION_EVENT:
            yield _score(event.attributes, span, span.end, location, is_on_call=is_call)


def _score(
    attributes: Fields, on: OtlpSpan | LogRecord, time: Any, location: str, *, is_on_call: bool | None
) -> TelemetryItem:
    """Reads an evaluation event. It scores its span if that is the call, or else the response that it names.

    A log record does not say what its span is, so the store decides.
    """
    span_id, trace_id, source = on.span_id, on.trace_id, OTEL_SOURCE
    if (response_id := identifier(attributes.get("gen_ai.response.id"))) and not (span_id and is_on_call):
        response = key_of("", response_id)
        if span_id and is_on_call is None:
            # In groups, since redaction may take a long run of digits for a card's number.
            source = f"{OF_RESPONSE_SOURCE}{response:_x}"
        else:
            span_id, trace_id = response_alias(response), None
    return vendor_score(
        location,
        attributes.get("gen_ai.evaluation.name"),
        number_or_label(*(attributes.get(f"gen_ai.evaluation.score.{part}") for part in ("value", "label"))),
        source,
        span_id=span_id,
        request_id=trace_id,
        session_id=identifier(first(attributes, "gen_ai.conversation.id", "session.id")),
        comment=attributes.get("gen_ai.evaluation.explanation"),
        time=time or None,
    )


def _records(body: bytes, is_protobuf: bool) -> Iterable[OtlpSpan | LogRecord]:
    if is_protobuf:
        from verdict.adapters.importers.otlp.protobuf import read_logs

        return read_logs(body)
    document = json_object("", body.strip() or b"{}")
    if isinstance(document, Skip):
        raise InputError("it is not an object" if document.reason == "not_an_object" else document.detail)
    return read_json_request(document[1])


def _logged(record: LogRecord, position: int, location: str) -> TelemetryItem | None:
    name = record.name or text(record.attributes.get("event.name")) or ""
    if name not in (*ROLES_BY_EVENT, CHOICE_EVENT, _DETAILS_EVENT):
        return None
    item = attempt(lambda each: _text_of(each, name, position), record, location)
    is_empty = isinstance(item, LoggedText) and item.position is not None and not item.content.raw_messages
    return None if is_empty else item


def _text_of(record: LogRecord, name: str, position: int) -> LoggedText:
    body = mapping(record.body)
    if name == _DETAILS_EVENT:
        attributes = {**body, **record.attributes}
        failed = "error.type" in attributes
        content = described_call(attributes, [], reply_in(attributes, []), Operation.CHAT, failed)
    elif name == CHOICE_EVENT:
        content = call_of(Request(), event_choice(body))
    else:
        messages = read_request([event_message(name, body)]).messages
        content = call_of(Request(messages and messages[:1]), Reply())
    return LoggedText(
        trace_id=record.trace_id or "",
        span_id=record.span_id or "",
        content=content,
        position=position if name in ROLES_BY_EVENT else None,
    )
