"""From pairs of answers to one of three results.

A regression needs a significant loss that is large enough to matter. `no_regression` needs evidence too: the
interval of every rate that can get worse must exclude a loss of the margin. Anything else is inconclusive.
"""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain import statistics
from verdict.domain.drift.compare import HIGH, LOW, MINIMUM_COHENS_H, Rate, spread_of, worst_first
from verdict.domain.drift.frame import Floats, Ints
from verdict.domain.drift.model import Cell, Measure, Severity, Untested
from verdict.domain.replay import paired
from verdict.domain.replay.metrics import PREFERRED, TOOL_PREFIX, Column, columns
from verdict.domain.replay.model import DEFAULT_MARGIN, MonthlyCost, Pair, Result, answered
from verdict.domain.traces.filters import JUDGE_PREFIX, SCORE_PREFIX
from verdict.domain.traces.model import unit_of

SCORE_UNIT = "score"
NO_PAIR = "no pair has"
# How many times its former mean, or for latency its median, a measure must be to count as changed.
_RATIOS = {"latency_ms": 1.3}
_OTHER_RATIO = 1.2
_ALARMING_COST_RATIO = 2
_NOTICEABLE_MS = 100
# Answers that shrink this much are faster and cheaper, but no check can say that they are still answers.
_COLLAPSE = 10
_OF_QUALITY = (JUDGE_PREFIX, SCORE_PREFIX, PREFERRED.name)


class PairedRules(Struct, frozen=True):
    """How pairs are tested.

    `expected` are the measures that the change itself makes worse, as a dearer model does the cost.
    """

    margin: float = DEFAULT_MARGIN
    level: float = 0.05
    expected: Collection[str] = ()
    lower_is_better: Collection[str] = ()


class PairedResult(Struct, frozen=True):
    result: Result
    cells: list[Cell]
    untested: list[Untested]
    reason: str | None = None
    pairs_needed: int | None = None


class RankedPair(Struct, frozen=True):
    """A pair, with the labels of the metrics on which the candidate did worse and better."""

    pair: Pair
    worse: list[str]
    better: list[str]


class _Test(Struct, frozen=True):
    """One metric's test. `loss` is None for a metric that the margin does not apply to. `ratio` is a measure's."""

    column: Column
    cell: Cell
    is_large: bool
    can_differ: bool
    loss: paired.Shift | None = None
    ratio: float = 1


def compare_pairs(pairs: Sequence[Pair], rules: PairedRules) -> PairedResult:
    """The pairs must have both answers."""
    if not pairs:
        return PairedResult("inconclusive", [], [], "no call has both answers")
    units = np.unique([unit_of(each.call) for each in pairs], return_inverse=True)[1]
    tests, untested = [], []
    for column in columns(pairs, rules.lower_is_better):
        known, metric = ~np.isnan(column.values).any(axis=1), column.metric
        if known.any():
            tested = _test_measure if metric.unit else _test_rate
            tests.append(tested(replace(column, values=column.values[known]), units[known], rules))
        else:
            untested.append(Untested(metric.name, metric.label, None, f"{NO_PAIR} {metric.eligible}"))
    decided = []
    for test in _adjusted(tests, rules):
        if test.column.blind and test.cell.severity != "alert":
            untested.append(Untested(test.cell.metric, test.cell.label, None, test.column.blind))
        else:
            decided.append(test)
    cells = worst_first(each.cell for each in decided)
    if any(cell.severity == "alert" for cell in cells):
        return PairedResult("regression", cells, untested)
    if any(each.metric == "response_empty" and each.current_value > 0.5 for each in cells):
        # As when thinking uses up the token limit on both sides.
        return PairedResult("inconclusive", cells, untested, "most of the candidate's answers are empty")
    if change := next(_unjudged_changes(decided), None):
        reason = f"{change}, and only a scorer or a judge can say whether that is worse"
        return PairedResult("inconclusive", cells, untested, reason)
    doubts = [
        (each.cell, each.loss) for each in decided if each.loss and each.loss.interval()[1] >= rules.margin
    ]
    if not doubts:
        return PairedResult("no_regression", cells, untested)
    times = [loss.times_to_settle(rules.margin) for _, loss in doubts]
    needed = _rounded_up(len(pairs) * max(filter(None, times))) if all(times) else None
    labels = ", ".join(cell.label for cell, _ in doubts)
    reason = f"a loss of {100 * rules.margin:g} points is not ruled out in: {labels}"
    return PairedResult("inconclusive", cells, untested, reason, needed)


def ranked(
    pairs: Sequence[Pair], cells: Sequence[Cell], lower_is_better: Collection[str]
) -> list[RankedPair]:
    """Worst first: by the metrics that regressed, then by the others, then by whether the answers differ at all."""
    regressed = {cell.change[0] for cell in cells if cell.severity == "alert"}
    losses = [
        (each.metric, each.losses)
        for each in (columns(pairs, lower_is_better) if pairs else ())
        if not each.metric.unit or each.metric.name in regressed
    ]
    weights = np.zeros(len(pairs))
    for metric, loss in losses:
        scaled = loss / (np.abs(loss).max() or 1)
        weights += np.where(loss > 0, 1000 if metric.name in regressed else 10, 1) * scaled

    def rank(at: int) -> tuple[int, float]:
        said = [each and (each.text, each.tool_calls) for each in (pairs[at].original, pairs[at].candidate)]
        if weights[at] > 0:
            return 0, -weights[at]
        return 1 if said[0] != said[1] else 2, weights[at]

    return [
        RankedPair(
            pairs[at],
            [metric.label for metric, loss in losses if loss[at] > 0],
            [metric.label for metric, loss in losses if loss[at] < 0],
        )
        for at in sorted(range(len(pairs)), key=rank)
    ]


def monthly_cost(pairs: Sequence[Pair], calls: int) -> MonthlyCost:
    def total(costs: list[float | None]) -> float | None:
        known = [each for each in costs if each is not None]
        return calls * sum(known) / len(known) if known and len(known) >= 0.9 * len(costs) else None

    costs = [(original.cost_usd, candidate.cost_usd) for _, original, candidate in answered(pairs)]
    return MonthlyCost(calls, *(total([both[side] for both in costs]) for side in (0, 1)))


def _test_rate(column: Column, units: Ints, rules: PairedRules) -> _Test:
    """A number is tested on the scale of its values, where the margin is a share of their range."""
    values, metric = column.values, column.metric
    lowest, highest = float(values.min()), float(values.max())
    if lowest >= 0 and highest <= 1:
        lowest, highest = 0, 1
    width = (highest - lowest) or 1
    shares = (values - lowest) / width
    differences = shares[:, 1] - shares[:, 0]
    test = paired.signed_rank if column.is_number else paired.mcnemar
    cell, shift = _cell(column, metric.name, shares, units, test(differences, units))
    is_large = abs(cell.cohens_h) >= MINIMUM_COHENS_H or abs(cell.effect) >= rules.margin / 2
    if column.is_number:
        before, after = spread_of(values[:, 0]), spread_of(values[:, 1])
        cell = replace(
            cell,
            reference_hits=int((differences < 0).sum()),
            current_hits=int((differences > 0).sum()),
            reference_value=float(values[:, 0].mean()),
            current_value=float(values[:, 1].mean()),
            reference_interval=_scaled(cell.reference_interval, width, lowest),
            current_interval=_scaled(cell.current_interval, width, lowest),
            effect=cell.effect * width,
            effect_interval=_scaled(cell.effect_interval, width),
            measure=Measure(metric.name, SCORE_UNIT, before.median, before, after),
        )
    loss = {"up": shift, "down": replace(shift, rose=shift.fell, fell=shift.rose), None: None}[metric.worse]
    return _Test(column, cell, is_large, _can_differ(differences, rules), loss)


def _test_measure(column: Column, units: Ints, rules: PairedRules) -> _Test:
    """The cell counts the tail that the measure moved towards, as a comparison's does. The test is of the pairs."""
    values, metric = column.values, column.metric
    differences = values[:, 1] - values[:, 0]
    is_latency = metric.unit == "ms"
    before, after = np.median(values, axis=0) if is_latency else values.mean(axis=0)
    rate = Rate(metric, HIGH if after >= before else LOW)
    measure = rate.measure(spread_of(values[:, 0]), spread_of(values[:, 1]))
    hits = values > measure.threshold if after >= before else values < measure.threshold
    cell, _ = _cell(column, rate.name, hits.astype(np.float64), units, paired.signed_rank(differences, units))
    direction = "changed" if after == before else metric.direction(bool(after > before))
    ratio = max(before, after) / max(min(before, after), 1e-12)
    is_large = ratio >= _RATIOS.get(metric.name, _OTHER_RATIO)
    is_large &= not is_latency or abs(after - before) >= _NOTICEABLE_MS
    cell = replace(cell, measure=measure, direction=direction)
    return _Test(column, cell, bool(is_large), _can_differ(differences, rules), ratio=float(ratio))


def _cell(column: Column, name: str, shares: Floats, units: Ints, p: float) -> tuple[Cell, paired.Shift]:
    n, (before, after) = len(shares), map(float, shares.mean(axis=0))
    shift, sizes = paired.Shift.of(shares[:, 1] - shares[:, 0], units), np.bincount(units)
    design_effect = max(
        statistics.UnitSums.of(sizes, np.bincount(units, side).round().astype(np.int64)).design_effect
        for side in shares.T
    )
    cell = Cell(
        metric=name,
        label=column.metric.label,
        group_id=None,
        reference_n=n,
        current_n=n,
        reference_hits=round(before * n),
        current_hits=round(after * n),
        reference_value=before,
        current_value=after,
        reference_interval=statistics.wilson_interval(before, n / design_effect),
        current_interval=statistics.wilson_interval(after, n / design_effect),
        effect=after - before,
        effect_interval=shift.interval(),
        cohens_h=statistics.cohens_h(before, after),
        design_effect=n / shift.pairs,
        p_value=p,
        p_adjusted=p,
        alert=False,
        direction="changed" if after == before else column.metric.direction(after > before),
    )
    return cell, shift


def _can_differ(differences: Floats, rules: PairedRules) -> bool:
    """Whether enough pairs differ for any test of them to be significant."""
    return bool(2 * 0.5 ** int(np.count_nonzero(differences)) <= rules.level)


def _adjusted(tests: Sequence[_Test], rules: PairedRules) -> Iterator[_Test]:
    """The metrics that can get worse are adjusted together, and those that only describe with all the others.

    As in Tarone's method, a test that could not be significant is no member of either family.
    """
    everything = [each for each in tests if each.can_differ]
    adjusted: dict[str, float] = {}
    for family in (everything, [each for each in everything if each.column.metric.worse]):
        values = statistics.benjamini_hochberg([each.cell.p_value for each in family])
        adjusted |= {each.cell.metric: p for each, p in zip(family, values, strict=True)}
    collapsed = any(map(_is_collapse, tests))
    for test in tests:
        cell, name = test.cell, test.column.metric.name
        p = adjusted.get(cell.metric, 1.0)
        alert = p <= rules.level and test.is_large
        is_mild = name in rules.expected or (name == "cost_usd" and test.ratio < _ALARMING_COST_RATIO)
        severity: Severity = "alert" if cell.direction == "worse" and not is_mild else "note"
        if collapsed and test.column.metric.unit and cell.direction == "better":
            cell = replace(cell, direction="changed")
        yield replace(
            test, cell=replace(cell, p_adjusted=p, alert=alert, severity=severity if alert else None)
        )


def _is_collapse(test: _Test) -> bool:
    return test.cell.metric == f"response_characters{LOW}" and test.ratio >= _COLLAPSE


def _unjudged_changes(tests: Sequence[_Test]) -> Iterator[str]:
    if any(each.cell.metric.startswith(_OF_QUALITY) and each.loss for each in tests):
        return
    for test in tests:
        if test.cell.alert and test.cell.metric.startswith((TOOL_PREFIX, "tool_call")):
            yield "the candidate chooses other tools"
        elif test.cell.alert and _is_collapse(test):
            yield f"the answers shrank to less than 1/{_COLLAPSE} of their length"


def _scaled(interval: statistics.Interval, width: float, lowest: float = 0) -> statistics.Interval:
    return lowest + width * interval[0], lowest + width * interval[1]


def _rounded_up(pairs: float) -> int:
    step: int = 10 ** max(1, int(math.log10(pairs)) - 1)
    return math.ceil(pairs / step) * step
