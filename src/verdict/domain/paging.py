"""Keyset pages, whose cost does not grow with their depth, and batches that fit in memory."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, Self, TypeVar

from msgspec import Struct

from verdict.domain.errors import InputError

PAGE_SIZE = 30
MAX_PAGE_SIZE = 1000

T = TypeVar("T")


class Cursor(Struct, frozen=True):
    """A place in an order: the sort key, and the row's number to settle ties."""

    key: int
    row: int

    def __str__(self) -> str:
        return f"{self.key}_{self.row}"

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        if not text:
            return None
        if not (match := re.fullmatch(r"(-?[0-9]{1,18})_([0-9]{1,18})", text)):
            raise InputError("That page cursor is not one that Verdict gave out")
        return cls(int(match[1]), int(match[2]))

    def following(self, keys: Iterable[int]) -> list["Cursor"]:
        """The cursors of the next rows of an order with ties. `row` counts the rows so far that have that key."""
        cursors = [self]
        for key in keys:
            cursors.append(Cursor(key, cursors[-1].row + 1 if key == cursors[-1].key else 1))
        return cursors[1:]


class Page(Struct, Generic[T], frozen=True):
    """One page of a list, with a cursor for each item."""

    items: list[T]
    cursors: list[Cursor]
    has_more: bool

    @property
    def next(self) -> Cursor | None:
        return self.cursors[-1] if self.has_more else None


def checked_page_size(size: int) -> int:
    if not 1 <= size <= MAX_PAGE_SIZE:
        raise InputError(f"A page holds 1 to {MAX_PAGE_SIZE} rows")
    return size


def batched(items: Sequence[T], most: int, size_of: Callable[[T], int] = lambda _: 1) -> list[list[T]]:
    """The items in order, in batches whose sizes add up to at most `most`. A larger item comes alone."""
    batches: list[list[T]] = []
    room = -1
    for item in items:
        if (size := size_of(item)) > room:
            batches.append([])
            room = most
        batches[-1].append(item)
        room -= size
    return batches
