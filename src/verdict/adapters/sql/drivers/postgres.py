"""The PostgreSQL driver. Writers take turns through advisory locks, so servers keep no state.

Behind a pooler nothing outlives a transaction: no setting, lock, cursor or named statement.
"""

import asyncio
import itertools
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

from msgspec.structs import replace

from verdict.adapters.sql.database import STREAM_ROWS, Dialect, Row, Step, Transaction
from verdict.adapters.sql.drivers import citus
from verdict.adapters.sql.drivers.postgres_url import PostgresUrl, location, read_url
from verdict.adapters.sql.migrate import migrate, pending
from verdict.domain.errors import InputError, MissingExtraError, StoreRefusedError, StoreUnavailableError
from verdict.domain.traces.search import indexed_words

try:
    import asyncpg
except ImportError as error:
    raise MissingExtraError("PostgreSQL storage", "postgres") from error

POSTGRES = Dialect(
    name="postgres",
    schema_words={"json": "JSONB", "bytes": "BYTEA", "clustered": ""},
    list_tables="SELECT tablename FROM pg_tables WHERE schemaname = current_schema()",
    json_text="({column} ->> CAST(? AS TEXT))",
    json_members="json_each_text(?)",
    matches="{column} ~* ?",
    own_messages="id IN ? AND tenant_id = ?",
    messages_with_words="SELECT id FROM message_words WHERE tenant_id = ? AND words @> string_to_array(?, ' ')",
    among_messages="id BETWEEN ? AND ? AND id IN ?",
)

# A connection is taken for hung if it is this much later than a wait for a lock could explain.
_GRACE_SECONDS = 2
_STATEMENT_SECONDS = 600
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# So that each statement sees what the lock's last holder wrote.
_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
# A host that vanishes in the middle of a write holds its tenant's lock until the server notices.
_KEEPALIVES = {"tcp_keepalives_idle": "30", "tcp_keepalives_interval": "10", "tcp_keepalives_count": "3"}
# SQLSTATE classes: connection, read-only, login, no database, rollback, resources, locks, shutdown, I/O.
_TRANSIENT_FAULTS = ("08", "25006", "28", "3D", "3F", "40", "42501", "53", "55P03", "57", "58")
# A plan made for an empty table reads all of a tenant to find one row, and is kept until the table is analysed.
# Autovacuum takes a minute to get there, so a young store is analysed whenever its row numbers have doubled.
_ANALYSED_AT = {2**power for power in range(9, 17)}
# A plan that was kept from the search for a common word reads every message to find a rare one.
# Compiling a query, or starting workers for a small one, takes longer than running it.
_PLANS_BY_VALUE = {"plan_cache_mode": "force_custom_plan", "jit": "off", "parallel_setup_cost": "10000"}
# Records are written by their keys. A plan made for one tenant would take a new one to have no rows.
_PLANS_BY_KEY = "SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_seqscan = off"
# Other writes repeat a statement for each row, and should not plan it each time.
_PLANS_KEPT = "SET LOCAL plan_cache_mode = auto"
# Citus needs the tenant's value to choose a node, so it can use no kept plan.
_PLANS_ON_CITUS = "SET LOCAL enable_seqscan = off"
# With a connection for each shard, a migration could not see what it did a moment ago.
_MIGRATING_ON_CITUS = "SET LOCAL citus.multi_shard_modify_mode = sequential"
_WAITING_WRITERS = (
    "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' GROUP BY database, classid, objid "
    "HAVING bool_or(pid = pg_backend_pid()) AND NOT bool_and(granted)"
)


class PostgresTransaction:
    """Implements `Transaction` over asyncpg."""

    def __init__(
        self, connection: "asyncpg.pool.PoolConnectionProxy[Any]", dialect: Dialect, seconds: float | None
    ) -> None:
        self.dialect = dialect
        self.connection = connection
        self._seconds = seconds

    async def fetch(self, sql: str, *params: Any) -> Sequence[Row]:
        return await self.connection.fetch(self._native(sql), *params, timeout=self._seconds)

    async def execute(self, sql: str, *params: Any) -> None:
        await self.connection.execute(self._native(sql), *params, timeout=self._seconds)

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        if rows:
            await self.connection.executemany(self._native(sql), rows, timeout=self._seconds)

    async def stream(self, sql: str, *params: Any) -> AsyncIterator[Sequence[Row]]:
        # A name would stay behind on a pooler's connection, and clash with another client's.
        statement = await self.connection.prepare(self._native(sql), name="", timeout=self._seconds)
        cursor = await statement.cursor(*params, timeout=self._seconds)
        while rows := await cursor.fetch(STREAM_ROWS, timeout=self._seconds):
            yield rows

    async def next_ids(self, count: int) -> Sequence[int]:
        if not count:
            return ()
        rows = await self.fetch("SELECT nextval('row_ids') FROM generate_series(1, ?)", count)
        numbers = sorted(number for (number,) in rows)
        if not (self.dialect.is_sharded or _ANALYSED_AT.isdisjoint(numbers)):
            await self._analyse()
        return numbers

    async def index_words(self, tenant_id: str, texts: Iterable[tuple[int, str]]) -> None:
        rows = [(tenant_id, number, " ".join(indexed_words(text))) for number, text in texts]
        await self.execute_many("INSERT INTO message_words VALUES (?, ?, string_to_array(?, ' '))", rows)

    async def unindex_words(self, tenant_id: str, texts: Iterable[tuple[int, str]]) -> None:
        numbers = [number for number, _ in texts]
        await self.execute("DELETE FROM message_words WHERE tenant_id = ? AND id IN ?", tenant_id, numbers)

    async def lock(self, name: str) -> None:
        await self.execute("SELECT pg_advisory_xact_lock(hashtextextended(current_schema() || ?, 0))", name)

    def _native(self, sql: str) -> str:
        return citus.routed(_numbered(sql)) if self.dialect.is_sharded else _numbered(sql)

    async def _analyse(self) -> None:
        tables = await self.fetch(
            "SELECT table_name FROM information_schema.columns WHERE table_schema = current_schema() "
            "AND column_name = 'tenant_id' AND pg_relation_size(format('%I.%I', table_schema, table_name)) > 0"
        )
        for (table,) in tables:
            await self.execute(f'ANALYZE (SKIP_LOCKED) "{table}" (tenant_id)')


class PostgresDatabase:
    """Implements `Database`. A write waits up to `busy_seconds` for a connection, and as long again for a lock."""

    dialect = POSTGRES

    def __init__(self, dsn: str, *, min_pool: int = 1, max_pool: int = 8, busy_seconds: float = 30) -> None:
        self.location = location(dsn)
        self.url = dsn
        self._sizes = min_pool, max_pool
        self._busy_seconds = busy_seconds
        self._pool: asyncpg.Pool[Any] | None = None
        self._opening = asyncio.Lock()
        self._is_pooled = False
        self._local_settings = ""

    async def open(self) -> None:
        await self._opened()

    @asynccontextmanager
    async def read(self) -> AsyncIterator[Transaction]:
        async with self._transaction(await self._opened(), _READ) as tx:
            yield tx

    @asynccontextmanager
    async def write(
        self, tenant_id: str, lock: str = "records", before: Step[None] | None = None
    ) -> AsyncIterator[Transaction]:
        pool = await self._opened()
        plans = _PLANS_BY_KEY if lock == "records" else _PLANS_KEPT
        if self.dialect.is_sharded:
            plans = _PLANS_ON_CITUS if lock == "records" else ""
        async with self._transaction(pool, _WRITE, plans) as tx:
            if before:
                await before(tx)
            await tx.lock(f"/{lock}/{tenant_id}")
            yield tx

    async def has_waiting_writer(self, tx: Transaction) -> bool:
        return bool(await tx.fetch(_WAITING_WRITERS))

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            with suppress(TimeoutError):  # it then cuts its connections
                await asyncio.wait_for(pool.close(), _GRACE_SECONDS)

    async def _opened(self) -> "asyncpg.Pool[Any]":
        async with self._opening:
            if self._pool is None:
                pool = await self._create_pool()
                try:
                    await self._prepare(pool)
                except BaseException:
                    pool.terminate()
                    raise
                self._pool = pool
            return self._pool

    async def _create_pool(self) -> "asyncpg.Pool[Any]":
        try:
            with self._explained():
                return await asyncpg.create_pool(
                    connect=partial(self._connect, read_url(self.url)),
                    reset=_leave_as_is,
                    # With a minimum, the pool logs a traceback for each try to refill it during an outage.
                    min_size=0,
                    init_size=self._sizes[0],
                    max_size=self._sizes[1],
                )
        except InputError:
            raise
        except ValueError:
            # The driver's message can quote part of a password.
            raise InputError(f"{self.location} is not a valid PostgreSQL URL and pool size") from None

    async def _connect(self, target: PostgresUrl, *_: Any, **options: Any) -> "asyncpg.Connection[Any]":
        is_pooled = self._is_pooled or target.is_pooled
        opened = None
        try:
            async with asyncio.timeout(target.connect_seconds):
                connection: asyncpg.Connection[Any] = await asyncpg.connect(
                    target.dsn,
                    timeout=target.connect_seconds,
                    statement_cache_size=0 if is_pooled else 100,
                    **options,
                )
                opened = connection
                # A pooler makes up the process number that it gives a client.
                same_process = f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid()}"
                if is_pooled or await connection.execute(same_process) == "SELECT 1":
                    await self._configure(connection, target, is_pooled)
                    return connection
                await connection.close()
        except BaseException as error:
            if opened:
                opened.terminate()
            if isinstance(error, asyncpg.PostgresError) and not _is_transient(error):
                raise InputError(
                    f"{self.location} refused the options in its URL: {error.args[0]}"
                ) from error
            raise
        self._is_pooled = True
        return await self._connect(target, **options)

    async def _configure(
        self, connection: "asyncpg.Connection[Any]", target: PostgresUrl, is_pooled: bool
    ) -> None:
        lock_timeout = str(round(self._busy_seconds * 1000))
        settings = {**target.settings, "lock_timeout": lock_timeout, **_PLANS_BY_VALUE, **_KEEPALIVES}
        statement = "SELECT " + ", ".join(
            f"set_config({_literal(name)}, {_literal(value)}, {is_pooled})"
            for name, value in settings.items()
        )
        # Behind a pooler this only checks them, and each transaction sets them again.
        await connection.execute(statement)
        self._local_settings = statement if is_pooled else ""

    async def _prepare(self, pool: "asyncpg.Pool[Any]") -> None:
        async with self._transaction(pool, _READ, seconds=self._busy_seconds + _GRACE_SECONDS) as tx:
            ((encoding,),) = await tx.fetch("SHOW server_encoding")
            if encoding != "UTF8":
                raise StoreRefusedError(
                    f"{self.location} is encoded as {encoding}, and Verdict needs UTF-8. It was left "
                    "untouched. Make one with: createdb --encoding UTF8 --template template0 NAME"
                )
            steps = await pending(tx, self.location)
            is_citus = await citus.is_installed(tx)
            self.dialect = replace(POSTGRES, is_sharded=is_citus)
            distributed, local = await citus.tenant_tables(tx) if is_citus else ([], [])
        if steps:
            settings = _MIGRATING_ON_CITUS if is_citus else ""
            async with self._transaction(pool, _WRITE, settings, seconds=None) as tx:
                await tx.lock("/migrations")
                # A new table must be where the others are before it is filled from them.
                await migrate(tx, self.location, citus.distribute if distributed else None)
        if is_citus and (steps or local):
            async with self._transaction(pool, _WRITE, _MIGRATING_ON_CITUS, seconds=None) as tx:
                await tx.lock("/migrations")
                await citus.distribute(tx)

    @asynccontextmanager
    async def _transaction(
        self,
        pool: "asyncpg.Pool[Any]",
        begin: str,
        plans: str = "",
        seconds: float | None = _STATEMENT_SECONDS,
    ) -> AsyncIterator[PostgresTransaction]:
        """`seconds` is how long each statement may take."""
        with self._explained():
            async with pool.acquire(timeout=self._busy_seconds) as connection:
                try:
                    for part in self._opening_of(begin, plans):
                        await connection.execute(part, timeout=self._busy_seconds + _GRACE_SECONDS)
                    yield PostgresTransaction(connection, self.dialect, seconds)
                    await connection.execute("COMMIT", timeout=seconds)
                except BaseException:
                    await _abandon(connection)
                    raise

    def _opening_of(self, begin: str, plans: str) -> tuple[str, ...]:
        if not self.dialect.is_sharded:
            return (f"{begin}; {self._local_settings}; {plans}",)
        # Workers get only the settings that are passed on, and each goes with all that was sent beside it.
        return (
            f"{begin}; {self._local_settings}; SET LOCAL citus.propagate_set_commands = 'local'",
            f"SET LOCAL jit = off; SET LOCAL lock_timeout = {round(self._busy_seconds * 1000)}; {plans}",
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                # The rollback failed, and its error took the cancellation's place.
                raise asyncio.CancelledError from error
            if isinstance(error, ValueError):
                raise
            if isinstance(error, asyncpg.PostgresError) and not _is_transient(error):
                raise
            cause = str(error) or "it did not answer in time"
            raise StoreUnavailableError(f"The store {self.location} is unavailable: {cause}") from error


async def _abandon(connection: "asyncpg.pool.PoolConnectionProxy[Any]") -> None:
    """Rolls back, or cuts a connection that does not answer."""
    is_clean = False
    try:
        with suppress(Exception):
            async with asyncio.timeout(_GRACE_SECONDS / 2):
                await connection.execute("ROLLBACK")
            is_clean = True
    finally:
        if not is_clean:
            with suppress(asyncpg.InterfaceError):  # it was cut already
                connection.terminate()


async def _leave_as_is(connection: object) -> None:
    """The pool's usual reset would undo the settings, or reach another client's session behind a pooler."""


def _is_transient(error: asyncpg.PostgresError) -> bool:
    return str(error.sqlstate).startswith(_TRANSIENT_FAULTS)


def _literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


@lru_cache(maxsize=1024)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    sql = sql.replace("NOT IN ?", "<> ALL(?)").replace("IN ?", "= ANY(?)")
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
