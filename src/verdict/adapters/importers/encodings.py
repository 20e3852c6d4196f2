"""The readers take UTF-8. A file in an encoding that the user names is turned into that first."""

import io
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from verdict.domain.errors import InputError
from verdict.domain.table_options import UTF_8

# Gives a file's bytes from the start, each time that it is called.
Opener = Callable[[], IO[bytes]]

ENCODING_REMEDY = "save it as UTF-8, or name its encoding with --encoding, such as cp1252 or utf-16"
_UNDECODED = re.compile("[\udc80-\udcff]")


def text_of(stream: IO[bytes], encoding: str = UTF_8, newline: str | None = None) -> IO[str]:
    """Bytes that do not decode are kept for `has_undecoded`, so that they cost their row and not the file."""
    return io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline=newline)


def has_undecoded(cells: Iterable[str]) -> bool:
    return any(not cell.isascii() and _UNDECODED.search(cell) for cell in cells)


@contextmanager
def as_utf8(opener: Opener, encoding: str) -> Iterator[Opener]:
    if encoding == UTF_8:
        yield opener
        return
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="surrogateescape", newline="") as copy:
        try:
            with opener() as stream:
                shutil.copyfileobj(text_of(stream, encoding, newline=""), copy)
        except (LookupError, UnicodeError) as error:
            raise InputError(f"The file cannot be read with --encoding {encoding}: {error}") from None
        yield reopener(copy)


def reopener(file: IO[bytes] | IO[str]) -> Opener:
    """For a temporary file, which has no name to open it by."""
    file.flush()

    def rewound() -> IO[bytes]:
        again = io.FileIO(file.fileno(), closefd=False)
        again.seek(0)
        return io.BufferedReader(again)

    return rewound
