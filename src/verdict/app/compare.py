"""Comparing two cohorts of stored traces. Nothing is written."""

import asyncio

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from verdict.app.explain import explained
from verdict.domain.cohorts.compare import Thresholds, compare
from verdict.domain.cohorts.facts import Facts
from verdict.domain.cohorts.grouping import grouping_field
from verdict.domain.cohorts.metrics import metrics_for
from verdict.domain.cohorts.results import Comparison, Coverage
from verdict.domain.errors import InputError
from verdict.domain.filters import parse_filter
from verdict.domain.judgment import find_evaluator
from verdict.domain.ports.facts import FactReads
from verdict.domain.ports.judgments import JudgmentReads


class CompareRequest(Struct, frozen=True):
    """Without `reference` and `current`, the older `reference_ratio` of the traces is the reference."""

    reference: str | None = None
    current: str | None = None
    where: str = ""
    group_by: str | None = None
    evaluator: str | None = None
    reference_ratio: float = 0.8
    thresholds: Thresholds = field(default_factory=Thresholds)

    def __post_init__(self) -> None:
        if bool(self.reference) != bool(self.current):
            raise InputError(
                "Give both a reference and a current filter, or neither to compare older with newer"
            )
        if not 0.5 <= self.reference_ratio < 1:
            raise InputError("reference_ratio must be at least 0.5 and below 1")


class Compare:
    def __init__(self, facts: FactReads, judgments: JudgmentReads) -> None:
        self._facts = facts
        self._judgments = judgments

    async def run(self, tenant_id: str, request: CompareRequest) -> Comparison:
        group_by = grouping_field(request.group_by)
        evaluator = None
        if request.evaluator:
            evaluator = find_evaluator(await self._judgments.evaluators(tenant_id), request.evaluator)
        reference, current = await self._cohorts(tenant_id, request, [group_by] if group_by else [])
        coverage: list[Coverage] = []
        if evaluator:
            for dimension in evaluator.dimensions:
                verdicts = await self._facts.verdicts(
                    tenant_id, evaluator.fingerprint, dimension, top_ups=group_by == "cluster_id"
                )
                reference, current = verdicts.added_to(reference), verdicts.added_to(current)
                coverage += verdicts.coverage("reference", reference), verdicts.coverage("current", current)
        metrics = metrics_for(evaluator.dimensions if evaluator else ())
        result = await asyncio.to_thread(compare, reference, current, metrics, request.thresholds, group_by)
        cells = await explained(self._facts, tenant_id, result.cells, (reference, current), metrics, group_by)
        return replace(result, cells=cells, evaluator=evaluator, coverage=coverage)

    async def _cohorts(
        self, tenant_id: str, request: CompareRequest, labels: list[str]
    ) -> tuple[Facts, Facts]:
        scope = parse_filter(request.where)
        if not (request.reference and request.current):
            facts = await self._facts.facts(tenant_id, scope.for_application(), labels)
            return await asyncio.to_thread(facts.split, request.reference_ratio)
        sides = [
            (scope & parse_filter(side)).for_application() for side in (request.reference, request.current)
        ]
        reference, current = [await self._facts.facts(tenant_id, side, labels) for side in sides]
        if shared := np.count_nonzero(np.isin(current.rows, reference.rows)):
            raise InputError(f"{shared:,} traces match both the reference and the current filter. Narrow one")
        return reference, current
