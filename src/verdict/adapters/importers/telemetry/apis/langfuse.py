"""Langfuse's Observations API v2, or the numbered pages of a server that does not have it."""

import base64
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from verdict.adapters.importers.telemetry.apis.client import Client, RefusedError
from verdict.adapters.importers.telemetry.apis.paging import NO_SUCH_ROUTE, Page, page_with, required_key
from verdict.adapters.values import count, mapping
from verdict.domain.telemetry.query import Query
from verdict.domain.times import iso

# By default a reply has no text, model or tokens.
_FIELDS = "core,basic,time,io,metadata,model,usage,metrics,trace_context"
_MAX_PAGE, _MAX_OLDER_PAGE = 1000, 100
_SHORTEST_WINDOW = timedelta(minutes=1)
# The reply is too large, or the query is over the database's limit on time or memory.
_TOO_MUCH = (413, 422)


class _Place(msgspec.Struct, frozen=True):
    """A page within a window of time. An older server has no cursor, so its records are counted in `offset`."""

    start: datetime
    end: datetime
    size: int
    is_older: bool = False
    cursor: str | None = None
    offset: int = 0

    def smaller(self, status: int) -> "_Place":
        """Half the page. A window is halved only at its start, since a cursor belongs to its window."""
        size = next((n for n in range(self.size // 2, 1, -1) if self.offset % n == 0), 1)
        length = self.end - self.start
        can_split = status == 422 and not (self.cursor or self.offset) and length > _SHORTEST_WINDOW
        return replace(self, size=size, end=self.start + length / 2 if can_split else self.end)


class LangfuseApi:
    def __init__(self, query: Query) -> None:
        self.base_url = query.base_url
        public, secret = required_key("LANGFUSE_PUBLIC_KEY"), required_key("LANGFUSE_SECRET_KEY")
        login = base64.b64encode(f"{public}:{secret}".encode()).decode()
        self.headers = {"Authorization": f"Basic {login}"}
        self.secrets = [login, secret, public]
        self._first = _Place(query.start, query.end, min(query.page_size, _MAX_PAGE))

    def page(self, client: Client, place: Any) -> Page:
        at = msgspec.convert(place, _Place) if isinstance(place, dict) else self._first
        while True:
            try:
                records, following = _older_page(client, at) if at.is_older else _page(client, at)
                return Page(records, msgspec.to_builtins(following or self._next_window(at)))
            except RefusedError as error:
                if error.status in NO_SUCH_ROUTE and at == self._first:
                    at = replace(at, is_older=True, size=min(at.size, _MAX_OLDER_PAGE))
                elif error.status in _TOO_MUCH and at.smaller(error.status) != at:
                    at = at.smaller(error.status)
                else:
                    raise

    def _next_window(self, at: _Place) -> _Place | None:
        length = min(at.end - at.start, self._first.end - at.end)
        return _Place(at.end, at.end + length, at.size, at.is_older) if length else None


def _page(client: Client, at: _Place) -> tuple[list[Any], _Place | None]:
    params = {"fields": _FIELDS, "expandMetadata": "attributes,resourceAttributes", "cursor": at.cursor}
    reply = client.fetch("/api/public/v2/observations", page_with("data"), params | _bounds(at))
    cursor = mapping(reply.get("meta")).get("cursor")
    return reply["data"], replace(at, cursor=str(cursor)) if cursor else None


def _older_page(client: Client, at: _Place) -> tuple[list[Any], _Place | None]:
    number = at.offset // at.size + 1
    reply = client.fetch("/api/public/observations", page_with("data"), {"page": number} | _bounds(at))
    pages = count(mapping(reply.get("meta")).get("totalPages"))
    has_more = bool(reply["data"]) if pages is None else number < pages
    return reply["data"], replace(at, offset=at.offset + at.size) if has_more else None


def _bounds(at: _Place) -> dict[str, Any]:
    return {"fromStartTime": iso(at.start), "toStartTime": iso(at.end), "limit": at.size}
