"""How well a judge agrees with people, dimension by dimension."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from verdict.domain.cohorts.statistics import Interval, wilson_interval
from verdict.domain.evaluation.labels import DECIDED, LabelledVerdict
from verdict.domain.judgment import Evaluator, JudgmentStatus, Verdict

MOST_DISAGREEMENTS = 200

_RESAMPLES = 2000
# As (the person said PASS, the judge said PASS).
_OUTCOMES = ((True, True), (True, False), (False, True), (False, False))

Tables = NDArray[np.int64]


class Confusion(Struct, frozen=True):
    """A false pass is one that the judge gave and the person did not."""

    true_pass: int
    false_fail: int
    false_pass: int
    true_fail: int


class Disagreement(Struct, frozen=True):
    trace_id: str
    label: Verdict
    judge: Verdict
    reasoning: str
    labelled_by: str
    note: str


class DimensionCalibration(Struct, frozen=True):
    """`compared` are the labels where both sides decided. Kappa is None where both always say the same one thing."""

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
    evaluator: Evaluator
    dimensions: list[DimensionCalibration]


def disagreeing(labelled: Sequence[LabelledVerdict], dimension: str) -> list[LabelledVerdict]:
    """The newest of them."""
    found = [
        each
        for each in labelled
        if each.label.dimension == dimension and each.both_decided and each.judged != each.label.verdict
    ]
    return sorted(found, key=lambda each: each.label.labelled_at, reverse=True)[:MOST_DISAGREEMENTS]


def calibrate(
    evaluator: Evaluator, labelled: Sequence[LabelledVerdict], reasoning: Mapping[tuple[str, str], str]
) -> Calibration:
    """`reasoning` is the judge's, by trace ID and dimension."""
    return Calibration(evaluator, [_dimension(name, labelled, reasoning) for name in evaluator.dimensions])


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


def _resampled(compared: Sequence[LabelledVerdict]) -> Tables:
    """Bootstrap tables. Whole conversations are drawn, and those with the same counts are interchangeable."""
    by_unit: dict[int, list[int]] = defaultdict(lambda: [0] * len(_OUTCOMES))
    for each in compared:
        by_unit[each.unit][_OUTCOMES.index(each.outcome)] += 1
    kinds, counts = np.unique(list(by_unit.values()), axis=0, return_counts=True)
    draws = np.random.default_rng(0).multinomial(len(by_unit), counts / len(by_unit), _RESAMPLES)
    return np.asarray(draws @ kinds)


def _agreement(tables: Tables) -> NDArray[np.float64]:
    return _ratio(tables[:, 0] + tables[:, 3], tables.sum(axis=1))


def _kappa(tables: Tables) -> NDArray[np.float64]:
    a, b, c, d = tables.T
    return _ratio(2 * (a * d - b * c), (a + b) * (b + d) + (a + c) * (c + d))


def _ratio(above: Tables, below: Tables) -> NDArray[np.float64]:
    return np.asarray(above / np.where(below > 0, below, np.nan))


def _known(values: NDArray[np.float64]) -> float | None:
    return None if np.isnan(values[0]) else float(values[0])


def _agreement_interval(agreement: float | None, n: int, resampled: Tables) -> Interval | None:
    # Resampling perfect agreement gives only perfect agreement, which would claim certainty.
    return None if agreement is None else _percentiles(_agreement(resampled)) or wilson_interval(agreement, n)


def _percentiles(values: NDArray[np.float64]) -> Interval | None:
    """None where resampling shows no spread."""
    known = values[~np.isnan(values)]
    if not len(known) or not np.ptp(known):
        return None
    low, high = np.percentile(known, (2.5, 97.5)).tolist()
    return low, high
