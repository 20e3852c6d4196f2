"""Which metrics a monitor watches, and where their numbers come from. Live runs and backtests share this."""

import asyncio
import sys
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from verdict.app.clusters.assignment import Projection
from verdict.app.drift.compare import checked_dimensions
from verdict.app.drift.scores import ScoreMetrics
from verdict.domain.drift.changes import TRAFFIC
from verdict.domain.drift.compare import MAX_GROUPS, counting_unreadable
from verdict.domain.drift.detection import Rules
from verdict.domain.drift.frame import Ints, MetricFrame
from verdict.domain.drift.mix import MIX
from verdict.domain.drift.model import (
    FACT_COLUMNS,
    NEGATIVE_FEEDBACK,
    OF_SCORES,
    OUTCOME_PREFIX,
    RUN_METRICS,
    TRACE_METRICS,
    JudgeCoverage,
    Metric,
    TrafficSegment,
    judge_metric,
    outcome_metric,
)
from verdict.domain.drift.parts import MOST_HELD
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.drift.rollups import (
    ERRORS,
    HOUR,
    SLOT_MICROS,
    Rollups,
    roll_up,
    values_in,
    with_busiest_groups,
)
from verdict.domain.drift.scores import asked, coverage, score_metric, with_scores, without_score_metrics
from verdict.domain.drift.slow_calls import SLOW_CALLS
from verdict.domain.errors import InputError
from verdict.domain.ports.aggregates import AggregateRepository, RowRange
from verdict.domain.ports.clusters import ClusterRepository
from verdict.domain.ports.scores import ScoreRepository
from verdict.domain.scores.filters import UnknownScoreError
from verdict.domain.scores.model import IMPORTED_FINGERPRINT, find_evaluator
from verdict.domain.scores.planning import kept_filter, uniform_sample
from verdict.domain.scores.score import SeriesPart
from verdict.domain.traces.filters import (
    EVALUATOR_FIELD,
    JUDGE_PREFIX,
    ROWS_FIELD,
    SCORE_PREFIX,
    Filter,
    parse_filter,
    where,
)

PROJECTED_AT_ONCE = 50_000


def metric_named(name: str) -> Metric:
    """Any metric that a monitor may watch. Only `Sources.metric` knows a score's label and direction."""
    if name.startswith(SCORE_PREFIX):
        return score_metric(name, name)
    judged = judge_metric(name.removeprefix(JUDGE_PREFIX).removesuffix(".pass"))
    scored = judged, outcome_metric(name.removeprefix(OUTCOME_PREFIX)), NEGATIVE_FEEDBACK
    known = TRAFFIC, MIX, SLOW_CALLS, *TRACE_METRICS, *RUN_METRICS.values(), *scored
    return next(each for each in known if each.name == name)


def during(micros: range) -> Filter:
    return where("started_at", ">=", micros.start) & where("started_at", "<", micros.stop)


class Sources:
    """Reads the calls, agent runs, judgments and scores that a monitor's settings choose."""

    def __init__(
        self,
        aggregates: AggregateRepository,
        scores: ScoreRepository,
        clusters: ClusterRepository,
        projection: Projection,
    ) -> None:
        self._aggregates = aggregates
        self._scores = scores
        self._clusters = clusters
        self._projection = projection
        self._score_metrics = ScoreMetrics(aggregates, scores)

    async def rollups(
        self,
        tenant_id: str,
        settings: MonitorSettings,
        slots: range,
        *,
        save: bool = True,
        needed: Sequence[TrafficSegment] = (),
    ) -> tuple[Rollups, Rules]:
        """The sums of every watched metric in these slots, and the rules that name those metrics."""
        period = settings.scope & during(range(slots.start * SLOT_MICROS, slots.stop * SLOT_MICROS))
        calls = await self._aggregates.rollups(
            tenant_id, settings.scope.for_application(), slots, settings.grouping, save=save, needed=needed
        )
        parts, metrics = [calls], list(TRACE_METRICS if calls else ())
        runs = await self._runs(tenant_id, period, calls.fields)
        if len(runs):
            more = list(RUN_METRICS.values())
            parts.append((await asyncio.to_thread(roll_up, runs, more)).only(more))
            metrics += more
        for name, series in (await self._series(tenant_id, settings)).items():
            sums, own = await self._score_metrics.rollups(
                tenant_id, name, series, period, calls.fields, settings.grouping, save=save
            )
            parts, metrics = parts + sums, metrics + own
        found = await asyncio.to_thread(Rollups.joined, parts, calls.fields) if parts[1:] else calls
        # Runs and scores come with every value of a tag that the calls have kept only some of.
        for tag in (each for each in calls.left_out if each in calls.fields):
            found = found.keeping(tag, values_in(needed, tag))
        if settings.grouping:
            found = with_busiest_groups(found, settings.grouping, MAX_GROUPS, needed)
        return found, Rules(tuple(metrics), settings.thresholds, settings.grouping)

    async def metric(self, tenant_id: str, name: str) -> Metric:
        known = name.startswith(OF_SCORES) and await self._score_metrics.metric(tenant_id, name)
        return known or metric_named(name)

    async def facts(
        self, tenant_id: str, settings: MonitorSettings, metric: Metric, micros: range, labels: Sequence[str]
    ) -> MetricFrame:
        """One row for each call or run behind a metric. Of very many calls, it keeps only what describes it."""
        scope = settings.scope & during(micros)
        if metric.name.startswith(OF_SCORES):
            named = await self._series(tenant_id, settings)
            rates = await self._score_metrics.rates(tenant_id, named, scope, metric=metric.name)
            targets = await self._score_metrics.targets(tenant_id, [each.rows for each in rates], labels)
            return with_scores(targets, rates)
        if metric.out_of:
            return await self._runs(tenant_id, scope, labels)
        kept, parts = {metric.name, ERRORS, "response_characters"} & {*FACT_COLUMNS}, list[MetricFrame]()
        async for calls in self._aggregates.trace_batches(
            tenant_id, scope.for_application(), labels, MOST_HELD
        ):
            part = counting_unreadable(calls)
            if parts or len(part) >= MOST_HELD:
                part = replace(part, columns={name: part.columns[name] for name in kept})
            parts.append(part)
        return MetricFrame.joined(parts)

    async def stored_between(
        self, tenant_id: str, scope: Filter, stretch: RowRange, labels: Sequence[str] = ()
    ) -> tuple[MetricFrame, MetricFrame, Ints]:
        """The calls and the runs that were stored in a stretch of positions, and the runs' positions."""
        traces = await self._aggregates.trace_metrics(tenant_id, scope.for_application(), labels, stretch)
        return traces, *await self._aggregates.run_metrics(tenant_id, scope, labels, stretch)

    async def with_scores(
        self, tenant_id: str, settings: MonitorSettings, cohort: MetricFrame
    ) -> tuple[MetricFrame, list[JudgeCoverage]]:
        """A cohort with its evaluator's verdicts, and its runs' feedback and outcomes."""
        rates = []
        begun = cohort.started_at[cohort.runs()]
        for name, series in without_score_metrics(await self._series(tenant_id, settings)).items():
            if not series.is_of_runs:
                own = where(ROWS_FIELD, "=", *cohort.rows.tolist())
            elif len(begun):
                # A run's scores have the time of its first call, if a clock puts that before the run.
                own = during(range(int(begun.min()) - HOUR * SLOT_MICROS, int(begun.max()) + 1))
            else:
                continue
            rates += await self._score_metrics.rates(tenant_id, {name: series}, own)
        return with_scores(cohort, rates), list(coverage(rates, "current", cohort))

    async def unjudged(
        self,
        tenant_id: str,
        settings: MonitorSettings,
        stretch: RowRange | None = None,
        since: int = -sys.maxsize,
    ) -> Ints:
        """The rows in the evaluator's uniform sample that have no result. Imported scores are never awaited."""
        fingerprint = settings.evaluator_fingerprint
        if fingerprint is None or fingerprint == IMPORTED_FINGERPRINT or not settings.evaluator_dimensions:
            return np.empty(0, np.int64)
        due = uniform_sample(await self._scores.sample_rate(tenant_id, fingerprint))
        due &= parse_filter(kept_filter(await self._scores.kept_evaluators(tenant_id), fingerprint))
        due &= where(EVALUATOR_FIELD, "!=", fingerprint) & where("started_at", ">=", since)
        wanted = settings.scope.for_application() & due
        return (await self._aggregates.trace_metrics(tenant_id, wanted, stretch=stretch)).rows

    async def by_ids(self, tenant_id: str, settings: MonitorSettings) -> MonitorSettings:
        """The settings with IDs for the evaluator, the cluster version and the clusters in the filter."""
        for problem in await self.filter_problems(tenant_id, settings):
            if not isinstance(problem, UnknownScoreError):
                raise problem
        names = await self.names(tenant_id)
        settings = settings.with_cluster_ids(names)
        named = (term.values for term in settings.scope.terms if term.field == "cluster_id")
        if unknown := [value for values in named for value in values if value and value not in names]:
            raise InputError(f"No cluster is named {unknown[0]!r}. List them with: verdict cluster inspect")
        if settings.grouping_mode == "cluster" and not settings.cluster_registry_version_id:
            if not (version := await self._clusters.active_version_id(tenant_id)):
                raise InputError("No cluster version is active. Fit and activate one with verdict cluster")
            settings = replace(settings, cluster_registry_version_id=version)
        evaluator = None
        if settings.evaluator_fingerprint:
            evaluator = find_evaluator(
                await self._scores.evaluators(tenant_id), settings.evaluator_fingerprint
            )
            settings = replace(settings, evaluator_fingerprint=evaluator.fingerprint)
        dimensions = checked_dimensions(evaluator, settings.evaluator_dimensions)
        return replace(settings, evaluator_dimensions=dimensions)

    async def filter_problems(self, tenant_id: str, settings: MonitorSettings) -> list[InputError]:
        return await self._scores.filter_problems(tenant_id, settings.scope)

    async def names(self, tenant_id: str) -> dict[str, str]:
        """What people call the clusters."""
        return await self._clusters.names(tenant_id)

    async def ids(self, tenant_id: str, rows: Ints) -> list[str]:
        """The IDs of the traces and runs at these rows, in the order of the rows."""
        ids = (await self._aggregates.attributes(tenant_id, np.unique(rows))).ids
        return [ids.values[code] or "" for code in ids.codes]

    async def last_position(self, tenant_id: str) -> int:
        return await self._aggregates.last_position(tenant_id)

    async def project(self, tenant_id: str, settings: MonitorSettings) -> str | None:
        """Assigns new traces to the clusters that the settings go by. Says what is left, if anything."""
        versions: list[str | None] = list(filter(None, [settings.cluster_registry_version_id]))
        if any(term.field == "cluster_id" for term in settings.scope.terms):
            versions.append(None)  # A filter follows the active version.
        for version in versions:
            projected = await self._projection.run(tenant_id, version, limit=PROJECTED_AT_ONCE)
            if projected.pending:
                return (
                    f"{projected.assigned:,} traces were just assigned to clusters, and more are waiting. Run "
                    f"this again, or finish them with: verdict cluster assign --version {projected.version_id}"
                )
        return None

    async def _runs(self, tenant_id: str, scope: Filter, labels: Sequence[str]) -> MetricFrame:
        return (await self._aggregates.run_metrics(tenant_id, scope, labels))[0]

    async def _series(self, tenant_id: str, settings: MonitorSettings) -> dict[str, SeriesPart]:
        evaluator = settings.evaluator_fingerprint or ""
        scores = await self._score_metrics.watched(tenant_id, evaluator)
        return asked(evaluator, settings.evaluator_dimensions) | scores
