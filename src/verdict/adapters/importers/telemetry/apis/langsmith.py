"""LangSmith's query of runs: version 2, or version 1 on a server that does not have it."""

import re
from datetime import timedelta
from typing import Any

from verdict.adapters.importers.telemetry.apis.client import Client, RefusedError
from verdict.adapters.importers.telemetry.apis.paging import NO_SUCH_ROUTE, Page, key, page_with, required_key
from verdict.adapters.values import mapping, objects
from verdict.domain.errors import InputError
from verdict.domain.telemetry.query import Query
from verdict.domain.times import iso

_FIELDS = (
    *("id", "trace_id", "name", "run_type", "status", "error", "start_time", "end_time"),
    *("inputs", "outputs", "extra", "prompt_tokens", "completion_tokens", "total_cost"),
    *("first_token_time", "prompt_token_details", "completion_token_details"),
)
# By default version 2 returns only IDs, and only of the last day.
_SELECTS = [name.upper() for name in (*_FIELDS, "parent_run_ids", "metadata", "thread_id")]
_LONGEST_WINDOW = timedelta(days=400)
_MAX_PAGE, _MAX_OLDER_PAGE = 1000, 100
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class LangsmithApi:
    def __init__(self, query: Query) -> None:
        # A self-hosted endpoint usually ends in the prefix that the routes below already have.
        self.base_url = re.sub(r"/api(/v1)?/*$", "", query.base_url)
        self.secrets = [required_key("LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")]
        self.headers = {"x-api-key": self.secrets[0]}
        if workspace := key("LANGSMITH_WORKSPACE_ID"):
            self.headers["X-Tenant-Id"] = workspace
        self._query = query
        self._project_id = query.project if _UUID.fullmatch(query.project or "") else None

    def page(self, client: Client, place: Any) -> Page:
        """A place is the API's version, the number of a window that is short enough for it, and a cursor."""
        self._project_id = self._project_id or self._find_project(client)
        version, window, cursor = place or (2, 0, None)
        if version == 1:
            return self._older_page(client, cursor)
        start = self._query.start + window * _LONGEST_WINDOW
        end = start + min(_LONGEST_WINDOW, self._query.end - start)
        body = {
            "project_ids": [self._project_id],
            "min_start_time": iso(start),
            "max_start_time": iso(end),
            "selects": _SELECTS,
            "page_size": min(self._query.page_size, _MAX_PAGE),
            "cursor": cursor,
        }
        try:
            reply = client.fetch("/api/v2/runs/query", page_with("items"), body=body)
        except RefusedError as error:
            if error.status in NO_SUCH_ROUTE and place is None:
                return self._older_page(client, None)
            raise
        if cursor := reply.get("next_cursor"):
            return Page(reply["items"], (2, window, cursor))
        return Page(reply["items"], (2, window + 1, None) if end < self._query.end else None)

    def _older_page(self, client: Client, cursor: str | None) -> Page:
        body = {
            "session": [self._project_id],
            "start_time": iso(self._query.start),
            "end_time": iso(self._query.end),
            "select": [*_FIELDS, "parent_run_id"],
            "limit": min(self._query.page_size, _MAX_OLDER_PAGE),
            "cursor": cursor,
        }
        reply = client.fetch("/api/v1/runs/query", page_with("runs"), body=body)
        following = mapping(reply.get("cursors")).get("next")
        return Page(reply["runs"], (1, 0, following) if following else None)

    def _find_project(self, client: Client) -> str:
        name = self._query.project
        found = client.fetch(
            "/api/v1/sessions", lambda reply: objects(reply.decode(errors="replace")), {"name": name}
        )
        for project in found:
            if project.get("name", name) == name and project.get("id"):
                return str(project["id"])
        raise InputError(
            f"LangSmith has no project {name!r} for this key. Check --project and LANGSMITH_WORKSPACE_ID"
        )
