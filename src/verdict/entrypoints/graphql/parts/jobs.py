"""Jobs: work that goes on after the request that started it."""

from verdict.app.clusters.assignment import Projected
from verdict.app.clusters.fitting import Fitted
from verdict.app.ingest.histories import HistoryImport
from verdict.app.scores.pipeline import PipelineResult
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import ImportSummary
from verdict.domain.jobs import Job, Pruned
from verdict.domain.replay.model import ReplayStarted
from verdict.entrypoints.graphql.api import READ, ApiContext, api, mutation, query

JobResult = Fitted | Projected | PipelineResult | HistoryImport | ImportSummary | Pruned | ReplayStarted

MAX_WAIT_SECONDS = 60
_CANCEL_SECONDS = 5

api.enum(Job, "JobStatus", field="status")
api.output(ReplayStarted, "ReplayOutcome", "replay_id")
api.union(JobResult, "JobResult")
api.output(
    Job,
    "Job",
    "job_id kind title status progress error started_at finished_at",
    "Any server of the store can follow or cancel it. It fails if the server that runs it stops.",
)


@api.field(Job)
def result(job: Job) -> JobResult | None:
    return job.result if isinstance(job.result, JobResult) else None


@query(READ)
async def jobs(context: ApiContext) -> list[Job]:
    """The latest jobs, newest first."""
    return await context.recent_jobs()


@query(READ)
async def job(context: ApiContext, *, job_id: str, wait_seconds: float = 0) -> Job | None:
    """One job. It answers when the job ends or `waitSeconds` is over."""
    if not 0 <= wait_seconds <= MAX_WAIT_SECONDS:
        raise InputError(f"waitSeconds is 0 to {MAX_WAIT_SECONDS}")
    return await context.job(job_id, wait_seconds)


@mutation(READ)
async def cancel_job(context: ApiContext, *, job_id: str) -> Job | None:
    """Stops a job. What it has already committed stays."""
    await context.cancel_job(job_id)
    return await job(context, job_id=job_id, wait_seconds=_CANCEL_SECONDS)
