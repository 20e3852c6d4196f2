"""What somebody with a SQLite store's files could read in them."""

import re
import zlib
from contextlib import suppress


def readable(stored):
    """The bytes, and then what each zlib stream among them holds, even that of a deleted row."""
    pieces = [stored]
    for header in re.finditer(b"\x78\x01", stored):
        stream = zlib.decompressobj()
        with suppress(zlib.error):
            for at in range(header.start(), header.start() + 4096, 64):
                pieces.append(stream.decompress(stored[at : at + 64]))
    return b"".join(pieces)
