"""JSON Lines, a bounded line at a time."""

import codecs
import json
from collections.abc import Iterator
from typing import IO, Any

from verdict.domain.records import Skip

MAX_LINE_BYTES = 16 * 2**20


def json_objects(
    stream: IO[bytes], limit: int = MAX_LINE_BYTES, *, growing: bool = False
) -> Iterator[tuple[str, dict[str, Any]] | Skip]:
    """Each object with its location. A broken line costs only itself.

    In a `growing` file, a broken last line without a newline is still being written, and is no fault.
    """
    for number, line in enumerate(iter(lambda: stream.readline(limit + 1), b""), 1):
        location = f"line {number}"
        if len(line) > limit:
            while line and not line.endswith(b"\n"):
                line = stream.readline(limit)
            yield Skip(location, "line_too_long", f"a line may have at most {limit // 2**20} MiB")
        elif line.removeprefix(codecs.BOM_UTF8).strip():
            item = json_object(location, line)
            if growing and isinstance(item, Skip) and not line.endswith(b"\n"):
                return
            yield item


def json_object(location: str, line: bytes) -> tuple[str, dict[str, Any]] | Skip:
    try:
        # Unlike msgspec, this takes what other tools write: a byte-order mark, NaN and lone surrogates.
        value = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return Skip(location, "invalid_encoding", "not UTF-8; save the file as UTF-8")
    except json.JSONDecodeError as error:
        remedy = "; use straight quotation marks" if error.doc.startswith(tuple("“”„"), error.pos) else ""
        return Skip(location, "invalid_json", f"not JSON: {error.msg} at column {error.colno}{remedy}")
    except (RecursionError, ValueError):
        return Skip(location, "invalid_json", "nested too deeply, or holds a number that is too long")
    if not isinstance(value, dict):
        return Skip(location, "not_an_object", "each line must be one JSON object")
    return location, value
