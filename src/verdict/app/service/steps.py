"""The steps of a schedule, each a use case with its result put briefly."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict

from verdict.app.analyse_runs import AnalyseRuns
from verdict.app.evaluation.pipeline import Pipeline
from verdict.app.histories.importing import ImportHistories
from verdict.app.histories.scan import ScanOptions
from verdict.app.monitor.runner import MonitorRunner
from verdict.app.retention import Retention
from verdict.app.service.notifying import Notifier
from verdict.domain.cohorts.wording import count
from verdict.domain.errors import VerdictError
from verdict.domain.evaluation.settings import PipelineConfig
from verdict.domain.histories.transcript import Source
from verdict.domain.service.schedule import Schedule, StepResult


class UseCases(Struct, frozen=True):
    histories: ImportHistories
    analysis: AnalyseRuns
    pipeline: Callable[[PipelineConfig], Pipeline]
    monitors: MonitorRunner
    retention: Retention
    notifier: Callable[[Schedule], Notifier]


class Steps(Struct, frozen=True):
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
