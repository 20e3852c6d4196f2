"""The repository of traces and spans."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Protocol

from msgspec import Struct

from verdict.domain.paging import Cursor, Page
from verdict.domain.traces.checks import TraceChecks
from verdict.domain.traces.facets import FacetCounts
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.model import SpanRecord, Trace

PREVIEW_CHARACTERS = 240


class TraceRow(Struct, frozen=True):
    """A line of a list. `trace` has no text in it; the previews are the start of the latest exchange."""

    trace: Trace
    checks: TraceChecks
    prompt_preview: str | None
    response_preview: str | None


class ObservedSource(Struct, frozen=True):
    """`source` is None for calls that name none, as the SDK's do. Times are when the records started."""

    source: str | None
    count: int
    first: datetime
    last: datetime


class ObservedSources(Struct, frozen=True):
    """The largest first. A run's calls are among the traces, so the two are never added up."""

    traces: list[ObservedSource]
    runs: list[ObservedSource]


class TraceRepository(Protocol):
    """Reads traces and spans."""

    async def page(self, tenant_id: str, where: Filter, size: int, after: Cursor | None) -> Page[TraceRow]:
        """Newest first."""

    async def count(self, tenant_id: str, where: Filter) -> int: ...

    async def quick_count(self, tenant_id: str, where: Filter) -> int | None:
        """None for a search whose words are too common to count while somebody waits."""

    async def facet_counts(self, tenant_id: str, where: Filter, matches: int | None) -> FacetCounts:
        """`matches` is the filter's count, which decides how much can be counted quickly."""

    async def by_id(self, tenant_id: str, trace_ids: Sequence[str]) -> dict[str, Trace]:
        """Whole traces, text included. Unknown IDs are left out."""

    def stream(self, tenant_id: str, where: Filter) -> AsyncIterator[list[Trace]]:
        """Whole traces in the order in which they were stored, a bounded batch at a time."""

    async def spans_of(self, tenant_id: str, trace: Trace, limit: int) -> list[SpanRecord]:
        """The span that the call was made in and those linked to it, oldest first."""

    def stream_spans(self, tenant_id: str) -> AsyncIterator[list[SpanRecord]]: ...

    async def sources(self, tenant_id: str) -> ObservedSources: ...

    async def has_several_tenants(self) -> bool:
        """Whether more than one tenant has records or a schedule. It reveals nothing else about them."""
