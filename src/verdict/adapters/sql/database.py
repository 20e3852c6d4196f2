"""What the repositories need of a driver.

SQL marks parameters with `?`. `IN ?` takes a list of texts or integers, of any length.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from msgspec import Struct

Row = Sequence[Any]

STREAM_ROWS = 10_000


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
    # What is stored of a message's body. `bodies.inflated` reads it.
    stored_body: Callable[[str], str | bytes] = str


class Transaction(Protocol):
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


class Database(Protocol):
    """Opens and migrates on first use, and belongs to that event loop. Transactions must not be nested."""

    dialect: Dialect
    # For people to read: it holds no password.
    location: str

    async def open(self) -> None: ...

    def read(self) -> AbstractAsyncContextManager[Transaction]:
        """One consistent snapshot, which blocks no writer."""

    def write(self, tenant_id: str, lock: str = "records") -> AbstractAsyncContextManager[Transaction]:
        """Commits unless the block raises. Writers that name the same tenant and lock take turns."""

    async def close(self) -> None: ...
