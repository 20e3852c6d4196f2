"""Choosing the traces of a run, and saying beforehand what it will cost. Nothing is called or written."""

import asyncio
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from verdict.app.evaluation.calling import estimate
from verdict.app.evaluation.judge import BaseJudge
from verdict.app.evaluation.sentinel import example_cases
from verdict.domain.evaluation.cases import Case, case_of
from verdict.domain.evaluation.health import SentinelExample
from verdict.domain.evaluation.identity import as_evaluator
from verdict.domain.evaluation.prompt import bounded
from verdict.domain.evaluation.runs import MOST_REJECTIONS, Preview, ThinStratum
from verdict.domain.evaluation.sampling import in_uniform_sample, uniform_sample
from verdict.domain.evaluation.settings import PipelineConfig, Sampling
from verdict.domain.filters import where
from verdict.domain.ports.evaluators import AwaitedTraces, EvaluatorState
from verdict.domain.ports.judge_work import JudgeBacklog
from verdict.domain.ports.records import Prices
from verdict.domain.ports.traces import TraceReads

_TRACES_MEASURED = 200
_NEVER = 2**31 - 1


class Bench(Struct, frozen=True):
    """The parts that a configuration's judge and sentinel settings name."""

    judge: BaseJudge
    prices: Prices
    sentinel_name: str = ""
    sentinel_examples: list[SentinelExample] = []


class Plan(Struct, frozen=True):
    trace_ids: list[str]
    preview: Preview


class Planner:
    def __init__(
        self, backlog: JudgeBacklog, traces: TraceReads, state: EvaluatorState, awaited: AwaitedTraces
    ) -> None:
        self._backlog = backlog
        self._traces = traces
        self._state = state
        self._awaited = awaited

    async def plan(
        self, tenant_id: str, config: PipelineConfig, bench: Bench, only: Sequence[str] | None = None
    ) -> Plan:
        """First what a monitor waits for, then the uniform sample, then top-ups. `only` replaces that choice."""
        evaluator = as_evaluator(bench.judge.evaluator_identity())
        sampling, limit = config.sampling, config.limits.limit
        whose, rate = (tenant_id, evaluator.fingerprint), sampling.sample_rate
        most_errors = _NEVER if config.retry_rejected else MOST_REJECTIONS
        sample = sampling.scope() & uniform_sample(rate)

        awaited = await self._awaited.awaited_trace_ids(*whose)
        extras, thin = await self._top_ups(tenant_id, sampling)
        backlog = await self._backlog.backlog(*whose, sample, most_errors)
        urgent = await self._backlog.pending(*whose, sample, most_errors, limit, among=awaited)
        uniform = await self._backlog.pending(*whose, sample, most_errors, limit) if backlog.pending else []
        top_ups = await self._backlog.pending(
            *whose, sampling.scope(), most_errors, len(extras), among=extras
        )
        trace_ids = list(dict.fromkeys(urgent + uniform + top_ups))[:limit]
        if only is not None:
            waiting = await self._backlog.pending(
                *whose, sampling.scope(), most_errors, len(only), among=only
            )
            trace_ids = list(filter(set(waiting).__contains__, only))

        measured = await self._cases(tenant_id, trace_ids[:: len(trace_ids) // _TRACES_MEASURED + 1])
        cases = list(map(bench.judge._under_one_identity, measured))
        sentinels = example_cases(bench.judge, bench.sentinel_examples)
        groups = (cases, len(trace_ids)), (sentinels, len(sentinels))
        preview = Preview(
            evaluator=evaluator,
            sample_rate=rate,
            previous_sample_rate=await self._state.sample_rate(*whose),
            uniform_sample=backlog,
            planned=len(trace_ids),
            top_ups=sum(not in_uniform_sample(trace_id, rate) for trace_id in trace_ids),
            over_limit=max(0, backlog.pending + len(top_ups) - len(trace_ids)),
            sentinel_examples=len(sentinels),
            thin_strata=thin,
            estimate=await asyncio.to_thread(estimate, bench.judge, bench.prices, groups),
            obstacle=bench.judge._obstacle(),
        )
        return Plan(trace_ids, preview)

    async def _cases(self, tenant_id: str, trace_ids: list[str]) -> list[Case]:
        """Of a long history, a judge is sent only the two ends, so no more is held."""
        cases = []
        if trace_ids:
            async for batch in self._traces.stream(tenant_id, where("trace_id", "=", *trace_ids)):
                cases += [
                    replace(case, context=case.context and bounded(case.context))
                    for case in map(case_of, batch)
                ]
        return cases

    async def _top_ups(self, tenant_id: str, sampling: Sampling) -> tuple[list[str], list[ThinStratum]]:
        """A stratum's first traces by position are a random sample of it, which starts with its uniform ones."""
        newest = (await self._traces.page(tenant_id, sampling.scope(), 1, None)).items
        if sampling.strategy == "uniform" or not newest:
            return [], []
        extras, thin = [], []
        for name, window in sampling.windows(sampling.as_of or newest[0].trace.started_at).items():
            for stratum in await self._backlog.strata(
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
