"""The overview and the report."""

from verdict.domain import usage
from verdict.entrypoints.graphql.api import SCAN, Context, api, query
from verdict.entrypoints.wiring.usage import build_usage

api.output(
    usage.Overview,
    "Overview",
    """period stored_traces total latency steps releases agent unclassified judge replay judge_spend=judge_runs
    agent_runs=runs""",
    "`total` is the application's calls: `agent` and `unclassified`. A step is a day, or in a long period several.",
)
api.output(
    usage.Report,
    "Report",
    "period generated_at total latency daily services models excluded",
    "Of the application's calls. `excluded` is Verdict's own judge and replay work.",
)
api.output(
    usage.Usage,
    "Usage",
    """calls successful_calls failed_calls success_rate error_rate input_tokens uncached_input_tokens
    cached_input_tokens input_breakdown_known_calls output_tokens total_tokens token_complete_calls
    average_latency_ms latency_known_calls cost_usd cost_known_calls cost_estimated_calls""",
    "A figure that no call reports is null. Rates are of the calls that ended.",
)
api.output(usage.Days, "DayRange", "first last filter=query", "UTC days. Both ends are included.")
api.output(usage.Latency, "Latency", "p50_ms p95_ms")
api.output(usage.Step, "UsageStep", "period usage latency")
api.output(usage.DayUsage, "DayUsage", "day usage")
api.output(usage.ServiceUsage, "ServiceUsage", "service_name environment usage filter=query")
api.output(usage.ModelUsage, "ModelUsage", "provider model usage filter=query")
api.output(usage.Release, "Release", "name first_day")
api.output(usage.JudgeSpend, "JudgeSpend", "calls priced_calls cost_usd")


@query(5 * SCAN)
async def overview(context: Context, *, days: int | None = None) -> usage.Overview:
    """Over the last 7, 30 or 90 `days`, or else all time."""
    return await build_usage(context.store).overview(context.tenant_id, days)


@query(5 * SCAN)
async def report(context: Context, *, days: int | None = None) -> usage.Report:
    """Over the last 7, 30 or 90 `days`, or else all time."""
    return await build_usage(context.store).report(context.tenant_id, days)
