"""The lifecycle of a policy: preview, activate, and in the end a new baseline or a stop."""

import asyncio
from collections.abc import Callable
from datetime import datetime

import numpy as np
from msgspec.structs import replace

from verdict.app.compare import Cohorts, Compare, CompareRequest
from verdict.app.monitor.inputs import Inputs
from verdict.app.monitor.reads import active_monitor, stored_monitor, stored_preview
from verdict.domain.cohorts.wording import count
from verdict.domain.errors import InputError
from verdict.domain.ids import new_id
from verdict.domain.monitor import incidents
from verdict.domain.monitor.policy import DEFAULT_NAME, Policy, Settings
from verdict.domain.monitor.results import (
    Cursor,
    Monitor,
    NotReadyError,
    PolicyConflictError,
    Preview,
    Resolution,
)
from verdict.domain.monitor.snapshot import command, staleness
from verdict.domain.monitor.status import collecting
from verdict.domain.monitor.watch import Watch
from verdict.domain.ports.clusters import ClusterDirectory
from verdict.domain.ports.facts import FactReads
from verdict.domain.ports.monitors import Changes, MonitorStore
from verdict.domain.times import as_utc, to_micros, utc_now

# As the expected policy: none may be active.
NO_POLICY = "none"


class Policies:
    def __init__(
        self,
        store: MonitorStore,
        compare: Compare,
        inputs: Inputs,
        facts: FactReads,
        clusters: ClusterDirectory,
        clock: Callable[[], datetime] = utc_now,
    ) -> None:
        self._store = store
        self._compare = compare
        self._inputs = inputs
        self._facts = facts
        self._clusters = clusters
        self._clock = clock

    async def preview(self, tenant_id: str, settings: Settings) -> Preview:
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
        watch = await asyncio.to_thread(Watch.of, settings, reference, cohorts.metrics, current)
        await self._require_judgments(tenant_id, watch, cohorts)
        if stale := staleness(watch.baseline.unseen(current), settings):
            status = "alert" if comparison.status == "alert" else "reference_stale"
            comparison = replace(comparison, status=status, reason=stale)
        preview = Preview(Policy(f"pol_{new_id()}", self._clock(), settings), comparison)
        await self._store.add_preview(tenant_id, preview, watch, reference.rows)
        return preview

    async def activate(
        self, tenant_id: str, policy_id: str, expected_active_policy_id: str | None = None
    ) -> Monitor:
        """Watches whatever is stored from now on. Open incidents end, since their baseline does."""
        preview = await stored_preview(self._store, tenant_id, policy_id)
        policy, comparison = preview.policy, preview.comparison
        old = await stored_monitor(self._store, tenant_id, policy.settings.name)
        active = old.active_policy.policy_id if old.active_policy else NO_POLICY
        if active == policy_id:
            return old
        if expected_active_policy_id not in (None, active):
            raise PolicyConflictError(
                f"The active policy of {old.name} is {active}, not {expected_active_policy_id}"
            )
        watch = await self._store.first_watch(tenant_id, policy_id)
        if preview.state != "candidate" or watch is None:
            raise InputError(f"{policy_id} is retired. Make a new one with: {command('preview', old.name)}")
        if comparison.reference_units < policy.settings.minimum_reference or not watch.baseline.groups:
            raise InputError(f"The baseline is too small to watch against: {comparison.reason}")
        position = watch.recent.run_horizon = await self._facts.last_position(tenant_id)
        periods = filter(None, (comparison.reference_period, comparison.current_period))
        fresh = Monitor(
            old.name,
            "insufficient",
            policy_id=policy_id,
            policy=policy,
            activated_at=self._clock(),
            reference_units=comparison.reference_units,
            cursor=Cursor(position, max(to_micros(period.last) for period in periods)),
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
        monitor, policy = await active_monitor(self._store, tenant_id, name)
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
        old, policy = await active_monitor(self._store, tenant_id, name)
        reason = f"It was stopped. To watch again, start with: {command('preview', name)}"
        stopped = Monitor(
            name, "stopped", reason, "preview", policy.policy_id, looks=old.looks, policy=policy
        )
        return await self._succeed(tenant_id, old, stopped, "stopped") or await self.stop(tenant_id, name)

    async def _succeed(
        self, tenant_id: str, old: Monitor, new: Monitor, how: Resolution, watch: Watch | None = None
    ) -> Monitor | None:
        """None if another writer came first."""
        events = [incidents.resolution(each, how, old.looks, self._clock()) for each in old.incidents]
        new = replace(new, revision=old.revision + 1)
        return new if await self._store.save(tenant_id, new, Changes(watch, events=events)) else None

    async def _pinned(self, tenant_id: str, settings: Settings) -> Settings:
        if settings.grouping_mode != "cluster" or settings.cluster_registry_version_id:
            return settings
        if version := await self._clusters.active_version_id(tenant_id):
            return replace(settings, cluster_registry_version_id=version)
        raise InputError("No cluster version is active. Fit and activate one with verdict cluster")

    async def _require_judgments(self, tenant_id: str, watch: Watch, cohorts: Cohorts) -> None:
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


def _request(settings: Settings) -> CompareRequest:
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
