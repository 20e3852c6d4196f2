"""Lists in pages, as Relay's connections."""

import re
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from msgspec import Struct

from verdict.domain.errors import InputError
from verdict.domain.paging import MAX_PAGE_SIZE, Page, checked_page_size
from verdict.entrypoints.graphql.api import api

T = TypeVar("T")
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
