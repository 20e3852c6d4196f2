"""Reading a sample of two sides' answers, to say how they differ."""

import asyncio

import numpy as np

from verdict.domain.drift.answers import AnswerText
from verdict.domain.drift.differences import MOST_ANSWERS, answer_differences
from verdict.domain.drift.frame import Ints, MetricFrame, Sides
from verdict.domain.drift.model import Difference
from verdict.domain.ports.traces import TraceRepository
from verdict.domain.traces.filters import ROWS_FIELD, where


class AnswerReader:
    def __init__(self, traces: TraceRepository) -> None:
        self._traces = traces

    async def differences(self, tenant_id: str, sides: Sides) -> list[Difference] | None:
        """None if a side has no stored answer."""
        reference, current = [await self.answers(tenant_id, _sample(side)) for side in sides]
        if not (reference and current):
            return None
        return await asyncio.to_thread(answer_differences, reference, current)

    async def answers(self, tenant_id: str, rows: Ints) -> list[AnswerText]:
        """Of the calls at these rows, in the order in which they were stored."""
        if not len(rows):
            return []
        batches = self._traces.stream(tenant_id, where(ROWS_FIELD, "=", *rows.tolist()))
        return [AnswerText.of(trace) async for batch in batches for trace in batch]


def _sample(side: MetricFrame) -> Ints:
    rows = side.rows[(side.column("response_characters") > 0) | (side.column("tool_call") > 0)]
    return np.random.default_rng(0).choice(rows, min(len(rows), MOST_ANSWERS), replace=False)
