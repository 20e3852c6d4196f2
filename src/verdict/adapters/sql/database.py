"""What the repositories need of a driver, and how records map to rows.

SQL marks parameters with `?`. `IN ?` takes a list of texts or integers, of any length.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from enum import Enum
from operator import attrgetter
from types import NoneType, UnionType
from typing import Any, Generic, Protocol, TypeVar, get_args

import msgspec
from msgspec import Struct

from verdict.domain.values import from_micros, to_micros

Row = Sequence[Any]

T = TypeVar("T")
S = TypeVar("S", bound=Struct)
Convert = Callable[[Any], Any]

STREAM_ROWS = 10_000
# Writers of other processes poll for SQLite's lock, and need this long to find it free.
_HANDOVER_SECONDS = 0.005


class Dialect(Struct, frozen=True):
    """The only SQL that differs between the databases."""

    name: str
    # Fills the `{placeholders}` of the migrations.
    schema_words: dict[str, str]
    list_tables: str
    # The value in a JSON object `{column}` under the key `?`.
    json_text: str
    # A table of the `key` and `value` of each member of the JSON object `?`.
    json_members: str
    # Whether the message body `{column}` matches the regular expression `?`, ignoring case.
    matches: str
    # Selects the messages with the numbers `?` that belong to tenant `?`.
    own_messages: str
    # Yields `id` for each message of tenant `?` that holds all the words `?`.
    messages_with_words: str
    # Narrows that to the numbers from `?` to `?` that are in `?`.
    among_messages: str
    # What is stored of a message's body or a span's text. `inflated` reads it.
    stored_body: Callable[[str], str | bytes] = str
    # Whether the tenants are spread over several nodes, where only plain queries can span them.
    is_sharded: bool = False


class Transaction(Protocol):
    """Runs SQL inside one transaction, on either database."""

    dialect: Dialect

    async def fetch(self, sql: str, *params: Any) -> Sequence[Row]: ...

    async def execute(self, sql: str, *params: Any) -> None: ...

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None: ...

    def stream(self, sql: str, *params: Any) -> AsyncIterator[Sequence[Row]]:
        """The rows of a large result, STREAM_ROWS at a time."""

    async def next_ids(self, count: int) -> Sequence[int]:
        """Ascending numbers, never given out twice. Under a tenant's write lock they are in commit order."""

    async def index_words(self, tenant_id: str, texts: Iterable[tuple[int, str]]) -> None:
        """Makes the message with each ID findable by its text."""

    async def unindex_words(self, tenant_id: str, texts: Iterable[tuple[int, str]]) -> None: ...


Step = Callable[[Transaction], Awaitable[T]]


class Database(Protocol):
    """A SQLite or PostgreSQL store. Transactions must not be nested.

    It opens and migrates on first use, and then belongs to that event loop.
    """

    dialect: Dialect
    # For people to read: it holds no password.
    location: str
    # What opens the same store again.
    url: str

    async def open(self) -> None: ...

    def read(self) -> AbstractAsyncContextManager[Transaction]:
        """One consistent snapshot, which blocks no writer."""

    def write(
        self, tenant_id: str, lock: str = "records", before: Step[None] | None = None
    ) -> AbstractAsyncContextManager[Transaction]:
        """Commits unless the block raises. Writers that name the same tenant and lock take turns.

        `before` runs without the lock: on PostgreSQL in the same transaction, and on SQLite in one that only reads.
        """

    async def has_waiting_writer(self, tx: Transaction) -> bool:
        """Whether another writer is waiting for the lock that `tx` holds."""

    async def close(self) -> None: ...


class SqlRepository:
    """The base of the repositories, each of which reads and writes one subject's tables."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def _fetch(self, sql: str, *params: Any) -> Sequence[Row]:
        """Runs a query that needs no snapshot in common with another."""
        async with self._database.read() as tx:
            return await tx.fetch(sql, *params)


async def fetch_value(tx: Transaction, sql: str, *params: Any) -> Any:
    """The one value of a query that always has a row, such as a count."""
    return (await tx.fetch(sql, *params))[0][0]


async def fetch_column(tx: Transaction, sql: str, *params: Any) -> list[Any]:
    return [row[0] for row in await tx.fetch(sql, *params)]


async def fetch_dict(tx: Transaction, sql: str, *params: Any) -> dict[Any, Any]:
    """The second column by the first."""
    return {row[0]: row[1] for row in await tx.fetch(sql, *params)}


async def tenants_in(tx: Transaction, *tables: str) -> list[str]:
    """The tenants that have a row in any of the tables, in order."""
    firsts = " UNION ALL ".join(
        f"SELECT MIN(tenant_id) AS tenant_id FROM {each} WHERE tenant_id > ?" for each in tables
    )
    query, found = f"SELECT MIN(tenant_id) FROM ({firsts}) firsts", [""]
    # From one tenant to the next by the indexes, since DISTINCT would read every row.
    while following := await fetch_value(tx, query, *[found[-1]] * len(tables)):
        found.append(following)
    return found[1:]


async def write_steps(
    database: Database,
    tenant_id: str,
    steps: Iterable[Step[T]],
    on_handover: Callable[[], None] | None = None,
) -> list[T]:
    """Runs the steps in one transaction, but commits between two of them to let a waiting writer in.

    With `on_handover`, it also gives way after the last one, since the caller has more to write.
    """
    left = deque(steps)
    results = []
    while left:
        async with database.write(tenant_id) as tx:
            is_awaited = False
            while left and not is_awaited:
                results.append(await left.popleft()(tx))
                is_awaited = bool(left or on_handover) and await database.has_waiting_writer(tx)
        if is_awaited:
            if on_handover:
                on_handover()
            await asyncio.sleep(_HANDOVER_SECONDS)
    return results


class RowCodec(Generic[S]):
    """Maps a struct to a row. A field is the column of the same name, so a new one needs only a migration.

    Times become microseconds, flags 0 or 1, enums their value, and anything nested JSON text.
    """

    def __init__(self, record_type: type[S], without: Collection[str] = ()) -> None:
        fields = [field for field in msgspec.structs.fields(record_type) if field.name not in without]
        self.columns = tuple(field.name for field in fields)
        self._type = record_type
        self._values = attrgetter(*self.columns)
        self._converted = [
            (position, *converters)
            for position, field in enumerate(fields)
            if (converters := _converters(field.type))
        ]

    def select(self, alias: str) -> str:
        return ", ".join(f"{alias}.{column}" for column in self.columns)

    def row(self, record: S) -> list[Any]:
        values = list(self._values(record))
        for position, encode, _ in self._converted:
            if values[position] is not None:
                values[position] = encode(values[position])
        return values

    def record(self, row: Row, **rest: Any) -> S:
        """Reads the row's first columns. `rest` gives the fields that were left out."""
        values = list(row[: len(self.columns)])
        for position, _, decode in self._converted:
            if values[position] is not None:
                values[position] = decode(values[position])
        return self._type(**dict(zip(self.columns, values, strict=True)), **rest)


def insert_sql(table: str, columns: Sequence[str]) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


def upsert_sql(table: str, columns: Sequence[str], key: Sequence[str], keep: Collection[str] = ()) -> str:
    """Inserts a row, or replaces all of it but `keep` if its key is known."""
    changes = ", ".join(f"{name} = excluded.{name}" for name in columns if name not in (*key, *keep))
    return f"{insert_sql(table, columns)} ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"


def to_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _converters(annotation: Any) -> tuple[Convert, Convert] | None:
    kinds = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    kind = next(each for each in kinds if each is not NoneType)
    if kind in (str, int, float, bytes):
        return None
    if kind is bool:
        return int, bool
    if kind is datetime:
        return to_micros, from_micros
    if isinstance(kind, type) and issubclass(kind, Enum):
        return attrgetter("value"), kind
    return to_json, msgspec.json.Decoder(annotation).decode
