from collections.abc import AsyncIterator, Sequence
from typing import Protocol

from msgspec import Struct

from verdict.domain.checks import TraceChecks
from verdict.domain.facets import Counts
from verdict.domain.filters import Filter
from verdict.domain.paging import Cursor, Page
from verdict.domain.span import SpanRecord
from verdict.domain.trace import Trace

PREVIEW_CHARACTERS = 240


class TraceRow(Struct, frozen=True):
    """A line of a list. `trace` has no text in it; the previews are the start of the latest exchange."""

    trace: Trace
    checks: TraceChecks
    prompt_preview: str | None
    response_preview: str | None


class TraceReads(Protocol):
    async def page(self, tenant_id: str, where: Filter, size: int, after: Cursor | None) -> Page[TraceRow]:
        """Newest first."""

    async def count(self, tenant_id: str, where: Filter) -> int: ...

    async def quick_count(self, tenant_id: str, where: Filter) -> int | None:
        """None for a search whose words are too common to count while somebody waits."""

    async def facet_counts(self, tenant_id: str, where: Filter, matches: int | None) -> Counts:
        """`matches` is the filter's count, which decides how much can be counted quickly."""

    async def by_id(self, tenant_id: str, trace_ids: Sequence[str]) -> dict[str, Trace]:
        """Whole traces, text included. Unknown IDs are left out."""

    def stream(self, tenant_id: str, where: Filter) -> AsyncIterator[list[Trace]]:
        """Whole traces in the order in which they were stored, a bounded batch at a time."""


class SpanReads(Protocol):
    async def of_trace(self, tenant_id: str, trace: Trace, limit: int) -> list[SpanRecord]:
        """The span that the call was made in and those linked to it, oldest first."""

    def stream(self, tenant_id: str) -> AsyncIterator[list[SpanRecord]]: ...
