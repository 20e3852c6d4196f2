"""The metrics `score.NAME`, for comparisons and monitors."""

import asyncio
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from verdict.domain.drift.model import Metric
from verdict.domain.drift.scores import (
    SCORES_FOR_CUTS,
    ScoreRate,
    ScoreRule,
    ScoreValues,
    score_rules,
    watched,
)
from verdict.domain.ports.aggregates import AggregateRepository
from verdict.domain.ports.scores import ScoreRepository
from verdict.domain.scores.score import Kind, Series
from verdict.domain.traces.filters import Filter


class ScoreMetrics:
    def __init__(self, aggregates: AggregateRepository, scores: ScoreRepository) -> None:
        self._aggregates = aggregates
        self._scores = scores

    async def rates(
        self, tenant_id: str, filters: Sequence[Filter], evaluator: str | None
    ) -> list[ScoreRate]:
        """Of every score of the matching calls, but for the verdicts of `evaluator`, which are `judge.*`."""
        rates: list[ScoreRate] = []
        for name, series in (await self._watched(tenant_id)).items():
            if evaluator and await self._scores.are_verdicts(tenant_id, series, evaluator):
                continue
            parts = [await self._aggregates.score_values(tenant_id, series, each) for each in filters]
            if len((values := ScoreValues.joined(parts)).rows):
                rules = await self._rules(tenant_id, name, series, values.commonest())
                rates += [await asyncio.to_thread(rule.rate, values) for rule in rules]
        return rates

    async def rate(self, tenant_id: str, name: str, where: Filter) -> ScoreRate | None:
        """Of the metric with this name. None if it has no matching score."""
        if not (found := await self._named(tenant_id, name)):
            return None
        values = await self._aggregates.score_values(tenant_id, found[0], where)
        return await asyncio.to_thread(found[1].rate, values) if len(values.rows) else None

    async def metric(self, tenant_id: str, name: str) -> Metric | None:
        """None once all of its scores are deleted."""
        if not (found := await self._named(tenant_id, name)):
            return None
        series, rule = found
        examples = await self._scores.worst_scores(tenant_id, series, Filter(), None, 1)
        of_runs = any(not (each.first_trace_id or each.score.request_id) for each in examples)
        return replace(rule.metric, of_runs=of_runs)

    async def _named(self, tenant_id: str, metric: str) -> tuple[Series, ScoreRule] | None:
        for name, series in (await self._watched(tenant_id)).items():
            if metric == name or metric.startswith(f"{name}."):
                for rule in await self._rules(tenant_id, name, series, [metric[len(name) + 1 :]]):
                    if rule.metric.name == metric:
                        return series, rule
        return None

    async def _watched(self, tenant_id: str) -> dict[str, Series]:
        return watched(await self._scores.series(tenant_id), await self._scores.evaluators(tenant_id))

    async def _rules(
        self, tenant_id: str, name: str, series: Series, categories: list[str]
    ) -> list[ScoreRule]:
        is_number = series.kind is Kind.NUMBER
        first = await self._scores.first_numbers(tenant_id, series, SCORES_FOR_CUTS) if is_number else []
        return list(score_rules(name, series, np.array(first), categories))
