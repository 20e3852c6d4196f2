"""The pipeline: assign clusters, plan a sample, test the judge, then judge. A run resumes where the last stopped."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from verdict.app.clusters.assignment import Projected, Projection
from verdict.app.ingest.records import Ingest
from verdict.app.scores.calling import CallJob, JudgeCaller, PricedJudge, Stop
from verdict.app.scores.cases import Cases
from verdict.app.scores.judge import Assessment
from verdict.app.scores.scorers import ScorerRun
from verdict.app.scores.sentinels import example_cases, health_from
from verdict.domain.errors import StoreUnavailableError, VerdictError
from verdict.domain.paging import batched
from verdict.domain.ports.scores import AwaitedTraces, ScoreRepository
from verdict.domain.ports.traces import TraceRepository
from verdict.domain.redaction import Redactor
from verdict.domain.scores.calibration import EvaluatorHealthRecord, HealthStatus, SentinelExample
from verdict.domain.scores.failures import names_the_text, rejects_this_request
from verdict.domain.scores.judging import Case, bounded
from verdict.domain.scores.model import JudgedUnit, Judgment
from verdict.domain.scores.planning import (
    LEASE,
    MOST_REJECTIONS,
    JudgeRun,
    PipelineConfig,
    RunLimits,
    RunPreview,
    RunStatus,
    Sampling,
    ThinStratum,
    in_uniform_sample,
    uniform_sample,
)
from verdict.domain.traces.filters import Filter
from verdict.domain.values import Progress, quietly, stable_id, utc_now

_TRACES_MEASURED = 200
_MEASURED_AT_ONCE = 25
_NEVER = 2**31 - 1

_HEARTBEAT_SECONDS = LEASE.total_seconds() / 10
_POLL_SECONDS = 0.25
_REASON_CHARACTERS = 600
# A judge that rejects this many traces, and answers none, is itself at fault.
_REJECTIONS_OF_ALL = 5


class JudgeSetup(PricedJudge, frozen=True):
    """The judge, prices and sentinel set that a `PipelineConfig` describes."""

    sentinel_name: str = ""
    sentinel_examples: list[SentinelExample] = []


class Plan(Struct, frozen=True):
    """The traces that a run will judge, in order, and what that will cost."""

    trace_ids: list[str]
    preview: RunPreview


class Planner:
    """Chooses the traces of a run and estimates its cost. It calls no judge and writes nothing."""

    def __init__(
        self, scores: ScoreRepository, traces: TraceRepository, cases: Cases, awaited: AwaitedTraces
    ) -> None:
        self._cases = cases
        self._scores = scores
        self._traces = traces
        self._awaited = awaited

    async def plan(
        self, tenant_id: str, config: PipelineConfig, setup: JudgeSetup, only: Sequence[str] | None = None
    ) -> Plan:
        """Picks what a monitor waits for, then the uniform sample, then top-ups. `only` replaces that choice."""
        evaluator, sampling, limit = setup.evaluator, config.sampling, config.limits.limit
        whose, rate = (tenant_id, evaluator.fingerprint), sampling.sample_rate
        most_errors = _NEVER if config.retry_rejected else MOST_REJECTIONS
        unit = evaluator.unit
        scope = sampling.scope(unit)
        sample = scope & uniform_sample(rate)

        async def pending(where: Filter, most: int, among: Sequence[str] | None = None) -> list[str]:
            return await self._scores.pending(*whose, where, most_errors, most, among, unit)

        awaited = await self._awaited.awaited_trace_ids(*whose)
        backlog = await self._scores.backlog(*whose, sample, most_errors, unit)
        extras, thin, still_active = list[str](), list[ThinStratum](), 0
        if unit is JudgedUnit.CALL:
            extras, thin = await self._top_ups(tenant_id, sampling)
        else:
            due = await self._scores.backlog(
                *whose, sampling.scope() & uniform_sample(rate), most_errors, unit
            )
            still_active = max(0, due.pending - backlog.pending)
        urgent = await pending(sample, limit, awaited)
        uniform = await pending(sample, limit) if backlog.pending else []
        top_ups = await pending(scope, len(extras), extras)
        trace_ids = list(dict.fromkeys(urgent + uniform + top_ups))[:limit]
        if only is not None:
            trace_ids = list(filter(set(await pending(scope, len(only), only)).__contains__, only))

        measured = await self._measured(tenant_id, unit, trace_ids[:: len(trace_ids) // _TRACES_MEASURED + 1])
        cases = list(map(setup.judge._under_one_identity, measured))
        sentinels = example_cases(setup.judge, setup.sentinel_examples)
        estimate = await asyncio.to_thread(
            lambda: setup.estimate(cases, len(trace_ids)) + setup.estimate(sentinels)
        )
        preview = RunPreview(
            evaluator=evaluator,
            sample_rate=rate,
            previous_sample_rate=await self._scores.sample_rate(*whose),
            uniform_sample=backlog,
            planned=len(trace_ids),
            top_ups=sum(_is_top_up(unit, trace_id, rate) for trace_id in trace_ids),
            over_limit=max(0, backlog.pending + len(top_ups) - len(trace_ids)),
            sentinel_examples=len(sentinels),
            thin_strata=thin,
            estimate=estimate,
            obstacle=setup.obstacle,
            still_active=still_active,
            questions=setup.questions,
        )
        return Plan(trace_ids, preview)

    async def _measured(self, tenant_id: str, unit: JudgedUnit, trace_ids: list[str]) -> list[Case]:
        """The traces as cases, with long histories already cut to what a judge is sent, to save memory."""
        cases = []
        for batch in batched(trace_ids, _MEASURED_AT_ONCE):
            found = await self._cases.of(tenant_id, unit, batch)
            cases += [
                replace(case, context=case.context and bounded(case.context)) for case in found.values()
            ]
        return cases

    async def _top_ups(self, tenant_id: str, sampling: Sampling) -> tuple[list[str], list[ThinStratum]]:
        """The traces that small clusters need beyond the uniform sample, and the clusters that stay too small.

        A cluster's first traces by sample position are a random sample of it, which starts with its uniform ones.
        """
        newest = (await self._traces.page(tenant_id, sampling.scope(), 1, None)).items
        if sampling.strategy == "uniform" or not newest:
            return [], []
        extras, thin = [], []
        for name, window in sampling.windows(sampling.as_of or newest[0].trace.started_at).items():
            for stratum in await self._scores.strata(
                tenant_id, sampling.scope() & window, sampling.target_per_cluster
            ):
                extras += [
                    each
                    for each in stratum.first_trace_ids
                    if not in_uniform_sample(each, sampling.sample_rate)
                ]
                if stratum.size < sampling.min_sample_size:
                    thin.append(ThinStratum(stratum.cluster_id, name, stratum.size))
        return extras, thin


class JudgingPorts(Struct, frozen=True):
    """What a judge run reads from and writes to."""

    scores: ScoreRepository
    cases: Cases
    ingest: Ingest
    redactor: Redactor
    # Trace fields, such as the environment, for the judge's own calls when they are captured.
    call_fields: dict[str, str | None]


class Judging:
    """One run of a judge over a plan: it tests the judge, claims traces, and stores each result as it comes."""

    def __init__(
        self,
        ports: JudgingPorts,
        tenant_id: str,
        config: PipelineConfig,
        setup: JudgeSetup,
        plan: Plan,
        on_progress: Progress,
    ) -> None:
        self._ports = ports
        self._tenant_id = tenant_id
        self._config = config
        self._setup = setup
        self._plan = plan
        self._on_progress = on_progress
        self._caller = JudgeCaller(setup, config.limits)
        # Rejections wait here until it is known whether the judge rejects everything.
        self._rejections: list[Assessment] = []
        self.health: EvaluatorHealthRecord | None = None
        self.run = JudgeRun(
            evaluator_fingerprint=plan.preview.evaluator.fingerprint,
            sample_rate=config.sampling.sample_rate,
            planned=len(plan.trace_ids),
            unit=setup.judge.unit,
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
        judge, examples = self._setup.judge, self._setup.sentinel_examples
        self._on_progress("testing the judge on its sentinel set")
        results = await self._caller.call_in_order(example_cases(judge, examples), self._record_calls)
        if self._caller.stop and self._caller.stop.status == RunStatus.BUDGET_REACHED:
            return self._caller.stop
        name = self._ports.redactor.text(self._setup.sentinel_name)
        self.health = health_from(
            judge, examples, results, name, settings.minimum_examples, settings.agreement_threshold
        )
        await self._ports.scores.add_health(self._tenant_id, self.health)
        if self.health.status == HealthStatus.HEALTHY:
            return None
        cause = next((f". One error: {each.problem}" for each in results if each and each.problem), "")
        return Stop(
            RunStatus.UNHEALTHY, f"Nothing was judged. The judge's health is {self.health.summary}{cause}"
        )

    async def _judge_traces(self) -> Stop:
        await self._ports.scores.save_rubric(
            self._tenant_id, self.run.evaluator_fingerprint, self._setup.judge.rubric
        )
        await self._ports.scores.adopt_sample_rate(self._tenant_id, self.run)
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

    async def _claimed(self, trace_ids: Sequence[str], held: list[str]) -> AsyncIterator[CallJob]:
        """Claims a few traces at a time, so that workers share the plan. Adds to `held` those that others have."""
        for wanted in batched(trace_ids, self._config.limits.concurrency):
            mine, theirs = await self._ports.scores.claim(self._tenant_id, self.run, wanted, utc_now())
            held += theirs
            self.run.judged_elsewhere += len(wanted) - len(mine) - len(theirs)
            for trace_id, case in (await self._ports.cases.of(self._tenant_id, self.run.unit, mine)).items():
                yield trace_id, self._setup.judge._under_one_identity(case)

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
        return replace(judgment, top_up=_is_top_up(self.run.unit, judgment.trace_id, self.run.sample_rate))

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
        await self._ports.scores.save_run(self._tenant_id, self.run)


class PipelineResult(Struct, frozen=True):
    """What a pipeline run did. Without a judge `preview` and `run` are None, as is `clusters` if unused."""

    preview: RunPreview | None = None
    run: JudgeRun | None = None
    health: EvaluatorHealthRecord | None = None
    clusters: Projected | None = None
    scorers: list[ScorerRun] = []


class Pipeline:
    """Previews and runs the pipeline for one configuration."""

    def __init__(
        self,
        config: PipelineConfig,
        setup: JudgeSetup | None,
        planner: Planner,
        ports: JudgingPorts,
        projection: Projection,
    ) -> None:
        self._config = config
        self._setup = setup
        self._planner = planner
        self._ports = ports
        self._projection = projection

    async def plan(self, tenant_id: str) -> Plan | None:
        """What a run would judge and cost. It needs no key, and calls and writes nothing."""
        return await self._planner.plan(tenant_id, self._config, self._setup) if self._setup else None

    async def preview(self, tenant_id: str) -> RunPreview | None:
        plan = await self.plan(tenant_id)
        return plan.preview if plan else None

    async def run(
        self,
        tenant_id: str,
        on_progress: Progress = quietly,
        on_preview: Callable[[RunPreview], None] = quietly,
        only: Sequence[str] | None = None,
        limits: RunLimits | None = None,
    ) -> PipelineResult:
        """Assigns clusters and judges a sample. Cancelling keeps what was paid for.

        A failing or unhealthy judge is reported in `run.status`, not raised. With `only`, it judges those traces of
        an earlier plan that are still waiting, and no others. `limits` hold for this run alone, and are not kept.
        """
        clusters = await self._prepare_clusters(tenant_id, on_progress)
        if not self._setup:
            return PipelineResult(clusters=clusters)
        plan = await self._planner.plan(tenant_id, self._config, self._setup, only)
        on_preview(plan.preview)
        if self._config.judge:
            kept = replace(
                self._config, sampling=replace(self._config.sampling, as_of=None), retry_rejected=False
            )
            await self._ports.scores.keep_evaluator(tenant_id, plan.preview.evaluator.fingerprint, kept)
        config = replace(self._config, limits=limits or self._config.limits)
        judging = Judging(self._ports, tenant_id, config, self._setup, plan, on_progress)
        await judging.carry_out()
        return PipelineResult(plan.preview, judging.run, judging.health, clusters)

    async def _prepare_clusters(self, tenant_id: str, on_progress: Progress) -> Projected | None:
        match self._config.registry_mode:
            case "active":
                return await self._projection.run(tenant_id, None, progress=on_progress)
            case "auto":
                return await self._projection.catch_up(tenant_id, on_progress)
        return None


def _is_top_up(unit: JudgedUnit, trace_id: str, rate: float) -> bool:
    return unit is JudgedUnit.CALL and not in_uniform_sample(trace_id, rate)
