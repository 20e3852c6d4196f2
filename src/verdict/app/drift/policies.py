"""What people do to a monitor: start it, change its settings, accept or mute an incident, and stop it."""

import asyncio
from datetime import datetime

import numpy as np
from msgspec.structs import replace

from verdict.app.audit import Audit
from verdict.app.drift.compare import Compare, ComparedCalls, CompareRequest
from verdict.app.drift.monitors import stored_monitor, stored_preview
from verdict.app.drift.sources import Sources
from verdict.app.drift.watching import Watcher
from verdict.domain.drift import incidents
from verdict.domain.drift.checkpoint import Checkpoint, Followed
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
        is_same = old.active_policy and old.active_policy.settings == settings
        if is_same and old.status != "requires_rebootstrap":
            return old
        preview = await self.preview(tenant_id, settings)
        return await self.activate(tenant_id, preview.policy.policy_id, expected_active_policy_id)

    async def preview(self, tenant_id: str, settings: MonitorSettings) -> PolicyPreview:
        """Compares past traffic, and stores the settings for activation. May raise NotReadyError."""
        settings = await self._completed(tenant_id, settings)
        if unfinished := await self._sources.project(tenant_id, settings):
            raise NotReadyError("projection_pending", unfinished)
        calls = await self._compare.read(
            tenant_id, _request(settings), settings.grouping, every_score=not settings.by_cohorts
        )
        comparison = await self._compare.test(tenant_id, calls, settings.thresholds)
        cohorts = None
        if settings.by_cohorts:
            reference, current = map(MetricFrame.joined, zip(*calls.parts, strict=True))
            cohorts = await asyncio.to_thread(CohortState.of, settings, reference, calls.metrics, current)
            if stale := staleness(cohorts.baseline.unseen(current), settings):
                status = "alert" if comparison.status == "alert" else "reference_stale"
                comparison = replace(comparison, status=status, reason=stale)
        await self._require_judgments(tenant_id, settings, cohorts, calls)
        preview = PolicyPreview(Policy(f"pol_{new_id()}", utc_now(), settings), comparison)
        await self._monitors.add_preview(tenant_id, preview, cohorts)
        return preview

    async def activate(
        self,
        tenant_id: str,
        policy_id: str,
        expected_active_policy_id: str | None = None,
        *,
        afresh: bool = False,
    ) -> Monitor:
        """Starts watching. What its monitor learned and accepted stays, unless the policy names a new baseline.

        `afresh` accepts its baseline as a new one in any case.
        """
        preview = await stored_preview(self._monitors, tenant_id, policy_id)
        policy, comparison, settings = preview.policy, preview.comparison, preview.policy.settings
        old = await stored_monitor(self._monitors, tenant_id, settings.name)
        if old.active_policy and old.active_policy.policy_id == policy_id:
            return old
        _check_expected(old, expected_active_policy_id)
        if preview.state != "candidate":
            raise InputError(f"{policy_id} is retired. Make a new one with: {command('preview', old.name)}")
        cohorts = await self._monitors.first_cohorts(tenant_id, policy_id) if settings.by_cohorts else None
        is_small = comparison.reference_units < settings.minimum_reference
        is_explicit = settings.window_mode == "explicit"
        if (is_small and (cohorts or is_explicit)) or (cohorts and not cohorts.baseline.groups):
            raise InputError(f"The baseline is too small to watch against: {comparison.reason}")
        position = await self._sources.last_position(tenant_id)
        new = Monitor(old.name, "insufficient", waiting_for="traffic", policy_id=policy_id, policy=policy)
        new = replace(new, activated_at=utc_now(), cursor=MonitorPosition(position, _newest_time(comparison)))
        before = None if afresh else old.active_policy
        keeps_baseline = before is not None and before.settings.reference == settings.reference
        if cohorts:
            cohorts.recent.run_horizon = position
            new = collecting(replace(new, reference_units=comparison.reference_units), settings)
            changes = MonitorChanges(cohorts)
        else:
            new = replace(new, checkpoint=Checkpoint.after(comparison, is_explicit, settings.reference_start))
            if before and keeps_baseline and not before.settings.by_cohorts:
                new = _continuing(await self.upgraded(tenant_id, old), new, settings)
            new, changes = await self._watcher.advance(tenant_id, new, position)
        if afresh:
            changes.audit_events.append(self._audit.event("accept", f"a new baseline for monitor {old.name}"))
        how: Resolution = "settings_changed" if keeps_baseline else "new_baseline"
        saved = await self._replace(tenant_id, old, new, how, changes)
        return saved or await self.activate(tenant_id, policy_id, expected_active_policy_id, afresh=afresh)

    async def acceptance(
        self, tenant_id: str, name: str = DEFAULT_NAME, incident_id: str | None = None
    ) -> Acceptance:
        """What `accept` would change. Nothing is saved."""
        old = await self._monitor(tenant_id, name, incident_id)
        return (await self._accepting(tenant_id, old, incident_id))[0]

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
        old = await self._monitor(tenant_id, name, incident_id)
        if since or not old.is_probe:
            if old.require_active().settings.by_cohorts or since:
                if incident_id:
                    # Raises unless that incident can be accepted in this way.
                    await self._accepting(tenant_id, old, incident_id)
                return await self._with_new_baseline(tenant_id, old, since)
            if not (old.incidents or incident_id):
                return old
        _, new = await self._accepting(tenant_id, old, incident_id)
        still_open = {each.incident_id for each in new.incidents}
        audit_events = [
            self._audit.event(
                "accept", f"incident {each.incident_id} of monitor {old.name}, on {each.metric}"
            )
            for each in old.incidents
            if each.incident_id not in still_open
        ]
        changes = MonitorChanges(audit_events=audit_events)
        saved = await self._replace(tenant_id, old, new, "new_baseline", changes)
        return saved or await self.accept(tenant_id, name, since, incident_id)

    async def mute(self, tenant_id: str, incident_id: str, until: datetime | None) -> Incident:
        """Holds back an open incident's notices until a time. None ends the muting."""
        if until and as_utc(until) <= utc_now():
            raise InputError("An incident can be muted only until a time in the future")
        old = await self._monitor_of(tenant_id, incident_id)
        muted = replace(incidents.open_incident(old, incident_id), muted_until=until and as_utc(until))
        kept = [muted if each.incident_id == incident_id else each for each in old.incidents]
        new = replace(old, incidents=kept, revision=old.revision + 1)
        is_saved = await self._monitors.save(tenant_id, new, MonitorChanges())
        return muted if is_saved else await self.mute(tenant_id, incident_id, until)

    async def stop(self, tenant_id: str, name: str = DEFAULT_NAME) -> Monitor:
        old = await stored_monitor(self._monitors, tenant_id, name)
        policy = old.require_active()
        reason = f"It was stopped. To watch again: {command('start', name)}"
        stopped = Monitor(
            name, "stopped", reason, "preview", policy.policy_id, looks=old.looks, policy=policy
        )
        saved = await self._replace(tenant_id, old, stopped, "stopped", MonitorChanges())
        return saved or await self.stop(tenant_id, name)

    async def upgraded(self, tenant_id: str, monitor: Monitor) -> Monitor:
        """A monitor that was stored with pooled windows goes on from its baseline, with its open incidents."""
        if monitor.checkpoint:
            return monitor
        policy = monitor.require_active()
        settings = policy.settings.with_cluster_ids(await self._sources.names(tenant_id))
        comparison = (await stored_preview(self._monitors, tenant_id, policy.policy_id)).comparison
        numbered = dict(enumerate(monitor.incidents, 1))
        checkpoint = Checkpoint.after(comparison, True, None).resumed(
            monitor.cursor.newest_time,
            [incidents.as_change(each, number, settings.grouping) for number, each in numbered.items()],
            {number: Followed(each.incident_id) for number, each in numbered.items()},
        )
        return replace(monitor, checkpoint=checkpoint, policy=replace(policy, settings=settings))

    async def _accepting(
        self, tenant_id: str, old: Monitor, incident_id: str | None
    ) -> tuple[Acceptance, Monitor]:
        """What accepting changes, and the monitor after it. One of cohorts is left to `_with_new_baseline`."""
        if old.is_probe:
            incident = incidents.open_incident(old, incident_id)
            new = replace(old.with_incidents([]), baseline_replay_id=incident.replay_id)
            return Acceptance(incident, ["The probe's changed answers become its baseline."], []), new
        if old.require_active().settings.by_cohorts:
            first = next((each.incident_id for each in old.incidents), None)
            incident = incidents.open_incident(old, incident_id or first)
            if incident_id and len(old.incidents) > 1:
                raise InputError(
                    "This monitor has one baseline for all metrics, so it can only accept all of its open incidents: "
                    + command("accept", old.name)
                )
            return Acceptance(incident, [incidents.new_baseline(old)], []), old
        incident = incidents.open_incident(old, incident_id)
        new, changes = await self._watcher.accept(tenant_id, await self.upgraded(tenant_id, old), incident)
        return Acceptance(incident, changes, new.incidents), new

    async def _with_new_baseline(self, tenant_id: str, old: Monitor, since: datetime | None) -> Monitor:
        policy = old.require_active()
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
        return await self.activate(tenant_id, preview.policy.policy_id, policy.policy_id, afresh=True)

    async def _monitor(self, tenant_id: str, name: str, incident_id: str | None) -> Monitor:
        """The monitor of an incident, or without one the monitor of this name."""
        if incident_id:
            return await self._monitor_of(tenant_id, incident_id)
        return await stored_monitor(self._monitors, tenant_id, name)

    async def _monitor_of(self, tenant_id: str, incident_id: str) -> Monitor:
        if is_id(incident_id) and (incident := await self._monitors.incident(tenant_id, incident_id)):
            return await stored_monitor(self._monitors, tenant_id, incident.monitor)
        raise InputError(f"There is no incident {incident_id!r}. List them with: verdict monitor status")

    async def _replace(
        self, tenant_id: str, old: Monitor, new: Monitor, how: Resolution, changes: MonitorChanges
    ) -> Monitor | None:
        """Saves `new`, and resolves the incidents that it left behind. None if another writer came first."""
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
        self, tenant_id: str, settings: MonitorSettings, cohorts: CohortState | None, calls: ComparedCalls
    ) -> None:
        unjudged = await self._sources.unjudged(tenant_id, settings)
        awaited = sum(
            int((np.isin(side.rows, unjudged) & (cohorts.baseline.holds(side) if cohorts else True)).sum())
            for sides in (calls.parts if len(unjudged) else ())
            for side in sides
        )
        if awaited and calls.evaluator:
            raise NotReadyError(
                "evaluator_pending",
                f"{calls.evaluator.label} has yet to judge {count(awaited, 'sampled trace')} of this preview. "
                "Run verdict pipeline with that judge, or preview only the dates that it has judged",
            )


def _check_expected(monitor: Monitor, expected: str | None) -> None:
    active = monitor.active_policy.policy_id if monitor.active_policy else NO_POLICY
    if expected not in (None, active):
        raise PolicyConflictError(f"The active policy of {monitor.name} is {active}, not {expected}")


def _newest_time(comparison: Comparison) -> int:
    periods = filter(None, (comparison.reference_period, comparison.current_period))
    return max((to_micros(period.last) for period in periods), default=0)


def _continuing(old: Monitor, new: Monitor, settings: MonitorSettings) -> Monitor:
    """`new` with all that `old` learned, and those of its incidents that are still about the same calls."""
    before, checkpoint = old.require_active().settings, old.checkpoint
    if not (checkpoint and checkpoint.state and new.checkpoint and new.checkpoint.state):
        return new
    same_calls = (before.where, before.grouping) == (settings.where, settings.grouping)
    same_judge = before.evaluator_fingerprint == settings.evaluator_fingerprint
    same_judge &= set(before.evaluator_dimensions) <= set(settings.evaluator_dimensions)

    def stays(metric: str) -> bool:
        return same_calls and (same_judge or not metric.startswith(JUDGE_PREFIX))

    ending = [
        each.incident for each in checkpoint.state.changes if each.ended is None and not stays(each.metric)
    ]
    checkpoint = checkpoint.without(ending)
    assert checkpoint.state
    # History that was imported since it started is learned from too.
    state = replace(checkpoint.state, born=min(checkpoint.state.born, new.checkpoint.state.born))
    checkpoint = replace(checkpoint, state=state, hours=checkpoint.hours if stays(JUDGE_PREFIX) else None)
    kept = {each.incident_id for each in checkpoint.followed.values()}
    new = replace(new, checkpoint=checkpoint, cursor=old.cursor, current_units=old.current_units)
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
