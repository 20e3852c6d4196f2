"""Running a judge, on the store or on a chat export. Only an operator names a base URL or a file."""

from verdict.app.scores.pipeline import PipelineResult
from verdict.domain.drift.chats import ChatCounts, ChatFormat
from verdict.domain.drift.inspection import InspectReport, JudgeResult, Unit, WindowComparison, WindowSummary
from verdict.domain.errors import InputError
from verdict.domain.jobs import Job
from verdict.domain.paging import PAGE_SIZE
from verdict.domain.scores import planning
from verdict.domain.scores.judging import Rubric, RubricDimension
from verdict.domain.scores.planning import PipelineConfig
from verdict.entrypoints.actions import judging
from verdict.entrypoints.graphql.api import ANALYSIS, READ, ApiContext, api, mutation, query

api.enum(planning.RunStatus, "JudgeRunStatus")
api.enum(planning.Sampling, "SamplingStrategy", field="strategy")
api.enum(InspectReport, "InspectionStatus", field="status")
api.enum(ChatFormat, "ChatFormat")
api.enum(Unit, "InspectionUnit")
api.input(PipelineConfig, "JudgeRunInput", "judge sampling limits")
api.input(
    planning.JudgeSettings,
    "JudgeInput",
    "provider models rubric temperature max_tokens input_price output_price unit",
    "Keys come from the server's environment. Prices, for a model that has none, are USD per million tokens.",
)
api.input(Rubric, "RubricInput", "name version dimensions")
api.input(RubricDimension, "RubricDimensionInput", "name description requires_context")
api.input(
    planning.Sampling, "SamplingInput", "strategy sample_rate target_per_cluster filter=where quiet_minutes"
)
api.input(
    planning.RunLimits,
    "JudgeLimitsInput",
    "max_traces=limit max_cost_usd=max_cost concurrency requests_per_minute",
)
api.output(
    PipelineConfig,
    "ScheduledJudge",
    """judge.name judge.provider judge.models rubric_name=judge.rubric.name judge.unit sampling.strategy
    sampling.sample_rate filter=sampling.where max_traces=limits.limit max_cost_usd=limits.max_cost""",
)
api.output(
    judging.JudgePreview,
    "JudgePreview",
    """preview_id plan.evaluator plan.sample_rate plan.previous_sample_rate plan.uniform_sample plan.planned
    plan.top_ups plan.over_limit plan.still_active plan.estimate plan.obstacle
    max_traces=limits.limit max_cost_usd=limits.max_cost""",
    "`planned` counts the traces that a run would judge, of which `topUps` are outside the uniform sample. "
    "`obstacle` says why the judge cannot be called, such as a missing key.",
)
api.output(RubricDimension, "Question", "name description")
api.output(
    planning.KeptEvaluator,
    "KeptEvaluator",
    "fingerprint name=judge.rubric.name questions=judge.rubric.dimensions settings=config",
    "An evaluator with the settings of its latest run.",
)
api.output(planning.Backlog, "JudgeBacklog", "judged pending given_up")
api.output(
    planning.Estimate,
    "CostEstimate",
    "calls input_tokens output_tokens cost_usd max_cost_usd=most_usd",
    "The likely cost and its ceiling. Both are null for a model without a price.",
)
api.output(
    planning.JudgeRun,
    "JudgeRun",
    """run_id evaluator_fingerprint status reason summary started_at updated_at sample_rate planned judged top_ups
    unreadable errors calls input_tokens output_tokens cost_usd uncosted_calls""",
)
api.output(PipelineResult, "JudgeOutcome", "run health")
api.output(
    judging.Inspection,
    "Inspection",
    """preview_id report.status report.reason report.counts report.short_replies report.unit report.windows
    report.comparisons report.embedder report.judge""",
    "The report on a chat export. It quotes nothing from the export.",
)
api.output(
    ChatCounts,
    "ChatCounts",
    """format entries conversations entries_without_text user_turns model_responses pairs tool_calls
    off_path_messages malformed_lines""",
)
api.output(
    WindowSummary,
    "InspectionWindow",
    "name turns conversations first last models median_characters refusal_rate apology_rate hedges_per_reply",
)
api.output(WindowComparison, "InspectionComparison", "reference current changed comparison semantic")
api.output(
    JudgeResult,
    "InspectionJudge",
    "plan.provider plan.models plan.exchanges plan.estimate plan.obstacle confirmed sent problems stopped",
)


@query(READ)
async def judge_runs(context: ApiContext, *, first: int = PAGE_SIZE) -> list[planning.JudgeRun]:
    """Judge runs, newest first, with the progress of those still running."""
    return await context.services.judge_results.runs(context.tenant_id, first)


@query(READ)
async def kept_evaluators(context: ApiContext) -> list[planning.KeptEvaluator]:
    """The evaluators that can be run again by name. The one that was last run comes first."""
    return await context.services.judge_results.kept(context.tenant_id)


@mutation(ANALYSIS)
async def preview_judge(
    context: ApiContext, *, settings: PipelineConfig | None = None, evaluator: str | None = None
) -> judging.JudgePreview:
    """What a run of these settings, or of a kept evaluator, would judge and cost. It calls nothing."""
    return await judging.preview_judge(context, await _config(context, settings, evaluator))


@mutation(ANALYSIS)
async def run_judge(
    context: ApiContext,
    *,
    settings: PipelineConfig | None = None,
    evaluator: str | None = None,
    scheduled: bool = False,
    preview_id: str | None = None,
) -> Job:
    """Runs a previewed judge. If `scheduled`, the service repeats it. The result is a JudgeOutcome."""
    config = await _config(context, settings, evaluator)
    return await judging.run_judge(context, config, preview_id, scheduled=scheduled)


async def _config(
    context: ApiContext, settings: PipelineConfig | None, evaluator: str | None
) -> PipelineConfig:
    if evaluator and not settings:
        return (await context.services.judge_results.kept_as(context.tenant_id, evaluator)).config
    if evaluator or not settings:
        raise InputError("Give either settings or the name of a kept evaluator")
    return settings


@mutation(ANALYSIS)
async def inspect_chats(
    context: ApiContext,
    *,
    content: bytes,
    format: ChatFormat | None = None,
    semantic: bool = False,
    judge: planning.JudgeSettings | None = None,
    confirmed: bool = False,
    preview_id: str | None = None,
) -> judging.Inspection:
    """Analyses a chat export, and keeps none of it. A `judge` is priced first, and called once `confirmed`."""
    return await judging.inspect_export(
        context,
        content,
        format,
        semantic=semantic,
        judge=judge,
        confirmed=confirmed,
        preview_id=preview_id,
    )
