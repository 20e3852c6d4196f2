"""What the schema's parts share: the root types, the context, scalars and pages."""

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec import Struct
from strawberry.dataloader import DataLoader

from verdict.domain.access import Caller
from verdict.domain.errors import InputError
from verdict.domain.paging import MAX_PAGE_SIZE, Page, checked_page_size
from verdict.domain.ports.traces import TraceRow
from verdict.domain.values import is_id
from verdict.entrypoints.context import OpenStores, RequestContext
from verdict.entrypoints.graphql.mirror import Mirror

T = TypeVar("T")

# What a field costs of a request's allowance, where a plain value costs 1.
RECORD = 25  # A whole prompt or response, or an agent run, read along with the rest of its page.
READ = 100  # A look-up of its own.
SCAN = 2_000  # A pass over many rows.
ANALYSIS = 20_000  # Statistics over a store, or work that changes it.


class Query:
    """The root of all queries."""


class Mutation:
    """The root of all mutations."""


api = Mirror()
api.output(Query, "Query")
api.output(Mutation, "Mutation")
query = partial(api.field, Query)
mutation = partial(api.field, Mutation)


class Context(RequestContext):
    """What a resolver gets as `context`, with loaders that batch one request's reads.

    With `host_changes_clusters`, only the host application may change clusters.
    """

    def __init__(
        self, stores: OpenStores, caller: Caller, *, is_local: bool, host_changes_clusters: bool
    ) -> None:
        super().__init__(stores, caller, is_local=is_local)
        self.host_changes_clusters = host_changes_clusters
        self.explore = self.services.explore
        self.rows = self._loader(self._rows)
        self.traces = self._loader(self.explore.traces)
        self.judgments = self._loader(self.explore.judgments)
        self.labels = self._loader(lambda *asked: self.services.labelling.of_traces(*asked))
        self.runs = self._loader(self.services.runs.rows)

    async def _rows(self, tenant_id: str, trace_ids: Sequence[str]) -> list[TraceRow | None]:
        rows = await self.explore.rows(tenant_id, list(filter(is_id, trace_ids)))
        return list(map({row.trace.trace_id: row for row in rows}.get, trace_ids))

    def _loader(self, read: Callable[[str, Sequence[str]], Awaitable[list[T]]]) -> DataLoader[str, T]:
        async def load(ids: list[str]) -> list[T]:
            return await read(self.tenant_id, ids)

        return DataLoader(load, max_batch_size=MAX_PAGE_SIZE)


Count = Callable[[], Awaitable[int]] | int


class PageInfo(Struct, frozen=True):
    """Where a page lies in its list, as Relay defines it."""

    has_next_page: bool
    has_previous_page: bool
    start_cursor: str | None
    end_cursor: str | None


class Edge(Struct, Generic[T], frozen=True):
    """One item of a page, with its cursor."""

    cursor: str
    node: T


class Connection(Struct, Generic[T], frozen=True):
    """A Relay-style page. `count` is called only if the total is asked for."""

    edges: list[Edge[T]]
    nodes: list[T]
    page_info: PageInfo
    count: Count


api.output(PageInfo, "PageInfo", "has_next_page has_previous_page start_cursor end_cursor")


def declare_connection(node: Any, name: str, count_cost: int = 1) -> None:
    api.output(Connection[node], f"{name}Connection", "edges nodes page_info")
    api.output(Edge[node], f"{name}Edge", "cursor node")

    @api.field(Connection[node], count_cost)
    async def total_count(page: Connection[Any]) -> int:
        """The number of items on all pages."""
        return page.count if isinstance(page.count, int) else await page.count()


def connection(
    nodes: list[T], cursors: list[Any], has_more: bool, after: str | None, count: Count
) -> Connection[T]:
    edges = [Edge(str(cursor), node) for cursor, node in zip(cursors, nodes, strict=True)]
    ends = (edges[0].cursor, edges[-1].cursor) if edges else (None, None)
    return Connection(edges, nodes, PageInfo(has_more, bool(after), *ends), count)


def keyset(page: Page[T], after: str | None, count: Count) -> Connection[T]:
    return connection(page.items, page.cursors, page.has_more, after, count)


async def by_offset(
    read: Callable[[int, int], Awaitable[list[T]]], first: int, after: str | None, count: Count | None = None
) -> Connection[T]:
    """A page from `read(limit, offset)`. A list without a `count` is short, and is counted by reading it."""

    async def read_all() -> int:
        total = 0
        while found := await read(MAX_PAGE_SIZE, total):
            total += len(found)
        return total

    start = number_in(after) or 0
    nodes = await read(checked_page_size(first), start)
    has_more = len(nodes) == first and bool(await read(1, start + first))
    return connection(
        nodes, list(range(start + 1, start + len(nodes) + 1)), has_more, after, count or read_all
    )


def from_offset(start: int, nodes: list[T], total: int, after: str | None) -> Connection[T]:
    """A page whose `nodes` begin at the position `start` of `total` items."""
    end = start + len(nodes)
    return connection(nodes, list(range(start + 1, end + 1)), end < total, after, total)


def sliced(items: list[T], first: int, after: str | None) -> Connection[T]:
    """A page of a list that is in memory."""
    start = number_in(after) or 0
    return from_offset(start, items[start : start + checked_page_size(first)], len(items), after)


def number_in(cursor: str | None) -> int | None:
    if cursor and not re.fullmatch("[0-9]{1,9}", cursor):
        raise InputError("That page cursor is not one that Verdict gave out")
    return int(cursor) if cursor else None
