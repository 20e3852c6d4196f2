"""What a store shows of why calls, judgments or notices are not arriving."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from verdict.app.drift.runner import Monitors
from verdict.app.scheduler import Scheduling, ServiceStatus
from verdict.app.scores.results import EvaluationResults
from verdict.app.traces import Explore
from verdict.domain.drift.policy import command
from verdict.domain.jobs import Schedule
from verdict.domain.ports.jobs import JobRepository
from verdict.domain.scores.planning import JudgeSettings, RunStatus
from verdict.domain.values import count, utc_now

# A service makes a pass each minute, so work that has waited this long has none.
_OVERDUE = timedelta(hours=1)
_QUIET = timedelta(days=1)
_TENANTS_NAMED = 5
_START_SERVICE = "Run `verdict serve` or `verdict service` on this store."


class Check(Struct, frozen=True):
    """One finding. A `problem` stops something that was set up, and a `note` may be as it was meant."""

    subject: str
    status: Literal["ok", "note", "problem"]
    text: str


class Doctor(Struct, frozen=True):
    """Checks a tenant.

    `obstacle` says why a judge cannot be called from this process, and `destinations` where it would notify.
    """

    explore: Explore
    results: EvaluationResults
    monitors: Monitors
    scheduling: Scheduling
    jobs: JobRepository
    obstacle: Callable[[JudgeSettings], str | None]
    destinations: Callable[[Schedule], Iterable[str]]

    async def checks(self, tenant_id: str) -> list[Check]:
        status = await self.scheduling.status(tenant_id)
        return [
            await self._calls(tenant_id),
            *self._service(status),
            *[each async for each in self._monitors(tenant_id, status)],
            *[each async for each in self._judges(tenant_id, status.schedule)],
            *self._notices(status),
        ]

    async def _calls(self, tenant_id: str) -> Check:
        if not (newest := (await self.explore.page(tenant_id, size=1)).items):
            if others := [each for each in await self.jobs.tenants() if each != tenant_id]:
                advice = f"Choose another with --tenant-id: {', '.join(others[:_TENANTS_NAMED])}."
            else:
                advice = "Check that your application uses this store, or import a file."
            return Check("Calls", "problem", f"The tenant {tenant_id} has none. {advice}")
        last = newest[0].trace.started_at
        text = f"The last call of the tenant {tenant_id} is from {_when(last)}."
        return Check("Calls", "ok" if abs(utc_now() - last) < _QUIET else "note", text)

    def _service(self, status: ServiceStatus) -> Iterator[Check]:
        last = max(filter(None, (each.finished_at for each in status.steps.values())), default=None)
        if last is None:
            text = (
                f"None has run for this tenant, so nothing is watched or judged by itself. {_START_SERVICE}"
            )
            yield Check("Service", "problem" if status.saved else "note", text)
        elif _is_overdue(last) and _is_overdue(status.next_due_at):
            yield Check("Service", "problem", f"Its last pass was at {_when(last)}. {_START_SERVICE}")
        else:
            yield Check("Service", "ok", f"Its last pass was at {_when(last)}.")
        for name, step in status.steps.items():
            if step.status == "failed":
                yield Check("Service", "problem", f"The step {name} failed: {step.summary}")

    async def _monitors(self, tenant_id: str, status: ServiceStatus) -> AsyncIterator[Check]:
        monitors = await self.monitors.reads.monitors(tenant_id)
        if not monitors:
            yield Check(
                "Monitors", "note", "There is none. A service starts one, as does `verdict monitor start`."
            )
        step = status.steps.get("monitor")
        looked = step.finished_at if step and step.counts else None
        for each in monitors:
            if not each.is_watching:
                yield Check("Monitors", "note", f"{each.name} is not watching. {each.reason or ''}".strip())
                continue
            text = f"{each.name} has read " + (
                f"the calls up to {_when(each.watched_through)}." if each.watched_through else "no call."
            )
            text += f" It last looked at {_when(looked)}." if looked else ""
            unread = await self.monitors.runner.backlog(tenant_id, each)
            if unread and _is_overdue(looked) and _is_overdue(each.watched_through):
                advice = f"Start a service, or run `{command('run', each.name)}`."
                yield Check(
                    "Monitors", "problem", f"{text} It has not read {count(unread, 'call')}. {advice}"
                )
            else:
                yield Check("Monitors", "ok", " ".join([text, *each.blind_spots]))

    async def _judges(self, tenant_id: str, schedule: Schedule) -> AsyncIterator[Check]:
        if not schedule.judges:
            yield Check(
                "Judges", "note", "None is scheduled, so calls are judged only by `verdict pipeline`."
            )
        for name, config in schedule.judges.items():
            if config.judge and (obstacle := self.obstacle(config.judge)):
                yield Check("Judges", "problem", f"{name} cannot run in this environment. {obstacle}")
            else:
                yield Check("Judges", "ok", f"{name} runs every {count(schedule.interval_hours, 'hour')}.")
        for run in await self.results.runs(tenant_id, 1):
            text = f"The last run, at {_when(run.started_at)}, judged {run.judged:,} of {run.planned:,}."
            failed = run.status in (RunStatus.FAILED, RunStatus.UNHEALTHY)
            yield Check(
                "Judges",
                "problem" if failed else "note" if run.reason else "ok",
                f"{text} {run.reason or ''}".strip(),
            )

    def _notices(self, status: ServiceStatus) -> Iterator[Check]:
        for each in status.failing_destinations:
            text = (
                f"{each.destination} has not taken {count(each.waiting, 'notice')} since {_when(each.since)}"
            )
            yield Check("Notices", "problem", f"{text}: {each.error}")
        if names := " and ".join(self.destinations(status.schedule)):
            yield Check("Notices", "ok", f"This environment sends to {names}. Try `verdict notices test`.")
        else:
            advice = "Set VERDICT_WEBHOOK_URL or VERDICT_SLACK_WEBHOOK_URL where the service runs."
            yield Check("Notices", "note", f"This environment has no destination. {advice}")


def _is_overdue(moment: datetime | None) -> bool:
    return moment is None or utc_now() - moment > _OVERDUE


def _when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC ({_ago(utc_now() - moment)})"


def _ago(age: timedelta) -> str:
    minutes = age // timedelta(minutes=1)
    if minutes < -1:
        return "in the future"
    if age.days > 1:
        return f"{age.days:,} days ago"
    return f"{minutes // 60} hours ago" if minutes >= 120 else f"{count(max(minutes, 0), 'minute')} ago"
