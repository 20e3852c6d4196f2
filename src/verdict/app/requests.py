"""Listing and reading requests and sessions."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import TypeVar

from verdict.app.scores.scores import Scores
from verdict.domain.paging import PAGE_SIZE, Cursor, Page, checked_page_size
from verdict.domain.ports.traces import CallGroup, TraceRepository
from verdict.domain.requests.views import RequestRow, SessionCall, SessionRow
from verdict.domain.requests.waterfall import Waterfall
from verdict.domain.scores.score import Score, Target
from verdict.domain.traces.exchanges import exchanges
from verdict.domain.traces.filters import parse_filter
from verdict.domain.traces.model import SpanRecord
from verdict.domain.values import is_id

CALLS_A_PAGE = 20
# A later page of a transcript reads so many calls before it, to know what has been said.
_CALLS_RECALLED = 5

T = TypeVar("T")


class Requests:
    """Reads a tenant's requests and sessions. A `query` picks those that have a call that matches it."""

    def __init__(self, traces: TraceRepository, scores: Scores) -> None:
        self._traces = traces
        self._scores = scores

    async def request_page(
        self, tenant_id: str, query: str = "", size: int = PAGE_SIZE, after: str | None = None
    ) -> Page[RequestRow]:
        ids = await self._ids(tenant_id, "request_id", query, size, after)
        return _filled(ids, await self._traces.requests(tenant_id, ids.items))

    async def session_page(
        self, tenant_id: str, query: str = "", size: int = PAGE_SIZE, after: str | None = None
    ) -> Page[SessionRow]:
        ids = await self._ids(tenant_id, "session_id", query, size, after)
        return _filled(ids, await self._traces.sessions(tenant_id, ids.items))

    async def count(self, tenant_id: str, field: CallGroup, query: str = "") -> int:
        """How many requests or sessions match. Unlike a page, this reads every match."""
        return await self._traces.count_ids(tenant_id, field, parse_filter(query).for_application())

    async def requests(self, tenant_id: str, request_ids: Sequence[str]) -> list[RequestRow | None]:
        found = await self._traces.requests(tenant_id, list(filter(is_id, request_ids)))
        return list(map(found.get, request_ids))

    async def sessions(self, tenant_id: str, session_ids: Sequence[str]) -> list[SessionRow | None]:
        found = await self._traces.sessions(tenant_id, list(filter(is_id, session_ids)))
        return list(map(found.get, session_ids))

    async def waterfall(self, tenant_id: str, request_id: str) -> Waterfall:
        return await asyncio.to_thread(Waterfall.of, await self._traces.works(tenant_id, request_id))

    async def span(self, tenant_id: str, span_id: str) -> SpanRecord | None:
        return await self._traces.span(tenant_id, span_id) if is_id(span_id) else None

    async def transcript(
        self, tenant_id: str, session_id: str, start: int = 0, size: int = CALLS_A_PAGE
    ) -> list[SessionCall]:
        """The session's calls from the one at `start`, oldest first, each with only what it added."""
        recalled = min(start, _CALLS_RECALLED)
        first = start - recalled
        traces = await self._traces.session_calls(
            tenant_id, session_id, first, recalled + checked_page_size(size)
        )
        shown = await asyncio.to_thread(lambda: list(exchanges(traces, midway=first > 0))[recalled:])
        scores = await self._scores.of_calls(tenant_id, traces[recalled:])
        last = {score.target: at for at, own in enumerate(scores) for score in own}

        def belongs(score: Score, at: int) -> bool:
            return score.target[0] is not Target.SESSION and last[score.target] == at

        return [
            SessionCall(each, [score for score in scores[at] if belongs(score, at)])
            for at, each in enumerate(shown)
        ]

    async def position(self, tenant_id: str, session_id: str, trace_id: str) -> int:
        """How many of the session's calls come before this one. It is 0 for a call that is not in it."""
        return await self._traces.calls_before(tenant_id, session_id, trace_id) if is_id(trace_id) else 0

    async def _ids(
        self, tenant_id: str, field: CallGroup, query: str, size: int, after: str | None
    ) -> Page[str]:
        where = parse_filter(query).for_application()
        return await self._traces.newest_ids(
            tenant_id, field, where, checked_page_size(size), Cursor.parse(after)
        )


def _filled(ids: Page[str], rows: Mapping[str, T]) -> Page[T]:
    """A page of the rows with these IDs, without any that was deleted since it was listed."""
    kept = [at for at, each in enumerate(ids.items) if each in rows]
    return Page(
        [rows[ids.items[at]] for at in kept], [ids.cursors[at] for at in kept], ids.has_more and bool(kept)
    )
