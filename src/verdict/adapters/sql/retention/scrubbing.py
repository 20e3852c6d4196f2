"""Removing what is left of deleted text from a store's files."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from verdict.adapters.sql.database import Database
from verdict.adapters.sql.drivers.postgres_url import read_url
from verdict.domain.traces.retention import Scrub

if TYPE_CHECKING:
    import asyncpg

# Writers wait while a file is rewritten, so pruning rewrites only one that takes a moment.
_QUICKLY_COMPACTED_BYTES = 32 * 2**20
_USED_BYTES = """
    SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_MERGE_PAGES = 500
_LOCK_SECONDS = 30
# A checkpoint holds up writers while it waits for readers, so it waits briefly and tries again.
_CHECKPOINT_MILLISECONDS = 200
_CHECKPOINT_ATTEMPTS = 10
_POSTGRES_ATTEMPTS = 100
_POSTGRES_PAUSE_SECONDS = 0.1
_TABLES = "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname = current_schema()"
_OLDER_TRANSACTIONS = """
    SELECT 1 FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type IS DISTINCT FROM 'autovacuum worker'
    AND GREATEST(age(backend_xmin), age(backend_xid)) > age('{}'::xid8::xid) LIMIT 1
"""
_NOW = "SELECT pg_current_xact_id()::text"
_FILE = "SELECT pg_relation_filenode($1::text::regclass) WHERE pg_relation_size($1::text::regclass) > 0"
# On Citus the rows are in the workers' files. A command that finds no row gives an empty text.
_SHARD_FILES = """
    SELECT shardid, success, result FROM pg_dist_partition, run_command_on_placements(
        logicalrelid, 'SELECT pg_relation_filenode(%1$L) WHERE pg_relation_size(%1$L) > 0'
    ) WHERE logicalrelid = $1::text::regclass AND result <> ''
"""
_ON_WORKERS = "SELECT nodename, nodeport, result FROM run_command_on_workers($1)"
_ON_WORKER = "SELECT result FROM master_run_on_worker(ARRAY[$1], ARRAY[$2::int], ARRAY[$3], false)"


async def rewrite_tables(database: Database) -> Scrub:
    """Rewrites PostgreSQL's tables, which otherwise keep a deleted row's bytes until they are overwritten.

    It takes one table at a time, when that is free, so that nobody queues behind a wait for its lock.
    """
    # Loaded only now, since a SQLite store needs no driver.
    import asyncpg

    async with database.read() as tx:
        tables = [name for (name,) in await tx.fetch(_TABLES)]
    target, is_sharded = read_url(database.url), database.dialect.is_sharded

    async def is_settled() -> bool:
        async with connection.transaction():
            for host, port, moment in workers:
                if await connection.fetchval(_ON_WORKER, host, port, _OLDER_TRANSACTIONS.format(moment)):
                    return False
            return not await connection.fetch(_OLDER_TRANSACTIONS.format(now))

    async def is_rewritten(table: str) -> bool:
        if before := await _files_of(connection, table, is_sharded):
            await connection.execute(f"VACUUM (FULL, ANALYZE, SKIP_LOCKED) {table}")
        return not before or before.isdisjoint(await _files_of(connection, table, is_sharded))

    try:
        # VACUUM cannot run in a transaction, so it has a connection of its own. A pooler needs one for the rest.
        connection = await asyncpg.connect(target.dsn, timeout=target.connect_seconds, statement_cache_size=0)
        try:
            async with connection.transaction():
                now = await connection.fetchval(_NOW)
                workers = await connection.fetch(_ON_WORKERS, _NOW) if is_sharded else []
            if not all(moment.isdigit() for *_, moment in workers):  # one is down
                return Scrub.STORE_BUSY
            # A rewrite copies the rows that an older transaction could still see.
            if not await _eventually(is_settled):
                return Scrub.STORE_BUSY
            for table in tables:
                if not await _eventually(partial(is_rewritten, table)):
                    return Scrub.STORE_BUSY
        finally:
            await connection.close()
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError):  # the deletion itself stands
        return Scrub.STORE_BUSY
    return Scrub.DONE


async def _files_of(
    connection: "asyncpg.Connection[Any]", table: str, is_sharded: bool
) -> set[tuple[object, ...]]:
    """Empty for a table that has never had a row."""
    async with connection.transaction():
        shards = await connection.fetch(_SHARD_FILES, table) if is_sharded else []
        if not all(success for _, success, _ in shards):
            raise ConnectionError
        return set(map(tuple, [*shards, *await connection.fetch(_FILE, table)]))


def scrub_sqlite(path: Path, compact: bool | None) -> Scrub:
    """Removes deleted text from a SQLite file.

    `secure_delete` zeroes a deleted row. But its words stay in the search index and its old pages in the log, and a
    row that once moved between pages leaves a stray copy, which only rewriting the file removes.
    """
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_SECONDS, isolation_level=None)) as connection:
            connection.executescript("PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL")
            _merge_search_index(connection)
            if compact is None:
                compact = connection.execute(_USED_BYTES).fetchone()[0] <= _QUICKLY_COMPACTED_BYTES
            if compact:
                connection.execute("VACUUM")
            if not _empty_log(connection):
                return Scrub.STORE_BUSY
    except (OSError, sqlite3.OperationalError):  # locked, full or gone, and the deletion itself stands
        return Scrub.STORE_BUSY
    return Scrub.DONE if compact else Scrub.NEEDS_COMPACTING


async def _eventually(succeeds: Callable[[], Awaitable[bool]]) -> bool:
    for _ in range(_POSTGRES_ATTEMPTS):
        if await succeeds():
            return True
        await asyncio.sleep(_POSTGRES_PAUSE_SECONDS)
    return False


def _merge_search_index(connection: sqlite3.Connection) -> None:
    """Merges the search index into one segment, which drops deleted words. A negative size starts that."""
    pages = -_MERGE_PAGES
    while True:
        changes, started = connection.total_changes, time.monotonic()
        connection.execute("INSERT INTO message_words (message_words, rank) VALUES ('merge', ?)", (pages,))
        if connection.total_changes - changes < 2:
            return
        pages = _MERGE_PAGES
        time.sleep((time.monotonic() - started) / 2)


def _empty_log(connection: sqlite3.Connection) -> bool:
    connection.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_MILLISECONDS}")
    for _ in range(_CHECKPOINT_ATTEMPTS):
        busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if not busy:
            return True
        time.sleep(_CHECKPOINT_MILLISECONDS / 1000)
    return False
