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

    async def facet_counts(self, tenant_id: str, where: Filter, matches: int | None) -> FacetCounts:
        """Counts for the facets. `matches`, the filter's own count, decides how much is counted."""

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
