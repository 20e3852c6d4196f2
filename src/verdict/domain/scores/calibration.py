"""How far a judge can be trusted: its agreement with labels, its sentinel tests, and corrected pass rates."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum

import msgspec
import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from verdict.domain.scores.model import DECIDED, Evaluator, Judgment, JudgmentStatus, LabelledVerdict
from verdict.domain.statistics import Interval, UnitSums, wilson_interval
from verdict.domain.values import Verdict, count, new_id, percent, utc_now

_MOST_DISAGREEMENTS = 200

_RESAMPLES = 2000
# As (the person said PASS, the judge said PASS).
_OUTCOMES = ((True, True), (True, False), (False, True), (False, False))

ConfusionTables = NDArray[np.int64]

MINIMUM_EXAMPLES = 30
AGREEMENT_THRESHOLD = 0.8

MINIMUM_LABELS = 30

# Half an observation of each outcome: a judge that made no mistake in a few labels is not thereby perfect.
_PRIOR_WEIGHT = 0.5
_PRIOR_LABELS, _PRIOR_VERDICTS = (0, 0, 1, 1), (0, 1, 0, 1)

Flags = NDArray[np.bool_]

# Labels are stale once this share of the verdicts is newer than all of them. Chance does that under 0.2% of the time.
_STALE_SHARE = 0.2


class Confusion(Struct, frozen=True):
    """Counts of each pair of label and verdict. A false pass is one that the judge gave and the person did not."""

    true_pass: int
    false_fail: int
    false_pass: int
    true_fail: int


class Disagreement(Struct, frozen=True):
    """A trace on which the judge and a person gave opposite verdicts."""

    trace_id: str
    label: Verdict
    judge: Verdict
    reasoning: str
    labelled_by: str
    note: str


class DimensionCalibration(Struct, frozen=True):
    """How well a judge agrees with people on one dimension.

    `compared` counts the labels where both said PASS or FAIL. Kappa is None if both always gave the same verdict.
    """

    dimension: str
    labels: int
    compared: int
    random_labels: int
    label_unclear: int
    judge_unclear: int
    judge_errors: int
    not_judged: int
    agreement: float | None
    agreement_interval: Interval | None
    kappa: float | None
    kappa_interval: Interval | None
    confusion: Confusion
    disagreements: list[Disagreement]


class Calibration(Struct, frozen=True):
    """How well an evaluator agrees with people, dimension by dimension."""

    evaluator: Evaluator
    dimensions: list[DimensionCalibration]
    # What a pass means on each dimension, where that is known.
    questions: dict[str, str] = {}


def disagreeing(labelled: Sequence[LabelledVerdict], dimension: str) -> list[LabelledVerdict]:
    """The newest labels on a dimension that contradict the judge."""
    found = [
        each
        for each in labelled
        if each.label.dimension == dimension and each.both_decided and each.judged != each.label.verdict
    ]
    return sorted(found, key=lambda each: each.label.labelled_at, reverse=True)[:_MOST_DISAGREEMENTS]


def calibrate(
    evaluator: Evaluator, labelled: Sequence[LabelledVerdict], reasoning: Mapping[tuple[str, str], str]
) -> Calibration:
    """Compares an evaluator's verdicts with labels. `reasoning` is the judge's, by trace ID and dimension."""
    return Calibration(evaluator, [_dimension(name, labelled, reasoning) for name in evaluator.dimensions])


class HealthStatus(StrEnum):
    """Whether a judge passed its sentinel set."""

    HEALTHY = "healthy"
    DEGRADED = "degraded"
    INSUFFICIENT_DATA = "insufficient_data"


class SentinelExample(Struct, frozen=True):
    """A query and response with known verdicts. A set of them, the sentinel set, tests the judge itself."""

    sentinel_id: str
    query: str
    response: str
    labels: dict[str, Verdict]
    context: str | None = None


class EvaluatorHealthRecord(Struct, frozen=True):
    """A judge's result on a sentinel set. Only totals are kept, never the examples' text.

    An example is correct only if all of its labels match. The totals leave out failed calls.
    """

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
    """Scores a judge on a sentinel set. An example without a judgment counts as a failed call."""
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


class CorrectedRate(Struct, frozen=True):
    """A pass rate corrected for the judge's own mistakes. `judge_weight` is λ: 0 if the judge adds nothing."""

    rate: float
    interval: Interval
    labels: int
    judge_weight: float
    labels_only_rate: float
    labels_only_interval: Interval


def rate_interval(sums: UnitSums) -> Interval | None:
    """Wilson's 95% interval, widened for calls that share a conversation."""
    return None if sums.rate is None else wilson_interval(sums.rate, sums.n / sums.design_effect)


def corrected_rate(
    judged: UnitSums, labels: Flags, verdicts: Flags, units: NDArray[np.int64]
) -> CorrectedRate | None:
    """Corrects a judge's pass rate with random labels, by prediction-powered inference.

    With the judge's verdict f on N traces and a person's label y on a random n of them, the estimate is λ·mean(f,
    all) + mean(y − λf, labelled). Its variance is Var(y)/N + (1/n − 1/N)·Var(y − λf), which is least at λ = Cov(y,
    f)/Var(f). `judged` sums all N verdicts, and the arrays describe the n labelled traces.
    """
    n = len(labels)
    if n < MINIMUM_LABELS or judged.rate is None:
        return None
    (label_variance, covariance), (_, judge_variance) = np.cov(
        [np.append(labels, _PRIOR_LABELS), np.append(verdicts, _PRIOR_VERDICTS)],
        aweights=np.append(np.ones(n), [_PRIOR_WEIGHT] * len(_PRIOR_LABELS)),
    )
    # Where every trace is labelled, or the judge always says the same, the labels are all that there is.
    weight = (
        float(np.clip(covariance / judge_variance, 0, 1)) if 0 < judged.rate < 1 and n < judged.n else 0.0
    )
    residuals = labels - weight * verdicts
    rate = float(np.clip(weight * judged.rate + residuals.mean(), 0, 1))

    _, unit_of = np.unique(units, return_inverse=True)
    labelled = UnitSums.of(np.bincount(unit_of), np.bincount(unit_of, labels).astype(np.int64))
    residual_variance = label_variance - 2 * weight * covariance + weight**2 * judge_variance
    variance = label_variance / judged.n * _true_design_effect(judged, labelled, label_variance)
    variance += (1 / n - 1 / judged.n) * residual_variance
    alone = labelled.hits / n
    return CorrectedRate(
        rate=rate,
        # The effective sample size: how many labels alone would give this variance.
        interval=wilson_interval(rate, float(label_variance / variance)),
        labels=n,
        judge_weight=weight,
        labels_only_rate=alone,
        labels_only_interval=wilson_interval(alone, n / labelled.design_effect),
    )


class ScoreCounts(Struct, frozen=True):
    """One dimension's verdicts on a set of traces. `missing` are in the uniform sample and not yet judged."""

    decided: UnitSums = UnitSums()
    unclear: int = 0
    errors: int = 0
    missing: int = 0
    top_ups: int = 0
    # Decided verdicts on traces that arrived after the newest one with a random label.
    after_labels: int = 0


class PassRate(Struct, frozen=True):
    """One dimension's pass rate, with the counts behind it.

    `rate` is PASS / (PASS + FAIL), and None without either. Intervals are 95%.
    """

    dimension: str
    passed: int
    failed: int
    unclear: int
    errors: int
    missing: int
    top_ups: int
    rate: float | None
    interval: Interval | None
    # The share of the sample that is in the rate.
    coverage: float | None
    corrected: CorrectedRate | None
    labels_needed: int
    # Much of the traffic is newer than any label, so the correction assumes that the judge errs as it did.
    labels_are_stale: bool


class ClusterRates(Struct, frozen=True):
    """An evaluator's pass rates within one cluster."""

    cluster_id: str
    name: str
    dimensions: list[PassRate]


class EvaluatorRates(Struct, frozen=True):
    """One evaluator's pass rates. Overall rates use the uniform sample, and a cluster's add its top-ups."""

    evaluator: Evaluator
    synthetic: bool
    sample_rate: float
    health: EvaluatorHealthRecord | None
    dimensions: list[PassRate]
    clusters: list[ClusterRates]
    # What a pass means on each dimension, where that is known.
    questions: dict[str, str] = {}
    # The evaluator's own filter.
    where: str = ""


def pass_rate(dimension: str, counts: ScoreCounts, labelled: Sequence[LabelledVerdict]) -> PassRate:
    """Builds a dimension's pass rate. `labelled` are its labels on the counted traces, random or not."""
    usable = [each for each in labelled if each.is_random and each.both_decided]
    labels, verdicts = np.array([each.outcome for each in usable], bool).reshape(-1, 2).T
    decided = counts.decided
    corrected = corrected_rate(decided, labels, verdicts, np.array([each.unit for each in usable], np.int64))
    due = decided.n + counts.unclear + counts.errors + counts.missing
    return PassRate(
        dimension=dimension,
        passed=decided.hits,
        failed=decided.n - decided.hits,
        unclear=counts.unclear,
        errors=counts.errors,
        missing=counts.missing,
        top_ups=counts.top_ups,
        rate=decided.rate,
        interval=rate_interval(decided),
        coverage=decided.n / due if due else None,
        corrected=corrected,
        labels_needed=max(0, MINIMUM_LABELS - len(usable)),
        labels_are_stale=bool(corrected) and counts.after_labels > _STALE_SHARE * decided.n,
    )


def _dimension(
    name: str, labelled: Sequence[LabelledVerdict], reasoning: Mapping[tuple[str, str], str]
) -> DimensionCalibration:
    own = [each for each in labelled if each.label.dimension == name]
    compared = [each for each in own if each.both_decided]
    judged = Counter(each.judged for each in own if each.label.verdict in DECIDED)
    outcomes = Counter(each.outcome for each in compared)
    table = np.array([[outcomes[outcome] for outcome in _OUTCOMES]])
    resampled = _resampled(compared) if compared else table
    agreement, kappa = _known(_agreement(table)), _known(_kappa(table))
    return DimensionCalibration(
        dimension=name,
        labels=len(own),
        compared=len(compared),
        random_labels=sum(each.is_random for each in compared),
        label_unclear=len(own) - judged.total(),
        judge_unclear=judged[Verdict.UNCLEAR],
        judge_errors=judged[JudgmentStatus.ERROR],
        not_judged=judged[None],
        agreement=agreement,
        agreement_interval=_agreement_interval(agreement, len(compared), resampled),
        kappa=kappa,
        kappa_interval=_percentiles(_kappa(resampled)),
        confusion=Confusion(*table[0].tolist()),
        disagreements=[
            Disagreement(
                each.label.trace_id,
                each.label.verdict,
                Verdict(str(each.judged)),
                reasoning.get((each.label.trace_id, name), ""),
                each.label.labelled_by,
                each.label.note,
            )
            for each in disagreeing(own, name)
        ],
    )


def _resampled(compared: Sequence[LabelledVerdict]) -> ConfusionTables:
    """Bootstrap confusion tables. Whole conversations are drawn, since their calls are not independent."""
    by_unit: dict[int, list[int]] = defaultdict(lambda: [0] * len(_OUTCOMES))
    for each in compared:
        by_unit[each.unit][_OUTCOMES.index(each.outcome)] += 1
    kinds, counts = np.unique(list(by_unit.values()), axis=0, return_counts=True)
    draws = np.random.default_rng(0).multinomial(len(by_unit), counts / len(by_unit), _RESAMPLES)
    return np.asarray(draws @ kinds)


def _agreement(tables: ConfusionTables) -> NDArray[np.float64]:
    return _ratio(tables[:, 0] + tables[:, 3], tables.sum(axis=1))


def _kappa(tables: ConfusionTables) -> NDArray[np.float64]:
    a, b, c, d = tables.T
    return _ratio(2 * (a * d - b * c), (a + b) * (b + d) + (a + c) * (c + d))


def _ratio(above: ConfusionTables, below: ConfusionTables) -> NDArray[np.float64]:
    return np.asarray(above / np.where(below > 0, below, np.nan))


def _known(values: NDArray[np.float64]) -> float | None:
    return None if np.isnan(values[0]) else float(values[0])


def _agreement_interval(agreement: float | None, n: int, resampled: ConfusionTables) -> Interval | None:
    # Resampling perfect agreement gives only perfect agreement, which would claim certainty.
    return None if agreement is None else _percentiles(_agreement(resampled)) or wilson_interval(agreement, n)


def _percentiles(values: NDArray[np.float64]) -> Interval | None:
    """The middle 95% of the values, or None if they do not vary."""
    known = values[~np.isnan(values)]
    if not len(known) or not np.ptp(known):
        return None
    low, high = np.percentile(known, (2.5, 97.5)).tolist()
    return low, high


def _matches(example: SentinelExample, judgment: Judgment) -> list[bool]:
    given = {score.name: score.verdict for score in judgment.dimensions}
    return [given.get(name) == label for name, label in example.labels.items()]


def _set_fingerprint(examples: list[SentinelExample]) -> str:
    ordered = sorted(examples, key=lambda example: example.sentinel_id)
    return hashlib.sha256(msgspec.json.encode(ordered, order="sorted")).hexdigest()


def _true_design_effect(judged: UnitSums, labelled: UnitSums, label_variance: float) -> float:
    """The design effect that the true verdicts would have on all judged traces.

    A judge's mistakes hide how alike a conversation's calls are, so their correlation is estimated from labelled
    pairs within a conversation. Without any such pair, it is taken to be 1.
    """
    pairs, differing = (labelled.sum_mm - labelled.n) / 2, labelled.sum_xm - labelled.sum_xx
    correlation = 1 - differing / (pairs + 1) / (2 * label_variance)
    return max(1.0, 1 + correlation * (judged.sum_mm / judged.n - 1))
