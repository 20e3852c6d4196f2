"""OpenTelemetry's `gen_ai.evaluation.result` events, as scores."""

from typing import Any

from verdict.adapters.importers.scores import number_or_label, vendor_score
from verdict.adapters.values import Fields, first, identifier
from verdict.domain.ingest.records import Entry, Skip
from verdict.domain.ingest.spans.model import key_of, response_alias

EVALUATION_EVENT = "gen_ai.evaluation.result"


def evaluation(
    attributes: Fields,
    trace_id: str | None,
    span_id: str | None,
    time: Any,
    location: str,
    *,
    is_on_call: bool,
) -> Entry | Skip:
    """It scores the response that it names, unless its own span is known or meant to be the call."""
    response_id = identifier(attributes.get("gen_ai.response.id"))
    if response_id and not (span_id and is_on_call):
        span_id, trace_id = response_alias(key_of("", response_id)), None
    return vendor_score(
        location,
        attributes.get("gen_ai.evaluation.name"),
        number_or_label(*(attributes.get(f"gen_ai.evaluation.score.{part}") for part in ("value", "label"))),
        "otel",
        span_id=span_id,
        request_id=trace_id,
        session_id=identifier(first(attributes, "gen_ai.conversation.id", "session.id")),
        comment=attributes.get("gen_ai.evaluation.explanation"),
        time=time or None,
    )
