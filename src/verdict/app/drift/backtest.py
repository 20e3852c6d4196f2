"""Running a monitor over the stored history. Nothing is stored or sent."""

import asyncio
from datetime import datetime

from msgspec.structs import replace

from verdict.app.drift.descriptions import Describer
from verdict.app.drift.sources import Sources
from verdict.domain.drift import detection
from verdict.domain.drift.backtest import BACKTEST, Backtest, alerts_per_week, first_judged, pauses
from verdict.domain.drift.policy import Incident, MonitorSettings, Policy
from verdict.domain.drift.rollups import ALL_TIME, period_covered, slot_of, without_strays
from verdict.domain.errors import InputError
from verdict.domain.ports.monitors import MonitorRepository
from verdict.domain.values import utc_now


class Backtests:
    """Replays the normal range, with the sources and descriptions of a live monitor."""

    def __init__(self, monitors: MonitorRepository, sources: Sources, describer: Describer) -> None:
        self._monitors = monitors
        self._sources = sources
        self._describer = describer

    async def run(self, tenant_id: str, settings: MonitorSettings, *, by_ratio: bool = False) -> Backtest:
        """The baseline is the settings' explicit window, their ratio if `by_ratio`, or else the first week."""
        if settings.by_cohorts:
            raise InputError("A backtest replays the normal range, and not quadratic_alpha_spending_v1")
        settings = await self._sources.by_ids(tenant_id, settings)
        for problem in await self._sources.filter_problems(tenant_id, settings):
            raise problem
        slots = range(
            _slot(settings.reference_start, ALL_TIME.start), _slot(settings.current_end, ALL_TIME.stop)
        )
        rollups, rules = await self._sources.rollups(tenant_id, settings, slots, save=False)
        live = any(
            each.checkpoint and each.checkpoint.is_live for each in await self._monitors.monitors(tenant_id)
        )
        rules = replace(rules, live=live)
        rollups = without_strays(rollups, slot_of(utc_now()))
        skipped = range(_slot(settings.reference_end, 0), _slot(settings.current_start, 0))
        if skipped:
            rollups = rollups.take((rollups.slots < skipped.start) | (rollups.slots >= skipped.stop))
        if not rollups:
            raise InputError("No stored call matches, so there is nothing to replay")
        started = _slot(settings.current_start, first_judged(rollups, settings, by_ratio=by_ratio))
        born, until = min(int(rollups.slots[0]), started), int(rollups.slots[-1]) + 1
        state, events = await asyncio.to_thread(
            detection.advance, detection.start(born, started), rollups, rules, until
        )

        policy, still_open = Policy(BACKTEST, utc_now(), settings), dict[int, Incident]()
        told = await self._describer.tell(
            tenant_id, policy, rollups, events, (), still_open, lambda slot: slot - started + 1
        )
        every = [event.incident for event in told] + list(still_open.values())
        found = list({each.incident_id: each for each in every}.values())
        watched = rollups.between(started, until)
        readiness = await asyncio.to_thread(detection.readiness, state, rollups, rules)
        has_range = readiness.learned >= settings.minimum_reference
        return Backtest(
            baseline=period_covered(rollups.between(born, started)),
            watched=period_covered(watched),
            calls=int(watched.calls.sum()),
            incidents=found,
            alerts_per_week=alerts_per_week(found, watched, started, has_range=has_range),
            detectable=readiness.detectable,
            blind_spots=readiness.blind_spots + pauses(events) * (not live),
        )


def _slot(time: datetime | None, default: int) -> int:
    return slot_of(time) if time else default
