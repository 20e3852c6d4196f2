"""Following any vendor's pages to their end, from wherever an earlier reading stopped."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import count

from msgspec.structs import replace

from verdict.adapters.importers.documents import records_of
from verdict.adapters.importers.formats import translated
from verdict.adapters.importers.vendors import datadog, langfuse, langsmith, opik, phoenix
from verdict.adapters.importers.vendors.api import ApiClient, ApiPage, RefusedError, VendorApi
from verdict.domain.ingest.formats import VendorQuery
from verdict.domain.ingest.records import Note
from verdict.domain.ingest.spans.model import Bookmark, Observation, TelemetryItem
from verdict.domain.values import stable_id

# What a server answers to a cursor that has expired.
_STALE_STATUSES = (400, 404, 410, 422)

_APIS: dict[str, Callable[[VendorQuery], VendorApi]] = {
    "datadog": datadog.DatadogApi,
    "langfuse": langfuse.LangfuseApi,
    "langsmith": langsmith.LangsmithApi,
    "opik": opik.OpikApi,
    "phoenix": phoenix.PhoenixApi,
}


class ApiReader:
    """Reads every page of a vendor's API, and can resume an earlier import."""

    def __init__(self, query: VendorQuery, scope: str, warn: Callable[[str], None]) -> None:
        api = _APIS[query.vendor](query)
        self._api, self._query, self._warn = api, query, warn
        self._reads_scores = True
        self._client = ApiClient(api.base_url, api.headers, api.secrets, query.timeout_seconds, warn)
        # Langfuse's keys choose the project, so an import with another key must not resume this one.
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
                yield from self._scores(page)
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

    def _scores(self, page: ApiPage) -> Iterator[TelemetryItem]:
        """The scores that follow a page. If the server refuses them, the calls are still imported."""
        if not self._reads_scores:
            return
        try:
            for number, records in enumerate(self._api.scores(self._client, page), 1):
                yield from translated(records_of(records, f"page {number} of scores"), self._query.vendor)
        except RefusedError as error:
            self._reads_scores = False
            yield Note(f"Its scores could not be read: {error}")

    def _first_page(self, bookmark: str | None) -> ApiPage:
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
        """Whether a record is in the window. Some servers filter by another time, or include the window's end."""
        if isinstance(item, Observation) and item.call is not None:
            return self._query.start <= item.started_at < self._query.end
        return True
