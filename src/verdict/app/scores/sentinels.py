"""Testing a judge on a sentinel set: examples whose verdicts are known."""

from collections.abc import Sequence

from msgspec.structs import replace

from verdict.app.scores.judge import Assessment, BaseJudge
from verdict.domain.errors import InputError
from verdict.domain.scores.calibration import (
    AGREEMENT_THRESHOLD,
    MINIMUM_EXAMPLES,
    Calibration,
    EvaluatorHealthRecord,
    SentinelExample,
    calibrate,
    health_of,
)
from verdict.domain.scores.judging import Case, as_evaluator
from verdict.domain.scores.model import Label, LabelledVerdict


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
    """Sentinel examples as cases. A label that the judge could never match is refused before any call."""
    scored = [dimension.name for dimension in judge._scored(None)]
    for example in examples:
        if unknown := example.labels.keys() - scored:
            raise InputError(
                f"The example {example.sentinel_id} has a label for {min(unknown)}, "
                f"but this judge scores {', '.join(scored)}"
            )
    return [judge._under_one_identity(Case(each.query, each.response, each.context)) for each in examples]


def calibration_from(
    judge: BaseJudge, examples: Sequence[SentinelExample], assessments: Sequence[Assessment | None]
) -> Calibration:
    """A judge's agreement with sentinel examples, whose IDs take the place of trace IDs."""
    labelled, reasoning = [], {}
    for unit, (example, assessment) in enumerate(zip(examples, assessments, strict=True)):
        scores = {score.name: score for score in assessment.judgment.dimensions} if assessment else {}
        for name, verdict in example.labels.items():
            judged: str | None = assessment.judgment.status if assessment else None
            if score := scores.get(name):
                judged, reasoning[example.sentinel_id, name] = score.verdict, score.reasoning
            labelled.append(LabelledVerdict(Label(example.sentinel_id, name, verdict, ""), judged, unit))
    found = calibrate(as_evaluator(judge.evaluator_identity()), labelled, reasoning)
    return replace(found, questions={each.name: each.description for each in judge._scored(None)})


def health_from(
    judge: BaseJudge,
    examples: Sequence[SentinelExample],
    assessments: Sequence[Assessment | None],
    set_name: str,
    minimum_examples: int,
    agreement_threshold: float,
) -> EvaluatorHealthRecord:
    """A judge's health. A call that failed, was never made or gave no readable verdict counts as an error."""
    judgments = [each.judgment if each and not each.problem else None for each in assessments]
    return health_of(
        list(zip(examples, judgments, strict=True)),
        evaluator_fingerprint=judge.evaluator_identity()["evaluator_fingerprint"],
        set_name=set_name,
        minimum_examples=minimum_examples,
        agreement_threshold=agreement_threshold,
    )
