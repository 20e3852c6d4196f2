"""What monitors have found, in the shapes that pages, scripts and notices need."""

import sys

from msgspec.structs import replace

from verdict.app.drift.answers import AnswerReader
from verdict.app.drift.descriptions import Describer
from verdict.domain.drift.changes import TRAFFIC
from verdict.domain.drift.model import Difference
from verdict.domain.drift.policy import (
    DEFAULT_NAME,
    Incident,
    IncidentEvent,
    IncidentState,
    Look,
    Monitor,
    MonitorSettings,
    Point,
    PolicyPreview,
    checked_name,
)
from verdict.domain.errors import InputError
from verdict.domain.paging import checked_page_size
from verdict.domain.ports.monitors import MonitorRepository
from verdict.domain.values import is_id, utc_now

_RESOLVED_IN_STATUS = 50
_DESCRIBED_IN_STATUS = 10


class MonitorReads:
    """Reads monitors, their looks and their incidents."""

    def __init__(self, monitors: MonitorRepository, describer: Describer, answers: AnswerReader) -> None:
        self._monitors = monitors
        self._describer = describer
        self._answers = answers

    async def monitors(self, tenant_id: str) -> list[Monitor]:
        """Every monitor with its open incidents, by name. One that has only been previewed is a `candidate`."""
        found = {each.name: each for each in await self._monitors.monitors(tenant_id)}
        for policy in await self._monitors.candidates(tenant_id):
            found.setdefault(policy.settings.name, Monitor.candidate(policy))
        return [found[name] for name in sorted(found)]

    async def status(
        self, tenant_id: str, name: str | None = None, *, with_differences: bool = False
    ) -> Monitor:
        """A monitor with its open and latest resolved incidents. Without a name: the only one, or else `default`."""
        found = {each.name: each for each in await self.monitors(tenant_id)}
        own = [each.name for each in found.values() if each.policy] or list(found)
        name = checked_name(name or (own[0] if len(own) == 1 else DEFAULT_NAME))
        monitor = found.get(name) or Monitor.not_configured(name)
        resolved = await self._monitors.incidents(tenant_id, name, "resolved", _RESOLVED_IN_STATUS, 0)
        incidents = [*monitor.incidents, *resolved]
        for at, each in enumerate(monitor.incidents[:_DESCRIBED_IN_STATUS] if with_differences else ()):
            incidents[at] = replace(each, differences=await self.differences(tenant_id, each))
        return replace(monitor, incidents=incidents)

    async def differences(self, tenant_id: str, incident: Incident) -> list[Difference] | None:
        """How its answers changed at its onset. None if a side has no stored answer."""
        if incident.metric == TRAFFIC.name or incident.replay_id:
            return None
        sides = await self._describer.sides(tenant_id, await self._settings(tenant_id, incident), incident)
        return await self._answers.differences(tenant_id, sides)

    async def preview(self, tenant_id: str, policy_id: str) -> PolicyPreview:
        return await stored_preview(self._monitors, tenant_id, policy_id)

    async def incidents(
        self,
        tenant_id: str,
        name: str | None = None,
        state: IncidentState | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[Incident]:
        """Open ones first, then newest first."""
        named, size = checked_name(name) if name else None, checked_page_size(limit)
        return await self._monitors.incidents(tenant_id, named, state, size, max(offset, 0))

    async def incident(self, tenant_id: str, incident_id: str) -> Incident | None:
        return await self._monitors.incident(tenant_id, incident_id) if is_id(incident_id) else None

    async def series(self, tenant_id: str, incident: Incident) -> list[Point]:
        """The incident's calls over time, oldest first, from before it began to after it ended."""
        if incident.replay_id:
            return []
        settings = await self._settings(tenant_id, incident)
        seen = (await stored_monitor(self._monitors, tenant_id, incident.monitor)).watched_through
        newest = utc_now() if incident.metric == TRAFFIC.name else seen or utc_now()
        return await self._describer.series(tenant_id, settings, incident, newest)

    async def where(self, tenant_id: str, incident: Incident) -> str:
        """The filter for an incident's calls, without their times."""
        return await self._describer.where(tenant_id, await self._settings(tenant_id, incident), incident)

    async def looks(
        self, tenant_id: str, policy_id: str, before: int | None = None, limit: int = 100
    ) -> list[Look]:
        """Newest first. To page, pass the number of the last one as `before`."""
        if not is_id(policy_id):
            return []
        through = sys.maxsize if before is None else before - 1
        return await self._monitors.looks(tenant_id, policy_id, through, checked_page_size(limit))

    async def events(self, tenant_id: str, after: int = 0, limit: int = 100) -> list[IncidentEvent]:
        """News of incidents in commit order. Pass the last `position` to get each exactly once."""
        return await self._monitors.events(tenant_id, after, checked_page_size(limit))

    async def _settings(self, tenant_id: str, incident: Incident) -> MonitorSettings:
        return (await self.preview(tenant_id, incident.policy_id)).policy.settings


async def stored_preview(store: MonitorRepository, tenant_id: str, policy_id: str) -> PolicyPreview:
    if is_id(policy_id) and (preview := await store.preview(tenant_id, policy_id)):
        return preview
    raise InputError(f"There is no policy {policy_id!r}. Make one with: verdict monitor preview")


async def stored_monitor(store: MonitorRepository, tenant_id: str, name: str) -> Monitor:
    named = (each for each in await store.monitors(tenant_id) if each.name == name)
    return next(named, Monitor.not_configured(checked_name(name)))
