"""The line format of segments and batches."""

from collections.abc import Iterator
from typing import IO, Any

import msgspec

from verdict.adapters.importers.json_lines import json_objects
from verdict.domain.agent_run import AgentRunBundle
from verdict.domain.errors import InputError
from verdict.domain.ids import LOCAL_TENANT
from verdict.domain.records import CheckedTrace, Entry, Prepared, Skip
from verdict.domain.span import SpanRecord
from verdict.domain.spool import MAX_RECORD_BYTES
from verdict.domain.trace import Trace

SCHEMA = "verdict-capture-v1"

_TYPES: dict[str, type[Trace | AgentRunBundle | SpanRecord]] = {
    "trace": Trace,
    "agent": AgentRunBundle,
    "span": SpanRecord,
}
_KINDS: dict[type, str] = {record_type: kind for kind, record_type in _TYPES.items()}
# Their defaults are drawn afresh, which would make a new record of each delivery.
_REQUIRED = {"trace": ("trace_id", "started_at"), "span": ("span_id", "started_at")}


def encode_line(prepared: Prepared) -> bytes:
    record = prepared.trace if isinstance(prepared, CheckedTrace) else prepared
    line = msgspec.json.encode({"schema": SCHEMA, "kind": _KINDS[type(record)], "record": record}) + b"\n"
    if len(line) > MAX_RECORD_BYTES:
        raise InputError(f"A spooled record may have at most {MAX_RECORD_BYTES // 2**20} MiB")
    return line


def decode_lines(stream: IO[bytes]) -> Iterator[Entry | Skip]:
    """One item for each line that is not blank."""
    for item in json_objects(stream, MAX_RECORD_BYTES):
        yield item if isinstance(item, Skip) else _entry(*item)


def _entry(location: str, envelope: dict[str, Any]) -> Entry | Skip:
    kind, fields = envelope.get("kind"), envelope.get("record")
    if envelope.get("schema") != SCHEMA:
        return Skip(location, "unsupported_schema", f"schema must be {SCHEMA}")
    if not isinstance(kind, str) or kind not in _TYPES:
        return Skip(location, "unsupported_kind", f"kind must be one of {', '.join(_TYPES)}")
    if not isinstance(fields, dict):
        return Skip(location, "invalid_record", "record must be an object")
    if missing := [name for name in _REQUIRED.get(kind, ()) if name not in fields]:
        return Skip(location, "invalid_record", f"{missing[0]} is missing")
    if kind == "agent" and isinstance(fields.get("run"), dict):
        fields["run"].setdefault("tenant_id", LOCAL_TENANT)
    try:
        return Entry(location, (msgspec.convert(fields, _TYPES[kind]),))
    except msgspec.ValidationError as error:
        return Skip(location, "invalid_record", _without_value(str(error)))
    except UnicodeError:
        return Skip(location, "invalid_record", "a field's name, a time or a choice holds a lone surrogate")


def _without_value(message: str) -> str:
    """msgspec quotes a wrong choice, and nothing has redacted it yet."""
    if message.startswith("Invalid enum value"):
        return f"Not one of the allowed values - at {message.rpartition(' - at ')[2]}"
    return message
