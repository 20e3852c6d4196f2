"""A tenant's schedule, and the service that runs its steps."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from verdict.app.audit import ACTOR
from verdict.app.drift.policies import NO_POLICY
from verdict.app.drift.runner import Monitors
from verdict.app.ingest.histories import ImportHistories, ScanOptions
from verdict.app.notices import Notifier
from verdict.app.replay.probes import Probes
from verdict.app.retention import Retention
from verdict.app.runs import Runs
from verdict.app.scores.pipeline import Pipeline
from verdict.domain.drift.notices import Delivery, FailingDestination
from verdict.domain.drift.policy import MonitorSettings, PolicyConflictError
from verdict.domain.errors import StoreUnavailableError, VerdictError
from verdict.domain.ingest.histories.transcript import Source
from verdict.domain.jobs import SERVER_STOPPED, Schedule, ServiceState, StepName, StepResult
from verdict.domain.ports.jobs import JobRepository
from verdict.domain.replay.model import Probe
from verdict.domain.scores.filters import UnknownScoreError
from verdict.domain.scores.planning import PipelineConfig
from verdict.domain.values import count, utc_now

_RECENT_NOTICES = 50
_NEW_TENANT_SECONDS = 10
# Pruning is last, so that nothing is deleted before the monitors have seen it.
_WHEN_DUE: tuple[StepName, ...] = (
    "capture",
    "analysis",
    "evaluation",
    "probes",
    "monitor",
    "notifications",
    "retention",
)
# These cost next to nothing when there is nothing new, and an alarm should not wait for the interval.
_EVERY_PASS: tuple[StepName, ...] = ("monitor", "notifications")
# These spend a budget, so once begun they are not repeated within an interval.
_PAID: tuple[StepName, ...] = ("evaluation", "probes")
# These mostly wait for other servers, and may do so for hours.
_WAITING: tuple[StepName, ...] = (*_PAID, "notifications")
# Over all tenants, this many monitors and this many of the other steps, so that a server has room for requests.
_STEPS_AT_ONCE = 2

_log = logging.getLogger("verdict.service")


class ServiceStatus(Struct, frozen=True):
    """A tenant's schedule, and how it has gone. Without `steps`, no service has ever run for this tenant."""

    schedule: Schedule
    saved: bool
    last_started_at: datetime | None
    next_due_at: datetime | None
    steps: dict[StepName, StepResult]
    waiting_notices: int
    recent_notices: list[Delivery]
    failing_destinations: list[FailingDestination]


class Scheduling:
    """Reads and changes a tenant's schedule."""

    def __init__(self, jobs: JobRepository) -> None:
        self._jobs = jobs

    async def status(self, tenant_id: str) -> ServiceStatus:
        state = await self._jobs.schedule(tenant_id)
        schedule = state.in_force
        return ServiceStatus(
            schedule,
            state.schedule is not None,
            state.last_started_at,
            schedule.next_due(state.last_started_at),
            state.steps,
            await self._jobs.waiting_notices(tenant_id),
            await self._jobs.recent_notices(tenant_id, _RECENT_NOTICES),
            await self._jobs.failing_destinations(tenant_id),
        )

    async def schedule(self, tenant_id: str) -> Schedule:
        return (await self._jobs.schedule(tenant_id)).in_force

    async def update(self, tenant_id: str, **fields: Any) -> None:
        """Sets these fields of the Schedule, and keeps the others. Setting `pipeline` replaces every judge."""
        if "pipeline" in fields:
            fields["more_pipelines"] = ()
        await self._change(tenant_id, lambda old: Schedule(**asdict(old) | fields))

    async def add_pipeline(self, tenant_id: str, config: PipelineConfig) -> Schedule:
        """Schedules a judge, and returns the schedule as it was before."""
        return await self._change(tenant_id, lambda old: old.with_pipeline(config))

    async def remove_judge(self, tenant_id: str, name: str) -> None:
        await self._change(tenant_id, lambda old: old.without_judge(name))

    async def set_probe(self, tenant_id: str, name: str, probe: Probe | None) -> Probe | None:
        """Schedules a probe, or with None removes it. Returns the one that had this name."""

        def changed(old: Schedule) -> Schedule:
            others = (each for each in old.probes if each.name != name)
            return replace(old, probes=(*others, *filter(None, [probe])))

        before = await self._change(tenant_id, changed)
        return next((each for each in before.probes if each.name == name), None)

    async def clear(self, tenant_id: str) -> None:
        await self._jobs.change_schedule(tenant_id, lambda state: replace(state, schedule=None))

    async def _change(self, tenant_id: str, changed: Callable[[Schedule], Schedule]) -> Schedule:
        before = await self._jobs.change_schedule(
            tenant_id, lambda state: replace(state, schedule=changed(state.in_force))
        )
        return before.in_force


class UseCases(Struct, frozen=True):
    """What the steps run."""

    histories: ImportHistories
    runs: Runs
    pipeline: Callable[[PipelineConfig], Pipeline]
    monitors: Monitors
    retention: Retention
    notifier: Notifier
    probes: Callable[[], Probes]


class ScheduleSteps(Struct, frozen=True):
    """The steps of one pass. It is `due` if the interval has passed, and `forced` if someone asked for it."""

    use: UseCases
    tenant_id: str
    schedule: Schedule
    now: datetime
    due: bool
    forced: bool
    # What a service that was stopped left of its interval, if this pass takes that up.
    resumed: tuple[StepName, ...] = ()

    @property
    def names(self) -> tuple[StepName, ...]:
        names = self.resumed or (_WHEN_DUE if self.due else _EVERY_PASS)
        return tuple(each for each in names if each != "probes" or self.schedule.probes)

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
        runs = await self.use.runs.analyse(self.tenant_id)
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
        try:
            result = await self.use.pipeline(config).run(self.tenant_id)
        except UnknownScoreError as error:
            return StepResult("skipped", f"the judge's filter waits for a score. {error}")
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

    async def probes(self) -> StepResult:
        """Runs each probe in turn. One that fails stops no other."""
        said, failed = [], 0
        for probe in self.schedule.probes:
            try:
                said.append(f"{probe.name}: {(await self.use.probes().run(self.tenant_id, probe)).status}")
            except (VerdictError, OSError) as error:
                said.append(f"{probe.name}: {error}")
                failed += 1
        return StepResult("failed" if failed else "done", "; ".join(said), {"probes": len(said)})

    async def monitor(self) -> StepResult:
        if not self.schedule.run_monitor:
            return StepResult("skipped", "the schedule does not run monitors")
        await self._start_first_monitor()
        if not (monitors := await self.use.monitors.runner.run_all(self.tenant_id)):
            return StepResult("skipped", "no monitor is active")
        said = "; ".join(f"{each.name}: {each.status}" for each in monitors)
        stuck = any(each.status == "requires_rebootstrap" for each in monitors)
        counts = {"monitors": len(monitors), "alerts": sum(each.alerts for each in monitors)}
        return StepResult("failed" if stuck else "done", said, counts)

    async def _start_first_monitor(self) -> None:
        """Starts the default monitor if the tenant never had one. Previews and probes do not count."""
        known = await self.use.monitors.reads.monitors(self.tenant_id)
        if all(each.status == "candidate" or each.policy is None for each in known):
            # Another service may be starting it too.
            with suppress(PolicyConflictError):
                await self.use.monitors.policies.start(self.tenant_id, MonitorSettings(), NO_POLICY)

    async def notifications(self) -> StepResult:
        with_findings = self.due and self.schedule.notify_findings
        return await self.use.notifier.run(
            self.tenant_id, with_findings=with_findings, backing_off=not self.forced
        )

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


class Scheduler:
    """Runs a tenant's steps. Several may run on one store, and only one of them finds an interval due."""

    def __init__(self, jobs: JobRepository, use: UseCases) -> None:
        self._jobs = jobs
        self._use = use
        self._watching, self._working = (asyncio.Semaphore(_STEPS_AT_ONCE) for _ in range(2))

    async def run_pass(self, tenant_id: str, *, forced: bool) -> dict[StepName, StepResult]:
        """Runs the steps that are due, or all if `forced`. One that fails is recorded, and stops no other."""
        steps = await self._begin(tenant_id, forced=forced)
        return {name: await self._run_step(steps, name) for name in steps.names}

    async def keep_all_running(
        self, poll_seconds: float, report: Callable[[str, str, StepResult], None], only: str | None = None
    ) -> None:
        """Runs every tenant, also those that appear later, until it is cancelled. One that fails is started again."""
        running: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                for tenant_id in [each for each, task in running.items() if task.done()]:
                    _log.error(
                        "The schedule of %r failed", tenant_id, exc_info=running.pop(tenant_id).exception()
                    )
                try:
                    tenants = [only] if only else await self._jobs.tenants()
                except Exception as error:
                    _log.warning("The store's tenants could not be listed: %s", error)
                    tenants = []
                for tenant_id in tenants:
                    if tenant_id not in running:
                        work = self.keep_running(tenant_id, poll_seconds, partial(report, tenant_id))
                        running[tenant_id] = asyncio.create_task(work)
                        # So that their passes do not all begin together.
                        await asyncio.sleep(min(poll_seconds / len(tenants), 0.1))
                await asyncio.sleep(min(poll_seconds, _NEW_TENANT_SECONDS))
        finally:
            for task in running.values():
                task.cancel()
            await asyncio.gather(*running.values(), return_exceptions=True)

    async def keep_running(
        self, tenant_id: str, poll_seconds: float, report: Callable[[str, StepResult], None]
    ) -> None:
        """Runs until it is cancelled. Monitors and notices keep their pace while a judge takes hours."""
        watching = asyncio.Lock()
        interval: asyncio.Task[None] | None = None

        @contextmanager
        def surviving_outages() -> Iterator[None]:
            try:
                yield
            except StoreUnavailableError as error:
                report("store", StepResult("failed", f"{error}. Trying again in {poll_seconds:g} s."))

        async def run(steps: ScheduleSteps) -> None:
            with surviving_outages():
                for position, name in enumerate(steps.names):
                    try:
                        async with watching if name in _EVERY_PASS else nullcontext():
                            report(name, await self._run_step(steps, name))
                    except asyncio.CancelledError:
                        await self._hand_over(steps, position)
                        raise

        try:
            while True:
                if interval and interval.done():
                    interval.result()
                    interval = None
                with surviving_outages():
                    steps = await self._begin(tenant_id, forced=False, may_be_due=interval is None)
                    if steps.due:
                        interval = asyncio.create_task(run(steps))
                    else:
                        await run(steps)
                await asyncio.sleep(poll_seconds)
        finally:
            if interval:
                interval.cancel()
                await asyncio.wait([interval])

    async def _hand_over(self, steps: ScheduleSteps, position: int) -> None:
        """Leaves the rest of an interval to the next service, so that a restart skips no step."""
        if not steps.due:
            return
        name = steps.names[position]
        left = steps.names[position + (name in _PAID) :]
        stopped = {name: StepResult("failed", SERVER_STOPPED, finished_at=utc_now())} if name in _PAID else {}
        with suppress(StoreUnavailableError):
            await self._jobs.change_schedule(
                steps.tenant_id, lambda old: replace(old, unfinished=left, steps=old.steps | stopped)
            )

    async def _begin(self, tenant_id: str, *, forced: bool, may_be_due: bool = True) -> ScheduleSteps:
        now = utc_now()

        def is_due(state: ServiceState) -> bool:
            due_at = state.in_force.next_due(state.last_started_at) or now
            return forced or (may_be_due and due_at <= now)

        def claimed(old: ServiceState) -> ServiceState:
            if is_due(old):
                return replace(old, last_started_at=now, unfinished=())
            return replace(old, unfinished=()) if may_be_due else old

        state = await self._jobs.change_schedule(tenant_id, claimed)
        resumed = state.unfinished if may_be_due and not is_due(state) else ()
        due = is_due(state) or bool(resumed)
        return ScheduleSteps(self._use, tenant_id, state.in_force, now, due, forced, resumed)

    async def _run_step(self, steps: ScheduleSteps, name: StepName) -> StepResult:
        result: StepResult
        acting = ACTOR.set("the schedule")
        try:
            room = self._watching if name == "monitor" else self._working
            async with nullcontext() if name in _WAITING else room:
                result = await getattr(steps, name)()
        except (VerdictError, OSError) as error:
            result = StepResult("failed", str(error))
        except Exception as error:
            _log.exception("The %s step failed", name)
            result = StepResult(
                "failed", f"{type(error).__name__} inside Verdict; the service's log has the cause"
            )
        finally:
            ACTOR.reset(acting)
        result = replace(result, finished_at=utc_now())
        await self._jobs.change_schedule(
            steps.tenant_id, lambda old: replace(old, steps={**old.steps, name: result})
        )
        return result
