"""The formats of other tools' records, and choosing the one that reads a record."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from msgspec import Struct

from verdict.adapters.importers.documents import Located
from verdict.adapters.importers.otlp import reader as otlp
from verdict.adapters.importers.vendors import datadog, langfuse, langsmith, mlflow, opik, phoenix, voice
from verdict.adapters.values import Fields
from verdict.domain.errors import InputError, MissingExtraError
from verdict.domain.ingest.records import Skip
from verdict.domain.ingest.spans.model import TelemetryItem

_VENDORS = {
    "langfuse": langfuse,
    "langsmith": langsmith,
    "datadog": datadog,
    "phoenix": phoenix,
    "opik": opik,
    "mlflow": mlflow,
}


class Format(Struct, frozen=True):
    """How to recognise and read one tool's records."""

    recognises: Callable[[Fields], bool]
    translate: Callable[[Fields, str], Iterator[TelemetryItem]]


def formats(scope: str = "") -> dict[str, Format]:
    """The formats, in the order in which they are tried. A lone span is OTLP only if no other format takes it."""
    return {
        **{name: Format(vendor.recognises, vendor.translate) for name, vendor in _VENDORS.items()},
        "otlp": Format(otlp.recognises, otlp.translate),
        "voice": Format(voice.recognises, partial(voice.translate, scope=scope)),
    }


def format_of(record: Fields | bytes) -> str | None:
    if isinstance(record, bytes):
        return "otlp"
    return next((name for name, each in formats().items() if each.recognises(record)), None)


def translated(records: Iterable[Located], name: str, scope: str = "") -> Iterator[TelemetryItem]:
    """Reads a record, as another format if it plainly is one: tools export OTLP under their own names."""
    known = formats(scope)
    for item in records:
        if isinstance(item, Skip):
            yield item
            continue
        location, record = item
        try:
            if isinstance(record, bytes):
                from verdict.adapters.importers.otlp.protobuf import read_either

                yield from otlp.translate_all(read_either(record), location)
            elif name == "voice" or known[name].recognises(record):
                yield from known[name].translate(record, location)
            elif other := format_of(record):
                yield from known[other].translate(record, location)
            elif record:
                yield Skip(location, "unknown_record", f"it is not a record of {name}")
        except MissingExtraError:
            raise
        except InputError as error:
            yield Skip(location, "invalid_record", str(error))
        except RecursionError:
            yield Skip(location, "invalid_record", "it is nested too deeply")
