"""The life of a monitor's policy: preview, activate, and then a new baseline or a stop."""

import asyncio
import sys
from collections.abc import Callable
from datetime import datetime

import numpy as np
from msgspec.structs import replace

from verdict.app.clusters.assignment import Projection
from verdict.app.drift.compare import Cohorts, Compare, CompareRequest
from verdict.app.drift.monitors import active_monitor, stored_monitor, stored_preview
from verdict.domain.drift import incidents
from verdict.domain.drift.frame import Ints, MetricFrame
from verdict.domain.drift.looks import NextCohort, collecting, command, staleness
from verdict.domain.drift.model import JudgeCoverage
from verdict.domain.drift.monitor import CohortState
from verdict.domain.drift.policy import (
    DEFAULT_NAME,
    Monitor,
    MonitorPosition,
    MonitorSettings,
    NotReadyError,
    Policy,
    PolicyConflictError,
    PolicyPreview,
    Resolution,
)
from verdict.domain.errors import InputError
from verdict.domain.ports.aggregates import AggregateRepository, RowRange
from verdict.domain.ports.clusters import ClusterRepository
from verdict.domain.ports.monitors import MonitorChanges, MonitorRepository
from verdict.domain.ports.scores import ScoreRepository
from verdict.domain.scores.model import IMPORTED_FINGERPRINT
from verdict.domain.scores.planning import uniform_sample
from verdict.domain.traces.filters import EVALUATOR_FIELD, parse_filter, where
from verdict.domain.values import as_utc, count, new_id, to_micros, utc_now

PROJECTED_AT_ONCE = 50_000


class Inputs:
    def __init__(
        self, aggregates: AggregateRepository, scores: ScoreRepository, projection: Projection
    ) -> None:
        self._aggregates = aggregates
        self._scores = scores
        self._projection = projection

    async def project(self, tenant_id: str, settings: MonitorSettings) -> str | None:
        """Assigns new traces to the clusters that the policy goes by. Returns what is left, if anything."""
        versions: list[str | None] = (
            [settings.cluster_registry_version_id] if settings.cluster_registry_version_id else []
        )
        if any(term.field == "cluster_id" for term in parse_filter(settings.where).terms):
            versions.append(None)  # A filter follows the active version.
        for version in versions:
            projected = await self._projection.run(tenant_id, version, limit=PROJECTED_AT_ONCE)
            if projected.pending:
                return (
                    f"{projected.assigned:,} traces were just assigned to clusters, and more are waiting. Run "
                    f"this again, or finish them with: verdict cluster assign --version {projected.version_id}"
                )
        return None

    async def intake(self, tenant_id: str, settings: MonitorSettings, after: int, through: int) -> NextCohort:
        scope, labels = parse_filter(settings.where), [settings.group_by] if settings.group_by else []
        stretch = RowRange(after, through, settings.prospective_target)
        traces = await self._aggregates.trace_metrics(tenant_id, scope.for_application(), labels, stretch)
        runs, revisions = await self._aggregates.run_metrics(tenant_id, scope, labels, stretch)
        return NextCohort.of(traces, runs, revisions, settings.prospective_target, through)

    async def unjudged(
        self,
        tenant_id: str,
        settings: MonitorSettings,
        after: int,
        through: int = sys.maxsize,
        limit: int = sys.maxsize,
    ) -> Ints:
        """The rows in the evaluator's uniform sample that have no result. Imported scores are never awaited."""
        fingerprint = settings.evaluator_fingerprint
        if fingerprint is None or fingerprint == IMPORTED_FINGERPRINT:
            return np.empty(0, np.int64)
        due = uniform_sample(await self._scores.sample_rate(tenant_id, fingerprint))
        wanted = (
            parse_filter(settings.where).for_application() & due & where(EVALUATOR_FIELD, "!=", fingerprint)
        )
        return (
            await self._aggregates.trace_metrics(tenant_id, wanted, stretch=RowRange(after, through, limit))
        ).rows

    async def judged(
        self, tenant_id: str, settings: MonitorSettings, cohort: MetricFrame
    ) -> tuple[MetricFrame, list[JudgeCoverage]]:
        coverage = []
        for dimension in settings.evaluator_dimensions:
            verdicts = await self._aggregates.verdicts(
                tenant_id, settings.evaluator_fingerprint or "", dimension, top_ups=False, rows=cohort.rows
            )
            cohort = verdicts.added_to(cohort)
            coverage.append(verdicts.coverage("current", cohort))
        return cohort, coverage


# As the expected policy: none may be active.
NO_POLICY = "none"


class Policies:
    def __init__(
        self,
        monitors: MonitorRepository,
        compare: Compare,
        inputs: Inputs,
        aggregates: AggregateRepository,
        clusters: ClusterRepository,
        clock: Callable[[], datetime] = utc_now,
    ) -> None:
        self._monitors = monitors
        self._compare = compare
        self._inputs = inputs
        self._aggregates = aggregates
        self._clusters = clusters
        self._clock = clock

    async def preview(self, tenant_id: str, settings: MonitorSettings) -> PolicyPreview:
        """Compares past traffic, and stores its reference as a candidate baseline. May raise NotReadyError."""
        settings = await self._pinned(tenant_id, settings)
        if unfinished := await self._inputs.project(tenant_id, settings):
            raise NotReadyError("projection_pending", unfinished)
        cohorts = await self._compare.cohorts(tenant_id, _request(settings), settings.group_by)
        if evaluator := cohorts.evaluator:
            dimensions = settings.evaluator_dimensions or evaluator.dimensions
            settings = replace(
                settings, evaluator_fingerprint=evaluator.fingerprint, evaluator_dimensions=dimensions
            )
        comparison = await self._compare.test(tenant_id, cohorts, settings.thresholds)
        reference, current = cohorts.sides
        watch = await asyncio.to_thread(CohortState.of, settings, reference, cohorts.metrics, current)
        await self._require_judgments(tenant_id, watch, cohorts)
        if stale := staleness(watch.baseline.unseen(current), settings):
            status = "alert" if comparison.status == "alert" else "reference_stale"
            comparison = replace(comparison, status=status, reason=stale)
        preview = PolicyPreview(Policy(f"pol_{new_id()}", self._clock(), settings), comparison)
        await self._monitors.add_preview(tenant_id, preview, watch, reference.rows)
        return preview

    async def activate(
        self, tenant_id: str, policy_id: str, expected_active_policy_id: str | None = None
    ) -> Monitor:
        """Watches whatever is stored from now on. Open incidents end, since their baseline does."""
        preview = await stored_preview(self._monitors, tenant_id, policy_id)
        policy, comparison = preview.policy, preview.comparison
        old = await stored_monitor(self._monitors, tenant_id, policy.settings.name)
        active = old.active_policy.policy_id if old.active_policy else NO_POLICY
        if active == policy_id:
            return old
        if expected_active_policy_id not in (None, active):
            raise PolicyConflictError(
                f"The active policy of {old.name} is {active}, not {expected_active_policy_id}"
            )
        watch = await self._monitors.first_watch(tenant_id, policy_id)
        if preview.state != "candidate" or watch is None:
            raise InputError(f"{policy_id} is retired. Make a new one with: {command('preview', old.name)}")
        if comparison.reference_units < policy.settings.minimum_reference or not watch.baseline.groups:
            raise InputError(f"The baseline is too small to watch against: {comparison.reason}")
        position = watch.recent.run_horizon = await self._aggregates.last_position(tenant_id)
        periods = filter(None, (comparison.reference_period, comparison.current_period))
        fresh = Monitor(
            old.name,
            "insufficient",
            policy_id=policy_id,
            policy=policy,
            activated_at=self._clock(),
            reference_units=comparison.reference_units,
            cursor=MonitorPosition(position, max(to_micros(period.last) for period in periods)),
        )
        if saved := await self._succeed(
            tenant_id, old, collecting(fresh, policy.settings), "new_baseline", watch
        ):
            return saved
        return await self.activate(tenant_id, policy_id, expected_active_policy_id)

    async def accept(
        self, tenant_id: str, name: str = DEFAULT_NAME, since: datetime | None = None
    ) -> Monitor:
        """Makes the traffic since the latest change the baseline of a new policy, otherwise the same."""
        monitor, policy = await active_monitor(self._monitors, tenant_id, name)
        starts = [each.explanation.onset or each.opened_at for each in monitor.incidents]
        if not starts and monitor.comparison and monitor.comparison.current_period:
            starts = [monitor.comparison.current_period.first]
        settings = replace(
            policy.settings,
            window_mode="count",
            reference_start=since or max(starts, default=policy.settings.reference_start),
            reference_end=None,
            current_start=None,
            current_end=None,
            cluster_registry_version_id=None,
        )
        preview = await self.preview(tenant_id, settings)
        return await self.activate(tenant_id, preview.policy.policy_id, policy.policy_id)

    async def stop(self, tenant_id: str, name: str = DEFAULT_NAME) -> Monitor:
        old, policy = await active_monitor(self._monitors, tenant_id, name)
        reason = f"It was stopped. To watch again, start with: {command('preview', name)}"
        stopped = Monitor(
            name, "stopped", reason, "preview", policy.policy_id, looks=old.looks, policy=policy
        )
        return await self._succeed(tenant_id, old, stopped, "stopped") or await self.stop(tenant_id, name)

    async def _succeed(
        self, tenant_id: str, old: Monitor, new: Monitor, how: Resolution, watch: CohortState | None = None
    ) -> Monitor | None:
        """None if another writer came first."""
        events = [incidents.resolution(each, how, old.looks, self._clock()) for each in old.incidents]
        new = replace(new, revision=old.revision + 1)
        return (
            new if await self._monitors.save(tenant_id, new, MonitorChanges(watch, events=events)) else None
        )

    async def _pinned(self, tenant_id: str, settings: MonitorSettings) -> MonitorSettings:
        if settings.grouping_mode != "cluster" or settings.cluster_registry_version_id:
            return settings
        if version := await self._clusters.active_version_id(tenant_id):
            return replace(settings, cluster_registry_version_id=version)
        raise InputError("No cluster version is active. Fit and activate one with verdict cluster")

    async def _require_judgments(self, tenant_id: str, watch: CohortState, cohorts: Cohorts) -> None:
        unjudged = await self._inputs.unjudged(tenant_id, watch.settings, 0)
        awaited = sum(
            int((np.isin(side.rows, unjudged) & watch.baseline.holds(side)).sum()) for side in cohorts.sides
        )
        if awaited and cohorts.evaluator:
            raise NotReadyError(
                "evaluator_pending",
                f"{cohorts.evaluator.label} has yet to judge {count(awaited, 'sampled trace')} of this preview. "
                "Run verdict pipeline with that judge, or preview only the dates that it has judged",
            )


def _request(settings: MonitorSettings) -> CompareRequest:
    def between(start: datetime | None, end: datetime | None) -> str:
        edges = (">=", start), ("<", end)
        return " ".join(f"started_at{sign}{as_utc(edge).isoformat()}" for sign, edge in edges if edge)

    reference = between(settings.reference_start, settings.reference_end)
    explicit = settings.window_mode == "explicit"
    return CompareRequest(
        reference=reference if explicit else None,
        current=between(settings.current_start, settings.current_end) or None,
        where=settings.where if explicit else f"{settings.where} {reference}",
        evaluator=settings.evaluator_fingerprint,
        dimensions=settings.evaluator_dimensions,
        reference_ratio=settings.reference_ratio,
    )
