"""The metrics `score.NAME` and `judge.NAME.pass`, for comparisons, monitors and release checks."""

import asyncio
from collections.abc import Mapping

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
from verdict.domain.scores.score import Kind, SeriesPart
from verdict.domain.traces.filters import Filter


class ScoreMetrics:
    def __init__(self, aggregates: AggregateRepository, scores: ScoreRepository) -> None:
        self._aggregates = aggregates
        self._scores = scores

    async def watched(self, tenant_id: str, evaluator: str | None = None) -> dict[str, SeriesPart]:
        series, evaluators = await self._scores.series(tenant_id), await self._scores.evaluators(tenant_id)
        return watched(series, evaluators, evaluator or "")

    async def rates(
        self, tenant_id: str, named: Mapping[str, SeriesPart], *filters: Filter, metric: str | None = None
    ) -> list[ScoreRate]:
        """Of these series, on the calls that match any of the filters: every metric, or only this one."""
        rates: list[ScoreRate] = []
        for name, series in _behind(named, metric).items():
            values = ScoreValues.joined(
                [await self._aggregates.score_values(tenant_id, series, each) for each in filters]
            )
            if len(values.rows) or series.verdicts:
                rules = await self._rules(tenant_id, name, series, values.commonest(), metric)
                rates += [await asyncio.to_thread(rule.rate, values) for rule in rules]
        return rates

    async def metric(self, tenant_id: str, name: str) -> Metric | None:
        """None once all of its scores are deleted."""
        for start, series in _behind(await self.watched(tenant_id), name).items():
            for rule in await self._rules(tenant_id, start, series, [], name):
                examples = await self._scores.worst_scores(tenant_id, series, Filter(), None, 1)
                of_runs = any(not (each.first_trace_id or each.score.request_id) for each in examples)
                return replace(rule.metric, of_runs=of_runs)
        return None

    async def _rules(
        self, tenant_id: str, name: str, series: SeriesPart, categories: list[str], metric: str | None
    ) -> list[ScoreRule]:
        if series.verdicts:
            return [ScoreRule.of_question(series.name)]
        is_number = series.kind is Kind.NUMBER
        first = await self._scores.first_numbers(tenant_id, series, SCORES_FOR_CUTS) if is_number else []
        rules = score_rules(
            name, series, np.array(first), [metric[len(name) + 1 :]] if metric else categories
        )
        return [rule for rule in rules if metric in (None, rule.metric.name)]


def _behind(named: Mapping[str, SeriesPart], metric: str | None) -> dict[str, SeriesPart]:
    """The series that a metric of this name may be of."""
    return {name: each for name, each in named.items() if not metric or f"{metric}.".startswith(f"{name}.")}
