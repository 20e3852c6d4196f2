"""The formats of other tools' records, and choosing the one that reads a record."""

from collections.abc import Iterable, Iterator

from verdict.adapters.importers.documents import Located
from verdict.adapters.importers.otlp import reader as otlp
from verdict.adapters.importers.vendors import datadog, langfuse, langsmith, mlflow, opik, phoenix, voice
from verdict.adapters.values import Fields
from verdict.domain.errors import InputError, MissingExtraError
from verdict.domain.ingest.records import Skip
from verdict.domain.ingest.spans.model import TelemetryItem

# Modules with `recognises` and `translate`, in the order in which they are tried.
FORMATS = {
    "langfuse": langfuse,
    "langsmith": langsmith,
    "datadog": datadog,
    "phoenix": phoenix,
    "opik": opik,
    "mlflow": mlflow,
    # A lone span is OTLP only if no vendor takes it.
    "otlp": otlp,
    "voice": voice,
}


def format_of(record: Fields | bytes) -> str | None:
    if isinstance(record, bytes):
        return "otlp"
    return next((name for name, each in FORMATS.items() if each.recognises(record)), None)


def translated(records: Iterable[Located], name: str, scope: str = "") -> Iterator[TelemetryItem]:
    """Reads records as the format `name`, or as another that they plainly have: tools also export OTLP."""
    for item in records:
        if isinstance(item, Skip):
            yield item
            continue
        location, record = item
        try:
            if isinstance(record, bytes):
                from verdict.adapters.importers.otlp.protobuf import read_either

                yield from otlp.translate_all(read_either(record), location)
                continue
            found = name if name == "voice" or FORMATS[name].recognises(record) else format_of(record)
            if found == "voice":
                yield from voice.translate(record, location, scope)
            elif found:
                yield from FORMATS[found].translate(record, location)
            elif record:
                yield Skip(location, "unknown_record", f"it is not a record of {name}")
        except MissingExtraError:
            raise
        except InputError as error:
            yield Skip(location, "invalid_record", str(error))
        except RecursionError:
            yield Skip(location, "invalid_record", "it is nested too deeply")
