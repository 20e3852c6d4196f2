"""A monitor on a normal range. It looks at the end of every slot, by the calls' own times.

A look depends only on the state and on the calls up to it, so stepping and replaying find the same incidents.
"""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from verdict.domain.drift import wording
from verdict.domain.drift.changes import TRAFFIC, Change, Event, MonitorState, masked
from verdict.domain.drift.compare import Thresholds
from verdict.domain.drift.frame import Mask
from verdict.domain.drift.mix import MIX, grown_share
from verdict.domain.drift.model import TRACE_METRICS, Metric, Period, Severity
from verdict.domain.drift.normal_range import WINDOWS, Deviation, NormalRange, Totals, learn, relative_effects
from verdict.domain.drift.outages import first_silence, past_outages, without_bursts
from verdict.domain.drift.rollups import (
    CALLS,
    DAY,
    ERRORS,
    HOUR,
    LATENCY,
    MODEL,
    READABLE,
    REFUSALS,
    TOTAL,
    WEEK,
    N,
    Rollups,
    period_covered,
)
from verdict.domain.drift.slow_calls import SLOW_CALLS, with_slow_calls
from verdict.domain.drift.strata import KNOWN_CALLS, Strata, inside, is_rolled_out
from verdict.domain.drift.windows import WindowSearch
from verdict.domain.errors import InputError

HISTORY = 4 * WEEK
# The newest third of history, up to a week, is not learned from: a slow climb would take the range up with it.
_LONGEST_LAG = WEEK
# The range is learned anew each day, and at these ages on the first.
_FIRST_DAY_AGES = tuple(hours * HOUR for hours in (0, 1, 2, 4, 8, 16))
# Until then a range is wider than it will be.
_LEARNING_DAYS = 3
# A window and the search for its onset reach this far back.
_REACH = int(WINDOWS[-1]) + DAY
# A release or a model is gone once its earlier share of the traffic would have been this many calls.
_MISSED_CALLS = 50
# Once the typical latency has risen by this ratio, all calls count as slow.
_ALL_SLOW = 2


class Rules(Struct, frozen=True):
    """What is watched, and how strictly. Each value of `group_by` has a level and a scope of its own.

    `p_threshold` is the share of unchanged weeks that may have an alert. The minimums count calls: those that
    history needs before a metric is judged, and those that a window needs. Outages wait for neither.
    """

    metrics: tuple[Metric, ...] = TRACE_METRICS
    thresholds: Thresholds = field(default_factory=Thresholds)
    group_by: str | None = None
    # Where calls are imported, a gap may be only what has not been imported, so it is a note.
    live: bool = False


def start(born: int, started: int) -> MonitorState:
    """A monitor whose baseline runs from the slot `born` up to `started`. It may be empty."""
    return MonitorState(born, started, started)


def first_needed(state: MonitorState) -> int:
    """The first slot whose rollups the next look reads."""
    period = _period_at(state, state.next_look).start
    # An incident that stays open keeps the week before it as its reference.
    kept = (change.onset - WEEK for change in state.changes if (change.ended or period) >= period)
    return max(state.born, min([period - HISTORY, *kept]))


def advance(
    state: MonitorState, rollups: Rollups, rules: Rules, until: int
) -> tuple[MonitorState, list[Event]]:
    """Takes the looks at the slots before `until`. Slots after the newest call count as silence."""
    events = []
    while state.next_look < until:
        looks = range(state.next_look, min(_period_at(state, state.next_look).stop, until))
        for look, change in sorted(_Period(state, rollups, rules, looks.stop).news(), key=_alerts_first):
            state, event = state.with_change(change, look)
            events.append(event)
        state = _without_old_changes(replace(state, next_look=looks.stop))
        first = int(np.searchsorted(rollups.slots, first_needed(state)))
        # With no history left there is nothing to look at until the next call.
        next_call = int(rollups.slots[first]) if first < len(rollups) else until
        state = replace(state, next_look=max(state.next_look, min(next_call, until)))
    return state, events


def accept(state: MonitorState, rollups: Rollups, rules: Rules, incident: int) -> tuple[MonitorState, Event]:
    """Makes one open incident the new normal, in its own metrics and scopes alone."""
    if incident not in state.open_incidents():
        raise InputError("Only an open incident can be accepted")
    look = state.next_look - 1
    period = _Period(replace(state, next_look=look), rollups, rules, look + 1)
    metrics = {metric.name: metric for metric in period.metrics}
    still_open = [each for each in state.changes if each.incident == incident and each.ended is None]
    # Alerts come last, since the incident ends with them.
    for change in sorted(still_open, key=lambda each: each.severity == "alert"):
        ended = replace(change, ended=look)
        if (metric := metrics.get(change.metric)) and period.rollups:
            ended = period.search(metric, period.changes(metric)).accepted(change, look)
        state, event = state.with_change(ended, look)
    return state, event


def outage_in(state: MonitorState, rollups: Rollups, rules: Rules) -> tuple[MonitorState, list[Event]]:
    """Takes the last look again for outages alone, as when the newest slots hold only their last calls."""
    last = replace(state, next_look=state.next_look - 1)
    errors = replace(rules, metrics=tuple(each for each in rules.metrics if each.name == ERRORS))
    for look, change in _Period(last, rollups, errors, state.next_look).news():
        if change.metric == ERRORS and change.outage and change.ended is None:
            state, event = state.with_change(change, look)
            return state, [event]
    return state, []


class Readiness(Struct, frozen=True):
    """What a monitor knows at its next look.

    `learned` counts the calls and runs of its history, and `calls` the calls alone. `detectable` has, for each
    rate, the smallest lasting rise that an ordinary day would show four times in five, if any.
    `blind_spots` say in plain sentences what it cannot see yet.
    """

    learned: int
    calls: int
    period: Period | None
    detectable: dict[str, float | None]
    blind_spots: list[str]


def readiness(state: MonitorState, rollups: Rollups, rules: Rules) -> Readiness:
    period = _Period(state, rollups, rules, state.next_look)
    history = period.history()
    return Readiness(
        int(history.calls.clip(1).sum()),
        int(history.calls.sum()),
        period_covered(history),
        {metric.name: period.detectable(metric) for metric in rules.metrics if not metric.unit},
        list(period.blind_spots()),
    )


def _period_at(state: MonitorState, slot: int) -> range:
    """The looks that share their normal range with this one."""
    age = slot - state.born
    ages = [*_FIRST_DAY_AGES, DAY] if age < DAY else [age // DAY * DAY, age // DAY * DAY + DAY]
    begins = max(each for each in ages if each <= age)
    return range(
        max(state.born + begins, state.started), state.born + min(each for each in ages if each > age)
    )


def _slows_all(change: Change) -> bool:
    """Whether it is so large a rise in typical latency that very slow calls need no alert of their own."""
    return change.metric == LATENCY and change.deviation.observed >= _ALL_SLOW * change.deviation.expected


def _alerts_first(news: tuple[int, Change]) -> tuple[int, bool]:
    return news[0], news[1].severity != "alert"


def _without_old_changes(state: MonitorState) -> MonitorState:
    """Once all history comes after a change, neither its calls nor its new normal matter."""
    oldest, still_open = first_needed(state), state.open_incidents()
    kept = (each for each in state.changes if each.incident in still_open or (each.ended or 0) >= oldest)
    return replace(state, changes=tuple(kept))


class _Period:
    """The looks from the next one up to `until`, which all use the same normal ranges."""

    def __init__(self, state: MonitorState, rollups: Rollups, rules: Rules, until: int) -> None:
        self._state, self._rules, self._until = state, rules, until
        self._found = list(state.changes)
        # Slow calls come after latency, since they are those that a change in it does not cover.
        self.metrics = (*rules.metrics, *[SLOW_CALLS] * any(each.name == LATENCY for each in rules.metrics))
        self._begins = _period_at(state, state.next_look).start
        self.rollups = rollups = rollups.between(first_needed(state), until).across_hours(rules.metrics)
        if rollups:
            lag = min(_LONGEST_LAG, max(0, self._begins - int(rollups.slots[0])) // 3)
            self._history_end = max(state.started, self._begins - lag)
            self._history = self._with_newcomers(rollups.slots < self._history_end)
            self._strata = Strata.of(rollups, self._history, [rules.group_by] if rules.group_by else [])

    def news(self) -> Iterator[tuple[int, Change]]:
        """Each change that opens, gets much worse or ends, with the look at which it does."""
        for metric in self.metrics if self.rollups else ():
            look = self._state.next_look
            # Each piece of news may change the range, so the next is looked for afresh, from the next look.
            while look < self._until and (news := self._next_news(metric, self.changes(metric), look)):
                yield news
                self._found = [*(each for each in self._found if each.key != news[1].key), news[1]]
                look = news[0] + 1
        if self.rollups:
            yield from self._silences()
            yield from self._shifts_in_mix()

    def _next_news(self, metric: Metric, changes: list[Change], look: int) -> tuple[int, Change] | None:
        # Many an application never gives JSON or calls a tool, and then there is nothing to look at.
        if not (
            changes or metric.unit or metric is SLOW_CALLS or self.rollups.table(metric.name)[TOTAL].any()
        ):
            return None
        found = [self.search(metric, changes).next_news(changes, look)]
        found += [self._withdrawn(each, look) for each in changes if each.ended is None]
        # Slow calls are no longer a change of their own once all of their scope is slow.
        for rise in filter(_slows_all, self._found) if metric is SLOW_CALLS else ():
            if (at := max(look, rise.reported)) < (rise.ended or self._until):
                covered = (
                    each for each in changes if each.ended is None and rise.scope in (None, each.scope)
                )
                found += [(at, replace(each, ended=at)) for each in covered]
        return min(filter(None, found), key=lambda news: news[0], default=None)

    def _withdrawn(self, change: Change, look: int) -> tuple[int, Change] | None:
        """A change within one release or model is over once the traffic has moved to others."""
        rollups, scope = self.rollups, change.scope
        if scope is None or not is_rolled_out(scope.field):
            return None
        own, since = inside(rollups, scope), rollups.slots >= change.onset
        slots, positions = np.unique(rollups.slots[since], return_inverse=True)
        calls = np.maximum(rollups.calls[since], 1)
        held, total = (np.cumsum(np.bincount(positions, each)) for each in (calls * own[since], calls))
        last = np.searchsorted(held, held)
        missed = (total - total[last]) * held / total[last]
        # A model may rest overnight, so it must be gone for longer than a release.
        rest = DAY if scope.field == MODEL and change.cause != scope else HOUR
        gone = slots[(missed >= _MISSED_CALLS) & (slots - slots[last] >= rest) & (slots >= look)]
        return (int(gone[0]), replace(change, ended=int(gone[0]))) if len(gone) else None

    def history(self) -> Rollups:
        calls = replace(self.rollups, sums={CALLS: self.rollups.table(CALLS)})
        return calls.take(self._history) if calls else calls

    def search(self, metric: Metric, changes: list[Change]) -> WindowSearch:
        span = range(max(self._state.started, self._begins - _REACH), self._until)
        if metric is SLOW_CALLS:
            self._count_slow_calls(changes)
        normal = self._normal(metric, changes)
        return WindowSearch(metric, self.rollups, self._strata, normal, self._rules.thresholds, span)

    def detectable(self, metric: Metric) -> float | None:
        if not self.rollups or not (normal := self._normal(metric, self.changes(metric))):
            return None
        if metric.name == REFUSALS and not self._reads_refusals():
            return None
        sums, thresholds = self.rollups.of(metric.name) * self._history, self._rules.thresholds
        slots = self.rollups.slots[self._history]
        n = sums[N].sum() * DAY / (slots[-1] - slots[0] + 1)
        level = float(np.clip(np.average(np.nan_to_num(normal.expected), weights=sums[N]), 0, 1))
        rises = np.arange(1, 1000 * (1 - level)) / 1000
        day = int(np.flatnonzero(WINDOWS == DAY)[0])
        doubt = normal.noise[0] * n**2 / sums[N].sum()
        totals = Totals(n, n * (level + rises), n * level, doubt=doubt)
        # 0.84 standard errors above the limit, a day passes it four times in five.
        limit = normal.limits(thresholds)[0, day] + 0.84
        shown = normal.scores(totals, normal.noise[0], normal.wander[0, day]) > limit
        shown &= relative_effects(metric, totals, thresholds) >= 1
        shown &= n / normal.noise[0] >= thresholds.minimum_current
        return float(rises[shown][0]) if shown.any() else None

    def blind_spots(self) -> Iterator[str]:
        rollups, thresholds = self.rollups, self._rules.thresholds
        if not rollups or not self._history.any():
            yield "It has no history yet, so it sees only outages."
            return
        days = (self._history_end - int(rollups.slots[0])) / DAY
        if days < _LEARNING_DAYS:
            # Calls that are not live have their own sentence on traffic that stops.
            silence = " and it cannot tell that traffic stopped" * self._rules.live
            yield f"It is still learning the daily rhythm, so its range is wide{silence}."
        thin, light = [], []
        for metric in self._rules.metrics:
            calls = rollups.of(metric.name, N)[self._history].sum()
            if calls < thresholds.minimum_reference:
                thin.append(wording.lowered(metric.label))
            elif calls * WINDOWS[-1] / DAY < thresholds.minimum_current * days:
                light.append(wording.lowered(metric.label))
        if thin:
            yield f"It has too little history to watch: {', '.join(thin)}."
        if light:
            yield f"Two days of this traffic are too few calls to judge: {', '.join(light)}. Outages are still seen."
        if rollups.left_out:
            yield (
                f"This traffic is too varied to watch each value of {', '.join(rollups.left_out)} apart. "
                "A monitor that groups by such a tag, or has a narrower filter, can."
            )
        if not self._reads_refusals():
            yield "It sees only the refusals that the provider declares: most responses are not captured or readable."

    def _reads_refusals(self) -> bool:
        answers, readable = self.rollups.of(READABLE, slice(2)).sum(axis=1)
        return bool(readable >= answers / 2)

    def changes(self, metric: Metric) -> list[Change]:
        return [change for change in self._found if change.metric == metric.name]

    def _count_slow_calls(self, changes: list[Change]) -> None:
        rollups, slowdowns = self.rollups, np.ones(len(self.rollups))
        rises = [each for each in self._found if each.metric == LATENCY and each.rose]
        for each in rises:
            if _slows_all(each):
                slowdowns[each.cells(rollups)] = np.nan
            if each.accepted:
                deviation = each.accepted.deviation
                slowdowns[each.accepted_cells(rollups)] *= deviation.observed / deviation.expected
        history = self._history & ~masked([*changes, *rises], rollups)
        self.rollups = with_slow_calls(rollups, self._strata.kinds, history, slowdowns)

    def _shifts_in_mix(self) -> Iterator[tuple[int, Change]]:
        """Looked for once a day. A note stays for a day, and its field gets no other until history has caught up."""
        look, earlier = self._begins, self.changes(MIX)
        if look != self._state.next_look or look >= self._until:
            return
        yield from (
            (look, replace(each, ended=look)) for each in earlier if each.ended is None and each.opened < look
        )
        found = grown_share(self.rollups, self._strata, self._history_end, look)
        if not found or look - DAY < self._state.started:
            return
        scope, deviation = found
        noted = {each.scope.field for each in earlier if each.scope and each.opened > self._history_end}
        if scope.field not in noted:
            newest = self.rollups.newest_through(look)
            yield (
                look,
                Change(MIX.name, scope, True, "changed", "note", look - DAY, look, newest, look, deviation),
            )

    def _with_newcomers(self, history: Mask) -> Mask:
        """A kind of call that history lacks is learned after two days, without the full lag."""
        rollups = self.rollups
        kinds = Strata.of(rollups, history).kinds[rollups.codes]
        new = np.bincount(kinds, rollups.calls * history) < KNOWN_CALLS
        return np.asarray(history | (new[kinds] & (rollups.slots < self._begins - int(WINDOWS[-1]))))

    def _normal(self, metric: Metric, changes: list[Change]) -> NormalRange | None:
        rollups = self.rollups
        # A note that came and went is part of how this application wanders.
        unusual = (
            each for each in changes if each.severity == "alert" or each.ended is None or each.accepted
        )
        usable = self._history & ~masked(unusual, rollups)
        if metric.name == ERRORS:
            history = without_bursts(rollups) * (usable & ~past_outages(rollups, usable))
        else:
            history = rollups.of(metric.name) * usable
        if history[N].sum() < self._rules.thresholds.minimum_reference:
            return None
        accepted = sorted((each for each in changes if each.accepted), key=lambda each: each.ended or 0)
        new_normals = [
            (each.accepted_cells(rollups), each.accepted.deviation) for each in accepted if each.accepted
        ]
        return learn(metric, rollups, self._strata, history, new_normals)

    def _silences(self) -> Iterator[tuple[int, Change]]:
        rollups, look = self.rollups, self._state.next_look
        silence = next((each for each in self.changes(TRAFFIC) if each.ended is None), None)
        severity: Severity = "alert" if self._rules.live else "note"
        reported = {each.onset for each in self.changes(TRAFFIC)}
        while look < self._until:
            if silence:
                resumed = rollups.slots[(rollups.slots >= silence.onset) & (rollups.calls > 0)]
                if not len(resumed):
                    return
                look = max(look, int(resumed[0]))
                yield look, replace(silence, ended=look)
                silence = None
            elif found := first_silence(rollups, self._history_end, range(look, self._until)):
                look, onset, missing = found
                if onset not in reported:
                    newest = rollups.newest_through(onset - 1)
                    deviation = Deviation(0, missing, 0)
                    silence = Change(
                        TRAFFIC.name, None, False, "worse", severity, onset, look, newest, look, deviation, outage=True
                    )  # fmt: skip
                    yield look, silence
            else:
                return
            look += 1
