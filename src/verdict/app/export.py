"""Streaming a tenant's records out as JSON Lines that an import reads back whole."""

from collections.abc import AsyncIterator

import msgspec

from verdict.domain.errors import InputError
from verdict.domain.filters import parse_filter
from verdict.domain.nested_run import nest
from verdict.domain.ports.judgments import JudgmentReads
from verdict.domain.ports.runs import RunReads
from verdict.domain.ports.traces import SpanReads, TraceReads

_encode_lines = msgspec.json.Encoder().encode_lines


class Export:
    def __init__(
        self, traces: TraceReads, judgments: JudgmentReads, runs: RunReads, spans: SpanReads
    ) -> None:
        self._filtered: dict[str, TraceReads | JudgmentReads] = {"traces": traces, "judgments": judgments}
        self._runs = runs
        self._spans = spans

    async def lines(self, tenant_id: str, kind: str, query: str = "") -> AsyncIterator[bytes]:
        """`kind` is traces, judgments, runs or spans. Each chunk is some whole lines."""
        if kind in self._filtered:
            async for batch in self._filtered[kind].stream(tenant_id, parse_filter(query)):
                yield _encode_lines(batch)
        elif query:
            raise InputError(f"A filter selects traces, so it applies to traces and judgments, not to {kind}")
        elif kind == "spans":
            async for spans in self._spans.stream(tenant_id):
                yield _encode_lines(spans)
        else:
            async for bundle in self._runs.stream(tenant_id):
                yield _encode_lines([nest(bundle)])
