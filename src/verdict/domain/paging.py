"""Keyset pages, whose cost does not grow with their depth."""

import re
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
