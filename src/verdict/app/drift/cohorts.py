"""One run of a monitor of cohorts. What it saves depends on the traffic alone, not on who ran it or when."""

import asyncio
import sys

import numpy as np
from msgspec.structs import replace

from verdict.app.drift.explainer import Explainer
from verdict.app.drift.sources import Sources
from verdict.domain.drift.compare import Rate
from verdict.domain.drift.looks import LookBatch, NextCohort, awaiting_judgments, collecting, evidence_lost
from verdict.domain.drift.model import OUTCOME_PREFIX
from verdict.domain.drift.policy import Monitor, MonitorSettings, Policy
from verdict.domain.ports.aggregates import AggregateRepository, RowRange
from verdict.domain.ports.monitors import MonitorChanges, MonitorRepository

LOOKS_A_COMMIT = 100


class CohortTester:
    """Runs monitors under `quadratic_alpha_spending_v1`. The caller commits what it returns."""

    def __init__(
        self,
        monitors: MonitorRepository,
        sources: Sources,
        aggregates: AggregateRepository,
        explainer: Explainer,
    ) -> None:
        self._monitors = monitors
        self._sources = sources
        self._aggregates = aggregates
        self._explainer = explainer

    async def advance(
        self, tenant_id: str, monitor: Monitor, policy: Policy, last: int
    ) -> tuple[Monitor, MonitorChanges] | None:
        """Looks at the cohorts that are full at the position `last`. None if another writer moved the monitor on."""
        cursor, settings = monitor.cursor, policy.settings
        through = cursor.pending_through or max(last, cursor.position)
        cohort = await self.next_cohort(tenant_id, settings, cursor.position, through)
        if cursor.pending_through:
            if await self._digest(tenant_id, cohort) != cursor.pending_digest:
                return evidence_lost(monitor), MonitorChanges()
            cohort = NextCohort(cohort.facts, True, cursor.pending_through)
        if not cohort.full:
            return collecting(cohort.left_open(monitor), settings), MonitorChanges()
        if (state := await self._monitors.cohorts(tenant_id, monitor)) is None:
            return None

        rates = [await self._as_defined(tenant_id, each) for each in state.baseline.rates]
        state.baseline = replace(state.baseline, rates=rates)
        batch = LookBatch(monitor, policy, state)
        awaited = 0
        while cohort.full and len(batch.looks) < LOOKS_A_COMMIT:
            if awaited := await self._awaited(tenant_id, batch, cohort):
                break
            await self._look(tenant_id, batch, cohort)
            cohort = await self.next_cohort(tenant_id, settings, cohort.through, max(last, cohort.through))
        monitor = await asyncio.to_thread(batch.finish, await self._sources.names(tenant_id))
        if awaited:
            waiting = cohort.left_waiting(monitor, await self._digest(tenant_id, cohort))
            monitor = awaiting_judgments(waiting, settings, awaited)
        else:
            monitor = collecting(cohort.left_open(monitor), settings)
        return monitor, MonitorChanges(state if batch.looks else None, batch.looks, batch.events)

    async def next_cohort(
        self, tenant_id: str, settings: MonitorSettings, after: int, through: int
    ) -> NextCohort:
        target, labels = settings.prospective_target, [settings.grouping] if settings.grouping else []
        stretch = RowRange(after, through, target)
        stored = await self._sources.stored_between(tenant_id, settings.scope, stretch, labels)
        return NextCohort.of(*stored, target, through)

    async def _as_defined(self, tenant_id: str, rate: Rate) -> Rate:
        """Which way is worse for an outcome may have been said after the baseline was taken."""
        if not rate.metric.name.startswith(OUTCOME_PREFIX):
            return rate
        defined = await self._sources.metric(tenant_id, rate.metric.name)
        return replace(rate, metric=replace(rate.metric, worse=defined.worse))

    async def _look(self, tenant_id: str, batch: LookBatch, cohort: NextCohort) -> None:
        settings = batch.state.settings
        scored, coverage = await self._sources.with_scores(tenant_id, settings, cohort.facts)
        cases = await asyncio.to_thread(batch.look, replace(cohort, facts=scored), coverage)
        cells = await self._explainer.explain(tenant_id, list(cases.values()), settings.evaluator_fingerprint)
        batch.explained(dict(zip(cases, cells, strict=True)))

    async def _awaited(self, tenant_id: str, batch: LookBatch, cohort: NextCohort) -> int:
        """New and unassigned groups are not tested, so their judgments are not waited for."""
        stretch = RowRange(batch.monitor.cursor.position, cohort.through, sys.maxsize)
        unjudged = await self._sources.unjudged(tenant_id, batch.state.settings, stretch)
        return int((np.isin(cohort.facts.rows, unjudged) & batch.state.baseline.holds(cohort.facts)).sum())

    async def _digest(self, tenant_id: str, cohort: NextCohort) -> str:
        return await self._aggregates.content_digest(tenant_id, cohort.facts.rows)
