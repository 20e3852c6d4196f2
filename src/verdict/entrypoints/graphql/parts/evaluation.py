"""Judges' results, their calibration, and people's labels."""

from msgspec import Struct

from verdict.app.scores.labelling import LabelQueue, QueueItem
from verdict.domain.paging import PAGE_SIZE
from verdict.domain.ports.traces import TraceRow
from verdict.domain.scores.calibration import (
    Calibration,
    ClusterRates,
    Confusion,
    CorrectedRate,
    DimensionCalibration,
    Disagreement,
    EvaluatorHealthRecord,
    EvaluatorRates,
    HealthStatus,
    PassRate,
)
from verdict.domain.scores.model import Evaluator, Label
from verdict.domain.values import Verdict
from verdict.entrypoints.graphql.api import ANALYSIS, READ, SCAN, ApiContext, api, mutation, query


class DimensionVerdict(Struct, frozen=True):
    """A person's answer for one dimension."""

    dimension: str
    verdict: Verdict


api.enum(HealthStatus, "HealthStatus")
api.input(DimensionVerdict, "LabelInput", "dimension verdict")
api.output(EvaluatorRates, "EvaluatorPassRates", "evaluator sample_rate health dimensions clusters")
api.output(ClusterRates, "ClusterPassRates", "cluster_id display_name=name dimensions")
api.output(
    PassRate,
    "PassRate",
    """dimension passed failed unclear errors missing top_ups rate interval coverage corrected labels_needed
    labels_are_stale""",
    "`rate` is passed / (passed + failed). `corrected` allows for the judge's errors, as random labels show them.",
)
api.output(CorrectedRate, "CorrectedRate", "rate interval labels labels_only_rate labels_only_interval")
api.output(Calibration, "Calibration", "evaluator dimensions")
api.output(
    DimensionCalibration,
    "DimensionCalibration",
    """dimension labels compared random_labels label_unclear judge_unclear judge_errors not_judged agreement
    agreement_interval kappa kappa_interval confusion disagreements""",
    "`compared` counts the labels where both the person and the judge decided.",
)
api.output(Confusion, "ConfusionMatrix", "true_pass false_fail false_pass true_fail")
api.output(Disagreement, "Disagreement", "trace_id label judge reasoning labelled_by note")
api.output(
    EvaluatorHealthRecord,
    "EvaluatorHealth",
    """evaluated_at evaluator_fingerprint status summary sentinel_set_name correct_examples total_examples
    example_agreement example_confidence_low example_confidence_high error_count minimum_examples
    agreement_threshold""",
    "A judge's result on a sentinel set.",
)
api.output(Label, "Label", "trace_id dimension verdict labelled_by note labelled_at")
api.output(LabelQueue, "LabelQueue", "evaluator dimensions items")
api.output(
    QueueItem,
    "LabelQueueItem",
    "trace_id prompt=case.query case.response case.context",
    "What the judge saw. Its verdict is left out, since seeing it would sway the label.",
)


@query(READ)
async def evaluators(context: ApiContext) -> list[Evaluator]:
    return await context.explore.evaluators(context.tenant_id)


@query(ANALYSIS)
async def pass_rates(
    context: ApiContext, *, evaluator: str | None = None, filter: str = "", by_cluster: bool = False
) -> list[EvaluatorRates]:
    """The pass rates of each evaluator, or of the one with this name or fingerprint. `clusters` needs `byCluster`."""
    results = context.services.judge_results
    return await results.pass_rates(context.tenant_id, evaluator, filter, by_cluster=by_cluster)


@query(ANALYSIS)
async def calibration(context: ApiContext, *, evaluator: str | None = None, filter: str = "") -> Calibration:
    """How well a judge agrees with people's labels. `evaluator` is needed only if there are several."""
    return await context.services.judge_results.calibration(context.tenant_id, evaluator, filter)


@query(READ)
async def evaluator_health(
    context: ApiContext, *, evaluator_fingerprint: str | None = None, first: int = PAGE_SIZE
) -> list[EvaluatorHealthRecord]:
    """How judges did on examples with known answers, newest first."""
    return await context.services.judge_results.health(context.tenant_id, evaluator_fingerprint, first)


@api.field(TraceRow)
async def labels(row: TraceRow, context: ApiContext) -> list[Label]:
    """Everyone's labels of this trace, newest first."""
    return await context.labels.load(row.trace.trace_id)


@mutation(SCAN)
async def draw_label_queue(
    context: ApiContext, *, evaluator: str | None = None, dimension: str | None = None, first: int = 1
) -> LabelQueue:
    """Draws judged traces at random, so that their labels can correct pass rates. They recur until labelled."""
    return await context.services.labelling.queue(context.tenant_id, evaluator, first, dimension)


@mutation(READ)
async def label_trace(
    context: ApiContext,
    *,
    trace_id: str,
    labels: list[DimensionVerdict],
    labelled_by: str,
    note: str | None = None,
    evaluator: str | None = None,
) -> list[Label]:
    """Replaces this person's earlier answers to these questions, and returns all of the trace's labels.

    Without a `note`, the earlier one stays. `evaluator` is needed where evaluators word a dimension differently.
    """
    labelling, verdicts = context.services.labelling, {each.dimension: each.verdict for each in labels}
    await labelling.save(context.tenant_id, trace_id, verdicts, labelled_by, note, evaluator)
    return await labelling.of_trace(context.tenant_id, trace_id)
