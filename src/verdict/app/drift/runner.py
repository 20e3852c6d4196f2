"""Running monitors. What is saved depends on the traffic alone, not on who ran them or when."""

import asyncio

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.app.drift.backtest import Backtests
from verdict.app.drift.compare import Explainer
from verdict.app.drift.monitors import MonitorReads, active_monitor
from verdict.app.drift.policies import Inputs, Policies
from verdict.app.progress import Progress, quietly
from verdict.domain.clusters.model import ClusterError
from verdict.domain.drift.looks import (
    LookBatch,
    NextCohort,
    awaiting_judgments,
    awaiting_projection,
    collecting,
    evidence_lost,
)
from verdict.domain.drift.policy import DEFAULT_NAME, Monitor, Policy
from verdict.domain.ports.aggregates import AggregateRepository
from verdict.domain.ports.clusters import ClusterRepository
from verdict.domain.ports.monitors import MonitorChanges, MonitorRepository
from verdict.domain.values import count

LOOKS_A_COMMIT = 100
_AWAITED_AT_ONCE = 10_000


class MonitorRunner:
    def __init__(
        self,
        monitors: MonitorRepository,
        inputs: Inputs,
        aggregates: AggregateRepository,
        clusters: ClusterRepository,
        explainer: Explainer,
    ) -> None:
        self._monitors = monitors
        self._inputs = inputs
        self._aggregates = aggregates
        self._clusters = clusters
        self._explainer = explainer

    async def run_all(self, tenant_id: str, progress: Progress = quietly) -> list[Monitor]:
        active = [each.name for each in await self._monitors.monitors(tenant_id) if each.active_policy]
        return [await self.run(tenant_id, name, progress) for name in active]

    async def run(self, tenant_id: str, name: str = DEFAULT_NAME, progress: Progress = quietly) -> Monitor:
        """Takes a look at every cohort that was full when it began."""
        last = await self._aggregates.last_position(tenant_id)
        while True:
            old, policy = await active_monitor(self._monitors, tenant_id, name)
            if old.status == "requires_rebootstrap":
                return old
            if (advanced := await self._advance(tenant_id, old, policy, last)) is None:
                continue
            new, changes = advanced
            if new == old:
                return old
            new = replace(new, revision=old.revision + 1)
            # Whoever loses a race to another runner goes on from what the winner saved.
            if await self._monitors.save(tenant_id, new, changes):
                progress(f"{name}, {count(new.looks, 'look')}")
                if len(changes.looks) < LOOKS_A_COMMIT:
                    return new

    async def is_behind(self, tenant_id: str, monitor: Monitor) -> bool:
        """Whether the cohort that it was waiting for has filled since it last ran."""
        if monitor.active_policy is None or monitor.waiting_for != "traffic":
            return False
        after, last = monitor.cursor.position, await self._aggregates.last_position(tenant_id)
        settings = monitor.active_policy.settings
        return last > after and (await self._inputs.intake(tenant_id, settings, after, last)).full

    async def awaited_trace_ids(self, tenant_id: str, fingerprint: str) -> list[str]:
        """The sampled traces of the coming cohorts that this evaluator has yet to judge, oldest first."""
        rows = [np.empty(0, np.int64)]
        for monitor in await self._monitors.monitors(tenant_id):
            if (policy := monitor.active_policy) and policy.settings.evaluator_fingerprint == fingerprint:
                after = monitor.cursor.position
                rows.append(
                    await self._inputs.unjudged(tenant_id, policy.settings, after, limit=_AWAITED_AT_ONCE)
                )
        ids = (await self._aggregates.attributes(tenant_id, np.unique(np.concatenate(rows)))).ids
        return [ids.values[code] or "" for code in ids.codes]

    async def _advance(
        self, tenant_id: str, monitor: Monitor, policy: Policy, last: int
    ) -> tuple[Monitor, MonitorChanges] | None:
        """None if another writer has moved the monitor on."""
        try:
            unfinished = await self._inputs.project(tenant_id, policy.settings)
        except ClusterError as error:
            # Such as a missing embedding model, which must not stop the tenant's other monitors.
            unfinished = str(error)
        if unfinished:
            return awaiting_projection(monitor, unfinished), MonitorChanges()
        cursor = monitor.cursor
        intake = await self._inputs.intake(
            tenant_id, policy.settings, cursor.position, cursor.pending_through or max(last, cursor.position)
        )
        if cursor.pending_through:
            if await self._digest(tenant_id, intake) != cursor.pending_digest:
                return evidence_lost(monitor), MonitorChanges()
            intake = NextCohort(intake.facts, True, cursor.pending_through)
        if not intake.full:
            return collecting(intake.left_open(monitor), policy.settings), MonitorChanges()
        if (watch := await self._monitors.watch(tenant_id, monitor)) is None:
            return None

        batch = LookBatch(monitor, policy, watch)
        awaited = 0
        while intake.full and len(batch.looks) < LOOKS_A_COMMIT:
            if awaited := await self._awaited(tenant_id, batch, intake):
                break
            await self._look(tenant_id, batch, intake)
            intake = await self._inputs.intake(
                tenant_id, policy.settings, intake.through, max(last, intake.through)
            )
        monitor = await asyncio.to_thread(batch.finish, await self._clusters.names(tenant_id))
        if awaited:
            waiting = intake.left_waiting(monitor, await self._digest(tenant_id, intake))
            monitor = awaiting_judgments(waiting, policy.settings, awaited)
        else:
            monitor = collecting(intake.left_open(monitor), policy.settings)
        return monitor, MonitorChanges(watch if batch.looks else None, batch.looks, batch.events)

    async def _look(self, tenant_id: str, batch: LookBatch, intake: NextCohort) -> None:
        settings = batch.watch.settings
        cohort, coverage = await self._inputs.judged(tenant_id, settings, intake.facts)
        cases = await asyncio.to_thread(batch.look, replace(intake, facts=cohort), coverage)
        if cases:
            cells = await self._explainer.explain(
                tenant_id, list(cases.values()), settings.evaluator_fingerprint
            )
            batch.explained(dict(zip(cases, cells, strict=True)))

    async def _awaited(self, tenant_id: str, batch: LookBatch, intake: NextCohort) -> int:
        """New and unassigned groups are not tested, so their judgments are not waited for."""
        after = batch.monitor.cursor.position
        unjudged = await self._inputs.unjudged(tenant_id, batch.watch.settings, after, intake.through)
        return int((np.isin(intake.facts.rows, unjudged) & batch.watch.baseline.holds(intake.facts)).sum())

    async def _digest(self, tenant_id: str, intake: NextCohort) -> str:
        return await self._aggregates.content_digest(tenant_id, intake.facts.rows)


class Monitors(Struct, frozen=True):
    policies: Policies
    runner: MonitorRunner
    reads: MonitorReads
    backtests: Backtests
