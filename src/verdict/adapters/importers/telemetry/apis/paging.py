"""Following any vendor's pages to their end, from wherever an earlier reading stopped."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import count
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from verdict.adapters.importers.json_lines import json_object
from verdict.adapters.importers.telemetry.apis.client import Client, RefusedError
from verdict.adapters.importers.telemetry.documents import records_of
from verdict.adapters.importers.telemetry.formats import translated
from verdict.domain.errors import InputError
from verdict.domain.ids import stable_id
from verdict.domain.records import Note, Skip
from verdict.domain.retry import RetryableError
from verdict.domain.telemetry.observations import Bookmark, Observation, TelemetryItem
from verdict.domain.telemetry.query import Query

# What a server answers to a cursor that has expired.
_STALE_STATUSES = (400, 404, 410, 422)
# What a server answers to a route that came in a later version.
NO_SUCH_ROUTE = (404, 405, 501)
_PAGING_FIELDS = ("meta", "total", "cursors", "next_cursor")


class Page(Struct, frozen=True):
    records: list[Any]
    # Any JSON value from which the API can go on, or None after the last page.
    next: Any
    warning: str | None = None


class Api(Protocol):
    """Made from a query. Raises InputError if a key is missing from the environment."""

    base_url: str
    headers: dict[str, str]
    secrets: list[str]

    def page(self, client: Client, place: Any) -> Page:
        """The first page if `place` is None."""


class Reading:
    def __init__(self, api: Api, query: Query, scope: str, warn: Callable[[str], None]) -> None:
        self._api, self._query, self._warn = api, query, warn
        self._client = Client(api.base_url, api.headers, api.secrets, query.timeout_seconds, warn)
        # Langfuse's keys choose the project, so another key is another reading.
        self.name = query.reading(scope, stable_id(*api.headers.values())[:6])

    def stop(self) -> None:
        self._client.stop()

    def items(self, bookmark: str | None) -> Iterator[TelemetryItem]:
        with closing(self._client):
            page = self._first_page(bookmark)
            visited = set()
            for number in count(1):
                records = records_of(page.records, f"page {number}")
                yield from filter(self._is_wanted, map(self._named, translated(records, self._query.vendor)))
                if page.warning:
                    yield Note(page.warning)
                place = None if page.next is None else json.dumps(page.next)
                if place is not None and stable_id(place) in visited:
                    yield Note(
                        f"The server repeated a cursor at page {number}, so later calls may be missing."
                    )
                    place = None
                yield Bookmark(self.name, place)
                if place is None:
                    return
                visited.add(stable_id(place))
                page = self._api.page(self._client, page.next)

    def _first_page(self, bookmark: str | None) -> Page:
        if bookmark is not None:
            self._warn("Continuing where the last run of this command stopped")
            try:
                return self._api.page(self._client, json.loads(bookmark))
            except RefusedError as error:
                if error.status not in _STALE_STATUSES:
                    raise
                self._warn("The server no longer knows that place. Starting again, which adds no duplicates")
        return self._api.page(self._client, None)

    def _named(self, item: TelemetryItem) -> TelemetryItem:
        is_nameless = isinstance(item, Observation) and item.service_name is None
        return replace(item, service_name=self._query.project) if is_nameless else item

    def _is_wanted(self, item: TelemetryItem) -> bool:
        """Some servers filter by another time than the start, or include the window's end."""
        if isinstance(item, Observation) and item.call is not None:
            return self._query.start <= item.started_at < self._query.end
        return True


def key(*names: str) -> str | None:
    """The first of these variables that is set."""
    for name in names:
        if value := os.environ.get(name, "").strip():
            if not (value.isascii() and value.isprintable()):
                raise InputError(f"{name} holds characters that a key cannot have")
            return value
    return None


def required_key(*names: str) -> str:
    if (value := key(*names)) is None:
        raise InputError(f"Set {names[0]} in the environment")
    return value


def page_with(records: str) -> Callable[[bytes], dict[str, Any]]:
    """Reads a reply that must be a JSON object with a list under that name."""

    def read(content: bytes) -> dict[str, Any]:
        reply = json_object("", content)
        fields = {} if isinstance(reply, Skip) else reply[1]
        # Some servers leave an empty list out.
        if fields.get(records) is None and not fields.keys().isdisjoint(_PAGING_FIELDS):
            fields[records] = []
        if not isinstance(fields.get(records), list):
            raise RetryableError(
                f"answered with something other than a page of `{records}` (check --base-url)"
            )
        return fields

    return read
