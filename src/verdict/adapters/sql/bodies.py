"""A message's body as SQLite keeps it: text, or a zlib stream if it is long. PostgreSQL compresses by itself."""

import zlib

_LONG_CHARACTERS = 1024


def deflated(text: str) -> str | bytes:
    return text if len(text) < _LONG_CHARACTERS else zlib.compress(text.encode(), level=1)


def inflated(body: str | bytes) -> str:
    return body if isinstance(body, str) else zlib.decompress(body).decode()
