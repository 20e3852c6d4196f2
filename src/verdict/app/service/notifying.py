"""Turning incidents and findings into notices, and delivering each at least once."""

from collections.abc import Callable, Mapping
from datetime import datetime

from msgspec.structs import replace

from verdict.app.monitor.reads import MonitorReads
from verdict.domain.ports.service import Channel, NoticeOutbox
from verdict.domain.service.notices import (
    Delivery,
    DeliveryError,
    Notice,
    Positions,
    drift_notice,
    finding_notice,
    retry_delay,
)
from verdict.domain.service.schedule import StepResult
from verdict.domain.times import utc_now


class Notifier:
    def __init__(
        self,
        outbox: NoticeOutbox,
        monitors: MonitorReads,
        channels: Mapping[str, Channel],
        clock: Callable[[], datetime] = utc_now,
    ) -> None:
        self._outbox = outbox
        self._monitors = monitors
        self._channels = channels
        self._clock = clock

    async def note_incidents(self, tenant_id: str) -> None:
        while True:
            old = await self._outbox.positions(tenant_id)
            if not (events := await self._monitors.events(tenant_id, old.event_position)):
                return
            names = await self._outbox.given_cluster_names(tenant_id)
            notices = [drift_notice(tenant_id, event, names) for event in events]
            await self._add(tenant_id, notices, old, replace(old, event_position=events[-1].position))

    async def note_findings(self, tenant_id: str) -> None:
        old = await self._outbox.positions(tenant_id)
        runs_by_code, through = await self._outbox.findings_after(tenant_id, old.finding_position)
        if notice := finding_notice(tenant_id, runs_by_code, through):
            await self._add(tenant_id, [notice], old, replace(old, finding_position=through))

    async def deliver(self, tenant_id: str, *, backing_off: bool) -> StepResult:
        """With `backing_off`, a destination that has just failed is left alone for a while."""
        tried = [each for name in self._channels for each in await self._drain(tenant_id, name, backing_off)]
        delivered, waiting = (
            sum(bool(each.delivered_at) for each in tried),
            await self._outbox.waiting(tenant_id),
        )
        errors = dict.fromkeys(each.last_error for each in tried if each.last_error)
        summary = "; ".join([f"{delivered:,} delivered, {waiting:,} waiting", *errors])
        return StepResult(
            "failed" if errors else "done", summary, {"delivered": delivered, "waiting": waiting}
        )

    async def _add(self, tenant_id: str, notices: list[Notice], old: Positions, new: Positions) -> None:
        deliveries = [Delivery(notice, name, self._clock()) for notice in notices for name in self._channels]
        await self._outbox.add(tenant_id, deliveries, old, new)

    async def _drain(self, tenant_id: str, destination: str, backing_off: bool) -> list[Delivery]:
        tried: list[Delivery] = []
        number, reachable = 0, True
        while reachable and (
            claimed := await self._outbox.claim(
                tenant_id, destination, number, self._clock(), backing_off=backing_off
            )
        ):
            number, delivery = claimed[0], replace(claimed[1], attempts=claimed[1].attempts + 1)
            try:
                await self._channels[destination].send(delivery.notice)
                delivery = replace(delivery, delivered_at=self._clock(), last_error=None)
            except DeliveryError as error:
                delivery, reachable = replace(delivery, last_error=str(error)), error.rejected
            await self._outbox.settle(
                tenant_id, number, delivery, self._clock() + retry_delay(delivery.attempts)
            )
            tried.append(delivery)
        return tried
