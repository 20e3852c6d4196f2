"""A pass rate corrected for the judge's own mistakes, by prediction-powered inference.

With the judge's verdict f on N traces and a person's label y on a random n of them, the estimate is
λ·mean(f, all) + mean(y − λf, labelled). Its variance is Var(y)/N + (1/n − 1/N)·Var(y − λf),
which is least at λ = Cov(y, f)/Var(f).
"""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from verdict.domain.cohorts.statistics import Interval, UnitSums, wilson_interval

MINIMUM_LABELS = 30

# Half an observation of each outcome: a judge that made no mistake in a few labels is not thereby perfect.
_PRIOR_WEIGHT = 0.5
_PRIOR_LABELS, _PRIOR_VERDICTS = (0, 0, 1, 1), (0, 1, 0, 1)

Flags = NDArray[np.bool_]


class CorrectedRate(Struct, frozen=True):
    """`judge_weight` is λ: 0 where the judge adds nothing to the labels."""

    rate: float
    interval: Interval
    labels: int
    judge_weight: float
    labels_only_rate: float
    labels_only_interval: Interval


def rate_interval(sums: UnitSums) -> Interval | None:
    """Wilson's 95% interval, on what the calls are worth as independent ones."""
    return None if sums.rate is None else wilson_interval(sums.rate, sums.n / sums.design_effect)


def corrected_rate(
    judged: UnitSums, labels: Flags, verdicts: Flags, units: NDArray[np.int64]
) -> CorrectedRate | None:
    """`judged` sums all of the judge's verdicts. The arrays describe the labelled traces among them."""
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
        # As many labels alone as would give this variance.
        interval=wilson_interval(rate, float(label_variance / variance)),
        labels=n,
        judge_weight=weight,
        labels_only_rate=alone,
        labels_only_interval=wilson_interval(alone, n / labelled.design_effect),
    )


def _true_design_effect(judged: UnitSums, labelled: UnitSums, label_variance: float) -> float:
    """That of the true verdicts on all judged traces. A judge's mistakes hide how alike a conversation's calls are.

    Labelled pairs from one conversation show their correlation. Without any, it is taken to be 1.
    """
    pairs, differing = (labelled.sum_mm - labelled.n) / 2, labelled.sum_xm - labelled.sum_xx
    correlation = 1 - differing / (pairs + 1) / (2 * label_variance)
    return max(1.0, 1 + correlation * (judged.sum_mm / judged.n - 1))
