"""Opik's search of spans, and then its list of traces, which alone know their conversations."""

from typing import Any

from verdict.adapters.importers.json_lines import json_object
from verdict.adapters.importers.telemetry.apis.client import Client, PassingError
from verdict.adapters.importers.telemetry.apis.paging import Page, iso, key, page_with
from verdict.adapters.importers.telemetry.values import count, objects
from verdict.domain.records import Skip
from verdict.domain.telemetry.query import Query

_MAX_PAGE, _MAX_TRACES_PAGE = 2000, 100


class OpikApi:
    def __init__(self, query: Query) -> None:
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
        """A place is the ID of the last span, or the number of a page of traces."""
        if isinstance(place, int):
            return self._traces(client, place)
        body = self._filters | {"limit": self._page_size, "last_retrieved_id": place}
        spans = client.fetch("/v1/private/spans/search", _lines, body=body)
        return Page(spans, str(spans[-1]["id"]) if len(spans) >= self._page_size else 1)

    def _traces(self, client: Client, number: int) -> Page:
        size = min(self._page_size, _MAX_TRACES_PAGE)
        reply = client.fetch(
            "/v1/private/traces", page_with("content"), self._filters | {"page": number, "size": size}
        )
        total = count(reply.get("total"))
        has_more = reply["content"] and (total is None or number * size < total)
        threaded = [
            {"trace": each, "spans": []} for each in objects(reply["content"]) if each.get("thread_id")
        ]
        return Page(threaded, number + 1 if has_more else None)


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
            raise PassingError(f"broke off its list of spans{said}")
        spans.append(item[1])
    return spans
