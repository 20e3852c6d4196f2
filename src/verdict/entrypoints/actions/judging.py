"""Running a judge. Nothing is sent or paid for before its cost was previewed."""

import hashlib

from msgspec.structs import replace

from verdict.app.jobs import Job
from verdict.domain.errors import InputError
from verdict.domain.evaluation.runs import Preview
from verdict.domain.evaluation.settings import JudgeSettings, PipelineConfig
from verdict.domain.inspection.chats import ChatFormat
from verdict.domain.inspection.report import InspectReport
from verdict.entrypoints.wiring.embedders import build_embedder
from verdict.entrypoints.wiring.inspect import build_inspect, build_judging
from verdict.entrypoints.wiring.pipeline import build_pipeline
from verdict.entrypoints.wiring.service import build_scheduling
from verdict.entrypoints.workspace import Workspace


async def preview_judge(workspace: Workspace, config: PipelineConfig) -> Preview:
    """A visitor's `config` must hold no base URL, sentinel set or model path: those are an operator's."""
    preview = await build_pipeline(workspace.store, config).preview(workspace.tenant_id)
    if preview is None:
        raise InputError("Choose a judge")
    workspace.offer("judge", config, preview)
    return preview


async def run_judge(workspace: Workspace, config: PipelineConfig, *, scheduled: bool = False) -> Job:
    """Judges no more traces than the preview priced. The result is a PipelineResult."""
    preview: Preview = workspace.approve("judge", config)
    if scheduled:
        await build_scheduling(workspace.store).update(workspace.tenant_id, pipeline=config)
    priced = replace(config, limits=replace(config.limits, limit=max(1, preview.planned)))
    pipeline = build_pipeline(workspace.store, priced)
    return workspace.start("run_judge", "Run a judge", lambda show: pipeline.run(workspace.tenant_id, show))


async def inspect_export(
    workspace: Workspace,
    export: bytes,
    chat_format: ChatFormat | None = None,
    *,
    semantic: bool = False,
    judge: JudgeSettings | None = None,
    confirmed: bool = False,
) -> InspectReport:
    """Unconfirmed, the report's `judge.plan` is the preview. Only a digest of the export is remembered."""
    subject = hashlib.sha256(export).digest(), chat_format, judge
    if confirmed:
        workspace.approve("inspect", subject)
    inspect = build_inspect(
        embedder=build_embedder() if semantic else None, judging=build_judging(judge) if judge else None
    )
    report = await inspect.analyze(export, chat_format, lambda plan: confirmed)
    if report.judge and not confirmed:
        workspace.offer("inspect", subject)
    return report
