"""The repository of traces and spans."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Literal, Protocol

from msgspec import Struct

from verdict.domain.aggregates import UsageSums
from verdict.domain.paging import Cursor, Page
from verdict.domain.requests.views import RequestRow, SessionRow
from verdict.domain.requests.waterfall import WorkItem
from verdict.domain.traces.checks import TraceChecks
from verdict.domain.traces.facets import FacetCounts
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.model import SpanRecord, Trace

PREVIEW_CHARACTERS = 240

CallGroup = Literal["request_id", "session_id"]


class TraceRow(Struct, frozen=True):
    """A trace in a list. `trace` has no text in it, and the previews are the start of the latest exchange."""

    trace: Trace
    checks: TraceChecks
    prompt_preview: str | None
    response_preview: str | None


class ObservedSource(Struct, frozen=True):
    """How many records came from one source, and when the first and last started. The SDK's `source` is None."""

    source: str | None
    count: int
    first: datetime
    last: datetime


class ObservedSources(Struct, frozen=True):
    """Where a tenant's records came from, largest first. A run's calls are among the traces too."""

    traces: list[ObservedSource]
    runs: list[ObservedSource]


class TraceRepository(Protocol):
    """Reads traces and spans."""

    async def page(self, tenant_id: str, where: Filter, size: int, after: Cursor | None) -> Page[TraceRow]:
        """A page of matching traces, newest first."""

    async def count(self, tenant_id: str, where: Filter) -> int: ...

    async def quick_count(self, tenant_id: str, where: Filter) -> int | None:
        """The number of matches, or None if the search's words are too common to count quickly."""

    async def quick_usage(self, tenant_id: str, where: Filter) -> UsageSums | None:
        """The matches' totals, or None where `quick_count` is."""

    async def facet_counts(self, tenant_id: str, where: Filter, matches: int | None) -> FacetCounts:
        """Counts for the facets. `matches`, the filter's own count, decides how much is counted."""

    async def by_id(self, tenant_id: str, trace_ids: Sequence[str]) -> dict[str, Trace]:
        """Whole traces, text included. Unknown IDs are left out."""

    def stream(self, tenant_id: str, where: Filter) -> AsyncIterator[list[Trace]]:
        """Whole traces in the order in which they were stored, a bounded batch at a time."""

    async def spans_of(self, tenant_id: str, trace: Trace, limit: int) -> list[SpanRecord]:
        """The span that the call was made in and those linked to it, oldest first."""

    async def span(self, tenant_id: str, span_id: str) -> SpanRecord | None: ...

    async def newest_ids(
        self, tenant_id: str, field: CallGroup, where: Filter, size: int, after: Cursor | None
    ) -> Page[str]:
        """A page of requests or sessions, by their latest matching call.

        A request without calls goes by its latest span, if the filter names only times, requests, sessions and users.
        """

    async def count_ids(self, tenant_id: str, field: CallGroup, where: Filter) -> int: ...

    async def requests(self, tenant_id: str, request_ids: Sequence[str]) -> dict[str, RequestRow]: ...

    async def works(self, tenant_id: str, request_id: str) -> list[WorkItem]:
        """A request's spans and calls, without their text."""

    async def sessions(self, tenant_id: str, session_ids: Sequence[str]) -> dict[str, SessionRow]: ...

    async def session_calls(self, tenant_id: str, session_id: str, start: int, count: int) -> list[Trace]:
        """Whole calls in order of time, from the one numbered `start`."""

    async def calls_before(self, tenant_id: str, session_id: str, trace_id: str) -> int: ...

    def stream_spans(self, tenant_id: str) -> AsyncIterator[list[SpanRecord]]: ...

    async def sources(self, tenant_id: str) -> ObservedSources: ...

    async def has_several_tenants(self) -> bool:
        """Whether more than one tenant has records or a schedule. It reveals nothing else about them."""
