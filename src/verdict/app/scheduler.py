"""A tenant's schedule, the steps that it runs, and the delivery of notices."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from verdict.app.drift.monitors import MonitorReads
from verdict.app.drift.runner import MonitorRunner
from verdict.app.ingest.histories import ImportHistories, ScanOptions
from verdict.app.retention import Retention
from verdict.app.runs import AnalyseRuns
from verdict.app.scores.pipeline import Pipeline
from verdict.domain.drift.notices import (
    Delivery,
    DeliveryError,
    Notice,
    NoticePositions,
    drift_notice,
    finding_notice,
    retry_delay,
)
from verdict.domain.errors import VerdictError
from verdict.domain.ingest.histories.transcript import Source
from verdict.domain.jobs import Schedule, ServiceState, StepName, StepResult
from verdict.domain.ports.jobs import Channel, JobRepository
from verdict.domain.scores.planning import PipelineConfig
from verdict.domain.values import count, utc_now

_RECENT_NOTICES = 50


class ServiceStatus(Struct, frozen=True):
    """Without `steps`, no service has ever run for this tenant."""

    schedule: Schedule
    saved: bool
    last_started_at: datetime | None
    next_due_at: datetime | None
    steps: dict[StepName, StepResult]
    waiting_notices: int
    recent_notices: list[Delivery]


class Scheduling:
    def __init__(self, jobs: JobRepository) -> None:
        self._jobs = jobs

    async def status(self, tenant_id: str) -> ServiceStatus:
        state = await self._jobs.schedule(tenant_id)
        schedule = state.schedule or Schedule()
        return ServiceStatus(
            schedule,
            state.schedule is not None,
            state.last_started_at,
            schedule.next_due(state.last_started_at),
            state.steps,
            await self._jobs.waiting_notices(tenant_id),
            await self._jobs.recent_notices(tenant_id, _RECENT_NOTICES),
        )

    async def update(self, tenant_id: str, **fields: Any) -> None:
        """Sets these fields of the Schedule, and keeps the others. Setting `pipeline` replaces every judge."""
        if "pipeline" in fields:
            fields["more_pipelines"] = ()
        await self._change(tenant_id, lambda old: Schedule(**asdict(old) | fields))

    async def add_pipeline(self, tenant_id: str, config: PipelineConfig) -> Schedule:
        """Gives the schedule as it was before."""
        return await self._change(tenant_id, lambda old: old.with_pipeline(config))

    async def remove_judge(self, tenant_id: str, name: str) -> None:
        await self._change(tenant_id, lambda old: old.without_judge(name))

    async def clear(self, tenant_id: str) -> None:
        await self._jobs.change_schedule(tenant_id, lambda state: replace(state, schedule=None))

    async def _change(self, tenant_id: str, changed: Callable[[Schedule], Schedule]) -> Schedule:
        before = await self._jobs.change_schedule(
            tenant_id, lambda state: replace(state, schedule=changed(state.schedule or Schedule()))
        )
        return before.schedule or Schedule()


class Notifier:
    def __init__(
        self,
        jobs: JobRepository,
        monitors: MonitorReads,
        channels: Mapping[str, Channel],
        clock: Callable[[], datetime] = utc_now,
    ) -> None:
        self._jobs = jobs
        self._monitors = monitors
        self._channels = channels
        self._clock = clock

    async def note_incidents(self, tenant_id: str) -> None:
        while True:
            old = await self._jobs.notice_positions(tenant_id)
            if not (events := await self._monitors.events(tenant_id, old.event_position)):
                return
            names = await self._jobs.given_cluster_names(tenant_id)
            notices = [drift_notice(tenant_id, event, names) for event in events]
            await self._add(tenant_id, notices, old, replace(old, event_position=events[-1].position))

    async def note_findings(self, tenant_id: str) -> None:
        old = await self._jobs.notice_positions(tenant_id)
        runs_by_code, through = await self._jobs.findings_after(tenant_id, old.finding_position)
        if notice := finding_notice(tenant_id, runs_by_code, through):
            await self._add(tenant_id, [notice], old, replace(old, finding_position=through))

    async def deliver(self, tenant_id: str, *, backing_off: bool) -> StepResult:
        """With `backing_off`, a destination that has just failed is left alone for a while."""
        tried = [each for name in self._channels for each in await self._drain(tenant_id, name, backing_off)]
        delivered, waiting = (
            sum(bool(each.delivered_at) for each in tried),
            await self._jobs.waiting_notices(tenant_id),
        )
        errors = dict.fromkeys(each.last_error for each in tried if each.last_error)
        summary = "; ".join([f"{delivered:,} delivered, {waiting:,} waiting", *errors])
        return StepResult(
            "failed" if errors else "done", summary, {"delivered": delivered, "waiting": waiting}
        )

    async def _add(
        self, tenant_id: str, notices: list[Notice], old: NoticePositions, new: NoticePositions
    ) -> None:
        deliveries = [Delivery(notice, name, self._clock()) for notice in notices for name in self._channels]
        await self._jobs.add_notices(tenant_id, deliveries, old, new)

    async def _drain(self, tenant_id: str, destination: str, backing_off: bool) -> list[Delivery]:
        tried: list[Delivery] = []
        number, reachable = 0, True
        while reachable and (
            claimed := await self._jobs.claim_notices(
                tenant_id, destination, number, self._clock(), backing_off=backing_off
            )
        ):
            number, delivery = claimed[0], replace(claimed[1], attempts=claimed[1].attempts + 1)
            try:
                await self._channels[destination].send(delivery.notice)
                delivery = replace(delivery, delivered_at=self._clock(), last_error=None)
            except DeliveryError as error:
                delivery, reachable = replace(delivery, last_error=str(error)), error.rejected
            await self._jobs.settle_notice(
                tenant_id, number, delivery, self._clock() + retry_delay(delivery.attempts)
            )
            tried.append(delivery)
        return tried


class UseCases(Struct, frozen=True):
    histories: ImportHistories
    analysis: AnalyseRuns
    pipeline: Callable[[PipelineConfig], Pipeline]
    monitors: MonitorRunner
    retention: Retention
    notifier: Callable[[Schedule], Notifier]


class ScheduleSteps(Struct, frozen=True):
    """`due`: the interval has passed. `forced`: someone asked for this run."""

    use: UseCases
    tenant_id: str
    schedule: Schedule
    now: datetime
    due: bool
    forced: bool

    async def capture(self) -> StepResult:
        named = {Source.CLAUDE_CODE: self.schedule.claude_root, Source.CODEX: self.schedule.codex_root}
        if not (roots := {source: Path(root) for source, root in named.items() if root}):
            return StepResult("skipped", "no history folder is scheduled")
        result = await self.use.histories.run(
            self.tenant_id, roots, ScanOptions(self.schedule.capture_content)
        )
        summary = result.summary
        said = "; ".join([f"{count(summary.stored, 'run')} new or changed", *summary.notes])
        return StepResult(
            "done", said, {"files": result.files, "stored": summary.stored, "skipped": summary.skipped}
        )

    async def analysis(self) -> StepResult:
        runs = await self.use.analysis.catch_up(self.tenant_id)
        return StepResult("done", f"{count(runs, 'open run')} analysed", {"runs": runs})

    async def evaluation(self) -> StepResult:
        """Runs each judge in turn. One that fails stops no other."""
        if len(judges := self.schedule.judges) < 2:
            return await self._run_pipeline(self.schedule.pipeline or PipelineConfig())
        said, counts, failed = [], Counter[str](), False
        for name, config in judges.items():
            try:
                result = await self._run_pipeline(config)
            except (VerdictError, OSError) as error:
                result = StepResult("failed", str(error))
            said.append(f"{name}: {result.summary}")
            counts.update(result.counts)
            failed |= result.status == "failed"
        return StepResult("failed" if failed else "done", ". ".join(said), dict(counts))

    async def _run_pipeline(self, config: PipelineConfig) -> StepResult:
        result = await self.use.pipeline(config).run(self.tenant_id)
        counts = {"clustered": result.clusters.assigned} if result.clusters else {}
        if run := result.run:
            said = "; ".join(filter(None, (run.summary, run.reason)))
            counts |= {"judged": run.judged, "errors": run.errors}
            return StepResult("failed" if run.status in ("failed", "unhealthy") else "done", said, counts)
        if result.clusters:
            return StepResult(
                "done", f"{count(result.clusters.assigned, 'trace')} clustered; no judge is scheduled", counts
            )
        return StepResult("skipped", "no judge is scheduled")

    async def monitor(self) -> StepResult:
        if not self.schedule.run_monitor:
            return StepResult("skipped", "the schedule does not run monitors")
        if not (monitors := await self.use.monitors.run_all(self.tenant_id)):
            return StepResult("skipped", "no monitor is active")
        said = "; ".join(f"{each.name}: {each.status}" for each in monitors)
        stuck = any(each.status == "requires_rebootstrap" for each in monitors)
        counts = {"monitors": len(monitors), "alerts": sum(each.alerts for each in monitors)}
        return StepResult("failed" if stuck else "done", said, counts)

    async def notifications(self) -> StepResult:
        notifier = self.use.notifier(self.schedule)
        await notifier.note_incidents(self.tenant_id)
        if self.due and self.schedule.notify_findings:
            await notifier.note_findings(self.tenant_id)
        return await notifier.deliver(self.tenant_id, backing_off=not self.forced)

    async def retention(self) -> StepResult:
        if self.schedule.retention_days is None:
            return StepResult("skipped", "everything is kept")
        deleted = await self.use.retention.prune(
            self.tenant_id, self.now - timedelta(self.schedule.retention_days)
        )
        if deleted:
            await self.use.retention.scrub()
        return StepResult(
            "done",
            f"{count(deleted.traces, 'trace')} and {count(deleted.runs, 'run')} pruned",
            asdict(deleted),
        )


# Pruning is last, so that nothing is deleted before the monitors have seen it.
_WHEN_DUE: tuple[StepName, ...] = (
    "capture",
    "analysis",
    "evaluation",
    "monitor",
    "notifications",
    "retention",
)
# These cost next to nothing when there is nothing new, and an alarm should not wait for the interval.
_EVERY_PASS: tuple[StepName, ...] = ("monitor", "notifications")

_log = logging.getLogger("verdict.service")


class Scheduler:
    def __init__(self, jobs: JobRepository, use: UseCases, clock: Callable[[], datetime] = utc_now) -> None:
        self._jobs = jobs
        self._use = use
        self._clock = clock

    async def run_pass(self, tenant_id: str, *, forced: bool) -> dict[StepName, StepResult]:
        """A step that fails is recorded, and the others still run. Only one service finds the interval due."""
        now = self._clock()

        def is_due(state: ServiceState) -> bool:
            return forced or ((state.schedule or Schedule()).next_due(state.last_started_at) or now) <= now

        state = await self._jobs.change_schedule(
            tenant_id, lambda old: replace(old, last_started_at=now) if is_due(old) else old
        )
        steps = ScheduleSteps(self._use, tenant_id, state.schedule or Schedule(), now, is_due(state), forced)
        return {name: await self._run_step(steps, name) for name in (_WHEN_DUE if steps.due else _EVERY_PASS)}

    async def _run_step(self, steps: ScheduleSteps, name: StepName) -> StepResult:
        result: StepResult
        try:
            result = await getattr(steps, name)()
        except (VerdictError, OSError) as error:
            result = StepResult("failed", str(error))
        except Exception as error:
            _log.exception("The %s step failed", name)
            result = StepResult(
                "failed", f"{type(error).__name__} inside Verdict; the service's log has the cause"
            )
        result = replace(result, finished_at=self._clock())
        await self._jobs.change_schedule(
            steps.tenant_id, lambda old: replace(old, steps={**old.steps, name: result})
        )
        return result
