"""Finding, reading and exporting traces."""

from collections.abc import AsyncIterator, Sequence

import msgspec

from verdict.app.demo.traffic import SYNTHETIC
from verdict.domain.aggregates import Usage
from verdict.domain.errors import InputError
from verdict.domain.paging import PAGE_SIZE, Cursor, Page, checked_page_size
from verdict.domain.ports.clusters import ClusterRepository
from verdict.domain.ports.runs import RunRepository
from verdict.domain.ports.scores import ScoreRepository
from verdict.domain.ports.traces import TraceRepository, TraceRow
from verdict.domain.runs.model import nest
from verdict.domain.scores.model import Evaluator, Judgment
from verdict.domain.scores.score import exported
from verdict.domain.traces.facets import Facet, facets
from verdict.domain.traces.filters import Filter, parse_filter, where
from verdict.domain.traces.model import SOURCE_TAG, SpanRecord, Trace
from verdict.domain.values import is_id

_MAX_SPANS = 100

_encode_lines = msgspec.json.Encoder().encode_lines


class Explore:
    """Searches and reads a tenant's traces. A `query` is in the filter language."""

    def __init__(self, traces: TraceRepository, scores: ScoreRepository, clusters: ClusterRepository) -> None:
        self._clusters = clusters
        self._traces = traces
        self._scores = scores

    async def page(
        self, tenant_id: str, query: str = "", size: int = PAGE_SIZE, after: str | None = None
    ) -> Page[TraceRow]:
        matching = parse_filter(query).for_application()
        return await self._traces.page(tenant_id, matching, checked_page_size(size), Cursor.parse(after))

    async def count(self, tenant_id: str, query: str = "") -> int:
        return await self._traces.count(tenant_id, parse_filter(query).for_application())

    async def quick_count(self, tenant_id: str, query: str = "") -> int | None:
        """The number of matches, or None if the search's words are too common to count quickly."""
        return await self._traces.quick_count(tenant_id, parse_filter(query).for_application())

    async def usage(self, tenant_id: str, query: str = "") -> Usage | None:
        """The matches' totals, or None where `quick_count` is."""
        sums = await self._traces.quick_usage(tenant_id, parse_filter(query).for_application())
        return None if sums is None else Usage.of([sums])

    async def facets(self, tenant_id: str, query: str = "", matches: int | None = None) -> list[Facet]:
        """The facets for a query. Pass `matches` if it has been counted already."""
        matches = await self.quick_count(tenant_id, query) if matches is None else matches
        counts = await self._traces.facet_counts(tenant_id, parse_filter(query).for_application(), matches)
        names = await self._clusters.names(tenant_id)
        return facets(query, {"cluster_id": dict.fromkeys(names), **counts}, names)

    async def spans(self, tenant_id: str, trace: Trace) -> list[SpanRecord]:
        return await self._traces.spans_of(tenant_id, trace, _MAX_SPANS)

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
        found = await self._scores.judgments_of(tenant_id, list(filter(is_id, trace_ids)))
        return [found.get(trace_id, []) for trace_id in trace_ids]

    async def evaluators(self, tenant_id: str) -> list[Evaluator]:
        return await self._scores.evaluators(tenant_id)


class Export:
    """Streams a tenant's records as JSON Lines that an import reads back whole."""

    def __init__(self, traces: TraceRepository, scores: ScoreRepository, runs: RunRepository) -> None:
        self._traces = traces
        self._scores = scores
        self._runs = runs

    async def lines(self, tenant_id: str, kind: str, query: str = "") -> AsyncIterator[bytes]:
        """`kind` is traces, judgments, scores, runs or spans. Each chunk is some whole lines."""
        if kind in ("traces", "judgments"):
            stream = self._traces.stream if kind == "traces" else self._scores.stream_judgments
            async for batch in stream(tenant_id, parse_filter(query)):
                yield _encode_lines(batch)
        elif kind == "scores":
            async for scores in self._scores.stream_scores(tenant_id, parse_filter(query)):
                yield _encode_lines(list(map(exported, scores)))
        elif query:
            raise InputError(
                f"A filter selects traces, so it applies to traces, judgments and scores, not to {kind}"
            )
        elif kind == "spans":
            async for spans in self._traces.stream_spans(tenant_id):
                yield _encode_lines(spans)
        else:
            async for bundle in self._runs.stream(tenant_id):
                yield _encode_lines([nest(bundle)])
