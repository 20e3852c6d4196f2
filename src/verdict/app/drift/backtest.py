"""Running a monitor over the stored history. Nothing is stored or sent."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import datetime

import numpy as np
from msgspec.structs import replace

from verdict.domain.drift.backtest import Backtest, backtest, default_start
from verdict.domain.drift.compare import misdated_calls
from verdict.domain.drift.detection import Rules
from verdict.domain.drift.frame import MetricFrame
from verdict.domain.drift.model import TRACE_METRICS, Metric, judge_metric, run_metrics
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.drift.rollups import ALL_TIME, SLOT_MICROS, Rollups, roll_up
from verdict.domain.errors import InputError
from verdict.domain.ports.aggregates import AggregateRepository
from verdict.domain.ports.clusters import ClusterRepository
from verdict.domain.ports.scores import ScoreRepository
from verdict.domain.scores.model import find_evaluator
from verdict.domain.traces.filters import Filter, parse_filter, pinned_cluster_field
from verdict.domain.values import to_micros, utc_now


class Backtests:
    def __init__(
        self,
        aggregates: AggregateRepository,
        scores: ScoreRepository,
        clusters: ClusterRepository,
        clock: Callable[[], datetime] = utc_now,
    ) -> None:
        self._aggregates = aggregates
        self._scores = scores
        self._clusters = clusters
        self._clock = clock

    async def run(self, tenant_id: str, settings: MonitorSettings, *, by_ratio: bool = False) -> Backtest:
        """The baseline is the settings' explicit window, their ratio if `by_ratio`, or else the first week."""
        if settings.sequential_method == "quadratic_alpha_spending_v1":
            raise InputError("A backtest replays the normal range, and not quadratic_alpha_spending_v1")
        where, group_by = parse_filter(settings.where), await self._group_by(tenant_id, settings)
        slots = range(
            _slot(settings.reference_start, ALL_TIME.start), _slot(settings.current_end, ALL_TIME.stop)
        )
        calls = await self._aggregates.rollups(
            tenant_id, where.for_application(), slots, group_by, save=False
        )
        parts, metrics = [calls], list(TRACE_METRICS if calls else ())
        for facts, more in (
            await self._runs(tenant_id, where, calls.fields),
            await self._judged(tenant_id, where, calls.fields, settings),
        ):
            if more:
                parts.append((await asyncio.to_thread(roll_up, facts, more)).only(more))
                metrics += more
        rollups = self._dated(Rollups.joined(parts, calls.fields).between(slots.start, slots.stop), settings)
        if not rollups:
            raise InputError("No stored call matches, so there is nothing to replay")
        rules = Rules(tuple(metrics), settings.thresholds, group_by)
        started = _slot(
            settings.current_start, _split(rollups, settings) if by_ratio else default_start(rollups)
        )
        names = await self._clusters.names(tenant_id)
        return await asyncio.to_thread(backtest, rollups, rules, started, settings.name, names)

    async def _group_by(self, tenant_id: str, settings: MonitorSettings) -> str | None:
        if settings.grouping_mode != "cluster" or settings.cluster_registry_version_id:
            return settings.group_by
        if version := await self._clusters.active_version_id(tenant_id):
            return pinned_cluster_field(version)
        raise InputError("No cluster version is active. Fit and activate one with verdict cluster")

    async def _runs(
        self, tenant_id: str, where: Filter, fields: Sequence[str]
    ) -> tuple[MetricFrame, Sequence[Metric]]:
        runs, _ = await self._aggregates.run_metrics(tenant_id, where, fields)
        return runs, run_metrics(runs.columns) if len(runs) else ()

    async def _judged(
        self, tenant_id: str, where: Filter, fields: Sequence[str], settings: MonitorSettings
    ) -> tuple[MetricFrame, Sequence[Metric]]:
        if not settings.evaluator_fingerprint:
            return MetricFrame.of([]), ()
        evaluator = find_evaluator(await self._scores.evaluators(tenant_id), settings.evaluator_fingerprint)
        dimensions = settings.evaluator_dimensions or evaluator.dimensions
        if unknown := set(dimensions) - set(evaluator.dimensions):
            raise InputError(f"{evaluator.label} has no dimension {min(unknown)!r}")
        facts = await self._aggregates.trace_metrics(tenant_id, where.for_application(), fields)
        for dimension in dimensions:
            verdicts = await self._aggregates.verdicts(
                tenant_id, evaluator.fingerprint, dimension, top_ups=False
            )
            facts = verdicts.added_to(facts)
        return facts, [judge_metric(dimension) for dimension in dimensions]

    def _dated(self, rollups: Rollups, settings: MonitorSettings) -> Rollups:
        """Without strays from the future, and without what lies between two explicit windows."""
        cells = replace(MetricFrame.of([]), rows=rollups.newest, started_at=rollups.newest)
        skipped = range(_slot(settings.reference_end, 0), _slot(settings.current_start, 0))
        between = (rollups.slots >= skipped.start) & (rollups.slots < skipped.stop)
        return rollups.take(~misdated_calls(cells, to_micros(self._clock())) & ~between)


def _slot(time: datetime | None, default: int) -> int:
    return to_micros(time) // SLOT_MICROS if time else default


def _split(rollups: Rollups, settings: MonitorSettings) -> int:
    if not 0 <= settings.reference_ratio < 1:
        raise InputError("reference_ratio must be at least 0 and below 1")
    calls = np.cumsum(np.maximum(rollups.calls, 1))
    return int(rollups.slots[np.searchsorted(calls, settings.reference_ratio * calls[-1])])
