"""What the service does and when, and how long data is kept."""

from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from verdict.app.scheduler import ServiceStatus
from verdict.domain.drift.notices import Delivery, FailingDestination, Notice
from verdict.domain.jobs import Job, Pruned, Schedule, StepName, StepResult
from verdict.domain.scores.planning import PipelineConfig
from verdict.domain.traces.retention import Scrub
from verdict.entrypoints.actions import retention
from verdict.entrypoints.graphql.api import ANALYSIS, READ, ApiContext, api, mutation, query

ScheduledWork = Literal["claude_code", "codex", "judge", "retention"]

_FIELD_OF = {
    "claude_code": "claude_root",
    "codex": "codex_root",
    "judge": "pipeline",
    "retention": "retention_days",
}


class NamedStep(Struct, frozen=True):
    """The latest result of one step of the service, with its name."""

    name: StepName
    result: StepResult


api.enum(ScheduledWork, "ScheduledWork")
api.enum(StepName, "ServiceStepName")
api.enum(StepResult, "ServiceStepStatus", field="status")
api.enum(Notice, "NoticeKind", field="kind")
api.enum(Scrub, "ScrubStatus")
api.output(
    ServiceStatus,
    "ServiceStatus",
    """schedule schedule_is_saved=saved last_started_at next_due_at waiting_notices recent_notices
    failing_destinations""",
)
api.output(
    FailingDestination,
    "FailingDestination",
    "destination error since waiting",
    "A destination that has not taken a notice. It is listed until it does, or the notices are discarded.",
)
api.output(
    Schedule,
    "Schedule",
    """interval_hours claude_root codex_root capture_content judge=pipeline run_monitor retention_days
    webhook_variable slack_variable notify_findings""",
)
api.output(NamedStep, "ServiceStep", "name result.status result.summary result.finished_at")
api.output(
    Delivery,
    "Notice",
    "notice.notice_id notice.kind notice.text destination created_at attempts delivered_at last_error",
)
api.output(
    retention.PrunePreview,
    "PrunePreview",
    """preview_id days cutoff expired.traces expired.judgments expired.sessions agent_runs=expired.runs
    expired.oldest expired.newest expired.labels expired.spans expired.scores""",
)
api.output(
    retention.ErasurePreview,
    "ErasurePreview",
    """preview_id matching.traces matching.judgments matching.labels matching.sessions agent_runs=matching.runs
    matching.spans waiting_spans=matching.waiting matching.kept_calls matching.oldest matching.newest
    matching.scores""",
)
api.output(
    Pruned,
    "PruneOutcome",
    """deleted.traces deleted.judgments deleted.spans agent_runs=deleted.runs deleted.turns scrub deleted.labels
    deleted.judge_calls deleted.kept_calls deleted.scores""",
    "What was deleted. `scrub` says whether it is gone from the store's files too.",
)


@query(READ)
async def service_status(context: ApiContext) -> ServiceStatus:
    """The schedule that `verdict service` follows, and how it has gone."""
    status = await context.services.scheduling.status(context.tenant_id)
    return status if context.is_local else replace(status, schedule=_without_paths(status.schedule))


def _without_paths(schedule: Schedule) -> Schedule:
    """Keeps each folder's last part. Only the server's owner may learn its paths."""
    claude, codex = (root and Path(root).name for root in (schedule.claude_root, schedule.codex_root))
    return replace(schedule, claude_root=claude, codex_root=codex)


@api.field(ServiceStatus)
def steps(status: ServiceStatus) -> list[NamedStep]:
    """The latest result of each. Empty if no service has run."""
    return [NamedStep(*each) for each in status.steps.items()]


@api.field(Schedule)
def judges(schedule: Schedule) -> list[PipelineConfig]:
    """Every scheduled judge, of which `judge` is the first."""
    return list(schedule.judges.values())


@mutation(READ)
async def update_schedule(
    context: ApiContext,
    *,
    interval_hours: int | None = None,
    capture_content: bool | None = None,
    run_monitor: bool | None = None,
    notify_findings: bool | None = None,
) -> ServiceStatus:
    """Changes what is given, and keeps the rest."""
    fields = {
        "interval_hours": interval_hours,
        "capture_content": capture_content,
        "run_monitor": run_monitor,
        "notify_findings": notify_findings,
    }
    return await _updated(context, **{name: value for name, value in fields.items() if value is not None})


@mutation(READ)
async def set_notice_variables(
    context: ApiContext, *, webhook: str | None = None, slack: str | None = None
) -> ServiceStatus:
    """Names the environment variables that hold the URLs. One that is left out is unset. Local only."""
    context.require_local("Naming an environment variable")
    return await _updated(context, webhook_variable=webhook, slack_variable=slack)


@mutation(ANALYSIS)
async def send_test_notice(context: ApiContext) -> list[Delivery]:
    """The attempts that this server made. If there are none, the service sends the test on its next pass."""
    return await context.services.notifier().test_or_ask(context.tenant_id, from_here=context.is_local)


@mutation(READ)
async def discard_notices(context: ApiContext, *, destination: str) -> ServiceStatus:
    """Gives up the notices that wait for a failing destination."""
    await context.services.notifier().discard(context.tenant_id, destination)
    return await service_status(context)


@mutation(READ)
async def unschedule(context: ApiContext, *, work: ScheduledWork, judge: str | None = None) -> ServiceStatus:
    """`judge` names one of the scheduled judges. Without it, JUDGE removes them all."""
    if work == "judge" and judge is not None:
        await context.services.scheduling.remove_judge(context.tenant_id, judge)
        return await service_status(context)
    return await _updated(context, **{_FIELD_OF[work]: None})


@mutation(READ)
async def clear_schedule(context: ApiContext) -> ServiceStatus:
    await context.services.scheduling.clear(context.tenant_id)
    return await service_status(context)


@mutation(ANALYSIS)
async def preview_prune(context: ApiContext, *, days: int) -> retention.PrunePreview:
    """What is older than this many days."""
    return await retention.preview_prune(context, days)


@mutation(ANALYSIS)
async def prune(context: ApiContext, *, days: int, preview_id: str | None = None) -> Job:
    """Deletes for good what the preview of these `days` found. The job's result is a PruneOutcome."""
    return await retention.prune(context, days, preview_id)


@mutation(ANALYSIS)
async def preview_erasure(
    context: ApiContext, *, user_id: str | None = None, where: str | None = None
) -> retention.ErasurePreview:
    """What is stored of a user, or matches a filter. Given both, both must hold."""
    return await retention.preview_erasure(context, user_id, where)


@mutation(ANALYSIS)
async def erase(
    context: ApiContext,
    *,
    user_id: str | None = None,
    where: str | None = None,
    preview_id: str | None = None,
) -> Job:
    """Deletes for good what the preview of these arguments found. The job's result is a PruneOutcome."""
    return await retention.erase(context, user_id, where, preview_id)


@mutation(READ)
async def schedule_retention(
    context: ApiContext, *, days: int, preview_id: str | None = None
) -> ServiceStatus:
    """Has the service prune on every pass. Needs a preview of these `days`."""
    await retention.schedule_retention(context, days, preview_id)
    return await service_status(context)


async def _updated(context: ApiContext, **fields: object) -> ServiceStatus:
    await context.services.scheduling.update(context.tenant_id, **fields)
    return await service_status(context)
