"""Langfuse's Observations API v2, or the numbered pages of a server that does not have it."""

import base64
from typing import Any

from verdict.adapters.importers.telemetry.apis.client import Client, RefusedError
from verdict.adapters.importers.telemetry.apis.paging import Page, page_with, required_key
from verdict.adapters.values import count, mapping
from verdict.domain.telemetry.query import Query
from verdict.domain.times import iso

# By default a reply has no text, model or tokens.
_FIELDS = "core,basic,time,io,metadata,model,usage,metrics,trace_context"
_MAX_PAGE, _MAX_OLDER_PAGE = 1000, 100


class LangfuseApi:
    def __init__(self, query: Query) -> None:
        public, secret = required_key("LANGFUSE_PUBLIC_KEY"), required_key("LANGFUSE_SECRET_KEY")
        login = base64.b64encode(f"{public}:{secret}".encode()).decode()
        self.headers = {"Authorization": f"Basic {login}"}
        self.secrets = [login, secret, public]
        self._window = {"fromStartTime": iso(query.start), "toStartTime": iso(query.end)}
        self._page_size = min(query.page_size, _MAX_PAGE)

    def page(self, client: Client, place: Any) -> Page:
        """A place is a cursor, or the number of an older server's page."""
        if isinstance(place, int):
            return self._older_page(client, place)
        params = {"fields": _FIELDS, "expandMetadata": "attributes,resourceAttributes", "cursor": place}
        try:
            reply = client.fetch(
                "/api/public/v2/observations",
                page_with("data"),
                params | self._window | {"limit": self._page_size},
            )
        except RefusedError as error:
            if error.status == 404 and place is None:
                return self._older_page(client, 1)
            if error.status == 413 and self._page_size > 1:
                self._page_size //= 2
                return self.page(client, place)
            raise
        cursor = mapping(reply.get("meta")).get("cursor")
        return Page(reply["data"], str(cursor) if cursor else None)

    def _older_page(self, client: Client, number: int) -> Page:
        params = {"page": number, "limit": min(self._page_size, _MAX_OLDER_PAGE), **self._window}
        reply = client.fetch("/api/public/observations", page_with("data"), params)
        pages = count(mapping(reply.get("meta")).get("totalPages"))
        has_more = bool(reply["data"]) if pages is None else number < pages
        return Page(reply["data"], number + 1 if has_more else None)
