"""One run of a judge over a plan: test the judge, claim traces, call, and store each result as it comes."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from verdict.app.evaluation.calling import Caller, Job, Stop
from verdict.app.evaluation.judge import Assessment
from verdict.app.evaluation.planning import Bench, Plan
from verdict.app.evaluation.sentinel import example_cases, health_from
from verdict.app.ingest import Ingest
from verdict.domain.errors import StoreUnavailableError, VerdictError
from verdict.domain.evaluation.cases import case_of
from verdict.domain.evaluation.failures import names_the_text, rejects_this_request
from verdict.domain.evaluation.health import EvaluatorHealthRecord, HealthStatus
from verdict.domain.evaluation.runs import LEASE, JudgeRun, RunStatus
from verdict.domain.evaluation.sampling import in_uniform_sample
from verdict.domain.evaluation.settings import PipelineConfig
from verdict.domain.ids import stable_id
from verdict.domain.judgment import Judgment
from verdict.domain.ports.evaluators import EvaluatorState
from verdict.domain.ports.judge_work import JudgeRuns
from verdict.domain.ports.traces import TraceReads
from verdict.domain.redaction import Redactor
from verdict.domain.times import utc_now

_HEARTBEAT_SECONDS = LEASE.total_seconds() / 10
_POLL_SECONDS = 0.25
_REASON_CHARACTERS = 600
# A judge that rejects this many traces, and answers none, is itself at fault.
_REJECTIONS_OF_ALL = 5


class JudgingPorts(Struct, frozen=True):
    runs: JudgeRuns
    state: EvaluatorState
    traces: TraceReads
    ingest: Ingest
    redactor: Redactor
    # Trace fields, such as the environment, for the judge's own calls when they are captured.
    call_fields: dict[str, str | None]


class Judging:
    def __init__(
        self,
        ports: JudgingPorts,
        tenant_id: str,
        config: PipelineConfig,
        bench: Bench,
        plan: Plan,
        on_progress: Callable[[str], None],
    ) -> None:
        self._ports = ports
        self._tenant_id = tenant_id
        self._config = config
        self._bench = bench
        self._plan = plan
        self._on_progress = on_progress
        self._caller = Caller(bench.judge, bench.prices, config.limits)
        # Rejections wait here until it is known whether the judge rejects everything.
        self._rejections: list[Assessment] = []
        self.health: EvaluatorHealthRecord | None = None
        self.run = JudgeRun(
            evaluator_fingerprint=plan.preview.evaluator.fingerprint,
            sample_rate=config.sampling.sample_rate,
            planned=len(plan.trace_ids),
        )

    async def carry_out(self) -> None:
        await self._save_run()
        heartbeat = asyncio.create_task(self._keep_alive())
        ending = Stop(RunStatus.INTERRUPTED, "The run was interrupted")
        try:
            ending = await self._test_judge() or await self._judge_traces()
        except VerdictError as error:
            ending = Stop(RunStatus.FAILED, str(error))
            raise
        finally:
            heartbeat.cancel()
            await asyncio.wait([heartbeat])
            self.run.status = ending.status
            self._note(ending.reason)
            await self._save_run()

    async def _test_judge(self) -> Stop | None:
        settings = self._config.sentinel
        if not settings:
            return None
        judge, examples = self._bench.judge, self._bench.sentinel_examples
        self._on_progress("testing the judge on its sentinel set")
        results = await self._caller.call_in_order(example_cases(judge, examples), self._record_calls)
        if self._caller.stop and self._caller.stop.status == RunStatus.BUDGET_REACHED:
            return self._caller.stop
        name = self._ports.redactor.text(self._bench.sentinel_name)
        self.health = health_from(
            judge, examples, results, name, settings.minimum_examples, settings.agreement_threshold
        )
        await self._ports.state.add_health(self._tenant_id, self.health)
        if self.health.status == HealthStatus.HEALTHY:
            return None
        cause = next((f". One error: {each.problem}" for each in results if each and each.problem), "")
        return Stop(
            RunStatus.UNHEALTHY, f"Nothing was judged. The judge's health is {self.health.summary}{cause}"
        )

    async def _judge_traces(self) -> Stop:
        await self._ports.state.save_rubric(
            self._tenant_id, self.run.evaluator_fingerprint, self._bench.judge.rubric
        )
        await self._ports.runs.adopt_sample_rate(self._tenant_id, self.run)
        waiting = self._plan.trace_ids
        # Another worker's traces are watched until it has judged them, since it may die first.
        while waiting and not self._caller.stop:
            held: list[str] = []
            await self._caller.call_all(self._claimed(waiting, held), self._deliver)
            await self._store_rejections()
            if waiting := held:
                self._on_progress(f"{self.run.summary}; another worker holds {len(held):,}")
                await asyncio.sleep(_POLL_SECONDS)
        if self.run.every_call_failed:
            return Stop(RunStatus.FAILED, f"Every judge call failed. The last: {self.run.reason}")
        return self._caller.stop or Stop(RunStatus.COMPLETED, self.run.reason or "")

    async def _claimed(self, trace_ids: Sequence[str], held: list[str]) -> AsyncIterator[Job]:
        """Claims a few traces at a time, so that workers share the plan. Adds to `held` those that others have."""
        size = self._config.limits.concurrency
        for start in range(0, len(trace_ids), size):
            wanted = trace_ids[start : start + size]
            mine, theirs = await self._ports.runs.claim(self._tenant_id, self.run, wanted, utc_now())
            held += theirs
            self.run.judged_elsewhere += len(wanted) - len(mine) - len(theirs)
            traces = await self._ports.traces.by_id(self._tenant_id, mine)
            for trace_id in filter(traces.__contains__, mine):
                yield trace_id, self._bench.judge._under_one_identity(case_of(traces[trace_id]))

    async def _deliver(self, assessments: list[Assessment]) -> None:
        settled: list[Assessment] = []
        for each in assessments:
            is_doubtful = (
                each.failure and rejects_this_request(each.failure) and not names_the_text(each.failure)
            )
            (self._rejections if is_doubtful and not self._caller.has_succeeded else settled).append(each)
        await self._store(settled)

    async def _store_rejections(self) -> None:
        held, self._rejections = self._rejections, []
        await self._store(held, blame_traces=self._caller.has_succeeded or len(held) < _REJECTIONS_OF_ALL)

    async def _store(self, assessments: list[Assessment], *, blame_traces: bool = True) -> None:
        if not assessments:
            return
        judgments = [self._for_store(each, blame_traces) for each in assessments]
        await self._ports.ingest.store(judgments, self._tenant_id)
        await self._record_calls(assessments)
        for assessment, judgment in zip(assessments, judgments, strict=True):
            self.run.errors += bool(assessment.failure)
            self.run.judged += not assessment.failure
            self.run.top_ups += judgment.top_up and not assessment.failure
            self.run.unreadable += bool(assessment.unreadable)
            self._note(assessment.problem)
        self._on_progress(self.run.summary)

    def _for_store(self, assessment: Assessment, blame_trace: bool) -> Judgment:
        judgment = assessment.judgment
        if assessment.failure and not (blame_trace and rejects_this_request(assessment.failure)):
            # Each outage replaces the last, so that only rejections add up to giving up on a trace.
            outage = stable_id("outage", judgment.evaluator_fingerprint, judgment.trace_id)
            judgment = replace(judgment, judgment_id=outage)
        return replace(judgment, top_up=not in_uniform_sample(judgment.trace_id, self.run.sample_rate))

    async def _record_calls(self, assessments: list[Assessment]) -> None:
        calls = [call for each in assessments for call in each.calls]
        if self._config.capture_judge_telemetry:
            captured = [replace(call, **self._ports.call_fields) for call in calls]
            await self._ports.ingest.store(captured, self._tenant_id)
        self.run.count_calls(calls)

    def _note(self, reason: str | None) -> None:
        if reason:
            # A provider's error can quote the key, or the text that it was sent.
            self.run.reason = self._ports.redactor.text(reason)[:_REASON_CHARACTERS]

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            with suppress(StoreUnavailableError):
                await self._save_run()

    async def _save_run(self) -> None:
        self.run.updated_at = utc_now()
        await self._ports.runs.save(self._tenant_id, self.run)
