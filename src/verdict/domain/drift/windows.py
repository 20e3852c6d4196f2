"""One metric's windows at each look: where a change opens, gets much worse, or recovers."""

import numpy as np
from msgspec.structs import replace

from verdict.domain.drift.changes import (
    COST,
    RELEASE_COST_GATE,
    SAME_ONSET,
    Accepted,
    Change,
    graded,
    have_same_inputs,
    masked,
)
from verdict.domain.drift.compare import Thresholds
from verdict.domain.drift.frame import Floats, Ints, Mask
from verdict.domain.drift.model import Direction, Metric, Severity, TrafficSegment
from verdict.domain.drift.normal_range import (
    WINDOWS,
    Deviation,
    NormalRange,
    Totals,
    effects,
    relative_effects,
    scores,
    with_driver_doubt,
)
from verdict.domain.drift.outages import OUTAGE_RATE, OUTAGE_WINDOWS, is_outage, without_bursts
from verdict.domain.drift.rollups import DAY, ERRORS, HOUR, PAIRS, SQUARES, TOTAL, N, Rollups, grid, running
from verdict.domain.drift.strata import Strata, inside, is_rolled_out, is_version

# A third of a window with fewer calls than this has no say in whether a change lasted.
_FEWEST_IN_A_THIRD = 3
# One customer's batch moves a rate for an hour. So below half a day, the shorter a window, the more it must show.
_BRIEF_RATE_GATES = np.sqrt(np.maximum(1, 12 * HOUR / WINDOWS))
# Providers are often slow for half an hour, so the shortest windows must show a little more.
_BRIEF_MEASURE_GATES = np.where(WINDOWS <= HOUR, 1.05, 1)
# Recovery needs an hour that lies this many standard errors below two thirds of the change.
_RECOVERY_SCORE = 3.5
_SHORTEST_RECOVERY = HOUR
# The first calls of a change gather in some scope by chance. To be placed there, the others must lie this many
# standard errors behind.
_APART_SCORE = 4.0
# A change is much worse when its effect has doubled.
_GROWTH = 2.0
# A note that has lasted this long is the new normal. An alert waits for a person.
_NOTE_LIFE = 2 * DAY
# An accepted change is undone once this part of it has gone.
_UNDONE = 2 / 3
# A new normal is measured on this many of the newest calls, so that a rollout counts at its last stage.
_ACCEPTED_CALLS = 300
# An onset is looked for this far back, or twice as far as the window that found the change.
_ONSET_REACH = 6 * HOUR


def cell_sums(metric: Metric, sums: Floats, normal: NormalRange | None, cells: Mask) -> tuple[Floats, ...]:
    """The rows that `WindowTotals` adds up, for these cells. Without a range, zero is expected."""
    n, total, squares, pairs = (sums[row, cells] for row in (N, TOTAL, SQUARES, PAIRS))
    known = (normal.expected, normal.explained, normal.doubt) if normal else np.zeros((3, len(cells)))
    expected, explained, doubt = (np.nan_to_num(each[cells]) for each in known)
    expected = expected if metric.unit else np.clip(expected, 0, 1)
    return n, total, n * expected, squares, pairs, n * explained, n * doubt


def _window_ends(looks: Ints, widths: Ints) -> Ints:
    """The slot after each window, with a row for each look and a column for each width."""
    return np.broadcast_to(looks[:, None] + 1, (len(looks), len(widths)))


class WindowTotals:
    """Running totals by scope, from which the totals of any window are two look-ups."""

    def __init__(self, by_stratum: Floats, members: Floats, origin: int) -> None:
        self._origin, self._members = origin, members
        self._by_scope = running(members @ by_stratum[:-1])
        self._doubts = running(by_stratum[-1])

    def plain(self, starts: Ints, ends: Ints) -> Totals:
        """For every scope, only the sums that an effect needs."""
        first, last = self._columns(starts), self._columns(ends)
        return Totals(*self._by_scope[:3].take(last, axis=2) - self._by_scope[:3].take(first, axis=2))

    def of(self, scopes: Ints | int, starts: Ints | int, ends: Ints | int) -> Totals:
        """The totals of each scope from its start up to its end."""
        scopes, first, last = np.broadcast_arrays(scopes, self._columns(starts), self._columns(ends))
        n, observed, expected, squares, pairs, explained = (
            self._by_scope[:, scopes, last] - self._by_scope[:, scopes, first]
        )
        # Strata are estimated apart, so their doubts add up as variances. Many scopes share each window.
        columns = self._doubts.shape[1]
        windows, positions = np.unique(first * columns + last, return_inverse=True)
        doubts = self._doubts[:, windows % columns] - self._doubts[:, windows // columns]
        doubt = with_driver_doubt(
            (self._members @ doubts**2)[scopes, positions.reshape(first.shape)], explained
        )
        return Totals(n.round(), observed, expected, squares, pairs, doubt)

    def _columns(self, slots: Ints | int) -> Ints:
        return np.asarray(np.clip(slots - self._origin, 0, self._doubts.shape[1] - 1))


class WindowSearch:
    """The search of one metric's windows while one normal range holds. Without a range, only outages are seen."""

    def __init__(
        self,
        metric: Metric,
        rollups: Rollups,
        strata: Strata,
        normal: NormalRange | None,
        thresholds: Thresholds,
        span: range,
    ) -> None:
        """Windows may cover the slots of `span`."""
        self._metric, self._rollups, self._strata = metric, rollups, strata
        self._normal, self._thresholds, self._span = normal, thresholds, span
        self._recent = (rollups.slots >= span.start) & (rollups.slots < span.stop)
        self._raw = rollups.of(metric.name)
        self._lasting = without_bursts(rollups) if metric.name == ERRORS else self._raw

    def next_news(self, changes: list[Change], first_look: int) -> tuple[int, Change] | None:
        """The first look at which one of this metric's changes opens, grows or ends, and the change as it then is."""
        looks = np.arange(first_look, self._span.stop)
        found = [self._followed(change, looks) for change in changes if change.ended is None]
        found += [self._restored(change, changes, first_look) for change in changes if change.ended is None]
        found += self._outage(changes, looks), self._opening(changes, looks)
        return min(filter(None, found), key=lambda news: news[0], default=None)

    def accepted(self, change: Change, look: int) -> Change:
        """The change, ended, with the level of its newest calls as the new normal."""
        cells, earlier = change.cells(self._rollups) & (self._rollups.slots <= look), None
        if change.cause and is_version(change.cause.field):
            values = self._rollups.values(change.cause.field)
            older = np.unique(self._rollups.codes[self._rollups.slots < self._first_slot(change.cause)])
            earlier = tuple(sorted({values[code] for code in older}, key=str))
            cells &= ~self._rollups.having(change.cause.field, earlier)
        starts = np.arange(look + 1, self._span.start - 1, -1)
        sums = self._sums(self._raw, cells)
        calls = sums.of(0, starts, look + 1).n
        newest = sums.of(0, int(starts[np.argmax(calls >= min(_ACCEPTED_CALLS, calls[-1]))]), look + 1)
        deviation = Deviation.of(self._metric, newest) if newest.n else change.deviation
        return replace(change, ended=look, accepted=Accepted(deviation, earlier))

    def _sums(self, sums: Floats, cells: Mask, *, unknown_as_zero: bool = False) -> WindowTotals:
        normal, rollups = self._normal, self._rollups
        cells = cells & self._recent
        if normal and not unknown_as_zero:
            cells &= ~np.isnan(normal.expected)
        rows = cell_sums(self._metric, sums, normal, cells)
        used, strata = np.unique(rollups.codes[cells], return_inverse=True)
        columns, shape = rollups.slots[cells] - self._span.start, (len(used), len(self._span))
        tables = np.array([grid(strata, columns, row, shape) for row in rows])
        return WindowTotals(tables, self._strata.members[:, used], self._span.start)

    def _opening(self, changes: list[Change], looks: Ints) -> tuple[int, Change] | None:
        """The first window that is large, unlikely and lasting, among the calls that no change accounts for."""
        if not (normal := self._normal):
            return None
        free = ~masked(changes, self._rollups)
        sums = self._sums(self._lasting, free)
        ends = _window_ends(looks, WINDOWS)
        plain = sums.plain(ends - WINDOWS, ends)
        size = relative_effects(self._metric, plain, self._thresholds)
        large = np.abs(size) >= (_BRIEF_MEASURE_GATES if self._metric.unit else _BRIEF_RATE_GATES)
        if self._metric.name == COST:
            arrivals = np.array([self._arrival(scope) for scope in self._strata.scopes])[:, None, None]
            large |= (arrivals >= ends - WINDOWS) & (plain.shift >= np.log(RELEASE_COST_GATE))
        large &= normal.worth(plain.n, normal.noise[:, None, None]) >= self._thresholds.minimum_current
        scopes, positions, windows = np.nonzero(large)
        end, width = looks[positions] + 1, WINDOWS[windows]
        totals = sums.of(scopes, end - width, end)
        score = normal.scores(totals, normal.noise[scopes], normal.wander[scopes, windows])
        unlikely = score * np.sign(totals.shift) > normal.limits(self._thresholds)[scopes, windows]
        scopes, end, width, score = scopes[unlikely], end[unlikely], width[unlikely], score[unlikely]
        found = np.flatnonzero(self._lasted(sums, scopes, end, width))
        if not len(found):
            return None
        best = found[np.lexsort((-np.abs(score[found]), end[found]))[0]]
        look, sign = int(end[best]) - 1, np.sign(score[best])
        sums = self._sums(self._raw, free)
        onset = self._onset(sums, int(scopes[best]), look, int(width[best]), sign)
        scope = self._narrowest(sums, onset, look, sign, float(normal.noise[0]))
        for change in changes:
            alike = change.ended is None and change.rose == (sign > 0) and onset - change.onset <= SAME_ONSET
            if alike and not scope:
                # What seemed to be in one scope is everywhere.
                everywhere = self._sums(self._raw, self._recent).of(0, change.onset, look + 1)
                return look, replace(change, scope=None, deviation=Deviation.of(self._metric, everywhere))
        return look, self._opened(sums, scope, onset, look)

    def _lasted(self, sums: WindowTotals, scopes: Ints | int, ends: Ints, widths: Ints) -> Mask:
        """Whether each third of each window shows its change, so that a short spike does not count."""
        whole = effects(self._metric, sums.of(scopes, ends - widths, ends))
        starts = ends - widths // 3 * np.arange(1, 4)[:, None]
        thirds = sums.of(scopes, starts, starts + widths // 3)
        counts = thirds.n >= _FEWEST_IN_A_THIRD
        agree = effects(self._metric, thirds) * np.sign(whole) > np.abs(whole) / 3
        return np.asarray((counts & agree).sum(axis=0) >= np.maximum(2, counts.sum(axis=0)))

    def _outage(self, changes: list[Change], looks: Ints) -> tuple[int, Change] | None:
        if self._metric.name != ERRORS:
            return None
        free = ~masked((change for change in changes if change.rose), self._rollups)
        sums = self._sums(self._raw, free, unknown_as_zero=True)
        ends = _window_ends(looks, OUTAGE_WINDOWS)
        plain = sums.plain(ends - OUTAGE_WINDOWS, ends)
        scopes, positions, windows = np.nonzero(plain.observed >= OUTAGE_RATE * np.maximum(plain.n, 1))
        end, width = looks[positions] + 1, OUTAGE_WINDOWS[windows]
        found = np.flatnonzero(is_outage(sums.of(scopes, end - width, end)))
        if not len(found):
            return None
        best = found[np.argmin(end[found])]
        look = int(end[best]) - 1
        onset = self._onset(sums, int(scopes[best]), look, int(width[best]), 1)
        scope = self._narrowest(sums, onset, look, 1, None)
        return look, replace(self._opened(sums, scope, onset, look), outage=True)

    def _followed(self, change: Change, looks: Ints) -> tuple[int, Change] | None:
        """The first look at which an open change recovers, gets much worse or, being a note, becomes normal."""
        cells = change.cells(self._rollups)
        sums = self._sums(self._raw, cells, unknown_as_zero=change.outage)
        scope = self._strata.scopes.index(change.scope) if change.scope in self._strata.scopes else 0
        ends = _window_ends(looks, WINDOWS)
        news: list[tuple[int, Change]] = []

        back = self._recovered(change, sums, scope, ends)
        if back.any():
            look = int(looks[back.any(axis=1)][0])
            news.append((look, replace(change, ended=look)))
        if self._metric.name == ERRORS and change.rose and (calm := self._outside_outage(change, sums)):
            since, level = calm
            starts = np.clip(looks[:, None] + 1 - OUTAGE_WINDOWS, since, None)
            totals = sums.of(0, np.minimum(starts, looks[:, None] + 1), looks[:, None] + 1)
            if (down := is_outage(totals._replace(expected=totals.n * level / 2))).any():
                position, window = np.argwhere(down)[0]
                grown = self._regraded(change, sums, int(starts[position, window]), int(looks[position]))
                news.append((grown.reported, replace(grown, outage=True)))
        if change.direction != "better" and (worse := self._grown(change, cells, scope, ends)).any():
            position, window = np.argwhere(worse)[0]
            look = int(looks[position])
            news.append((look, self._regraded(change, sums, look + 1 - int(WINDOWS[window]), look)))
        if change.severity == "note" and looks[-1] >= (due := max(change.opened + _NOTE_LIFE, int(looks[0]))):
            news.append((due, self.accepted(change, due)))
        return min(news, key=lambda each: each[0], default=None)

    def _outside_outage(self, change: Change, sums: WindowTotals) -> tuple[int, float] | None:
        """The slot from which an outage would be a new one, and the rate of errors before it. None during one."""
        if change.deviation.observed < OUTAGE_RATE:
            return change.reported + 1, change.deviation.observed
        ends = np.arange(max(change.reported + 1, self._span.start) + HOUR, self._span.stop + 1)
        hours = sums.of(0, ends - HOUR, ends)
        rates = hours.observed / np.maximum(hours.n, 1)
        eased = np.flatnonzero((hours.n >= self._thresholds.minimum_current) & (rates < OUTAGE_RATE / 2))
        return (int(ends[eased[0]]), float(rates[eased[0]])) if len(eased) else None

    def _restored(self, change: Change, changes: list[Change], look: int) -> tuple[int, Change] | None:
        """A note that undoes an accepted alert brings the earlier normal back at once, so that a relapse alerts."""
        covering = (
            each for each in changes if each.accepted and each.scope in (None, each.cause, change.scope)
        )
        last = max(covering, key=lambda each: each.ended or 0, default=None)
        if not (last and last.accepted and last.severity == "alert" and change.severity == "note"):
            return None
        was, look = last.accepted.deviation, max(look, change.opened + 1)
        is_undone = change.rose != last.rose and (
            abs(change.deviation.shift(self._metric)) >= _UNDONE * abs(was.shift(self._metric))
        )
        if not is_undone or look >= self._span.stop or change.opened <= (last.ended or 0):
            return None
        ended = self.accepted(change, look)
        assert ended.accepted
        back = Deviation(was.calls, was.observed, was.expected)
        return look, replace(ended, accepted=replace(ended.accepted, deviation=back))

    def _recovered(self, change: Change, sums: WindowTotals, scope: int, ends: Ints) -> Mask:
        """The windows that show the change to be over."""
        totals, sign = sums.of(0, ends - WINDOWS, ends), change.sign
        # The level when it was reported is the highest of many looks, so the calls since then count too.
        reported = sign * change.deviation.shift(self._metric)
        shown = np.minimum(reported, sign * sums.of(0, change.onset, ends).shift)
        noise = self._normal.noise[scope] if self._normal else 1.0
        gap = self._against(totals, sign * 2 / 3 * np.maximum(shown, reported / 2), noise)
        near = sign * relative_effects(self._metric, totals, self._thresholds) < 0.5
        # A rise in cost may be smaller than the gate, and an outage may leave no range to come back to.
        near = (near & (sign * totals.shift < shown / 2)) | (sign * totals.shift < shown / 10)
        after = (ends - WINDOWS > change.reported) & (WINDOWS >= _SHORTEST_RECOVERY)
        return np.asarray(after & near & (totals.n > 0) & (sign * gap < -_RECOVERY_SCORE))

    def _grown(self, change: Change, cells: Mask, scope: int, ends: Ints) -> Mask:
        """The windows that show the change to have got much worse."""
        if not (normal := self._normal):
            return np.zeros(ends.shape, bool)
        sums, sign = self._sums(self._lasting, cells), change.sign
        totals, shift = sums.of(0, ends - WINDOWS, ends), change.deviation.shift(self._metric)
        reported = effects(self._metric, totals._replace(observed=totals.expected + totals.n * shift))
        worse = sign * effects(self._metric, totals) >= _GROWTH * sign * reported
        worse &= (ends - WINDOWS > change.reported) & (totals.n >= self._thresholds.minimum_current)
        score = self._against(totals, shift, normal.noise[scope], normal.wander[scope])
        worse &= sign * score > normal.limits(self._thresholds)[scope]
        worse[worse] = self._lasted(sums, 0, ends[worse], np.broadcast_to(WINDOWS, ends.shape)[worse])
        return np.asarray(worse)

    def _against(
        self, totals: Totals, shift: Floats | float, noise: float, wander: Floats | float = 0.0
    ) -> Floats:
        """Scores against the expectation moved by `shift`."""
        moved = totals._replace(expected=totals.expected + totals.n * shift, doubt=0 * totals.doubt)
        conversation_calls = self._normal.conversation_calls if self._normal else 1
        return scores(self._metric, moved, noise, wander, conversation_calls)

    def _evidence(self, totals: Totals, sign: float) -> Floats:
        """Scores by sampling noise alone, for ranking."""
        plain = Totals(totals.n, totals.observed, totals.expected + 1e-3 * totals.n)
        return np.asarray(sign * scores(self._metric, plain, 1.0, 0.0, 1))

    def _onset(self, sums: WindowTotals, scope: int, look: int, width: int, sign: float) -> int:
        """The latest start from which the calls depart most clearly."""
        starts = np.arange(look, max(look - max(2 * width, _ONSET_REACH), self._span.start - 1), -1)
        return int(starts[np.argmax(self._evidence(sums.of(scope, starts, look + 1), sign).round(6))])

    def _narrowest(self, sums: WindowTotals, onset: int, look: int, sign: float, noise: float | None) -> int:
        """The scope that shows the change most clearly, if the other calls clearly show much less of it.

        An outage is too large to lean to one scope by chance, and needs no `noise`.
        """
        totals = sums.of(np.arange(len(self._strata.scopes)), onset, look + 1)
        best = int(np.argmax(self._evidence(totals, sign).round(6)))
        rest = Totals(*(each[0] - each[best] for each in totals))
        if rest.n <= 0 or sign * rest.shift >= sign * totals.shift[best] / 3:
            return 0
        if noise is None:
            return best
        gap = self._against(rest._replace(squares=0 * rest.n), totals.shift[0], noise)
        return best if -sign * gap > _APART_SCORE * np.sqrt(totals.n[best] / totals.n[0]) else 0

    def _opened(self, sums: WindowTotals, scope: int, onset: int, look: int) -> Change:
        deviation = Deviation.of(self._metric, sums.of(scope, onset, look + 1))
        cause = self._cause(sums, scope, onset, look)
        segment = self._strata.scopes[scope]
        direction, severity = self._graded(deviation, segment, cause, range(onset, look + 1))
        return Change(
            metric=self._metric.name,
            scope=segment,
            rose=deviation.observed > deviation.expected,
            direction=direction,
            severity=severity,
            onset=onset,
            opened=look,
            opened_at=self._rollups.newest_through(look),
            reported=look,
            deviation=deviation,
            cause=cause,
        )

    def _regraded(self, change: Change, sums: WindowTotals, start: int, look: int) -> Change:
        deviation = Deviation.of(self._metric, sums.of(0, start, look + 1))
        cause = change.cause or self._cause(sums, 0, start, look)
        change = replace(change, reported=look, deviation=deviation, cause=cause)
        direction, severity = self._graded(deviation, change.scope, cause, range(start, look + 1))
        return replace(change, direction=direction, severity=severity) if severity == "alert" else change

    def _graded(
        self, deviation: Deviation, scope: TrafficSegment | None, cause: TrafficSegment | None, during: range
    ) -> tuple[Direction, Severity]:
        slots, own = self._rollups.slots, inside(self._rollups, scope)
        before, after = slots < during.start, (slots >= during.start) & (slots < during.stop)
        same_inputs = have_same_inputs(self._rollups, own & before, own & after)
        return graded(self._metric, deviation, with_release=cause is not None, same_inputs=same_inputs)

    def _cause(self, sums: WindowTotals, scope: int, onset: int, look: int) -> TrafficSegment | None:
        """The version or model that arrived at the onset, and whose calls carry most of the change."""
        totals = sums.of(np.arange(len(self._strata.scopes)), onset, look + 1)
        excess = totals.observed - totals.expected
        carrying = np.flatnonzero(excess * np.sign(excess[scope]) > abs(excess[scope]) / 2)
        for position in sorted(carrying.tolist(), key=lambda position: position != scope):
            if self._arrival(self._strata.scopes[position]) >= onset - SAME_ONSET:
                return self._strata.scopes[position]
        return None

    def _arrival(self, scope: TrafficSegment | None) -> float:
        """The slot of a version's or model's first call, if other calls came before it."""
        if scope is None or not is_rolled_out(scope.field):
            return -np.inf
        first = self._first_slot(scope)
        return first if first > self._rollups.slots[0] + HOUR else -np.inf

    def _first_slot(self, scope: TrafficSegment) -> int:
        return int(self._rollups.slots[np.argmax(inside(self._rollups, scope))])
