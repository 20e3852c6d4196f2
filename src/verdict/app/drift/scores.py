"""The metrics that are read from scores, whoever gave them, for comparisons, monitors and release checks."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from verdict.domain.drift.frame import Ints, MetricFrame
from verdict.domain.drift.model import Metric
from verdict.domain.drift.rollups import Rollups
from verdict.domain.drift.score_rollups import ScoreRollups, in_step
from verdict.domain.drift.scores import (
    MOST_RUN_SERIES,
    SCORES_FOR_CUTS,
    ScoreRate,
    ScoreRule,
    ScoreValues,
    bare_targets,
    commonest,
    score_rules,
    watched,
)
from verdict.domain.ports.aggregates import AggregateRepository
from verdict.domain.ports.scores import Kept, ScoreRepository
from verdict.domain.scores.score import Kind, SeriesPart
from verdict.domain.traces.filters import ROWS_FIELD, Filter, Term


class ScoreMetrics:
    def __init__(self, aggregates: AggregateRepository, scores: ScoreRepository) -> None:
        self._aggregates = aggregates
        self._scores = scores

    async def watched(self, tenant_id: str, evaluator: str | None = None) -> dict[str, SeriesPart]:
        series, evaluators = await self._scores.series(tenant_id), await self._scores.evaluators(tenant_id)
        if len(keys := [each.key for each in series if each.is_of_runs]) > MOST_RUN_SERIES:
            sizes = await self._scores.series_sizes(tenant_id, keys)
            rare = set(sorted(keys, key=lambda key: -sizes.get(key, 0))[MOST_RUN_SERIES:])
            series = [each for each in series if each.key not in rare]
        return watched(series, evaluators, evaluator or "")

    async def rates(
        self, tenant_id: str, named: Mapping[str, SeriesPart], *filters: Filter, metric: str | None = None
    ) -> list[ScoreRate]:
        """Of these series, on the calls that match any of the filters: every metric, or only this one."""
        rates: list[ScoreRate] = []
        for name, series in _behind(named, metric).items():
            parts = [part for each in filters for part in await self._values(tenant_id, series, each)]
            if series.verdicts or any(len(part.rows) for part in parts):
                categories = commonest(part.category_counts() for part in parts)
                rules = await self._rules(tenant_id, name, series, categories, metric)
                rates += [await asyncio.to_thread(rule.rate, parts) for rule in rules]
        return rates

    async def rollups(
        self,
        tenant_id: str,
        name: str,
        series: SeriesPart,
        where: Filter,
        labels: Sequence[str],
        by: str | None,
        *,
        save: bool,
    ) -> tuple[list[Rollups], list[Metric]]:
        """A series' sums, in parts, and its metrics. `by` is the one of the labels that a monitor groups by."""

        async def categories(span: Filter) -> dict[str, int]:
            return (await self._aggregates.score_values(tenant_id, series, span)).category_counts()

        async def add_up(span: Filter) -> ScoreRollups:
            values = await self._aggregates.score_values(tenant_id, series, span)
            targets = await self.targets(tenant_id, [values.rows], labels)
            return await asyncio.to_thread(ScoreRollups.of, values, rules, targets)

        counts: list[dict[str, int]] = []
        if series.kind is Kind.CATEGORY:
            counting = Kept("categories", dict[str, int], save=save)
            counts = await self._scores.in_spans(tenant_id, series, where, categories, counting)
        # In a fixed order, so that the sums outlast a change in which of them is commonest.
        rules = await self._rules(tenant_id, name, series, sorted(commonest(counts)), None)
        kept = Kept("rollups", ScoreRollups, (by,) if by else (), (tuple(labels), rules), save)
        parts = await self._scores.in_spans(tenant_id, series, where, add_up, kept)
        sums = await asyncio.to_thread(list, in_step(parts, rules))
        return sums, [rule.metric for rule in rules] if sums or series.verdicts else []

    async def targets(self, tenant_id: str, scored: Sequence[Ints], labels: Sequence[str]) -> MetricFrame:
        """The calls, the runs and the bare targets at these rows."""
        rows = np.unique(np.concatenate([np.empty(0, np.int64), *scored]))
        calls = await self._aggregates.trace_metrics(tenant_id, _at(rows).for_application(), labels)
        runs, _ = await self._aggregates.run_metrics(tenant_id, _at(np.setdiff1d(rows, calls.rows)), labels)
        return MetricFrame.joined([calls, bare_targets([rows], labels), runs])

    async def metric(self, tenant_id: str, name: str) -> Metric | None:
        """None once all of its scores are deleted."""
        for start, series in _behind(await self.watched(tenant_id), name).items():
            for rule in await self._rules(tenant_id, start, series, [], name):
                examples = await self._scores.worst_scores(tenant_id, series, Filter(), None, 1)
                of_runs = any(not (each.first_trace_id or each.score.request_id) for each in examples)
                return replace(rule.metric, of_runs=of_runs or series.is_of_runs)
        return None

    async def _values(self, tenant_id: str, series: SeriesPart, where: Filter) -> list[ScoreValues]:
        # Kept for every filter, they would be so many copies of the scores.
        is_whole = all(term.field == "started_at" for term in where.terms)
        read = partial(self._aggregates.score_values, tenant_id, series)
        return await self._scores.in_spans(
            tenant_id, series, where, read, Kept("values", ScoreValues) if is_whole else None
        )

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


def _at(rows: Ints) -> Filter:
    return Filter((Term(ROWS_FIELD, "=", tuple(rows.tolist())),))


def _behind(named: Mapping[str, SeriesPart], metric: str | None) -> dict[str, SeriesPart]:
    """The series that a metric of this name may be of."""
    return {name: each for name, each in named.items() if not metric or f"{metric}.".startswith(f"{name}.")}
