"""Finding traces and reading them."""

from collections.abc import Sequence

from verdict.domain.demo.traffic import SYNTHETIC
from verdict.domain.facets import Facet, facets
from verdict.domain.filters import Filter, parse_filter, where
from verdict.domain.ids import is_id
from verdict.domain.judgment import Evaluator, Judgment
from verdict.domain.paging import PAGE_SIZE, Cursor, Page, checked_page_size
from verdict.domain.ports.clusters import ClusterDirectory
from verdict.domain.ports.judgments import JudgmentReads
from verdict.domain.ports.traces import SpanReads, TraceReads, TraceRow
from verdict.domain.span import SpanRecord
from verdict.domain.trace import SOURCE_TAG, Trace

MAX_SPANS = 100


class Explore:
    def __init__(
        self, traces: TraceReads, judgments: JudgmentReads, spans: SpanReads, clusters: ClusterDirectory
    ) -> None:
        self._spans = spans
        self._clusters = clusters
        self._traces = traces
        self._judgments = judgments

    async def page(
        self, tenant_id: str, query: str = "", size: int = PAGE_SIZE, after: str | None = None
    ) -> Page[TraceRow]:
        matching = parse_filter(query).for_application()
        return await self._traces.page(tenant_id, matching, checked_page_size(size), Cursor.parse(after))

    async def count(self, tenant_id: str, query: str = "") -> int:
        return await self._traces.count(tenant_id, parse_filter(query).for_application())

    async def quick_count(self, tenant_id: str, query: str = "") -> int | None:
        """None for a search whose words are too common to count while somebody waits."""
        return await self._traces.quick_count(tenant_id, parse_filter(query).for_application())

    async def facets(self, tenant_id: str, query: str = "", matches: int | None = None) -> list[Facet]:
        """Pass `matches` if the query has been counted already."""
        matches = await self.quick_count(tenant_id, query) if matches is None else matches
        counts = await self._traces.facet_counts(tenant_id, parse_filter(query).for_application(), matches)
        names = await self._clusters.names(tenant_id)
        return facets(query, {"cluster_id": dict.fromkeys(names), **counts}, names)

    async def spans(self, tenant_id: str, trace: Trace) -> list[SpanRecord]:
        return await self._spans.of_trace(tenant_id, trace, MAX_SPANS)

    async def is_synthetic(self, tenant_id: str) -> bool:
        """Whether the newest call is the demo's."""
        newest = await self._traces.page(tenant_id, Filter(), 1, None)
        return any(row.trace.tags.get(SOURCE_TAG) == SYNTHETIC for row in newest.items)

    async def traces(self, tenant_id: str, trace_ids: Sequence[str]) -> list[Trace | None]:
        found = await self._traces.by_id(tenant_id, list(filter(is_id, trace_ids)))
        return [found.get(trace_id) for trace_id in trace_ids]

    async def rows(self, tenant_id: str, trace_ids: Sequence[str]) -> list[TraceRow]:
        """The list's lines for a few traces, newest first."""
        if not trace_ids:
            return []
        return (
            await self._traces.page(tenant_id, where("trace_id", "=", *trace_ids), len(trace_ids), None)
        ).items

    async def judgments(self, tenant_id: str, trace_ids: Sequence[str]) -> list[list[Judgment]]:
        found = await self._judgments.by_trace(tenant_id, list(filter(is_id, trace_ids)))
        return [found.get(trace_id, []) for trace_id in trace_ids]

    async def evaluators(self, tenant_id: str) -> list[Evaluator]:
        return await self._judgments.evaluators(tenant_id)
