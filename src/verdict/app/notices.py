"""Making notices from incidents and findings, and delivering them."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from msgspec.structs import replace

from verdict.app.drift.monitors import MonitorReads
from verdict.domain.drift.notices import (
    Delivery,
    DeliveryError,
    Notice,
    NoticePositions,
    digest_notice,
    drift_notice,
    finding_notice,
    sort_news,
    trial_notice,
)
from verdict.domain.drift.policy import Incident
from verdict.domain.errors import InputError
from verdict.domain.jobs import Schedule, StepResult
from verdict.domain.ports.jobs import Channel, JobRepository
from verdict.domain.values import utc_now


class Notifier:
    """Sends a tenant's notices to the `channels` that its schedule has in this process.

    Each notice is stored together with the position that it was made from, so several services make it once.
    """

    def __init__(
        self,
        jobs: JobRepository,
        monitors: MonitorReads,
        channels: Callable[[Schedule], Mapping[str, Channel]],
        clock: Callable[[], datetime] = utc_now,
    ) -> None:
        self._jobs = jobs
        self._monitors = monitors
        self._channels_of = channels
        self._clock = clock

    async def run(self, tenant_id: str, *, with_findings: bool, backing_off: bool) -> StepResult:
        """Makes the notices that are due, and sends those that wait.

        With `backing_off`, a destination that has just failed is left alone for a while.
        """
        channels = await self._channels(tenant_id)
        await self._add_alerts(tenant_id, channels)
        await self._add_digest(tenant_id, channels)
        if with_findings:
            await self._add_findings(tenant_id, channels)
        backing_off &= not await self._add_test(tenant_id, channels)
        delivered = 0
        for name, channel in channels.items():
            delivered += await self._drain(tenant_id, name, channel, backing_off=backing_off)
        waiting = await self._jobs.waiting_notices(tenant_id)
        failing = await self._jobs.failing_destinations(tenant_id)
        errors = [each.error for each in failing if each.destination in channels]
        summary = "; ".join([f"{delivered:,} delivered, {waiting:,} waiting", *errors])
        return StepResult(
            "failed" if errors else "done", summary, {"delivered": delivered, "waiting": waiting}
        )

    async def test(self, tenant_id: str) -> list[Delivery]:
        """Sends a test to each destination now. One that takes it also gets what was waiting for it.

        A test that fails is not stored or tried again.
        """
        notice, tried = trial_notice(tenant_id, self._clock()), []
        for name, channel in (await self._channels(tenant_id)).items():
            delivery, error = await self._attempt(channel, Delivery(notice, name, self._clock()))
            tried.append(delivery)
            if not error:
                await self._drain(tenant_id, name, channel, backing_off=False)
        return tried

    async def test_or_ask(self, tenant_id: str, *, from_here: bool) -> list[Delivery]:
        """Returns the attempts made by this process. If there are none, the tenant's service will send the test.

        Each tenant's service has its own destinations, so only a local visitor may test `from_here`.
        """
        tried = await self.test(tenant_id) if from_here else []
        if not tried:
            await self._ask_for_test(tenant_id)
        return tried

    async def _ask_for_test(self, tenant_id: str) -> None:
        """Has the tenant's service send a test to its own destinations, on its next pass."""
        while True:
            old = await self._jobs.notice_positions(tenant_id)
            if await self._add(tenant_id, (), (), old, replace(old, test_asked_at=self._clock())):
                return

    async def discard(self, tenant_id: str, destination: str) -> int:
        """Gives up the notices that wait for a failing destination, and returns their number."""
        failing = [each.destination for each in await self._jobs.failing_destinations(tenant_id)]
        if destination not in failing:
            others = f" These are: {', '.join(failing)}" if failing else ""
            raise InputError(f"No destination named {destination!r} is failing.{others}")
        return await self._jobs.discard_notices(tenant_id, destination)

    async def _channels(self, tenant_id: str) -> Mapping[str, Channel]:
        return self._channels_of((await self._jobs.schedule(tenant_id)).in_force)

    async def _add_alerts(self, tenant_id: str, destinations: Iterable[str]) -> None:
        while True:
            old = await self._jobs.notice_positions(tenant_id)
            # What a mute held back is looked at again, and is told once the mute has ended.
            events = [
                event
                for position in sorted(old.muted.values())
                for event in await self._monitors.events(tenant_id, position - 1, 1)
            ]
            events += await self._monitors.events(tenant_id, old.event_position)
            current = await self._incidents(tenant_id, {event.incident.incident_id for event in events})
            news, new = sort_news(events, current, old, self._clock())
            if new == old:
                return
            names = await self._jobs.given_cluster_names(tenant_id)
            notices = [drift_notice(tenant_id, event, names) for event in news]
            await self._add(tenant_id, notices, destinations, old, new)

    async def _add_digest(self, tenant_id: str, destinations: Iterable[str]) -> None:
        old, now = await self._jobs.notice_positions(tenant_id), self._clock()
        if not old.is_digest_due(now):
            return
        found = (await self._incidents(tenant_id, old.notes)).values()
        notices, new = [], replace(old, notes=())
        if notes := [each for each in found if each.severity == "note" and not each.is_muted(now)]:
            names = await self._jobs.given_cluster_names(tenant_id)
            notices, new = [digest_notice(tenant_id, notes, names, now)], replace(new, digest_at=now)
        await self._add(tenant_id, notices, destinations, old, new)

    async def _add_findings(self, tenant_id: str, destinations: Iterable[str]) -> None:
        # This is tried only once an interval, so a race with another service must not put it off.
        while True:
            old = await self._jobs.notice_positions(tenant_id)
            runs_by_code, through = await self._jobs.findings_after(tenant_id, old.finding_position)
            notice = finding_notice(tenant_id, runs_by_code, through)
            new = replace(old, finding_position=through)
            if not notice or await self._add(tenant_id, [notice], destinations, old, new):
                return

    async def _add_test(self, tenant_id: str, destinations: Iterable[str]) -> bool:
        old = await self._jobs.notice_positions(tenant_id)
        if old.test_asked_at is None:
            return False
        notice = trial_notice(tenant_id, old.test_asked_at)
        return await self._add(tenant_id, [notice], destinations, old, replace(old, test_asked_at=None))

    async def _incidents(self, tenant_id: str, ids: Iterable[str]) -> dict[str, Incident]:
        return {key: found for key in ids if (found := await self._monitors.incident(tenant_id, key))}

    async def _add(
        self,
        tenant_id: str,
        notices: Iterable[Notice],
        destinations: Iterable[str],
        old: NoticePositions,
        new: NoticePositions,
    ) -> bool:
        deliveries = [Delivery(notice, name, self._clock()) for notice in notices for name in destinations]
        return await self._jobs.add_notices(tenant_id, deliveries, old, new)

    async def _drain(self, tenant_id: str, destination: str, channel: Channel, *, backing_off: bool) -> int:
        """Sends what waits for one destination, oldest first, and returns how many it took."""
        number = delivered = 0
        while claimed := await self._jobs.claim_notices(
            tenant_id, destination, number, self._clock(), backing_off=backing_off
        ):
            number = claimed[0]
            delivery, error = await self._attempt(channel, claimed[1])
            retry_at = self._clock() + error.retry_delay(delivery.attempts) if error else None
            is_down = bool(error and not error.rejected)
            await self._jobs.settle_notice(tenant_id, number, delivery, retry_at, with_later=is_down)
            if is_down:
                break
            if not error:
                # It is up, so those that were put off while it was down need not wait.
                delivered, backing_off = delivered + 1, False
        return delivered

    async def _attempt(self, channel: Channel, delivery: Delivery) -> tuple[Delivery, DeliveryError | None]:
        delivery = replace(delivery, attempts=delivery.attempts + 1)
        try:
            await channel.send(delivery.notice)
        except DeliveryError as error:
            return replace(delivery, last_error=str(error)), error
        return replace(delivery, delivered_at=self._clock(), last_error=None), None
