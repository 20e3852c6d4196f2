"""What people do to a monitor: start it, change its settings, accept or mute an incident, and stop it."""

import asyncio
from datetime import datetime

import numpy as np
from msgspec.structs import replace

from verdict.app.audit import Audit
from verdict.app.drift.compare import Cohorts, Compare, CompareRequest
from verdict.app.drift.monitors import active_monitor, stored_monitor, stored_preview
from verdict.app.drift.sources import Sources
from verdict.app.drift.watching import Watcher
from verdict.domain.drift import incidents
from verdict.domain.drift.cohorts import CohortState
from verdict.domain.drift.frame import MetricFrame
from verdict.domain.drift.looks import collecting, staleness
from verdict.domain.drift.model import Comparison
from verdict.domain.drift.policy import (
    DEFAULT_NAME,
    Acceptance,
    Incident,
    Monitor,
    MonitorPosition,
    MonitorSettings,
    NotReadyError,
    Policy,
    PolicyConflictError,
    PolicyPreview,
    Resolution,
    command,
)
from verdict.domain.drift.watch import Followed, Watch
from verdict.domain.errors import InputError
from verdict.domain.ports.monitors import MonitorChanges, MonitorRepository
from verdict.domain.traces.filters import JUDGE_PREFIX
from verdict.domain.values import as_utc, count, is_id, new_id, to_micros, utc_now

# As the expected policy: none may be active.
NO_POLICY = "none"


class Policies:
    """Changes monitors. A change that loses a race with a runner starts again from what the runner saved."""

    def __init__(
        self, monitors: MonitorRepository, compare: Compare, sources: Sources, watcher: Watcher, audit: Audit
    ) -> None:
        self._monitors = monitors
        self._compare = compare
        self._sources = sources
        self._watcher = watcher
        self._audit = audit

    async def start(
        self, tenant_id: str, settings: MonitorSettings, expected_active_policy_id: str | None = None
    ) -> Monitor:
        """Previews and activates. A monitor that is running with these settings already is left as it is."""
        settings = await self._completed(tenant_id, settings)
        old = await stored_monitor(self._monitors, tenant_id, settings.name)
        _check_expected(old, expected_active_policy_id)
        if (
            old.active_policy
            and old.active_policy.settings == settings
            and old.status != "requires_rebootstrap"
        ):
            return old
        preview = await self.preview(tenant_id, settings)
        return await self.activate(tenant_id, preview.policy.policy_id, expected_active_policy_id)

    async def preview(self, tenant_id: str, settings: MonitorSettings) -> PolicyPreview:
        """Compares past traffic, and stores the settings for activation. May raise NotReadyError."""
        settings = await self._completed(tenant_id, settings)
        if unfinished := await self._sources.project(tenant_id, settings):
            raise NotReadyError("projection_pending", unfinished)
        cohorts = await self._compare.cohorts(
            tenant_id, _request(settings), settings.grouping, every_score=not settings.by_cohorts
        )
        comparison = await self._compare.test(tenant_id, cohorts, settings.thresholds)
        watch = None
        if settings.by_cohorts:
            reference, current = map(MetricFrame.joined, zip(*cohorts.parts, strict=True))
            watch = await asyncio.to_thread(CohortState.of, settings, reference, cohorts.metrics, current)
            if stale := staleness(watch.baseline.unseen(current), settings):
                status = "alert" if comparison.status == "alert" else "reference_stale"
                comparison = replace(comparison, status=status, reason=stale)
        await self._require_judgments(tenant_id, settings, watch, cohorts)
        preview = PolicyPreview(Policy(f"pol_{new_id()}", utc_now(), settings), comparison)
        await self._monitors.add_preview(tenant_id, preview, watch)
        return preview

    async def activate(
        self, tenant_id: str, policy_id: str, expected_active_policy_id: str | None = None
    ) -> Monitor:
        """Starts watching. Unless the policy names a new baseline, what its monitor learned and accepted stays."""
        preview = await stored_preview(self._monitors, tenant_id, policy_id)
        policy, comparison, settings = preview.policy, preview.comparison, preview.policy.settings
        old = await stored_monitor(self._monitors, tenant_id, settings.name)
        if old.active_policy and old.active_policy.policy_id == policy_id:
            return old
        _check_expected(old, expected_active_policy_id)
        if preview.state != "candidate":
            raise InputError(f"{policy_id} is retired. Make a new one with: {command('preview', old.name)}")
        watch = await self._monitors.first_watch(tenant_id, policy_id) if settings.by_cohorts else None
        is_small = comparison.reference_units < settings.minimum_reference or (
            watch and not watch.baseline.groups
        )
        if is_small and (watch or settings.window_mode == "explicit"):
            raise InputError(f"The baseline is too small to watch against: {comparison.reason}")
        position = await self._sources.last_position(tenant_id)
        new = Monitor(old.name, "insufficient", waiting_for="traffic", policy_id=policy_id, policy=policy)
        new = replace(new, activated_at=utc_now(), cursor=MonitorPosition(position, _newest_time(comparison)))
        keeps_baseline = (
            old.active_policy is not None and old.active_policy.settings.reference == settings.reference
        )
        if watch:
            watch.recent.run_horizon = position
            new = collecting(replace(new, reference_units=comparison.reference_units), settings)
            changes = MonitorChanges(watch)
        else:
            new = replace(
                new,
                watch=Watch.after(comparison, settings.window_mode == "explicit", settings.reference_start),
            )
            if keeps_baseline and old.active_policy and not old.active_policy.settings.by_cohorts:
                new = _continuing(*await self.upgraded(tenant_id, old, old.active_policy), new, settings)
            new, changes = await self._watcher.advance(tenant_id, new, policy, position)
        saved = await self._succeed(
            tenant_id, old, new, "settings_changed" if keeps_baseline else "new_baseline", changes
        )
        return saved or await self.activate(tenant_id, policy_id, expected_active_policy_id)

    async def acceptance(
        self, tenant_id: str, name: str = DEFAULT_NAME, incident_id: str | None = None
    ) -> Acceptance:
        """What `accept` would change. Nothing is saved."""
        return (await self._accepting(tenant_id, name, incident_id))[0]

    async def accept(
        self,
        tenant_id: str,
        name: str = DEFAULT_NAME,
        since: datetime | None = None,
        incident_id: str | None = None,
    ) -> Monitor:
        """Makes one incident the new normal. With `since`, all traffic from then on is a new baseline instead."""
        if since and incident_id:
            raise InputError("Give an incident to accept or a time for a new baseline, and not both")
        if incident_id:
            name = (await self._incident(tenant_id, incident_id)).monitor
        if since or not (await stored_monitor(self._monitors, tenant_id, name)).is_probe:
            old, policy = await active_monitor(self._monitors, tenant_id, name)
            if since or policy.settings.by_cohorts:
                if incident_id:
                    await self._accepting(tenant_id, name, incident_id)
                new = await self._with_new_baseline(tenant_id, old, policy, since)
                await self._audit.record(tenant_id, "accept", f"a new baseline for monitor {name}")
                return new
            if not (old.incidents or incident_id):
                return old
        _, old, new = await self._accepting(tenant_id, name, incident_id)
        if not (saved := await self._succeed(tenant_id, old, new, "new_baseline")):
            return await self.accept(tenant_id, name, since, incident_id)
        still_open = {each.incident_id for each in new.incidents}
        for each in old.incidents:
            if each.incident_id not in still_open:
                detail = f"incident {each.incident_id} of monitor {name}, on {each.metric}"
                await self._audit.record(tenant_id, "accept", detail)
        return saved

    async def mute(self, tenant_id: str, incident_id: str, until: datetime | None) -> Incident:
        """Holds back an open incident's notices until a time. None ends the muting."""
        if until and as_utc(until) <= utc_now():
            raise InputError("An incident can be muted only until a time in the future")
        while True:
            name = (await self._incident(tenant_id, incident_id)).monitor
            old = await stored_monitor(self._monitors, tenant_id, name)
            muted = replace(incidents.open_incident(old, incident_id), muted_until=until and as_utc(until))
            new = replace(
                old, incidents=[muted if each.incident_id == incident_id else each for each in old.incidents]
            )
            if await self._monitors.save(
                tenant_id, replace(new, revision=old.revision + 1), MonitorChanges()
            ):
                return muted

    async def stop(self, tenant_id: str, name: str = DEFAULT_NAME) -> Monitor:
        old, policy = await active_monitor(self._monitors, tenant_id, name)
        reason = f"It was stopped. To watch again: {command('start', name)}"
        stopped = Monitor(
            name, "stopped", reason, "preview", policy.policy_id, looks=old.looks, policy=policy
        )
        return await self._succeed(tenant_id, old, stopped, "stopped") or await self.stop(tenant_id, name)

    async def upgraded(self, tenant_id: str, monitor: Monitor, policy: Policy) -> tuple[Monitor, Policy]:
        """A monitor that was stored with pooled windows goes on from its baseline, with its open incidents."""
        if monitor.watch:
            return monitor, policy
        settings = policy.settings.with_cluster_ids(await self._sources.names(tenant_id))
        comparison = (await stored_preview(self._monitors, tenant_id, policy.policy_id)).comparison
        numbered = dict(enumerate(monitor.incidents, 1))
        watch = Watch.after(comparison, True, None).resumed(
            monitor.cursor.newest_time,
            [incidents.as_change(each, number, settings.grouping) for number, each in numbered.items()],
            {number: Followed(each.incident_id) for number, each in numbered.items()},
        )
        policy = replace(policy, settings=settings)
        return replace(monitor, watch=watch, policy=policy), policy

    async def _accepting(
        self, tenant_id: str, name: str, incident_id: str | None
    ) -> tuple[Acceptance, Monitor, Monitor]:
        """What it changes, with the monitor before and after."""
        name = (await self._incident(tenant_id, incident_id)).monitor if incident_id else name
        if (probe := await stored_monitor(self._monitors, tenant_id, name)).is_probe:
            incident = incidents.open_incident(probe, incident_id)
            new = replace(probe.with_incidents([]), baseline_replay_id=incident.replay_id)
            return Acceptance(incident, ["The probe's changed answers become its baseline."], []), probe, new
        old, policy = await active_monitor(self._monitors, tenant_id, name)
        if policy.settings.by_cohorts:
            incident = incidents.open_incident(
                old, incident_id or next((each.incident_id for each in old.incidents), None)
            )
            if incident_id and len(old.incidents) > 1:
                raise InputError(
                    "This monitor has one baseline for all metrics, so it can only accept all of its open incidents: "
                    + command("accept", name)
                )
            return Acceptance(incident, [incidents.new_baseline(old)], []), old, old
        incident = incidents.open_incident(old, incident_id)
        monitor, policy = await self.upgraded(tenant_id, old, policy)
        new, changes = await self._watcher.accept(tenant_id, monitor, policy.settings, incident)
        return Acceptance(incident, changes, new.incidents), old, new

    async def _with_new_baseline(
        self, tenant_id: str, old: Monitor, policy: Policy, since: datetime | None
    ) -> Monitor:
        start = since or incidents.latest_onset(old) or policy.settings.reference_start
        settings = replace(
            policy.settings,
            window_mode="count",
            reference_start=start,
            reference_end=None,
            current_start=None,
            current_end=None,
            cluster_registry_version_id=None,
        )
        preview = await self.preview(tenant_id, settings)
        return await self.activate(tenant_id, preview.policy.policy_id, policy.policy_id)

    async def _incident(self, tenant_id: str, incident_id: str) -> Incident:
        if is_id(incident_id) and (incident := await self._monitors.incident(tenant_id, incident_id)):
            return incident
        raise InputError(f"There is no incident {incident_id!r}. List them with: verdict monitor status")

    async def _succeed(
        self,
        tenant_id: str,
        old: Monitor,
        new: Monitor,
        how: Resolution,
        changes: MonitorChanges | None = None,
    ) -> Monitor | None:
        """Saves `new`, and resolves the incidents that it left behind. None if another writer came first."""
        changes = changes or MonitorChanges()
        kept = {each.incident_id for each in (*new.incidents, *(event.incident for event in changes.events))}
        ended = (each for each in old.incidents if each.incident_id not in kept)
        changes.events[:0] = [incidents.resolution(each, how, old.looks, utc_now()) for each in ended]
        new = replace(new, revision=old.revision + 1)
        return new if await self._monitors.save(tenant_id, new, changes) else None

    async def _completed(self, tenant_id: str, settings: MonitorSettings) -> MonitorSettings:
        """With IDs for names. Settings that name no baseline keep the one that was last accepted."""
        active = (await stored_monitor(self._monitors, tenant_id, settings.name)).active_policy
        if active and active.settings.window_mode == "count" and not settings.reference_start:
            settings = replace(settings, reference_start=active.settings.reference_start)
        return await self._sources.by_ids(tenant_id, settings)

    async def _require_judgments(
        self, tenant_id: str, settings: MonitorSettings, watch: CohortState | None, cohorts: Cohorts
    ) -> None:
        unjudged = await self._sources.unjudged(tenant_id, settings)
        awaited = sum(
            int((np.isin(side.rows, unjudged) & (watch.baseline.holds(side) if watch else True)).sum())
            for sides in (cohorts.parts if len(unjudged) else ())
            for side in sides
        )
        if awaited and cohorts.evaluator:
            raise NotReadyError(
                "evaluator_pending",
                f"{cohorts.evaluator.label} has yet to judge {count(awaited, 'sampled trace')} of this preview. "
                "Run verdict pipeline with that judge, or preview only the dates that it has judged",
            )


def _check_expected(monitor: Monitor, expected: str | None) -> None:
    active = monitor.active_policy.policy_id if monitor.active_policy else NO_POLICY
    if expected not in (None, active):
        raise PolicyConflictError(f"The active policy of {monitor.name} is {active}, not {expected}")


def _newest_time(comparison: Comparison) -> int:
    periods = filter(None, (comparison.reference_period, comparison.current_period))
    return max((to_micros(period.last) for period in periods), default=0)


def _continuing(old: Monitor, policy: Policy, new: Monitor, settings: MonitorSettings) -> Monitor:
    """`new` with all that `old` learned, and those of its incidents that are still about the same calls."""
    before, watch = policy.settings, old.watch
    if not (watch and watch.state and new.watch and new.watch.state):
        return new
    same_calls = (before.where, before.grouping) == (settings.where, settings.grouping)
    same_judge = before.evaluator_fingerprint == settings.evaluator_fingerprint
    same_judge &= set(before.evaluator_dimensions) <= set(settings.evaluator_dimensions)

    def stays(metric: str) -> bool:
        return same_calls and (same_judge or not metric.startswith(JUDGE_PREFIX))

    state = watch.state
    watch = watch.without(
        [each.incident for each in state.changes if each.ended is None and not stays(each.metric)]
    )
    assert watch.state
    # History that was imported since it started is learned from too.
    born = min(state.born, new.watch.state.born)
    watch = replace(
        watch, state=replace(watch.state, born=born), hours=watch.hours if stays(JUDGE_PREFIX) else None
    )
    kept = {each.incident_id for each in watch.followed.values()}
    new = replace(new, watch=watch, cursor=old.cursor, current_units=old.current_units)
    staying = (each for each in old.incidents if each.incident_id in kept)
    return new.with_incidents([replace(each, policy_id=new.policy_id or "") for each in staying])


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
