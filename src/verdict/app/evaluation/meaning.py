"""The semantic part of a comparison."""

import asyncio

import numpy as np

from verdict.domain.cohorts.facts import Facts
from verdict.domain.evaluation.semantic import SemanticComparison, SemanticDriftDetector
from verdict.domain.filters import where
from verdict.domain.ports.embedder import Embedder
from verdict.domain.ports.facts import FactReads
from verdict.domain.ports.traces import TraceReads

MOST_RESPONSES = 500
MOST_GROUPS = 20

_PERMUTATIONS = 200
_LEAST_SHARE = 100


class Meaning:
    def __init__(self, facts: FactReads, traces: TraceReads, embedder: Embedder) -> None:
        self._facts = facts
        self._traces = traces
        self._embedder = embedder

    async def compare(
        self, tenant_id: str, sides: tuple[Facts, Facts], group_by: str | None, level: float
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

    async def _responses(self, tenant_id: str, facts: Facts, most: int) -> list[str]:
        trace_ids = (await self._facts.traits(tenant_id, np.sort(facts.rows[:most]))).ids.values
        responses: dict[str, str | None] = {}
        if known := list(filter(None, trace_ids)):
            async for batch in self._traces.stream(tenant_id, where("trace_id", "=", *known)):
                responses.update((trace.trace_id, trace.response_redacted) for trace in batch)
        return [text for _, text in sorted(responses.items()) if text]


def _by_group(facts: Facts, group_by: str | None) -> dict[str, Facts]:
    answered = facts.take(facts.column("response_characters") > 0)
    if not group_by:
        return {"": _one_of_each_unit(answered)}
    positions = answered.labels[group_by].positions()
    return {group: _one_of_each_unit(answered.take(rows)) for group, rows in positions if group is not None}


def _one_of_each_unit(facts: Facts) -> Facts:
    """The test needs independent responses. Units are hashes, so any prefix of the result is a random sample."""
    shuffled = np.random.default_rng(0).permutation(len(facts))
    _, first = np.unique(facts.units[shuffled], return_index=True)
    return facts.take(shuffled[first])
