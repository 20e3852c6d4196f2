"""One run of a monitor on a normal range: read the sums, take the looks that are due, and tell the news."""

import asyncio
import sys
from collections.abc import Callable
from datetime import datetime

from msgspec.structs import replace

from verdict.app.drift.descriptions import Describer
from verdict.app.drift.releases import Releases
from verdict.app.drift.sources import Sources, during, metric_named
from verdict.domain.drift import detection, incidents
from verdict.domain.drift.changes import Event, MonitorState, masked
from verdict.domain.drift.checkpoint import Checkpoint, Followed, failing_tail, may_hide_outage
from verdict.domain.drift.compare import MAX_GROUPS, period_of
from verdict.domain.drift.detection import Rules
from verdict.domain.drift.frame import MetricFrame
from verdict.domain.drift.model import TRACE_METRICS, Comparison, Period
from verdict.domain.drift.policy import (
    Incident,
    IncidentEvent,
    Look,
    LookStatus,
    Monitor,
    MonitorPosition,
    MonitorSettings,
    Policy,
)
from verdict.domain.drift.rollups import (
    ALL_TIME,
    ERRORS,
    SLOT_MICROS,
    Rollups,
    period_covered,
    roll_up,
    slot_of,
    without_strays,
)
from verdict.domain.ports.aggregates import RowRange
from verdict.domain.ports.monitors import MonitorChanges
from verdict.domain.values import from_micros, stable_id, utc_now

# An open incident is described anew each time that its calls have grown by this factor.
_GROWTH = 1.1
_NO_CALLS = "No call has arrived yet. It watches for outages from the first one."
_NOT_LIVE = "It has not seen calls arrive live, so it cannot tell if traffic stops."


class Watcher:
    """Runs monitors on a normal range. It saves nothing: the caller commits what it returns."""

    def __init__(
        self,
        sources: Sources,
        describer: Describer,
        releases: Releases,
        clock: Callable[[], datetime] = utc_now,
    ) -> None:
        self._sources = sources
        self._describer = describer
        self._releases = releases
        self._clock = clock

    async def advance(self, tenant_id: str, monitor: Monitor, last: int) -> tuple[Monitor, MonitorChanges]:
        """`last` is the store's position when the run began."""
        assert monitor.checkpoint
        policy = monitor.require_active()
        settings, cursor, now = policy.settings, monitor.cursor, slot_of(self._clock())
        position = max(last, cursor.position)
        slots, rollups, rules = await self._read(tenant_id, settings, monitor.checkpoint)
        problems = await self._sources.filter_problems(tenant_id, settings)
        notes = [f"Its filter waits for a score. {each}." for each in problems]
        if not rollups:
            idle = replace(monitor, cursor=replace(cursor, position=position))
            idle = replace(idle, status="insufficient", reason=" ".join([_NO_CALLS, *notes]))
            return idle.with_incidents(idle.incidents), MonitorChanges()
        newest = int(rollups.newest.max())
        scope = settings.scope & during(range(slots.start * SLOT_MICROS, newest + 1))
        stretch = RowRange(cursor.position, last, sys.maxsize)
        calls, runs, _ = await self._sources.stored_between(tenant_id, scope, stretch)
        arrived = MetricFrame.joined([calls, runs])
        checkpoint = monitor.checkpoint.having_seen(calls.started_at, cursor.newest_time, now)
        rules = replace(rules, live=checkpoint.is_live)
        checkpoint, events = await asyncio.to_thread(checkpoint.advanced, rollups, rules, now)
        assert checkpoint.state
        late = int((calls.started_at < cursor.newest_time).sum())
        cursor = MonitorPosition(position, max(newest, cursor.newest_time), cursor.late_units + late)
        is_unchanged = replace(checkpoint, last_run=monitor.checkpoint.last_run) == monitor.checkpoint
        if is_unchanged and monitor.comparison and monitor.waiting_for == "traffic" and not len(arrived):
            return replace(monitor, checkpoint=checkpoint, cursor=cursor), MonitorChanges()

        state, more = await self._hidden_outage(tenant_id, settings, checkpoint.state, rollups, rules)
        checkpoint, before = replace(checkpoint, state=state), monitor.checkpoint.state
        if before is None or state.next_look > before.next_look or late:
            checkpoint, regressions = await self._releases.watched(
                tenant_id, settings.scope, slots, checkpoint, rollups
            )
            more += regressions
        monitor = replace(monitor, checkpoint=checkpoint, cursor=cursor, late_units=cursor.late_units)
        monitor, told = await self._with_events(tenant_id, monitor, policy, rollups, [*events, *more])
        monitor = replace(monitor, current_units=arrived.unit_count() or monitor.current_units)
        monitor = await asyncio.to_thread(_with_readiness, monitor, rollups, rules)
        monitor = replace(monitor, blind_spots=[*monitor.blind_spots, *notes])
        if not (len(arrived) or told):
            return monitor, MonitorChanges()
        at = from_micros(newest)
        look = Look(
            number=monitor.looks + 1,
            snapshot_id=stable_id(policy.policy_id, monitor.looks + 1),
            status=_look_status(monitor),
            period=period_of(arrived) or Period(at, at),
            traces=len(calls),
            runs=len(runs),
            units=arrived.unit_count(),
            late_units=late,
            level=settings.p_threshold,
            tests=len(rules.metrics),
            alerts=monitor.alerts,
            opened=sum(each.kind == "opened" for each in told),
            resolved=sum(each.kind == "resolved" for each in told),
        )
        monitor = replace(monitor, looks=look.number, snapshot_id=look.snapshot_id)
        return monitor, MonitorChanges(looks=[look], events=told)

    async def accept(self, tenant_id: str, monitor: Monitor, incident: Incident) -> tuple[Monitor, list[str]]:
        """The monitor with this incident as its new normal, and what that changes, in sentences."""
        checkpoint = monitor.checkpoint
        assert checkpoint and checkpoint.state
        number = next(
            key for key, each in checkpoint.followed.items() if each.incident_id == incident.incident_id
        )
        was_open = {each.key for each in checkpoint.state.changes_of(number) if each.ended is None}
        _, rollups, rules = await self._read(tenant_id, monitor.require_active().settings, checkpoint)
        state, event = await asyncio.to_thread(detection.accept, checkpoint.state, rollups, rules, number)
        accepted = [
            (each, await self._sources.metric(tenant_id, each.metric))
            for each in event.changes
            if each.key in was_open
        ]
        names = await self._sources.names(tenant_id)
        monitor = replace(monitor, checkpoint=replace(checkpoint, state=state).without([number]))
        monitor = monitor.with_incidents([each for each in monitor.incidents if each != incident])
        if rollups:
            monitor = await asyncio.to_thread(
                _with_readiness, monitor, rollups, replace(rules, live=checkpoint.is_live)
            )
        return monitor, [incidents.new_normal(*each, names) for each in accepted]

    async def _read(
        self, tenant_id: str, settings: MonitorSettings, checkpoint: Checkpoint
    ) -> tuple[range, Rollups, Rules]:
        since = settings.reference_start
        slots = checkpoint.needed(slot_of(since) if since else ALL_TIME.start)
        needed = checkpoint.state.alert_scopes() if checkpoint.state else []
        rollups, rules = await self._sources.rollups(tenant_id, settings, slots, needed=needed)
        return slots, without_strays(rollups, slot_of(self._clock())), rules

    async def _hidden_outage(
        self, tenant_id: str, settings: MonitorSettings, state: MonitorState, rollups: Rollups, rules: Rules
    ) -> tuple[MonitorState, list[Event]]:
        """An outage that has only just begun shares its slot with the sound calls before it."""
        if not may_hide_outage(state, rollups):
            return state, []
        first = state.next_look - 2
        span = range(first * SLOT_MICROS, state.next_look * SLOT_MICROS)
        calls = await self._sources.facts(tenant_id, settings, metric_named(ERRORS), span, rollups.fields)
        if (tail := failing_tail(calls, rollups)) is None:
            return state, []
        parts = [rollups.between(ALL_TIME.start, first), roll_up(calls.take(tail), TRACE_METRICS)]
        rollups = Rollups.joined(parts, rollups.fields)
        return await asyncio.to_thread(detection.outage_in, state, rollups, rules)

    async def _with_events(
        self, tenant_id: str, monitor: Monitor, policy: Policy, rollups: Rollups, events: list[Event]
    ) -> tuple[Monitor, list[IncidentEvent]]:
        """The monitor with its incidents brought up to date, and the events to announce."""
        checkpoint = monitor.checkpoint
        assert checkpoint and checkpoint.state
        state, by_id = checkpoint.state, {each.incident_id: each for each in monitor.incidents}
        sizes = {
            number: int(rollups.calls.clip(1)[masked(state.changes_of(number), rollups)].sum())
            for number in state.open_incidents()
        }
        grown = (
            number
            for number, each in checkpoint.followed.items()
            if sizes.get(number, 0) > _GROWTH * each.calls
        )
        events = [
            *events,
            *(Event("updated", state.next_look - 1, state.changes_of(number)) for number in grown),
        ]
        if not events:
            return monitor, []
        still_open = {number: by_id[each.incident_id] for number, each in checkpoint.followed.items()}
        told = await self._describer.tell(
            tenant_id, policy, rollups, events, state.changes, still_open, lambda _: monitor.looks + 1
        )
        described = {event.changes[0].incident for event in events}
        followed = {
            number: Followed(each.incident_id, sizes[number])
            if number in described
            else checkpoint.followed[number]
            for number, each in still_open.items()
        }
        monitor = replace(monitor, checkpoint=replace(checkpoint, followed=followed))
        return monitor.with_incidents([*still_open.values()]), told


def _look_status(monitor: Monitor) -> LookStatus:
    return "alert" if monitor.alerts else "insufficient" if monitor.status == "insufficient" else "no_alert"


def _with_readiness(monitor: Monitor, rollups: Rollups, rules: Rules) -> Monitor:
    """With its status, and what it can and cannot see."""
    assert monitor.checkpoint and monitor.checkpoint.state
    state = monitor.checkpoint.state
    readiness = detection.readiness(state, rollups, rules)
    judged, learned, reason = rollups.between(state.started, state.next_look), readiness.learned, None
    if learned < rules.thresholds.minimum_reference:
        reason = "It has too little history to know what is normal, so it sees only outages."
    elif not monitor.current_units:
        reason = "No call has arrived since it started."
    blind_spots = readiness.blind_spots + [_NOT_LIVE] * (not rules.live)
    if rules.group_by and len(set(rollups.values(rules.group_by))) > MAX_GROUPS:
        blind_spots.append(
            f"Only the {MAX_GROUPS} busiest groups are watched apart. The others count as one."
        )
    monitor = replace(
        monitor,
        status="insufficient" if reason else "no_alert",
        reason=reason,
        waiting_for="traffic",
        reference_units=learned,
        filling=0,
        blind_spots=blind_spots,
        detectable=readiness.detectable,
        watched_through=from_micros(int(rollups.newest.max())),
    ).with_incidents(monitor.incidents)
    sizes = learned, int(judged.calls.clip(1).sum()), readiness.calls, int(judged.calls.sum())
    cells = [cell for each in monitor.incidents for cell in each.cells]
    periods = readiness.period, period_covered(judged)
    return replace(monitor, comparison=Comparison(_look_status(monitor), *sizes, *periods, cells, [], reason))
