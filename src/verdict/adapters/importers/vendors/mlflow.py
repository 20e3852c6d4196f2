"""MLflow traces of versions 2 and 3. Their spans are OTLP's, with every attribute encoded as JSON."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from verdict.adapters.importers.calls import attempt
from verdict.adapters.importers.otlp.dialects import observe
from verdict.adapters.importers.otlp.spans import read_span
from verdict.adapters.values import Fields, first, identifier, mapping, objects, user_hash
from verdict.domain.ingest.spans.model import Observation, TelemetryItem


def recognises(record: Fields) -> bool:
    trace = _trace(record)
    spans = _spans(trace)
    is_marked = spans and any(name.startswith("mlflow.") for name in mapping(spans[0].get("attributes")))
    return bool(is_marked) or ("spans" in mapping(trace.get("data")) and "info" in trace)


def translate(record: Fields, location: str) -> Iterator[TelemetryItem]:
    trace = _trace(record)
    for at, span in enumerate(_spans(trace), 1):
        yield attempt(partial(_span, mapping(trace.get("info"))), span, f"{location} span {at}")


def _trace(record: Fields) -> Fields:
    """The trace itself, which a row of `search_traces()` has in one column."""
    return mapping(record.get("trace")) or record


def _spans(trace: Fields) -> list[Fields]:
    return [*objects(mapping(trace.get("data")).get("spans") or trace.get("spans"))]


def _span(info: Fields, fields: Fields) -> Observation:
    metadata = mapping(first(info, "trace_metadata", "request_metadata"))
    seen = observe(read_span(fields, resource=mapping(info.get("tags")) | metadata), "mlflow")
    return replace(
        seen,
        # Version 2 numbers the spans of a trace that share a name.
        producer=(seen.name or "").rstrip("0123456789").removesuffix("_"),
        session_id=seen.session_id or identifier(metadata.get("mlflow.trace.session")),
        user_id_hash=seen.user_id_hash or user_hash(metadata.get("mlflow.trace.user")),
    )
