"""Phoenix's list of a project's spans."""

from typing import Any
from urllib.parse import quote

from verdict.adapters.importers.telemetry.apis.client import Client
from verdict.adapters.importers.telemetry.apis.paging import Page, key, page_with
from verdict.domain.telemetry.query import Query
from verdict.domain.times import iso

_MAX_PAGE = 1000


class PhoenixApi:
    def __init__(self, query: Query) -> None:
        self.base_url = query.base_url
        token = key("PHOENIX_API_KEY")
        self.secrets = [token] if token else []
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._path = f"/v1/projects/{quote(query.project or '', safe='')}/spans"
        self._params = {
            "start_time": iso(query.start),
            "end_time": iso(query.end),
            "limit": min(query.page_size, _MAX_PAGE),
        }

    def page(self, client: Client, place: Any) -> Page:
        reply = client.fetch(self._path, page_with("data"), self._params | {"cursor": place})
        return Page(reply["data"], reply.get("next_cursor") or None)
