"""Which differences between two sides are changes of behaviour, and which the mix or the hour explains."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from verdict.domain.drift.changes import graded, have_same_inputs, is_collapse
from verdict.domain.drift.compare import (
    HIGH,
    LOW,
    MINIMUM_PERCENTILE_SHIFT,
    Rate,
    Thresholds,
    compare,
    rates_of,
    trials,
    worst_first,
)
from verdict.domain.drift.explain import Evidence, find_onset
from verdict.domain.drift.figures import within
from verdict.domain.drift.frame import LabelColumn, Mask, MetricFrame, Sides
from verdict.domain.drift.model import Cell, Metric, TrafficSegment
from verdict.domain.drift.normal_range import (
    TESTS_A_WEEK,
    WINDOWS,
    Deviation,
    Totals,
    learn,
    relative_effects,
)
from verdict.domain.drift.outages import is_outage, past_outages, without_bursts
from verdict.domain.drift.parts import Parts, sample
from verdict.domain.drift.rollups import (
    DAY,
    ERRORS,
    HOUR,
    LATENCY,
    LATENCY_DRIVERS,
    SLOT_MICROS,
    TOTAL,
    WEEK,
    N,
    Rollups,
    add_up,
    roll_up,
)
from verdict.domain.drift.slow_calls import SLOW_CALLS, with_slow_calls
from verdict.domain.drift.strata import Strata, inside, is_rolled_out, is_version
from verdict.domain.drift.tags import MOST_VALUES
from verdict.domain.drift.windows import WindowTotals, cell_sums
from verdict.domain.statistics import cohens_h

_SIDE = "side"
# In this many calls, the smallest change that counts is six standard errors wide even in a tenth of the traffic.
_MOST_CALLS = 80_000
# A reference shows its rhythm and wander only if its last four weeks hold this many calls, in this many hours.
_HISTORY = 4 * WEEK
_FEWEST_CALLS = 500
_FEWEST_HOURS = 12
# A side shorter than this may be a burst from end to end, so its errors are taken as they are.
_BURSTS_SHOW = DAY // 4
# A field tells the sides apart if this share of the current calls have values that the reference hardly has.
_DEFINING_SHARE = 0.9
_HARDLY = 0.01
# A change that began inside the reference is also judged against the calls before it, if they are this part.
_EARLY_SHARE = 1 / 3
# A step inside the reference, in one scope, is looked into if it is this many standard errors high.
_CLEAR_STEP = 8
# The onset is the best of many, which are worth about this many separate tests.
_ONSETS_TRIED = 10
# A difference is the calls' own if comparing like with like leaves this part of it.
_OWN_SHARE = 0.5


def judge_sides(
    cells: Sequence[Cell],
    parts: Parts[Sides],
    metrics: Sequence[Metric],
    thresholds: Thresholds,
    group_by: str | None = None,
) -> Iterator[list[tuple[Cell, Evidence | None]]]:
    """Each group's tested cells with their severity, and for those that differ the calls that explain it.

    The sides' labels are their strata. A cell that differs only as expected comes back `usual`.
    """
    rates = {rate.name: rate for rate in rates_of(metrics)}
    for group in dict.fromkeys(cell.group_id for cell in cells):
        own = [cell for cell in cells if cell.group_id == group]
        # Groups may be hundreds, so only those with a difference are searched.
        if group_by and not any(cell.alert for cell in own):
            yield [(cell, None) for cell in own]
            continue
        judged = []
        for rare, some in _by_sample([(cell, rates[cell.metric]) for cell in own], is_whole=len(parts) == 1):
            kinds = (partial(_counted, group_by, group, metric) for metric in {None, rare})
            sides, is_thinned = sample(parts, *kinds)
            judged += [
                (cell, replace(evidence, sampled=True) if evidence and is_thinned else evidence)
                for cell, evidence in _LikeForLike(sides, some, thresholds, len(cells)).cells()
            ]
        yield judged


def _by_sample(
    cells: list[tuple[Cell, Rate]], *, is_whole: bool
) -> Iterable[tuple[Metric | None, list[tuple[Cell, Rate]]]]:
    """The cells that can share a sample, under None. A metric that few calls have needs a sample of its own."""
    most = max((cell.current_n for cell, rate in cells if not rate.metric.out_of), default=0)
    samples = defaultdict(list)
    for cell, rate in cells:
        is_rare = rate.metric.out_of or cell.current_n < most / 4
        samples[rate.metric if is_rare and not is_whole else None].append((cell, rate))
    return samples.items()


def _counted(group_by: str | None, group: str | None, metric: Metric | None, calls: MetricFrame) -> Mask:
    own = calls.labels[group_by].having(group) if group_by else np.ones(len(calls), bool)
    return own & (trials(metric, calls) > 0) if metric else own


def settled(cells: Sequence[Cell]) -> list[Cell]:
    """The explained cells, worst first. Of the usual ones, a shift in the mix stays as a note."""
    collapsed = {cell.group_id for cell in cells if _has_collapsed(cell)}

    def final(cell: Cell) -> Cell:
        if cell.usual and cell.explanation and cell.explanation.kind == "mix":
            return replace(cell, direction="changed")
        if cell.usual:
            return replace(cell, alert=False, direction="changed", severity=None, explanation=None)
        # Answers that shrink to nothing are faster and cheaper, and refuse less.
        if cell.direction == "better" and cell.group_id in collapsed:
            return replace(cell, direction="changed")
        return cell

    return worst_first(map(final, cells))


def _has_collapsed(cell: Cell) -> bool:
    """Whether some of the answers shrank to a few words, even if too few to be an alert."""
    if not (cell.alert and cell.measure):
        return False
    shortest = Deviation(cell.current_n, cell.measure.reference.p10, cell.measure.current.p10)
    metric = Metric(cell.measure.name, cell.label, "")
    severity = graded(metric, shortest, with_release=True, same_inputs=True)[1]
    return any(is_collapse(metric.name, each) for each in (severity, cell.severity))


class _Departure(NamedTuple):
    """One scope's current calls, outside their range. It is `own` if the mix explains little of the difference."""

    scope: TrafficSegment | None
    rose: bool
    level: Deviation
    score: float
    own: bool


class _LikeForLike:
    """One group's two sides, compared like with like and, if they ran apart, against the reference's range."""

    def __init__(
        self, sides: Sides, cells: list[tuple[Cell, Rate]], thresholds: Thresholds, tests: int
    ) -> None:
        self._sides, self._cells, self._thresholds, self._tests = sides, cells, thresholds, tests
        self._concurrent = ran_together(*sides)
        self._defining = [field for field in sides[0].labels if _defines_sides(field, *sides)]
        rollups = self._rolled_up()
        self._current = rollups.having(_SIDE, ["current"])
        # The last field tells the sides apart, and is no stratum.
        strata = [each[:-1] for each in rollups.strata]
        self._rollups = rollups = replace(rollups, fields=rollups.fields[:-1], strata=strata)
        self._over_time = not self._concurrent and shows_range(sides[0])
        recent = rollups.slots > sides[0].started_at.max() // SLOT_MICROS - _HISTORY
        self._history = ~self._current & (recent if self._over_time else True)
        self._strata: dict[int, Strata] = {}
        self._found: dict[tuple[Metric, int, bool], list[_Departure]] = {}

    def cells(self) -> Iterator[tuple[Cell, Evidence | None]]:
        changed = {cell.change for cell, _ in self._cells if cell.alert}
        for cell, rate in self._cells:
            if cell.alert:
                yield self._judged(cell, rate)
            else:
                yield (cell.change not in changed and self._hidden(cell, rate)) or (cell, None)

    def _judged(self, cell: Cell, rate: Rate) -> tuple[Cell, Evidence]:
        """A cell whose sides differ as they are counted."""
        rose = rate.metric_rose(cell.effect > 0)
        for history in self._histories(cell, rate):
            if found := [each for each in self._departures(rate, history, known=True) if each.rose == rose]:
                cell = self._graded(cell, rate, found, history)
                # Where the mix accounts for most of the whole, the change is told in the scope that has it.
                narrow = not any(each.own for each in found) and self._in_scope(cell, rate, found)
                return narrow or (cell, Evidence.of(cell, rate, self._sides))
        return replace(cell, usual=True, severity="note"), Evidence.of(cell, rate, self._sides)

    def _hidden(self, cell: Cell, rate: Rate) -> tuple[Cell, Evidence] | None:
        """An alert in one scope, or at a quiet hour, that the whole sides' counts do not show."""
        if not (rate.tail or cell.reference_hits or cell.current_hits):
            return None
        for rose in {HIGH: [True], LOW: [False], "": [True, False]}[rate.tail]:
            if rate.metric.direction(rose) == "better":
                continue
            for history in (self._history, *self._before_segment_moved(rate, rose)):
                found = [each for each in self._departures(rate, history, known=False) if each.rose == rose]
                if found and (judged := self._graded(cell, rate, found, history)).severity == "alert":
                    return self._in_scope(replace(judged, alert=True), rate, found)
        return None

    def _before_segment_moved(self, rate: Rate, rose: bool) -> Iterator[Mask]:
        """The reference up to the clearest step in any one scope's rate, if that step lies well inside it."""
        if rate.tail or not self._over_time or not self._rollups.table(rate.name)[TOTAL].any():
            return
        rollups, steps = self._rollups, []
        (slots, places), sums = rollups.by_slot(), rollups.of(rate.name, slice(TOTAL + 1))
        for members in self._strata_of(self._history).members > 0:
            cells = np.flatnonzero(members[rollups.codes])
            by_slot = np.array([add_up(places[cells], row[cells]) for row in sums], np.int32)
            own = np.flatnonzero(by_slot[N])
            calls, hits = by_slot[:, own]
            if len(own) and (onset := find_onset(slots[own], calls, hits, rose, 1)):
                n, x = (np.add.reduceat(each, [0, onset.at], dtype=float) for each in (calls, hits))
                score = abs(cohens_h(*(x / n))) * np.sqrt(n.prod() / n.sum())
                steps.append((score, slots[own[onset.earliest]]))
        if steps and max(steps)[0] >= _CLEAR_STEP:
            yield from self._early(rate, max(steps)[1])

    def _early(self, rate: Rate, slot: int) -> Iterator[Mask]:
        early, calls = self._history & (self._rollups.slots < slot), self._rollups.of(rate.name)[N]
        if _EARLY_SHARE <= calls[early].sum() / max(calls[self._history].sum(), 1) < 1:
            yield early

    def _histories(self, cell: Cell, rate: Rate) -> Iterator[Mask]:
        """The reference, then its part before the onset: a range that holds the change would excuse it."""
        yield self._history
        if not self._over_time:
            return
        sums, slots = self._rollups.of(rate.name), self._rollups.slots
        calls, hits = sums[N].astype(np.int32), sums[TOTAL].astype(np.int32)
        if onset := find_onset(slots, calls, hits, cell.effect > 0, cell.design_effect):
            yield from self._early(rate, slots[onset.earliest])

    def _graded(self, cell: Cell, rate: Rate, found: list[_Departure], history: Mask) -> Cell:
        # Cost is an alert only with a release. Sides that ran together, or that a field defines, count as one.
        released = self._concurrent or bool(self._defining) or self._brings_release(history)
        grades = []
        for each in found:
            scope = inside(self._rollups, each.scope)
            same = have_same_inputs(self._rollups, scope & history, scope & self._current)
            grades.append(graded(rate.metric, each.level, with_release=released, same_inputs=same))
        direction, severity = min(grades, key=lambda grade: grade[1] != "alert")
        return replace(cell, direction=direction, severity=severity)

    def _in_scope(self, cell: Cell, rate: Rate, found: list[_Departure]) -> tuple[Cell, Evidence] | None:
        """The cell with the calls of the clearest scope whose own counts show the change."""
        for each in sorted(found, key=lambda each: -abs(each.score)):
            before, after = (within(side, each.scope) for side in self._sides)
            # A new version has no past of its own.
            sides = before if len(before) >= self._thresholds.minimum_reference else self._sides[0], after
            for own in compare(*sides, [rate.metric], self._thresholds).cells:
                if own.metric == cell.metric and own.effect and rate.metric_rose(own.effect > 0) == each.rose:
                    return cell, replace(Evidence.of(own, rate, sides), scope=each.scope)
        return None

    def _departures(self, rate: Rate, history: Mask, *, known: bool) -> Iterator[_Departure]:
        """If the counts are not `known` to differ, a departure must be as clear as a monitor's."""
        # Both tails of a measure, and both directions of a rate, ask the same.
        if (key := (rate.metric, int(history.sum()), known)) not in self._found:
            self._found[key] = list(self._outside(rate.metric, self._rollups, history, known=known))
        yield from self._found[key]
        if self._over_time and rate.name == LATENCY + HIGH:
            # The plain tail follows the answers' lengths, and this one allows for them.
            kinds = self._strata_of(history).kinds
            metric, rollups = SLOW_CALLS, with_slow_calls(self._rollups, kinds, history)
        elif rate.tail and known and not (self._over_time and rate.metric.name == LATENCY):
            metric, rollups = _tail_metric(rate), self._rollups
        else:
            return
        for each in self._outside(metric, rollups, history, known=known):
            rose = rate.metric_rose(each.rose)
            yield each._replace(rose=rose, level=Deviation(each.level.calls, 1, 2 if rose else 0.5))

    def _outside(
        self, metric: Metric, rollups: Rollups, history: Mask, *, known: bool
    ) -> Iterator[_Departure]:
        thresholds, strata, current = self._thresholds, self._strata_of(history), self._current
        span = int(np.ptp(rollups.slots[current])) + 1
        tests = 2 * self._tests * (1 if history is self._history else _ONSETS_TRIED)
        sums = rollups.of(metric.name)
        if metric.name == ERRORS and self._over_time:
            history = history & ~past_outages(rollups, history)
            if span >= _BURSTS_SHOW:
                sums = np.where(past_outages(rollups, current) & current, sums, without_bursts(rollups))
        if sums[N, history].sum() < thresholds.minimum_reference:
            return
        normal = learn(metric, rollups, strata, sums * history, over_time=self._over_time, cautious=False)
        rows = cell_sums(metric, sums, normal, current)
        by_stratum = np.array([add_up(rollups.codes[current], row, len(rollups.strata)) for row in rows])
        totals = WindowTotals(by_stratum[..., None], strata.members, 0).of(
            np.arange(len(strata.scopes)), 0, 1
        )

        window = min(int(np.searchsorted(WINDOWS, span)), len(WINDOWS) - 1)
        score = normal.scores(totals, normal.noise, normal.wander[:, window]) * np.sign(totals.shift)
        limits = normal.limits(thresholds, tests * len(strata.scopes) if known else TESTS_A_WEEK)[:, window]
        large = np.abs(relative_effects(metric, totals, thresholds)) >= 1
        plain_shift = (
            totals.observed[0] / max(totals.n[0], 1) - sums[TOTAL, history].sum() / sums[N, history].sum()
        )
        own = bool(totals.shift[0] * np.sign(plain_shift) >= _OWN_SHARE * abs(plain_shift))
        if known and metric.unit:
            large |= np.abs(totals.shift) >= np.log1p(MINIMUM_PERCENTILE_SHIFT)
        if known and own:
            # The counts have passed their own test and gate. Unless there is wander, little more is asked.
            large[0] |= not metric.unit and metric is not SLOW_CALLS
            once = -NormalDist().inv_cdf(thresholds.p_threshold)
            limits[0] = normal.limits(thresholds, tests)[0, window] if self._over_time else once
        outside = (score > limits) & large & (totals.n >= thresholds.minimum_current)
        if metric.name == ERRORS:
            outside |= is_outage(totals)
        for at in np.flatnonzero(outside):
            level = Deviation.of(metric, Totals(*(each[at] for each in totals)))
            yield _Departure(strata.scopes[at], bool(totals.shift[at] > 0), level, score[at], own)

    def _strata_of(self, history: Mask) -> Strata:
        if (size := int(history.sum())) not in self._strata:
            strata = Strata.of(self._rollups, history)
            at_once = np.full(strata.kind_count, np.iinfo(np.int64).min)
            self._strata[size] = replace(strata, judged_from=at_once)
        return self._strata[size]

    def _rolled_up(self) -> Rollups:
        """The sums of both sides. Of large ones a sample is enough, but for metrics that few calls have."""
        shares = [min(1, _MOST_CALLS / len(side)) for side in self._sides]
        random = np.random.default_rng(0)
        drawn = [random.random(len(side)) < share for side, share in zip(self._sides, shares, strict=True)]
        common, parts = [], []
        for metric in dict.fromkeys(rate.metric for _, rate in self._cells):
            known = [trials(metric, side) > 0 for side in self._sides]
            if any(
                not kept.all() and each.sum() < _MOST_CALLS / 2
                for each, kept in zip(known, drawn, strict=True)
            ):
                rollups, metrics = self._sums([metric], known)
                parts.append(rollups.only(metrics))
            else:
                common.append(metric)
        rollups, _ = self._sums(common, drawn)
        rollups = Rollups.joined([rollups, *parts], rollups.fields) if parts else rollups
        if self._concurrent or self._defining:
            # A model or a release that is slower because it writes more is still slower.
            sums = {name: each for name, each in rollups.sums.items() if name not in LATENCY_DRIVERS}
            return replace(rollups, sums=sums)
        return rollups

    def _sums(self, metrics: list[Metric], rows: list[Mask]) -> tuple[Rollups, list[Metric]]:
        """The sums of each side's `rows`, with the tails that differ as metrics of their own."""
        both = MetricFrame.joined([side.take(each) for side, each in zip(self._sides, rows, strict=True)])
        labels = {
            field: each
            for field, each in both.labels.items()
            if field not in self._defining and (len(each.values) <= MOST_VALUES + 1 or is_version(field))
        }
        marks = np.arange(len(both)) >= rows[0].sum()
        labels[_SIDE] = LabelColumn(marks.astype(np.int32), ("reference", "current"))
        columns, tails = dict(both.columns), []
        for cell, rate in self._cells:
            if cell.measure and cell.alert and rate.metric in metrics:
                unknown = np.isnan(both.column(rate.metric.name))
                columns[rate.name] = np.where(unknown, np.nan, rate.hits(both, cell.measure.threshold))
                tails.append(_tail_metric(rate))
        metrics = [*metrics, *tails]
        return roll_up(replace(both, columns=columns, labels=labels), metrics).across_hours(metrics), metrics

    def _brings_release(self, history: Mask) -> bool:
        """Whether the current side has a version or model that the history lacks."""
        rollups = self._rollups
        old, new = (np.unique(rollups.codes[cells]) for cells in (history, self._current))
        columns = (rollups.values(field) for field in rollups.fields if is_rolled_out(field))
        return any({values[code] for code in new} - {values[code] for code in old} for values in columns)


def _tail_metric(rate: Rate) -> Metric:
    return Metric(rate.name, rate.metric.label, rate.metric.eligible)


def shows_range(reference: MetricFrame) -> bool:
    """Whether it has enough calls and hours to learn a normal range from."""
    slots = reference.started_at // SLOT_MICROS
    recent = slots[slots > slots.max() - _HISTORY] if len(slots) else slots
    if len(recent) < _FEWEST_CALLS:
        return False
    return bool(np.count_nonzero(np.bincount(recent // HOUR - recent.min() // HOUR)) >= _FEWEST_HOURS)


def ran_together(one: MetricFrame, other: MetricFrame) -> bool:
    """Whether most of each side's calls lie within the other's period."""

    def overlap(side: MetricFrame, period: MetricFrame) -> float:
        first, last = period.started_at.min(), period.started_at.max()
        return float(np.mean((side.started_at >= first) & (side.started_at <= last)))

    return min(overlap(one, other), overlap(other, one)) > 0.5


def _defines_sides(field: str, reference: MetricFrame, current: MetricFrame) -> bool:
    """Whether the field is what is being compared. As a stratum, it would explain every difference away."""
    labels = LabelColumn.joined([reference.labels[field], current.labels[field]])
    old, new = (
        np.bincount(codes, minlength=len(labels.values)) / len(codes)
        for codes in np.split(labels.codes, [len(reference)])
    )
    return len(labels.values) <= MOST_VALUES + 1 and bool(new[old <= _HARDLY].sum() >= _DEFINING_SHARE)
