"""Probes: sending a dataset to one model again and again, and opening an incident when its answers change."""

from collections.abc import Callable

from msgspec.structs import replace

from verdict.app.drift.monitors import stored_monitor
from verdict.app.replay.calling import ReplaySetup
from verdict.app.replay.replays import Replays, require_success
from verdict.domain.drift.policy import IncidentEvent, Monitor
from verdict.domain.errors import InputError
from verdict.domain.ports.monitors import MonitorChanges, MonitorRepository
from verdict.domain.ports.replays import ReplayRepository
from verdict.domain.replay import probes
from verdict.domain.replay.model import Probe, ReplayPreview
from verdict.domain.scores.planning import RunStatus
from verdict.domain.values import utc_now

_KEPT_RUNS = 10


class Probes:
    """Runs probes.

    Each probe is a monitor of its own, so its incidents are listed, told, muted and accepted like any other.
    """

    def __init__(
        self,
        replays: Replays,
        repository: ReplayRepository,
        monitors: MonitorRepository,
        setup_of: Callable[[Probe], ReplaySetup],
    ) -> None:
        self._replays = replays
        self._repository = repository
        self._monitors = monitors
        self._setup_of = setup_of

    async def preview(self, tenant_id: str, probe: Probe) -> ReplayPreview:
        """Prices a probe's first run, which asks everything twice. Raises InputError if it could not run."""
        return (await self._replays.plan(tenant_id, self._setup_of(probe), probe.name)).preview

    async def run(self, tenant_id: str, probe: Probe) -> Monitor:
        """The first run's answers are the baseline, and each later run is compared with them."""
        name, setup = probes.monitor_name(probe.name), self._setup_of(probe)
        if (stored := await stored_monitor(self._monitors, tenant_id, name)).active_policy:
            raise InputError(f"A monitor of traffic is named {name}. Give the probe another name")
        baseline = stored.baseline_replay_id
        if baseline and not await self._repository.replay(tenant_id, baseline):
            baseline = None
        plan = await self._replays.plan(tenant_id, setup, probe.name, baseline)
        replay = require_success(await self._replays.run(tenant_id, setup, plan))
        if replay.status is not RunStatus.COMPLETED:
            raise InputError(f"{replay.reason}. The next run goes on from here")
        monitor = await self._change(tenant_id, name, lambda old: probes.after(old, replay, bool(baseline)))
        await self._remove_old_runs(tenant_id, probe.name, monitor)
        return monitor

    async def forget(self, tenant_id: str, name: str) -> None:
        """Resolves a probe's incident, and forgets its baseline and its answers."""
        monitor_name = probes.monitor_name(name)
        if (await stored_monitor(self._monitors, tenant_id, monitor_name)).is_probe:
            await self._change(tenant_id, monitor_name, lambda old: probes.stopped(old, utc_now()))
        runs = await self._replays.recent(tenant_id, name)
        await self._repository.remove_replays(tenant_id, [each.replay_id for each in runs])

    async def _change(
        self, tenant_id: str, name: str, changed: Callable[[Monitor], tuple[Monitor, list[IncidentEvent]]]
    ) -> Monitor:
        while True:
            old = await stored_monitor(self._monitors, tenant_id, name)
            new, events = changed(old)
            new = replace(new, revision=old.revision + 1)
            if await self._monitors.save(tenant_id, new, MonitorChanges(events=events)):
                return new

    async def _remove_old_runs(self, tenant_id: str, name: str, monitor: Monitor) -> None:
        incidents = await self._monitors.incidents(tenant_id, monitor.name, None, _KEPT_RUNS, 0)
        needed = {monitor.baseline_replay_id, *(each.replay_id for each in incidents)}
        old = (await self._replays.recent(tenant_id, name))[_KEPT_RUNS:]
        await self._repository.remove_replays(
            tenant_id, [each.replay_id for each in old if each.replay_id not in needed]
        )
