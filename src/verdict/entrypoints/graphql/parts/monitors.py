"""Monitors: their policies, looks and incidents."""

from datetime import datetime
from functools import partial

from msgspec import Struct

from verdict.domain.drift.backtest import BACKTEST, Backtest
from verdict.domain.drift.model import Difference
from verdict.domain.drift.policy import (
    DEFAULT_NAME,
    Acceptance,
    Incident,
    IncidentState,
    Look,
    Monitor,
    MonitorSettings,
    MonitorStatus,
    Point,
    Policy,
    PolicyPreview,
    Resolution,
)
from verdict.domain.paging import PAGE_SIZE
from verdict.entrypoints.graphql.api import ANALYSIS, READ, SCAN, ApiContext, api, mutation, query
from verdict.entrypoints.graphql.connections import (
    Connection,
    by_offset,
    connection,
    declare_connection,
    number_in,
)

_DEFAULTS = MonitorSettings()
_SETTINGS = """name filter=where window_mode reference_ratio reference_start reference_end current_start
    current_end minimum_reference minimum_current prospective_target p_threshold minimum_effect
    maximum_unseen_group_share grouping_mode cluster_registry_version_id evaluator_fingerprint
    evaluator_dimensions sequential_method group_by"""


class Detectable(Struct, frozen=True):
    """One entry of a monitor's `detectable`."""

    metric: str
    rise: float | None


api.enum(MonitorStatus, "MonitorStatus")
api.enum(Resolution, "IncidentResolution")
api.enum(IncidentState, "IncidentState")
api.enum(PolicyPreview, "PolicyState", field="state")
api.enum(Monitor, "MonitorWait", field="waiting_for")
api.enum(MonitorSettings, "WindowMode", field="window_mode")
api.enum(MonitorSettings, "GroupingMode", field="grouping_mode")
api.enum(MonitorSettings, "SequentialMethod", field="sequential_method")
api.input(MonitorSettings, "MonitorSettingsInput", _SETTINGS)
api.output(MonitorSettings, "MonitorSettings", _SETTINGS)
api.output(Policy, "MonitorPolicy", "policy_id created_at settings", "It never changes once it is previewed.")
api.output(
    PolicyPreview, "PolicyPreview", "policy.policy_id policy.created_at policy.settings state comparison"
)
api.output(
    Monitor,
    "Monitor",
    """name status reason waiting_for policy activated_at reference_units current_units late_units filling
    open_incident_count=open_incidents open_alert_count=alerts look_count=looks comparison blind_spots
    watched_through""",
    "`reason` says what is missing, and `blindSpots` what it cannot see yet. `filling` counts the next cohort.",
)
api.output(
    Incident,
    "Incident",
    """incident_id monitor_name=monitor policy_id metric group_id direction state opened_at look explanation cell
    resolved_at resolved_look resolution severity related worsened_at muted_until counted""",
    "Metrics that moved together. `cell` and `explanation` are its headline, and `related` the others.",
)
api.output(
    Acceptance, "IncidentAcceptance", "incident changes still_open", "What accepting an incident changes."
)
api.output(
    Detectable, "DetectableRise", "metric rise", "The smallest lasting rise that is caught within a day."
)
api.output(
    Backtest,
    "Backtest",
    "baseline watched calls incidents alerts_per_week blind_spots",
    "What a monitor would have said about past traffic.",
)
api.output(
    Look,
    "MonitorLook",
    "number status period traces runs units late_units level tests open_incident_count=alerts opened resolved",
    "A full cohort, or the new calls that one run read.",
)
api.output(Point, "IncidentPoint", "look period hits n value typical")
declare_connection(Incident, "Incident", SCAN)
declare_connection(Look, "MonitorLook", READ)


@query(READ)
async def monitors(context: ApiContext) -> list[Monitor]:
    return await context.services.monitors.reads.monitors(context.tenant_id)


@query(READ)
async def monitor(context: ApiContext, *, name: str | None = None) -> Monitor:
    """Without a name, the only monitor, or else `default`. An unknown one is NOT_CONFIGURED."""
    return await context.services.monitors.reads.status(context.tenant_id, name)


@query(READ)
async def policy_preview(context: ApiContext, *, policy_id: str) -> PolicyPreview:
    """What `previewMonitor` found."""
    return await context.services.monitors.reads.preview(context.tenant_id, policy_id)


@query(READ)
async def incidents(
    context: ApiContext,
    *,
    first: int = PAGE_SIZE,
    after: str | None = None,
    monitor_name: str | None = None,
    state: IncidentState | None = None,
) -> Connection[Incident]:
    """Open ones first, then newest first."""
    reads = context.services.monitors.reads
    return await by_offset(partial(reads.incidents, context.tenant_id, monitor_name, state), first, after)


@query(READ)
async def incident(context: ApiContext, *, incident_id: str) -> Incident | None:
    return await context.services.monitors.reads.incident(context.tenant_id, incident_id)


@api.field(Monitor, READ, "incidents")
async def incidents_of_monitor(
    monitor: Monitor,
    context: ApiContext,
    *,
    first: int = PAGE_SIZE,
    after: str | None = None,
    state: IncidentState | None = None,
) -> Connection[Incident]:
    """Open ones first, then newest first."""
    return await incidents(context, first=first, after=after, monitor_name=monitor.name, state=state)


@api.field(Incident, READ)
async def series(incident: Incident, context: ApiContext) -> list[Point]:
    """Its rate over time, oldest first, from before it began to after it ended. Empty in a backtest."""
    if incident.policy_id == BACKTEST:
        return []
    return await context.services.monitors.reads.series(context.tenant_id, incident)


@api.field(Incident, ANALYSIS)
async def differences(incident: Incident, context: ApiContext) -> list[Difference] | None:
    """How its answers changed. Null in a backtest, or if a side has no stored answer."""
    if incident.policy_id == BACKTEST:
        return None
    return await context.services.monitors.reads.differences(context.tenant_id, incident)


@api.field(Monitor, READ)
@api.field(Backtest, READ)
def detectable(owner: Monitor | Backtest) -> list[Detectable]:
    return [Detectable(*each) for each in owner.detectable.items()]


@query(ANALYSIS)
async def backtest(
    context: ApiContext, *, settings: MonitorSettings = _DEFAULTS, by_ratio: bool = False
) -> Backtest:
    """Replays the stored history. The baseline is the first week, unless dates are given or `byRatio` is set."""
    return await context.services.monitors.backtests.run(context.tenant_id, settings, by_ratio=by_ratio)


@query(ANALYSIS)
async def acceptance(context: ApiContext, *, incident_id: str) -> Acceptance:
    """What `acceptBaseline` would change for this incident."""
    return await context.services.monitors.policies.acceptance(context.tenant_id, incident_id=incident_id)


@api.field(Policy, READ)
async def looks(
    policy: Policy, context: ApiContext, *, first: int = PAGE_SIZE, after: str | None = None
) -> Connection[Look]:
    """Newest first."""
    reads = context.services.monitors.reads

    async def count() -> int:
        return sum(each.number for each in await reads.looks(context.tenant_id, policy.policy_id, limit=1))

    found = await reads.looks(context.tenant_id, policy.policy_id, number_in(after), first)
    numbers = [each.number for each in found]
    return connection(found, numbers, bool(numbers) and numbers[-1] > 1, after, count)


@mutation(ANALYSIS)
async def start_monitor(context: ApiContext, *, settings: MonitorSettings = _DEFAULTS) -> Monitor:
    """Previews and activates in one step."""
    return await context.services.monitors.policies.start(context.tenant_id, settings)


@mutation(ANALYSIS)
async def preview_monitor(context: ApiContext, *, settings: MonitorSettings = _DEFAULTS) -> PolicyPreview:
    """Compares past traffic, and keeps its reference as a candidate baseline."""
    return await context.services.monitors.policies.preview(context.tenant_id, settings)


@mutation(SCAN)
async def activate_monitor(
    context: ApiContext, *, policy_id: str, expected_active_policy_id: str | None = None
) -> Monitor:
    """Watches what is stored from now on. To expect that no policy is active, give `none`."""
    policies = context.services.monitors.policies
    return await policies.activate(context.tenant_id, policy_id, expected_active_policy_id)


@mutation(ANALYSIS)
async def run_monitor(context: ApiContext, *, name: str = DEFAULT_NAME) -> Monitor:
    """Looks at the calls that are new."""
    return await context.services.monitors.runner.run(context.tenant_id, name)


@mutation(ANALYSIS)
async def accept_baseline(
    context: ApiContext,
    *,
    name: str = DEFAULT_NAME,
    since: datetime | None = None,
    incident_id: str | None = None,
) -> Monitor:
    """Makes one incident the new normal: the one named, or the only one. `since` starts a new baseline instead."""
    return await context.services.monitors.policies.accept(context.tenant_id, name, since, incident_id)


@mutation(SCAN)
async def mute_incident(context: ApiContext, *, incident_id: str, until: datetime | None = None) -> Incident:
    """Holds back an open incident's notices until a time. Without one, it ends the muting."""
    return await context.services.monitors.policies.mute(context.tenant_id, incident_id, until)


@mutation(SCAN)
async def stop_monitor(context: ApiContext, *, name: str = DEFAULT_NAME) -> Monitor:
    return await context.services.monitors.policies.stop(context.tenant_id, name)
