"""Running a judge. Nothing is sent or paid for before its cost was previewed."""

import asyncio
import hashlib
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from verdict.adapters.embeddings import embedder_named
from verdict.app.drift.inspect import Inspect
from verdict.domain.drift.chats import ChatFormat
from verdict.domain.drift.inspection import InspectReport
from verdict.domain.errors import InputError, VerdictError
from verdict.domain.jobs import Job, NotPreviewedError
from verdict.domain.ports.prices import Prices
from verdict.domain.scores.judging import Case
from verdict.domain.scores.planning import JudgeSettings, PipelineConfig, RunLimits, RunPreview
from verdict.domain.values import Progress
from verdict.entrypoints.context import RequestContext
from verdict.entrypoints.judges import inspect_judge, make_inspect, priced_judge

# Keeps rounding from stopping a run just before its last call.
_ROUNDING = 1 + 1e-9
_WAIT_SECONDS = 60


class InspectionCancelledError(VerdictError):
    def __init__(self) -> None:
        super().__init__("The judge was cancelled")


class JudgePreview(Struct, frozen=True):
    """What a judge run would do, and the limits that it was given."""

    preview_id: str
    plan: RunPreview
    limits: RunLimits


class Inspection(Struct, frozen=True):
    """The report on a chat export. It has a `preview_id` while its judge waits to be confirmed."""

    report: InspectReport
    preview_id: str | None = None


class Approved(Struct, frozen=True):
    """The limits that a preview showed. `most_usd` is the worst case, or None for a model without a price."""

    most_usd: float | None
    trace_ids: list[str] = []

    def applied_to(self, limits: RunLimits) -> RunLimits:
        caps = limits.max_cost, self.most_usd and self.most_usd * _ROUNDING
        return replace(limits, max_cost=min((cap for cap in caps if cap is not None), default=None))


async def preview_judge(context: RequestContext, config: PipelineConfig) -> JudgePreview:
    """Says what a judge run would do and cost.

    A visitor's `config` must hold no base URL, sentinel set or model path: only an operator may name those.
    """
    plan = await context.services.pipeline(config).plan(context.tenant_id)
    if plan is None or config.judge is None:
        raise InputError("Choose a judge")
    if config.limits.max_cost is not None and not await asyncio.to_thread(
        _is_priced, config.judge, context.services.prices
    ):
        raise InputError(
            "This model has no known price, so a cap on spending cannot be kept. "
            "Give its input price and output price, or remove the cap"
        )
    approved = Approved(plan.preview.estimate.most_usd, plan.trace_ids)
    preview_id = await context.offer("judge", config, approved, plan.preview.planned)
    return JudgePreview(preview_id, plan.preview, config.limits)


async def run_judge(
    context: RequestContext, config: PipelineConfig, preview_id: str | None, *, scheduled: bool = False
) -> Job:
    """Judges only the traces that the preview priced, for no more than it said. The result is a PipelineResult."""
    approval = await context.approval("judge", config, preview_id, Approved)
    approved = approval.limits
    pipeline = context.services.pipeline(config)
    limits = approved.applied_to(config.limits)
    job = await context.start(
        "run_judge",
        "Run a judge",
        lambda show: pipeline.run(context.tenant_id, show, only=approved.trace_ids, limits=limits),
        approval.preview_id,
    )
    if scheduled:
        await context.services.scheduling.add_pipeline(context.tenant_id, config)
    return job


async def inspect_export(
    context: RequestContext,
    export: bytes,
    chat_format: ChatFormat | None = None,
    *,
    semantic: bool = False,
    judge: JudgeSettings | None = None,
    confirmed: bool = False,
    preview_id: str | None = None,
) -> Inspection:
    """Analyses a chat export, and stores only its digest. Until confirmed, `judge.plan` is the preview.

    The judge runs as a job that has its preview's ID, so it can be cancelled while this waits for it.
    """
    request, limits = (hashlib.sha256(export).digest(), chat_format, judge), RunLimits()
    approval = await context.approval("inspect", request, preview_id, Approved) if confirmed else None
    limits = approval.limits.applied_to(limits) if approval else limits
    inspect = make_inspect(
        redactor=context.services.redactor,
        embedder=embedder_named() if semantic else None,
        judging=inspect_judge(judge, limits, prices=context.services.prices) if judge else None,
    )
    if approval:
        return Inspection(await _judged(context, inspect, export, chat_format, approval.preview_id))
    report = await inspect.analyze(export, chat_format)
    if not report.judge:
        return Inspection(report)
    approved = Approved(report.judge.plan.estimate.most_usd)
    return Inspection(report, await context.offer("inspect", request, approved))


async def cancel_inspection(context: RequestContext, preview_id: str) -> None:
    """Withdraws the preview first, so that a confirmation that is still on its way sends nothing."""
    with suppress(NotPreviewedError):
        await context.use_preview(preview_id)
    await context.cancel_job(preview_id)


async def _judged(
    context: RequestContext, inspect: Inspect, export: bytes, chat_format: ChatFormat | None, preview_id: str
) -> InspectReport:
    """Judges the export in a job. The report is passed back in memory, since a job's result would be stored."""
    reports: list[InspectReport] = []

    async def work(show: Progress) -> None:
        reports.append(
            await inspect.analyze(export, chat_format, lambda plan: True, lambda n: show(f"{n:,} judged"))
        )

    job: Job | None = await context.services.jobs.start(
        context.tenant_id, "inspect", "Judge a chat export", work, preview_id, job_id=preview_id
    )
    while job and job.status == "running":
        job = await context.job(preview_id, _WAIT_SECONDS)
    if reports:
        return reports[0]
    raise VerdictError(job.error) if job and job.error else InspectionCancelledError()


def _is_priced(judge: JudgeSettings, prices: Prices) -> bool:
    """Prices an empty call, since a judge may be scheduled before any trace is waiting for it."""
    return priced_judge(judge, prices).estimate([Case("", "")]).most_usd is not None
