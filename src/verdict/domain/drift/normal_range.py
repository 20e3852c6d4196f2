"""What one metric normally does: a level for each kind of call, a daily rhythm, and how far it wanders."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from verdict.domain.drift.compare import MINIMUM_COHENS_H, Thresholds, arcsine
from verdict.domain.drift.frame import Floats, Ints, Mask
from verdict.domain.drift.model import Metric
from verdict.domain.drift.rollups import (
    DAY,
    HOUR,
    LATENCY,
    LATENCY_DRIVERS,
    PAIRS,
    SQUARES,
    TOTAL,
    N,
    Rollups,
    add_up,
    bad_outcomes,
    running,
)
from verdict.domain.drift.slow_calls import SLOW_CALLS
from verdict.domain.drift.strata import KNOWN_CALLS, Strata

# History is read in half hours. Each window is a whole number of them, and so has three equal parts.
_STEP = HOUR // 2
WINDOWS = np.array([1, 2, 3, 6, 12, 24, 48, 96]) * _STEP

# A week's looks, windows, scopes and metrics overlap, and are worth about this many separate tests.
TESTS_A_WEEK = 200_000
# A window must beat the worst of its history by this factor, since real tails are heavier than normal ones.
_MARGIN = 1.6
# History holds few long windows, so each keeps this part of the next shorter one's wander.
_CARRY = 0.7
# Fewer half hours than this show neither noise nor wander.
_FEWEST_STEPS = 12
# A rhythm is learned once each hour has been seen twice.
_RHYTHM_SPAN = 2 * DAY
# An application that gives all its calls one session ID must not go blind.
_LARGEST_DESIGN_EFFECT = 50
# A window's conversations may be this much longer than history's by chance alone.
_USUAL_LENGTHS = 1.5
# Half hours cut conversations short, so the part of a measure's noise that they cause is this much larger again.
_CONVERSATION_MARGIN = 1.5
# A rhythm moves a rate by at most this part of itself.
_LARGEST_SWING = 0.6
# Latency depends on tokens only roughly as modelled, so this part of what they explain stays in doubt.
_DRIVER_DOUBT = 0.1
# History shows only some of the mixes that may come. Under a hidden one, a rate is in doubt by this part of itself.
_MIXED_RATE_DOUBT = 0.18
# Such a mix moves the logarithm of the ratio of answer to prompt by this much between parts of a day.
_MIXED_SPREAD = 0.3


class _Scale(NamedTuple):
    """Priors: in logarithms for a measure, and in a call's standard deviations for a rate."""

    young: float  # The wander that is assumed without history. It halves with each day of it.
    unseen: float  # How far a kind that was never seen may lie from the others.
    rhythm_calls: float  # The calls that it takes to believe half of a rhythm.


_RATE = _Scale(young=0.04, unseen=0.08, rhythm_calls=1500)
_LATENCY = _Scale(young=0.12, unseen=0.25, rhythm_calls=30)
_SIZE = _Scale(young=0.2, unseen=1.0, rhythm_calls=30)

# The least ratios that people would act on. Sizes and cost follow what users ask, so they get more room.
_LATENCY_GATE = 1.35
_SIZE_GATE = 2.0
# Very slow calls are rare by definition, so Cohen's h would pass one slow conversation. They need three points.
_SLOW_CALLS_GATE = 0.03


class Totals(NamedTuple):
    """Sums over some calls, in arrays of any one shape. `doubt` is the variance of `expected`."""

    n: Floats
    observed: Floats
    expected: Floats
    squares: Floats = np.zeros(())
    pairs: Floats = np.zeros(())
    doubt: Floats = np.zeros(())

    @property
    def shift(self) -> Floats:
        return np.asarray((self.observed - self.expected) / np.maximum(self.n, 1))


class Deviation(Struct, frozen=True):
    """What `calls` calls showed, and what was expected of them: rates, or geometric means of a measure."""

    calls: int
    expected: float
    observed: float

    @classmethod
    def of(cls, metric: Metric, totals: Totals) -> "Deviation":
        values = np.array([totals.expected, totals.observed]) / max(float(totals.n), 1)
        return cls(int(totals.n), *(np.exp(values) if metric.unit else values).tolist())

    def shift(self, metric: Metric) -> float:
        return float(np.log(self.observed / self.expected)) if metric.unit else self.observed - self.expected

    def applied_to(self, metric: Metric, level: float) -> float:
        """Another level, moved as this one moved. A rate goes the same part of the way to 0 or to 1."""
        if metric.unit:
            return level + self.shift(metric)
        if self.observed < self.expected:
            return level * self.observed / self.expected
        return 1 - (1 - level) * (1 - self.observed) / max(1 - self.expected, 1e-9)


class NormalRange(Struct, frozen=True):
    """`expected`, `doubt` and `explained` are for a call of each cell, and `expected` is NaN if unknown.

    `doubt` is the standard error of the expectation, and `explained` the part of it that is due to tokens.
    `noise` is a call's variance in each scope (for a rate, the design effect). `wander` is the further variance,
    and `worst` the largest score, that each scope's windows of each width showed in the past.
    """

    metric: Metric
    expected: Floats
    doubt: Floats
    explained: Floats
    noise: Floats
    conversation_calls: float
    wander: Floats
    worst: Floats

    def limits(self, thresholds: Thresholds, tests: int = TESTS_A_WEEK) -> Floats:
        """The score that a window needs, for each scope and width."""
        chance = -NormalDist().inv_cdf(thresholds.p_threshold / tests)
        return np.asarray(np.maximum(chance, _MARGIN * self.worst))

    def scores(self, totals: Totals, noise: Floats | float, wander: Floats | float = 0.0) -> Floats:
        return scores(self.metric, totals, noise, wander, self.conversation_calls)

    def worth(self, n: Floats, noise: Floats | float) -> Floats:
        """How many independent calls these count as, for the minimums."""
        return n if self.metric.unit else n / noise


def effects(metric: Metric, totals: Totals) -> Floats:
    """Cohen's h for a rate, and the logarithm of the ratio for a measure."""
    if metric.unit:
        return totals.shift
    n = np.maximum(totals.n, 1)
    return np.asarray(arcsine(totals.observed / n) - arcsine(totals.expected / n))


def relative_effects(metric: Metric, totals: Totals, thresholds: Thresholds) -> Floats:
    """Effects, in multiples of the least that matters."""
    if metric.unit:
        return totals.shift / float(np.log(_LATENCY_GATE if metric.name == LATENCY else _SIZE_GATE))
    if metric.name == SLOW_CALLS.name:
        return totals.shift / _SLOW_CALLS_GATE
    if thresholds.minimum_effect is None:
        return effects(metric, totals) / MINIMUM_COHENS_H
    return totals.shift / max(thresholds.minimum_effect, 1e-9)


def scores(
    metric: Metric, totals: Totals, noise: Floats | float, wander: Floats | float, conversation_calls: float
) -> Floats:
    """How many standard errors the calls lie above what was expected."""
    n = np.maximum(totals.n, 1)
    if metric.unit:
        # Longer conversations are worth less than the usual ones.
        longer = np.maximum(1, totals.pairs / n / (_USUAL_LENGTHS * conversation_calls))
        return np.asarray(totals.shift / np.sqrt(noise * longer / n + wander + totals.doubt / n**2))
    rate = np.clip(totals.observed / n, 0, 1)
    # What never happened in a short history is not impossible: it counts as one hit.
    least = np.clip(totals.doubt / n**2, 1e-5, 0.01)
    expected = np.clip(totals.expected / n, least, 1 - least)
    dispersion = np.maximum(noise, design_effect(metric, totals)) + n * wander + totals.doubt / n
    return np.asarray(binomial_score(totals.n, rate, expected) / np.sqrt(dispersion))


def binomial_score(n: Floats, rate: Floats, expected: Floats) -> Floats:
    """The signed root of the deviance, which stays near normal at small counts where (x − np)/σ does not."""
    rate = np.clip(rate, 1e-12, 1 - 1e-12)
    divergence = rate * np.log(rate / expected) + (1 - rate) * np.log((1 - rate) / (1 - expected))
    return np.asarray(np.sign(rate - expected) * np.sqrt(2 * n * np.maximum(divergence, 0)))


def design_effect(metric: Metric, totals: Totals) -> Floats:
    """How many of these calls carry the evidence of one, given how bad outcomes gather in conversations."""
    n = np.maximum(totals.n, 1)
    bad = bad_outcomes(metric, totals.n, totals.observed)
    # Going by the rate that was observed, one bad conversation that fills a window would seem no cluster at all.
    rate = np.clip(np.minimum(bad, bad_outcomes(metric, totals.n, totals.expected)) / n, 0, 0.99)
    effect = (totals.squares - rate * bad / n * totals.pairs) / np.maximum(bad * (1 - rate), 1)
    return np.asarray(np.clip(effect, 1, _LARGEST_DESIGN_EFFECT))


def with_driver_doubt(doubt: Floats, explained: Floats) -> Floats:
    return doubt + (_DRIVER_DOUBT * explained) ** 2


def learn(
    metric: Metric,
    rollups: Rollups,
    strata: Strata,
    history: Floats,
    new_normals: Sequence[tuple[Mask, Deviation]] = (),
    *,
    over_time: bool = True,
    cautious: bool = True,
) -> NormalRange:
    """The range of a metric, from its sums in the cells to learn from. In other cells `history` is zero.

    `new_normals` are accepted changes, oldest first, with the cells that each holds for.
    Without `over_time` there is no rhythm and no wander, as for two sides that ran at the same time.
    If `cautious`, a short history is assumed to wander more than it has yet shown.
    """
    scale = _RATE if not metric.unit else _LATENCY if metric.name == LATENCY else _SIZE
    kinds, roots, successors = _with_successors(strata.kinds[rollups.codes], strata.kind_count, new_normals)
    cells = np.flatnonzero(history[N])
    steps = rollups.slots[cells] // _STEP * over_time
    span = int(steps[-1] - steps[0] + 1) * _STEP
    # Each fold is predicted from the others, so that wander is measured on days which the fit did not see.
    fold_steps = DAY // _STEP if span >= 4 * DAY else -(-span // (6 * _STEP))
    folds = -(-span // (fold_steps * _STEP))

    # One entry for each half hour and kind that had calls, in order of time.
    places, length = (steps - steps[0]) * len(roots) + kinds[cells], folds * fold_steps
    entries = np.flatnonzero(np.bincount(places))
    entry_steps, entry_kinds = np.divmod(entries, len(roots))

    def by_entry(values: Floats) -> Floats:
        return add_up(places, values[cells])[entries]

    n, total = by_entry(history[N]), by_entry(history[TOTAL])
    rhythm = over_time and span >= _RHYTHM_SPAN
    waves = _waves((np.arange(length) + steps[0]) * _STEP) * rhythm
    centre = np.average(waves, axis=1, weights=add_up(entry_steps, n, length))[:, None]
    drivers = _drivers(metric, rollups, kinds, history[N])
    tokens = np.array([by_entry(driver * history[N]) / n for driver in drivers]).reshape(-1, len(n))
    bounds = np.searchsorted(entry_steps, np.arange(folds + 1) * fold_steps)
    parts = [slice(*each) for each in pairwise(bounds)]

    def by_fold() -> Iterator[_Fold]:
        for part in parts:
            x = np.vstack([(waves - centre).take(entry_steps[part], axis=1), tokens[:, part]])
            yield _Fold(entry_kinds[part], entry_steps[part] % fold_steps, n[part], total[part], x)

    ridge = np.array([scale.rhythm_calls] * len(waves) + [1.0] * len(drivers))
    fit = _Fit.of(by_fold(), len(roots), ridge)

    def swung(levels: Floats, swings: Floats) -> Floats:
        """A rare rate swings by less than a common one, and so never to nothing."""
        if metric.unit:
            return levels + swings
        usual = max(float(np.average(fit.means * (1 - fit.means), weights=fit.calls)), 1e-9)
        part = np.clip(swings / usual, -_LARGEST_SWING, _LARGEST_SWING)
        return np.asarray(levels + levels * (1 - levels) * part)

    def held_out(number: int, fold: _Fold) -> Floats:
        """By kind and half hour: the calls, their total, and the total that the other folds predict."""
        swings = fit.held_out_slopes[number] @ fold.x - fit.held_out_offsets[number, fold.kinds]
        predicted = fold.n * swung(fit.held_out_means[number, fold.kinds], swings)
        seen = np.zeros((3, len(roots), fold_steps))
        seen[:, fold.kinds, fold.steps] = fold.n, fold.total, predicted
        return seen

    members = strata.member_kinds[:, roots]
    past = np.concatenate(
        [(members * fit.predictable[at]) @ held_out(at, fold) for at, fold in enumerate(by_fold())], axis=2
    )
    by_kind = np.array([add_up(kinds, row, len(roots)) for row in history])
    noise = _noise(metric, past, by_kind)
    conversation_calls = float(by_kind[PAIRS].sum() / by_kind[N].sum())
    young = cautious * (scale.young * 0.5 ** (span / DAY)) ** 2
    wander, worst = (each * over_time for each in _wander(metric, past, noise, young))

    levels, doubts = _levels(metric, fit, strata, successors, float(noise[0]), scale.unseen)
    slots, positions = rollups.by_slot()
    timing = (fit.slopes[: len(waves)] @ (_waves(slots // _STEP * _STEP) * rhythm - centre))[positions]
    explained = fit.slopes[len(waves) :] @ drivers
    expected = swung(levels[kinds], timing + explained)
    expected = np.where(rollups.slots >= strata.judged_from[roots[kinds]], expected, np.nan)
    usual = np.bincount(kinds, explained * history[N], len(roots)) / np.maximum(by_kind[N], 1)
    explained -= usual[kinds]
    doubt = doubts[kinds]
    if over_time and not metric.unit:
        rate = np.nan_to_num(expected).clip(0, 1)
        mixed = _hidden_mix(rollups, kinds, history[N] > 0)
        doubt = np.hypot(doubt, mixed * _MIXED_RATE_DOUBT * np.sqrt(rate * (1 - rate)))
    return NormalRange(metric, expected, doubt, explained, noise, conversation_calls, wander, worst)


def _with_successors(
    kinds: Ints, count: int, new_normals: Sequence[tuple[Mask, Deviation]]
) -> tuple[Ints, Ints, list[tuple[int, Deviation]]]:
    """Makes the calls under a new normal kinds of their own, so that old and new are never averaged.

    Returns each cell's kind, the kind that each first came from, and each added kind's parent and move.
    """
    roots, successors = np.arange(count), []
    for cells, deviation in new_normals:
        parents, children = np.unique(kinds[cells], return_inverse=True)
        kinds[cells] = len(roots) + children
        roots = np.append(roots, roots[parents])
        successors += [(parent, deviation) for parent in parents.tolist()]
    return kinds, roots, successors


def is_weekend(slots: Ints) -> Ints:
    return ((slots // DAY + 3) % 7 >= 5).astype(np.int64)  # 1970 began on a Thursday.


def _waves(slots: Ints) -> Floats:
    angle = 2 * np.pi * (slots % DAY) / DAY
    return np.array([np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle), is_weekend(slots)])


def _drivers(metric: Metric, rollups: Rollups, kinds: Ints, weights: Floats) -> Floats:
    """The predictors of latency: each cell's token counts, less history's. Longer answers are expected to be slower."""
    drivers = []
    for name in LATENCY_DRIVERS if metric.name == LATENCY else ():
        n, total = rollups.of(name, slice(2))
        means, known = total / np.maximum(n, 1), weights * (n > 0)
        if known.any():
            centred = means - np.average(means, weights=known)
            usual = np.bincount(kinds, centred * known) / np.maximum(np.bincount(kinds, known), 1)
            drivers.append(np.where(n > 0, centred, usual[kinds]))
    return np.array(drivers).reshape(len(drivers), len(rollups))


def _hidden_mix(rollups: Rollups, kinds: Ints, history: Mask) -> float:
    """From 0 to 1, how far the ratio of answer to prompt moved within kinds, as with a mix that no tag names."""
    (n, inputs), (m, outputs) = (rollups.of(name, slice(2)) for name in ("input_tokens", "output_tokens"))
    weights = np.minimum(n, m) * history
    ratios = outputs / np.maximum(m, 1) - inputs / np.maximum(n, 1)
    ratios -= (add_up(kinds, ratios * weights) / np.maximum(add_up(kinds, weights), 1))[kinds]
    blocks = (rollups.slots - rollups.slots[0]) // (6 * HOUR)
    between = add_up(blocks, ratios * weights) ** 2 / np.maximum(add_up(blocks, weights), 1)
    return min(1.0, float(between.sum() / max(weights.sum(), 1)) / _MIXED_SPREAD**2)


class _Fold(NamedTuple):
    """A stretch of history: an entry for each kind and half hour with calls. `x` has a row for each predictor."""

    kinds: Ints
    steps: Ints
    n: Floats
    total: Floats
    x: Floats


class _Fit(NamedTuple):
    """A ridge regression with a level for each kind. The `held_out` ones have a row for each fold, without it."""

    calls: Floats
    means: Floats
    levels: Floats
    slopes: Floats
    held_out_means: Floats
    held_out_offsets: Floats
    held_out_slopes: Floats
    predictable: Mask

    @classmethod
    def of(cls, folds: Iterable[_Fold], kinds: int, ridge: Floats) -> "_Fit":
        def sums(fold: _Fold) -> tuple[Floats, ...]:
            weighted = fold.x * fold.n
            n, y, *x = (add_up(fold.kinds, row, kinds) for row in (fold.n, fold.total, *weighted))
            return n, y, np.array(x).T, weighted @ fold.x.T, (fold.x @ fold.total)[None]

        def without_each(by_fold: Sequence[Floats]) -> Floats:
            """The sum without each fold in turn, and last with all of them."""
            whole = np.sum(by_fold, axis=0, keepdims=True)
            return np.concatenate([whole - by_fold, whole])

        calls, sum_y, sum_x, sum_xx, sum_xy = map(without_each, zip(*map(sums, folds), strict=True))
        mean_x = sum_x / np.maximum(calls, 1)[..., None]
        gram, moment = sum_xx - mean_x.swapaxes(1, 2) @ sum_x, sum_xy - sum_y[:, None] @ mean_x
        slopes = np.linalg.solve(gram + np.diag(ridge), moment.swapaxes(1, 2))
        means, offsets, slopes = sum_y / np.maximum(calls, 1), (mean_x @ slopes)[..., 0], slopes[..., 0]
        levels = means[-1] - offsets[-1]
        return cls(calls[-1], means[-1], levels, slopes[-1], means, offsets, slopes, calls >= KNOWN_CALLS)


def _levels(
    metric: Metric,
    fit: _Fit,
    strata: Strata,
    successors: list[tuple[int, Deviation]],
    noise: float,
    unseen: float,
) -> tuple[Floats, Floats]:
    """Each kind's level and its standard error. A kind with too little history borrows from others."""

    own = fit.levels if metric.unit else fit.means

    def borrowed(weights: Floats) -> tuple[float, float]:
        level = float(np.average(own, weights=weights))
        spread = float(np.average((own - level) ** 2, weights=weights))
        unit = 1 if metric.unit else max(level * (1 - level), 1e-3)
        return level, spread / unit + noise / float(weights.sum())

    known = fit.calls >= KNOWN_CALLS
    level, variance = borrowed(fit.calls)
    levels = np.where(known, own, level)
    variances = np.where(known, noise / np.maximum(fit.calls, 1), variance + known.any() * unseen**2)
    for kind, peers in strata.peers.items():
        weights = fit.calls * np.pad(peers > 0, (0, len(successors)))
        if not known[kind] and weights.any():
            levels[kind], variances[kind] = borrowed(weights)
    # Such a kind's own few calls pull its level toward them, weighted by their precision.
    trust = ~known * variances * fit.calls / (variances * fit.calls + noise)
    levels, variances = levels + trust * (own - levels), variances * (1 - trust)
    for kind, (parent, deviation) in enumerate(successors, strata.kind_count):
        variance = variances[parent] + noise / max(deviation.calls, 1)
        if not known[kind] or variance < variances[kind]:
            levels[kind], variances[kind] = deviation.applied_to(metric, levels[parent]), variance
    return levels, np.sqrt(variances)


def _noise(metric: Metric, past: Floats, by_kind: Floats) -> Floats:
    """`NormalRange.noise`. `past` has the calls, their total and its prediction, by scope and half hour."""
    n, total, squares, pairs = by_kind[[N, TOTAL, SQUARES, PAIRS]]
    if not metric.unit:
        bad = bad_outcomes(metric, n, total)
        rate = bad / np.maximum(n, 1)
        effect = (squares - rate**2 * pairs).sum() / max((bad * (1 - rate)).sum(), 1)
        return np.full(past.shape[1], float(np.clip(effect, 1, _LARGEST_DESIGN_EFFECT)))
    # Until half hours can be compared, a conversation counts as one call.
    alone = max(float((squares - total**2 / np.maximum(n, 1)).sum() / n.sum()), 1e-6)
    assumed = alone * pairs.sum() / n.sum()
    steps = np.count_nonzero(past[0], axis=1)
    shown = ((past[1] - past[2]) ** 2 / np.maximum(past[0], 1)).sum(axis=1) / np.maximum(steps, 1)
    overall = shown[0] if steps[0] >= _FEWEST_STEPS else assumed
    shared = max(0.0, min(overall, assumed) - alone) / max(overall, 1e-6) * (steps[0] >= _FEWEST_STEPS)
    noise = np.where(steps >= _FEWEST_STEPS, shown, overall) * (1 + _CONVERSATION_MARGIN * shared)
    return np.asarray(np.maximum(noise, 1e-6))


def _wander(metric: Metric, past: Floats, noise: Floats, young: float) -> tuple[Floats, Floats]:
    """`NormalRange.wander` and `worst`. `young` is the variance that is added for a short history."""
    sums = running(past)
    wander, worst = np.zeros((2, len(WINDOWS), len(noise)))
    carried = np.zeros(len(noise))
    for position, steps in enumerate(WINDOWS // _STEP):
        n, observed, expected = sums[..., steps:] - sums[..., :-steps]
        enough = n >= KNOWN_CALLS / 3
        shown = enough.sum(axis=1) >= _FEWEST_STEPS
        n = np.maximum(n, 1)
        totals = Totals(n, observed, expected)
        # Half a hit keeps a lone hit, where none was expected, from looking like wander.
        rate = np.clip((expected + 0.5) / (n + 1), 1e-5, 1 - 1e-5)
        unit = 1 if metric.unit else rate * (1 - rate)
        excess = ((totals.shift**2 * n / unit - noise[:, None]) * enough).sum(axis=1)
        # Short windows show some excess by chance, which would swamp the long ones if it were carried.
        certain = excess - 2 * noise * np.sqrt(2 * steps * enough.sum(axis=1))
        found = shown * np.array([excess, certain]) / np.maximum((n * enough).sum(axis=1), 1)
        own, carried = np.maximum(_CARRY * carried, np.where(shown, found, found[:, :1]))
        wander[position] = own + young
        if not metric.unit:
            totals = totals._replace(expected=rate * n)
        seen = np.abs(scores(metric, totals, noise[:, None], wander[position, :, None], 1)) * enough
        largest = seen.max(axis=1, initial=0)
        worst[position] = np.where(shown, largest, largest[0])
    return wander.T, worst.T
