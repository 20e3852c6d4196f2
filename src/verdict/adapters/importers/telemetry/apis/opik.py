"""Opik's search of spans, and then its list of traces, which alone know their conversations."""

from typing import Any

from verdict.adapters.importers.json_lines import json_object
from verdict.adapters.importers.telemetry.apis.client import Client, RefusedError
from verdict.adapters.importers.telemetry.apis.paging import NO_SUCH_ROUTE, Page, key, page_with
from verdict.adapters.values import count, objects
from verdict.domain.records import Skip
from verdict.domain.retry import RetryableError
from verdict.domain.telemetry.query import Query
from verdict.domain.times import iso

_MAX_PAGE, _MAX_LIST_PAGE = 2000, 100
_TRACES = ("traces", 1)


class OpikApi:
    def __init__(self, query: Query) -> None:
        self.base_url = query.base_url
        token = key("OPIK_API_KEY")
        self.secrets = [token] if token else []
        given = {"Authorization": token, "Comet-Workspace": key("OPIK_WORKSPACE")}
        self.headers = {name: value for name, value in given.items() if value}
        self._page_size = min(query.page_size, _MAX_PAGE)
        self._filters = {
            "project_name": query.project,
            "from_time": iso(query.start),
            "to_time": iso(query.end),
            "truncate": False,
        }

    def page(self, client: Client, place: Any) -> Page:
        """A place is a route, with the ID of the last span or the number of a page."""
        route, position = place or ("search", "")
        try:
            return (
                self._search(client, position)
                if route == "search"
                else self._list(client, route, int(position))
            )
        except RefusedError as error:
            if error.status in NO_SUCH_ROUTE and place is None:
                return self._list(client, "spans", 1)
            if error.status in (403, *NO_SUCH_ROUTE) and route == "traces":
                return Page([], None, f"The calls have no conversations, since {error}")
            raise

    def _search(self, client: Client, last_id: str) -> Page:
        body = self._filters | {"limit": self._page_size, "last_retrieved_id": last_id or None}
        spans = client.fetch("/v1/private/spans/search", _lines, body=body)
        return Page(spans, ("search", spans[-1]["id"]) if len(spans) >= self._page_size else _TRACES)

    def _list(self, client: Client, route: str, number: int) -> Page:
        size = min(self._page_size, _MAX_LIST_PAGE)
        reply = client.fetch(
            f"/v1/private/{route}", page_with("content"), self._filters | {"page": number, "size": size}
        )
        rows, total = objects(reply["content"]), count(reply.get("total"))
        following = (route, number + 1) if rows and (total is None or number * size < total) else None
        if route == "spans":
            return Page(rows, following or _TRACES)
        return Page([{"trace": each, "spans": []} for each in rows if each.get("thread_id")], following)


def _lines(content: bytes) -> list[dict[str, Any]]:
    """The status is sent before the search runs, so a failure shows only as a line that is not a span."""
    spans = []
    for line in filter(bytes.strip, content.split(b"\n")):
        item = json_object("", line)
        if isinstance(item, Skip) or "id" not in item[1]:
            said = (
                ""
                if isinstance(item, Skip)
                else f": {str(item[1].get('message') or item[1].get('errors'))[:200]}"
            )
            raise RetryableError(f"broke off its list of spans{said}")
        spans.append(item[1])
    return spans
