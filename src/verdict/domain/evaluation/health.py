"""A sentinel set tests the judge itself. Only its totals are kept, never its text."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum

import msgspec
from msgspec import Struct, field

from verdict.domain.cohorts.statistics import wilson_interval
from verdict.domain.cohorts.wording import count, percent
from verdict.domain.ids import new_id
from verdict.domain.judgment import Judgment, Verdict
from verdict.domain.times import utc_now

MINIMUM_EXAMPLES = 30
AGREEMENT_THRESHOLD = 0.8


class HealthStatus(StrEnum):
    HEALTHY = "healthy"
    DEGRADED = "degraded"
    INSUFFICIENT_DATA = "insufficient_data"


class SentinelExample(Struct, frozen=True):
    sentinel_id: str
    query: str
    response: str
    labels: dict[str, Verdict]
    context: str | None = None


class EvaluatorHealthRecord(Struct, frozen=True):
    """An example is correct only if all of its labels match. The totals count completed examples."""

    health_id: str = field(default_factory=new_id)
    evaluated_at: datetime = field(default_factory=utc_now)
    evaluator_fingerprint: str = ""
    sentinel_set_name: str = ""
    sentinel_set_fingerprint: str = ""
    status: HealthStatus = HealthStatus.INSUFFICIENT_DATA
    correct_examples: int = 0
    total_examples: int = 0
    example_agreement: float | None = None
    example_confidence_low: float | None = None
    example_confidence_high: float | None = None
    correct_labels: int = 0
    total_labels: int = 0
    error_count: int = 0
    minimum_examples: int = MINIMUM_EXAMPLES
    agreement_threshold: float = AGREEMENT_THRESHOLD

    @property
    def summary(self) -> str:
        parts = [f"{self.correct_examples:,} of {count(self.total_examples, 'example')} correct"]
        if self.total_examples < self.minimum_examples:
            parts.append(f"{self.minimum_examples:,} completed examples are needed")
        elif self.example_confidence_low is not None:
            low, needed = percent(self.example_confidence_low), percent(self.agreement_threshold)
            parts.append(f"95% lower bound {low}, where {needed} is needed")
        if self.error_count:
            parts.append(count(self.error_count, "failed call"))
        return f"{self.status.replace('_', ' ')} on {self.sentinel_set_name}: {'; '.join(parts)}"


def health_of(
    results: Sequence[tuple[SentinelExample, Judgment | None]],
    *,
    evaluator_fingerprint: str,
    set_name: str,
    minimum_examples: int,
    agreement_threshold: float,
) -> EvaluatorHealthRecord:
    """A result without a judgment is an execution error."""
    matches = [_matches(example, judgment) for example, judgment in results if judgment]
    correct, errors = sum(map(all, matches)), len(results) - len(matches)
    low, high = wilson_interval(correct / len(matches), len(matches)) if matches else (None, None)
    if low is None or len(matches) < minimum_examples:
        status = HealthStatus.INSUFFICIENT_DATA
    else:
        status = HealthStatus.DEGRADED if errors or low < agreement_threshold else HealthStatus.HEALTHY
    return EvaluatorHealthRecord(
        evaluator_fingerprint=evaluator_fingerprint,
        sentinel_set_name=set_name,
        sentinel_set_fingerprint=_set_fingerprint([example for example, _ in results]),
        status=status,
        correct_examples=correct,
        total_examples=len(matches),
        example_agreement=correct / len(matches) if matches else None,
        example_confidence_low=low,
        example_confidence_high=high,
        correct_labels=sum(map(sum, matches)),
        total_labels=sum(map(len, matches)),
        error_count=errors,
        minimum_examples=minimum_examples,
        agreement_threshold=agreement_threshold,
    )


def _matches(example: SentinelExample, judgment: Judgment) -> list[bool]:
    given = {score.name: score.verdict for score in judgment.dimensions}
    return [given.get(name) == label for name, label in example.labels.items()]


def _set_fingerprint(examples: list[SentinelExample]) -> str:
    ordered = sorted(examples, key=lambda example: example.sentinel_id)
    return hashlib.sha256(msgspec.json.encode(ordered, order="sorted")).hexdigest()
