"""Comparing two cohorts."""

from verdict.adapters.embeddings import embedder_named
from verdict.app.drift.compare import CompareRequest
from verdict.domain.drift import model
from verdict.domain.drift.compare import Thresholds
from verdict.domain.drift.policy import LookStatus
from verdict.domain.drift.text import SemanticComparison, SemanticDriftSignal
from verdict.domain.ports.traces import TraceRow
from verdict.domain.scores.model import Evaluator, JudgedUnit
from verdict.domain.statistics import Interval
from verdict.entrypoints.graphql.api import ANALYSIS, ApiContext, api, query

api.enum(LookStatus, "ComparisonStatus")
api.enum(model.Direction, "Direction")
api.enum(model.Severity, "Severity")
api.enum(model.Explanation, "ChangeKind", field="kind")
api.enum(model.Coincidence, "CoincidenceKind", field="how")
api.enum(model.JudgeCoverage, "ComparisonSide", field="cohort")
api.input(Thresholds, "ThresholdsInput", "p_threshold minimum_effect minimum_reference minimum_current")
api.output(
    model.Comparison,
    "Comparison",
    """status reason regressed inconclusive warnings reference_units current_units reference_traces current_traces
    reference_runs current_runs reference_period current_period cells changes untested evaluator coverage
    semantic differences""",
    "`cells` are worst first, and `changes` are those that alert, one for each measure. `reason` says what is missing.",
)
api.output(
    model.Cell,
    "ComparisonCell",
    """metric label group_id group_name alert severity usual direction reference_n current_n reference_hits current_hits
    reference_value current_value reference_interval current_interval effect effect_interval cohens_h
    design_effect p_value p_adjusted measure window explanation""",
    "One metric in one group. Values are rates. Only a `severity` of ALERT is a regression. "
    "A `usual` difference is explained by the mix of calls, the time or the reference's own wander.",
)
api.output(
    model.Explanation,
    "Explanation",
    """summary onset kind segment coincided before_value after_value before_n after_n sampled
    before_spread after_spread mixed_field judge_warning
    example_trace_ids before_trace_ids example_run_ids before_run_ids""",
    "`kind` is WITHIN if like calls behave differently, and MIX if the traffic shifted. No `segment` is everywhere.",
)
api.output(
    model.Difference,
    "AnswerDifference",
    "description reference_value current_value example_trace_ids before_trace_ids examples",
    "One way in which the answers changed. The values are shares of the answers.",
)
api.output(model.AnswerPair, "AnswerPair", "before after same_question")
api.output(model.Quote, "AnswerQuote", "trace_id question answer tools", "Excerpts of one call.")
api.output(Interval, "Interval", about="A 95% confidence interval.")
api.output(
    model.TrafficSegment, "TrafficSegment", "field value name", "The calls whose `field` has this value."
)
api.output(model.Coincidence, "Coincidence", "field value name how replaced diff")
api.output(model.Measure, "Measure", "name unit threshold reference current")
api.output(model.Spread, "Spread", "p10 median p90 p95")
api.output(model.Period, "Period", "first last")
api.output(model.Untested, "UntestedCell", "metric label group_id group_name reason")
api.output(model.JudgeCoverage, "JudgeCoverage", "dimension cohort decided unclear errors missing")
api.enum(JudgedUnit, "JudgedUnit")
api.output(
    Evaluator,
    "Evaluator",
    "fingerprint name label provider models dimensions unit synthetic",
    "One judge with one rubric. No model gave a `synthetic` one's verdicts.",
)
api.output(SemanticComparison, "SemanticComparison", "embedder signals untested_groups")
api.output(
    SemanticDriftSignal,
    "SemanticSignal",
    """group_id=cluster_id alert=triggered centroid_distance p_value reference_n=sample_size_baseline
    current_n=sample_size_current""",
)


@query(ANALYSIS)
async def comparison(
    context: ApiContext,
    *,
    reference: str | None = None,
    current: str | None = None,
    filter: str = "",
    group_by: str | None = None,
    evaluator: str | None = None,
    reference_ratio: float = CompareRequest().reference_ratio,
    thresholds: Thresholds | None = None,
    semantic: bool = False,
) -> model.Comparison:
    """`reference` and `current` are filters. Without them, older traffic is compared with newer."""
    request = CompareRequest(
        reference, current, filter, group_by, evaluator, reference_ratio, thresholds or Thresholds()
    )
    compare = context.services.using(embedder=embedder_named() if semantic else None).compare
    return await compare.run(context.tenant_id, request)


@api.field(model.Explanation)
async def example_traces(explanation: model.Explanation, context: ApiContext) -> list[TraceRow]:
    """Calls that show the change, if they are still stored."""
    return [row for row in await context.rows.load_many(explanation.example_trace_ids) if row]


@api.field(model.Explanation)
async def before_traces(explanation: model.Explanation, context: ApiContext) -> list[TraceRow]:
    """Like calls from before it."""
    return [row for row in await context.rows.load_many(explanation.before_trace_ids) if row]


@api.field(model.Explanation)
def before_segment_share(explanation: model.Explanation) -> float | None:
    """The segment's share of the traffic before the onset."""
    return explanation.segment_shares[0] if explanation.segment_shares else None


@api.field(model.Explanation)
def after_segment_share(explanation: model.Explanation) -> float | None:
    return explanation.segment_shares[1] if explanation.segment_shares else None


@api.field(Interval)
def low(interval: Interval) -> float:
    return interval[0]


@api.field(Interval)
def high(interval: Interval) -> float:
    return interval[1]
