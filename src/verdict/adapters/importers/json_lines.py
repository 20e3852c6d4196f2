"""Text and JSON Lines, read a bounded line at a time."""

import codecs
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, AnyStr

from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import UTF_8
from verdict.domain.ingest.records import Skip

MAX_LINE_BYTES = 16 * 2**20
ENCODING_REMEDY = "save it as UTF-8, or name its encoding with --encoding, such as cp1252 or utf-16"
UNFINISHED = "unfinished_line"
_LINE_FEED = ("\n", ord("\n"))

# Stands for bytes that do not decode, so that they cost their row and not the file.
UNDECODED = "\udcff"
codecs.register_error("verdict.mark", lambda error: (UNDECODED, error.end))


@contextmanager
def text_of(stream: IO[bytes], encoding: str = UTF_8) -> Iterator[IO[str]]:
    """The stream's text. Both are closed afterwards."""
    try:
        with stream, io.TextIOWrapper(stream, encoding, errors="verdict.mark") as text:
            yield text
    except (LookupError, UnicodeError) as error:
        raise InputError(f"The file cannot be read with --encoding {encoding}: {error}") from None


def lines_of(stream: IO[AnyStr], limit: int) -> Iterator[AnyStr | None]:
    """Each line, or None for one that is over the limit."""
    while line := stream.readline(limit + 1):
        is_too_long = len(line) > limit
        while is_too_long and line and line[-1] not in _LINE_FEED:
            line = stream.readline(2**20)
        yield None if is_too_long else line


def json_objects(
    stream: IO[AnyStr], limit: int = MAX_LINE_BYTES, *, growing: bool = False
) -> Iterator[tuple[str, dict[str, Any]] | Skip]:
    """Each object with its location. A broken line costs only itself.

    In a `growing` file, a broken last line without a newline is still being written. Its reason is UNFINISHED.
    """
    for number, line in enumerate(lines_of(stream, limit), 1):
        location = f"line {number}"
        if line is None:
            yield Skip(location, "line_too_long", f"a line may have at most {limit // 2**20} MiB")
        elif (line.removeprefix(codecs.BOM_UTF8) if isinstance(line, bytes) else line).strip():
            item = json_object(location, line)
            if growing and isinstance(item, Skip) and line[-1] not in _LINE_FEED:
                yield Skip(location, UNFINISHED)
                return
            yield item


def json_object(location: str, line: bytes | str) -> tuple[str, dict[str, Any]] | Skip:
    """Decodes one object, from UTF-8 bytes or from the text that `text_of` gave."""
    # Files that were joined together have a byte-order mark in the middle.
    text = line.removeprefix("\ufeff") if isinstance(line, str) else line.decode(UTF_8, "verdict.mark")
    if UNDECODED in text:
        remedy = ENCODING_REMEDY if isinstance(line, str) else "save the file as UTF-8"
        return Skip(location, "invalid_encoding", f"not UTF-8; {remedy}")
    try:
        # Unlike msgspec, this takes what other tools write: NaN and lone surrogates.
        value = json.loads(text)
    except json.JSONDecodeError as error:
        remedy = "; use straight quotation marks" if error.doc.startswith(tuple("“”„"), error.pos) else ""
        if text.lstrip().startswith(("```", "#", "//")):
            remedy = "; remove the code fence or comment"
        elif text[: error.pos].rstrip().endswith(",") or text[error.pos :].strip() == ",":
            remedy = remedy or "; check for a comma too many"
        return Skip(location, "invalid_json", f"not JSON: {error.msg} at column {error.colno}{remedy}")
    except (RecursionError, ValueError):
        return Skip(location, "invalid_json", "nested too deeply, or holds a number that is too long")
    if not isinstance(value, dict):
        return Skip(location, "not_an_object", "each line must be one JSON object")
    return location, value
