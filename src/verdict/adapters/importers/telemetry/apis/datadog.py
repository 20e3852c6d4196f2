"""Datadog's export of LLM Observability spans."""

import re
from typing import Any

from verdict.adapters.importers.telemetry.apis.client import Client
from verdict.adapters.importers.telemetry.apis.paging import Page, page_with, required_key
from verdict.adapters.values import mapping
from verdict.domain.retry import RetryableError
from verdict.domain.telemetry.query import Query
from verdict.domain.times import iso

_MAX_PAGE = 5000
_SITE = re.compile(r"(?:ap[ip]\.)?((?:[\w-]+\.)+[a-z]+)/?", re.IGNORECASE)


class DatadogApi:
    def __init__(self, query: Query) -> None:
        # DD_SITE names a site, such as datadoghq.eu, and not its API's address.
        site = _SITE.fullmatch(query.base_url.strip())
        self.base_url = f"https://api.{site[1]}" if site else query.base_url
        self.secrets = [required_key("DD_API_KEY"), required_key("DD_APP_KEY", "DD_APPLICATION_KEY")]
        self.headers = dict(zip(("DD-API-KEY", "DD-APPLICATION-KEY"), self.secrets, strict=True))
        self._params = {
            "filter[from]": iso(query.start),
            "filter[to]": iso(query.end),
            "filter[ml_app]": query.project,
            "page[limit]": min(query.page_size, _MAX_PAGE),
            "sort": "timestamp",
        }

    def page(self, client: Client, place: Any) -> Page:
        return client.fetch("/api/v2/llm-obs/v1/spans/events", _page, self._params | {"page[cursor]": place})


def _page(content: bytes) -> Page:
    reply = page_with("data")(content)
    meta = mapping(reply.get("meta"))
    if meta.get("status") == "timeout":
        raise RetryableError("ran out of time and sent an incomplete page (lower --page-size)")
    return Page(reply["data"], mapping(meta.get("page")).get("after") or None)
