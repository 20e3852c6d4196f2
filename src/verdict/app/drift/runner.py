"""Running the active monitors. Any number of runners may do so at once."""

import sys

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.app.drift.backtest import Backtests
from verdict.app.drift.cohorts import LOOKS_A_COMMIT, CohortTester
from verdict.app.drift.monitors import MonitorReads, stored_monitor
from verdict.app.drift.policies import Policies
from verdict.app.drift.sources import Sources
from verdict.app.drift.watching import Watcher
from verdict.domain.clusters.model import ClusterError
from verdict.domain.drift.policy import DEFAULT_NAME, Monitor, Policy
from verdict.domain.ports.aggregates import RowRange
from verdict.domain.ports.monitors import MonitorChanges, MonitorRepository
from verdict.domain.values import DAY_MICROS, Progress, count, quietly

_AWAITED_AT_ONCE = 10_000


class MonitorRunner:
    """Commits each run under the monitor's revision number, so each look and event happens once."""

    def __init__(
        self,
        monitors: MonitorRepository,
        sources: Sources,
        policies: Policies,
        watcher: Watcher,
        cohorts: CohortTester,
    ) -> None:
        self._monitors = monitors
        self._sources = sources
        self._policies = policies
        self._watcher = watcher
        self._cohorts = cohorts

    async def run_all(self, tenant_id: str, progress: Progress = quietly) -> list[Monitor]:
        active = [each.name for each in await self._monitors.monitors(tenant_id) if each.active_policy]
        return [await self.run(tenant_id, name, progress) for name in active]

    async def run(self, tenant_id: str, name: str = DEFAULT_NAME, progress: Progress = quietly) -> Monitor:
        """Looks at everything that was stored when it began."""
        last = await self._sources.last_position(tenant_id)
        while True:
            old = await stored_monitor(self._monitors, tenant_id, name)
            policy = old.require_active()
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
        """Whether calls that it would look at have been stored since it last ran."""
        if monitor.active_policy is None or monitor.waiting_for != "traffic":
            return False
        settings, after = monitor.active_policy.settings, monitor.cursor.position
        if (last := await self._sources.last_position(tenant_id)) <= after:
            return False
        if settings.by_cohorts:
            return (await self._cohorts.next_cohort(tenant_id, settings, after, last)).full
        calls, runs, _ = await self._sources.stored_between(
            tenant_id, settings.scope, RowRange(after, last, 1)
        )
        return bool(len(calls) or len(runs))

    async def backlog(self, tenant_id: str, monitor: Monitor) -> int:
        """How many stored calls and runs it has yet to read, counting at most `_AWAITED_AT_ONCE`."""
        policy = monitor.active_policy
        # The calls of a cohort that is still filling are not late.
        if policy is None or (policy.settings.by_cohorts and not await self.is_behind(tenant_id, monitor)):
            return 0
        last = await self._sources.last_position(tenant_id)
        stretch = RowRange(monitor.cursor.position, last, _AWAITED_AT_ONCE)
        calls, runs, _ = await self._sources.stored_between(tenant_id, policy.settings.scope, stretch)
        return min(len(calls) + len(runs), _AWAITED_AT_ONCE)

    async def awaited_trace_ids(self, tenant_id: str, fingerprint: str) -> list[str]:
        """The sampled traces that monitors need this evaluator to judge, oldest first."""
        rows = [np.empty(0, np.int64)]
        for monitor in await self._monitors.monitors(tenant_id):
            if (policy := monitor.active_policy) and policy.settings.evaluator_fingerprint == fingerprint:
                after, since = monitor.cursor.position, -sys.maxsize
                if not policy.settings.by_cohorts:
                    after, since = 0, monitor.cursor.newest_time - 2 * DAY_MICROS
                stretch = RowRange(after, sys.maxsize, _AWAITED_AT_ONCE)
                rows.append(await self._sources.unjudged(tenant_id, policy.settings, stretch, since))
        return await self._sources.ids(tenant_id, np.concatenate(rows))

    async def _advance(
        self, tenant_id: str, monitor: Monitor, policy: Policy, last: int
    ) -> tuple[Monitor, MonitorChanges] | None:
        """None if another writer has moved the monitor on."""
        try:
            unfinished = await self._sources.project(tenant_id, policy.settings)
        except ClusterError as error:
            # Such as a missing embedding model, which must not stop the tenant's other monitors.
            unfinished = str(error)
        if unfinished:
            waiting = replace(
                monitor, status="projection_pending", reason=unfinished, waiting_for="projection"
            )
            return waiting, MonitorChanges()
        if policy.settings.by_cohorts:
            return await self._cohorts.advance(tenant_id, monitor, policy, last)
        return await self._watcher.advance(tenant_id, await self._policies.upgraded(tenant_id, monitor), last)


class Monitors(Struct, frozen=True):
    """The use cases of monitors."""

    policies: Policies
    runner: MonitorRunner
    reads: MonitorReads
    backtests: Backtests
