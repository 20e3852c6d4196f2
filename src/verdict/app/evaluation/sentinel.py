"""Testing a judge on examples whose right answers people have given."""

from collections.abc import Sequence

from verdict.app.evaluation.judge import Assessment, BaseJudge
from verdict.domain.errors import InputError
from verdict.domain.evaluation.calibration import Calibration, calibrate
from verdict.domain.evaluation.cases import Case
from verdict.domain.evaluation.health import (
    AGREEMENT_THRESHOLD,
    MINIMUM_EXAMPLES,
    EvaluatorHealthRecord,
    SentinelExample,
    health_of,
)
from verdict.domain.evaluation.identity import as_evaluator
from verdict.domain.evaluation.labels import Label, LabelledVerdict


def evaluate_judge_health(
    judge: BaseJudge,
    examples: Sequence[SentinelExample],
    *,
    set_name: str,
    minimum_examples: int = MINIMUM_EXAMPLES,
    agreement_threshold: float = AGREEMENT_THRESHOLD,
) -> EvaluatorHealthRecord:
    """Judges the examples one at a time. A provider's errors are counted, not raised."""
    assessments = [judge._assess(case) for case in example_cases(judge, examples)]
    return health_from(judge, examples, assessments, set_name, minimum_examples, agreement_threshold)


def example_cases(judge: BaseJudge, examples: Sequence[SentinelExample]) -> list[Case]:
    """Refuses, before anything is paid for, a label that the judge could never match."""
    scored = [dimension.name for dimension in judge._scored(None)]
    for example in examples:
        if unknown := example.labels.keys() - scored:
            raise InputError(
                f"The example {example.sentinel_id} has a label for {min(unknown)}, "
                f"but this judge scores {', '.join(scored)}"
            )
    return [judge._under_one_identity(Case(each.query, each.response, each.context)) for each in examples]


def health_from(
    judge: BaseJudge,
    examples: Sequence[SentinelExample],
    assessments: Sequence[Assessment | None],
    set_name: str,
    minimum_examples: int,
    agreement_threshold: float,
) -> EvaluatorHealthRecord:
    """A call that failed, was never made, or gave no readable verdict is an execution error."""
    judgments = [each.judgment if each and not each.problem else None for each in assessments]
    return health_of(
        list(zip(examples, judgments, strict=True)),
        evaluator_fingerprint=judge.evaluator_identity()["evaluator_fingerprint"],
        set_name=set_name,
        minimum_examples=minimum_examples,
        agreement_threshold=agreement_threshold,
    )


def calibration_from(
    judge: BaseJudge, examples: Sequence[SentinelExample], assessments: Sequence[Assessment | None]
) -> Calibration:
    """An example's ID stands where a trace's would."""
    labelled, reasoning = [], {}
    for unit, (example, assessment) in enumerate(zip(examples, assessments, strict=True)):
        scores = {score.name: score for score in assessment.judgment.dimensions} if assessment else {}
        for name, verdict in example.labels.items():
            judged: str | None = assessment.judgment.status if assessment else None
            if score := scores.get(name):
                judged, reasoning[example.sentinel_id, name] = score.verdict, score.reasoning
            labelled.append(LabelledVerdict(Label(example.sentinel_id, name, verdict, ""), judged, unit))
    return calibrate(as_evaluator(judge.evaluator_identity()), labelled, reasoning)
