"""Reading a sample of two sides' answers, to say how their wording and their meaning differ."""

import asyncio

import numpy as np

from verdict.domain.drift.answers import AnswerText
from verdict.domain.drift.differences import MOST_ANSWERS, answer_differences
from verdict.domain.drift.frame import Ints, MetricFrame, Sides
from verdict.domain.drift.model import Difference
from verdict.domain.drift.text import SemanticComparison, SemanticDriftDetector
from verdict.domain.ports.embedder import Embedder
from verdict.domain.ports.traces import TraceRepository
from verdict.domain.traces.filters import ROWS_FIELD, where

MOST_RESPONSES = 500
MOST_GROUPS = 20

_PERMUTATIONS = 200
_LEAST_SHARE = 100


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


class SemanticComparer:
    """Tests whether a sample of each side's responses differ in meaning."""

    def __init__(self, answers: AnswerReader, embedder: Embedder) -> None:
        self._answers = answers
        self._embedder = embedder

    async def compare(
        self, tenant_id: str, sides: tuple[MetricFrame, MetricFrame], group_by: str | None, level: float
    ) -> SemanticComparison:
        """Each of the largest groups is tested apart, at its share of the level."""
        reference, current = (_by_group(side, group_by) for side in sides)
        sizes = {
            group: min(len(reference[group]), len(current[group]))
            for group in reference.keys() & current.keys()
        }
        detector = SemanticDriftDetector(self._embedder)
        large = [group for group in sorted(sizes) if sizes[group] >= detector.min_sample_size]
        groups = sorted(large, key=sizes.__getitem__, reverse=True)[:MOST_GROUPS]
        signals = []
        for group in groups:
            most = max(_LEAST_SHARE, MOST_RESPONSES // len(groups))
            detector = SemanticDriftDetector(
                self._embedder,
                significance_level=level / len(groups),
                # Enough for the smallest possible p-value to be well within the level.
                n_permutations=min(20_000, max(_PERMUTATIONS, round(5 * len(groups) / level))),
            )
            before, after = [
                await self._responses(tenant_id, side[group], most) for side in (reference, current)
            ]
            signal = await asyncio.to_thread(
                detector.analyze, cluster_id=group, baseline_responses=before, current_responses=after
            )
            signals += [signal] if signal else []
        model = await asyncio.to_thread(lambda: self._embedder.model.label)
        untested = len(reference.keys() | current.keys()) - len(signals)
        return SemanticComparison(model, signals, untested)

    async def _responses(self, tenant_id: str, frame: MetricFrame, most: int) -> list[str]:
        answers = await self._answers.answers(tenant_id, frame.rows[:most])
        return [each.text for each in sorted(answers, key=lambda each: each.trace_id) if each.text]


def _by_group(frame: MetricFrame, group_by: str | None) -> dict[str, MetricFrame]:
    answered = frame.take(frame.column("response_characters") > 0)
    if not group_by:
        return {"": _one_of_each_unit(answered)}
    positions = answered.labels[group_by].positions()
    return {group: _one_of_each_unit(answered.take(rows)) for group, rows in positions if group is not None}


def _one_of_each_unit(frame: MetricFrame) -> MetricFrame:
    """The test needs independent responses. Units are hashes, so any prefix of the result is a random sample."""
    shuffled = np.random.default_rng(0).permutation(len(frame))
    _, first = np.unique(frame.units[shuffled], return_index=True)
    return frame.take(shuffled[first])
