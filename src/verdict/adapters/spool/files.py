"""A spool's files: their names, their locks and the format of their lines."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, BinaryIO

import msgspec

from verdict.adapters.importers.json_lines import json_objects
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import CheckedTrace, Entry, Prepared, Skip
from verdict.domain.ingest.spool import MAX_RECORD_BYTES, NAME, SpoolFile, SpoolFileState, SpoolWriteError
from verdict.domain.runs.model import AgentRunBundle
from verdict.domain.scores.score import Score
from verdict.domain.traces.model import SpanRecord, Trace
from verdict.domain.values import LOCAL_TENANT

_FILE_NAME = re.compile(rf"verdict-agent-({NAME.pattern})-([0-9]{{6}})\.({'|'.join(SpoolFileState)})")

SCHEMA = "verdict-capture-v1"

_TYPES: dict[str, type[Trace | AgentRunBundle | SpanRecord | Score]] = {
    "trace": Trace,
    "agent": AgentRunBundle,
    "span": SpanRecord,
    "score": Score,
}
_KINDS: dict[type, str] = {record_type: kind for kind, record_type in _TYPES.items()}
# Their defaults are drawn afresh, which would make a new record of each delivery.
_REQUIRED = {"trace": ("trace_id", "started_at"), "span": ("span_id", "started_at")}


def path_of(directory: Path, spool_file: SpoolFile, state: SpoolFileState | None = None) -> Path:
    return directory / f"{spool_file.name}.{state or spool_file.state}"


def list_spool_files(directory: Path) -> list[SpoolFile]:
    """Lists the spool's files by name. Other files, and links to files, are no part of it."""
    found = {}
    with os.scandir(directory) as entries:
        for entry in entries:
            if (parts := _FILE_NAME.fullmatch(entry.name)) and entry.is_file(follow_symlinks=False):
                with suppress(FileNotFoundError):  # shipped meanwhile
                    state = SpoolFileState(parts[3])
                    try:
                        facts = entry.stat()
                    except FileNotFoundError:  # sealed meanwhile
                        state = SpoolFileState.SEALED
                        facts = Path(entry.path).with_suffix(f".{state}").stat()
                    modified_at = datetime.fromtimestamp(facts.st_mtime, UTC)
                    spool_file = SpoolFile(parts[1], int(parts[2]), state, facts.st_size, modified_at)
                    found[f"{spool_file.name}.{state}"] = spool_file
    return [found[name] for name in sorted(found)]


def open_spool_file(directory: Path, spool_file: SpoolFile) -> BinaryIO:
    """Opens a file, even if it was renamed since it was listed. Raises FileNotFoundError if it is gone."""
    states = list(SpoolFileState)
    for state in states[states.index(spool_file.state) : -1]:
        with suppress(FileNotFoundError):
            return path_of(directory, spool_file, state).open("rb")
    return path_of(directory, spool_file, states[-1]).open("rb")


def torn_bytes(file: BinaryIO) -> int:
    """The length of a last line that has no end."""
    size = end = file.seek(0, os.SEEK_END)
    while end:
        start = file.seek(max(0, end - 2**16))
        if (found := file.read(end - start).rfind(b"\n")) >= 0:
            return size - (start + found + 1)
        end = start
    return size


def owner_only(path: str, flags: int) -> int:
    """An opener for files that nobody else may read."""
    return os.open(path, flags, 0o600)


def try_lock(descriptor: int) -> bool:
    """Locks a file without waiting. The lock lasts until the file is closed, however its process ends."""
    if sys.platform == "win32":  # There, a file that is open cannot be renamed, which serves as well.
        return True
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(descriptor: int) -> None:
    """Ends a lock. Closing the file would not, while a forked child has a copy of it."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_UN)


def state_folders(purpose: str) -> tuple[Path, Path]:
    """Where this user's spools of one kind go, and the place among temporary files for a user with no home."""
    state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))  # noqa: PTH111
    temporary = Path(os.environ.get("TMPDIR") or "/tmp").absolute() / f"verdict-{purpose}-{_user()}"
    nearest = next((each for each in (state, *state.parents) if os.path.exists(each)), state)  # noqa: PTH110
    is_usable = state.is_absolute() and os.access(nearest, os.W_OK)
    return state / "verdict" / purpose if is_usable else temporary, temporary


def check_owner(folder: Path) -> None:
    if folder.lstat().st_uid != _user():
        raise SpoolWriteError(f"{folder} belongs to another user")


def _user() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0


def encode_line(prepared: Prepared) -> bytes:
    record = prepared.trace if isinstance(prepared, CheckedTrace) else prepared
    line = msgspec.json.encode({"schema": SCHEMA, "kind": _KINDS[type(record)], "record": record}) + b"\n"
    if len(line) > MAX_RECORD_BYTES:
        raise InputError(f"A spooled record may have at most {MAX_RECORD_BYTES // 2**20} MiB")
    return line


def decode_lines(stream: IO[bytes], *, growing: bool = False) -> Iterator[Entry | Skip]:
    """One item for each line that is not blank. `growing` is as for `json_objects`."""
    for item in json_objects(stream, MAX_RECORD_BYTES, growing=growing):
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
    """An error's message without the wrong value that msgspec quotes, which nothing has redacted yet."""
    if message.startswith("Invalid enum value"):
        return f"Not one of the allowed values - at {message.rpartition(' - at ')[2]}"
    return message
