"""What somebody with a store's files could read in them."""

import re
import zlib
from contextlib import suppress
from pathlib import Path

from verdict.entrypoints.cli.running import with_services


def readable(stored):
    """The bytes, and then what each zlib stream among them holds, even that of a deleted row."""
    pieces = [stored]
    for header in re.finditer(b"\x78\x01", stored):
        stream = zlib.decompressobj()
        with suppress(zlib.error):
            for at in range(header.start(), header.start() + 4096, 64):
                pieces.append(stream.decompress(stored[at : at + 64]))
    return b"".join(pieces)


def stored_bytes(url):
    """All of a SQLite store's files, or those of a PostgreSQL schema's tables and indexes with their rows."""
    if url.startswith("sqlite"):
        path = Path(url.removeprefix("sqlite:///"))
        return b"".join(readable(each.read_bytes()) for each in path.parent.glob(f"{path.name}*"))

    async def read(store):
        async with store.database.read() as tx:
            await tx.execute("CHECKPOINT")
            tables = await tx.fetch("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
            rows = [
                row[0].encode()
                for (table,) in tables
                for row in await tx.fetch(f"SELECT t::text FROM {table} t")
            ]
            files = await tx.fetch(
                "SELECT pg_read_binary_file(pg_relation_filepath(f.oid)) FROM pg_class c JOIN pg_class f "
                "ON f.oid IN (c.oid, c.reltoastrelid) WHERE c.relnamespace = current_schema()::regnamespace"
            )
        return b"".join([*rows, *(each for (each,) in files)])

    return with_services(url, read)
