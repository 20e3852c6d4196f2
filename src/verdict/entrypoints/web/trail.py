"""A place in a keyset list. Its cursors only lead on, so the address keeps the last few for the way back."""

from msgspec import Struct

from verdict.domain.paging import Cursor

_KEPT = 20


class Trail(Struct, frozen=True):
    text: str

    @property
    def cursor(self) -> str:
        return self.text.rpartition(".")[2]

    @property
    def back(self) -> str:
        return self.text.rpartition(".")[0]

    def onward(self, cursor: Cursor) -> str:
        return ".".join([*filter(None, self.text.split(".")), str(cursor)][-_KEPT:])
