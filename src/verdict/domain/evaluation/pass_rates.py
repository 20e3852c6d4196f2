"""Pass rates with what is needed to believe them: counts, coverage, an interval and the correction."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from verdict.domain.cohorts.statistics import Interval, UnitSums
from verdict.domain.evaluation.correction import MINIMUM_LABELS, CorrectedRate, corrected_rate, rate_interval
from verdict.domain.evaluation.health import EvaluatorHealthRecord
from verdict.domain.evaluation.labels import LabelledVerdict
from verdict.domain.judgment import Evaluator

# Of random labels, the chance that the newest is older than this share of the verdicts is under 0.2%.
_STALE_SHARE = 0.2


class Tally(Struct, frozen=True):
    """One dimension's verdicts on a set of traces. `missing` are in the uniform sample and not yet judged."""

    decided: UnitSums = UnitSums()
    unclear: int = 0
    errors: int = 0
    missing: int = 0
    top_ups: int = 0
    # Decided verdicts on traces that arrived after the newest one with a random label.
    after_labels: int = 0


class PassRate(Struct, frozen=True):
    """`rate` is PASS / (PASS + FAIL), and None without either. Intervals are 95%."""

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
    cluster_id: str
    name: str
    dimensions: list[PassRate]


class EvaluatorRates(Struct, frozen=True):
    """Overall rates rest on the uniform sample. A cluster's also count its top-ups."""

    evaluator: Evaluator
    synthetic: bool
    sample_rate: float
    health: EvaluatorHealthRecord | None
    dimensions: list[PassRate]
    clusters: list[ClusterRates]


def pass_rate(dimension: str, tally: Tally, labelled: Sequence[LabelledVerdict]) -> PassRate:
    """`labelled` are this dimension's labels on the tally's traces, however they were chosen."""
    usable = [each for each in labelled if each.is_random and each.both_decided]
    labels, verdicts = np.array([each.outcome for each in usable], bool).reshape(-1, 2).T
    decided = tally.decided
    corrected = corrected_rate(decided, labels, verdicts, np.array([each.unit for each in usable], np.int64))
    due = decided.n + tally.unclear + tally.errors + tally.missing
    return PassRate(
        dimension=dimension,
        passed=decided.hits,
        failed=decided.n - decided.hits,
        unclear=tally.unclear,
        errors=tally.errors,
        missing=tally.missing,
        top_ups=tally.top_ups,
        rate=decided.rate,
        interval=rate_interval(decided),
        coverage=decided.n / due if due else None,
        corrected=corrected,
        labels_needed=max(0, MINIMUM_LABELS - len(usable)),
        labels_are_stale=bool(corrected) and tally.after_labels > _STALE_SHARE * decided.n,
    )
