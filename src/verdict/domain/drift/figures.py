"""An incident's counts, sentence and chart, all made from one set of calls."""

from collections.abc import Iterable
from datetime import datetime

import numpy as np
from msgspec.structs import replace

from verdict.domain import statistics
from verdict.domain.drift import wording
from verdict.domain.drift.changes import TRAFFIC, Change, masked
from verdict.domain.drift.compare import (
    HIGH,
    LOW,
    MINIMUM_PERCENTILE_SHIFT,
    Rate,
    UnitCounter,
    rates_of,
    spread_of,
    tested_cell,
    trials,
)
from verdict.domain.drift.explain import find_onset, with_figures_of
from verdict.domain.drift.frame import Ints, MetricFrame, Sides, undated, with_requested_models
from verdict.domain.drift.model import Cell, Explanation, Metric, Period, TrafficSegment
from verdict.domain.drift.policy import Incident, Point
from verdict.domain.drift.rollups import DAY, HOUR, LATENCY, MODEL, SLOT_MICROS, TOTAL, WEEK, N, Rollups
from verdict.domain.drift.slow_calls import SLOW_CALLS
from verdict.domain.drift.strata import KNOWN_CALLS, inside
from verdict.domain.values import amount, count, from_micros, percent, to_micros

# A change is set against the day before it, or as much more as it takes to have this many calls.
_CALLS_BEFORE = 5000
# Very slow calls are counted above this many times the earlier median.
_VERY_SLOW = 3
# A change is much worse if its newest calls show this many times the effect of at least this many before them.
_MUCH_WORSE = 1.4
_FEWEST_BEFORE_A_STEP = 10
_MINUTE = SLOT_MICROS // 10
# A chart has about this many points, each one of these lengths of time, and a point needs some calls.
_POINTS = 60
_STEPS = (_MINUTE, *(slots * SLOT_MICROS for slots in (1, 3, HOUR, 3 * HOUR, 6 * HOUR, DAY, WEEK)))
_CALLS_A_POINT = 20


def shown(metric: Metric, value: float) -> str:
    return amount(value, metric.unit) if metric.unit else percent(value)


def column_of(change: Change) -> str:
    """The metric whose calls show a change."""
    return LATENCY if change.metric == SLOW_CALLS.name else change.metric


def slots_before(change: Change, others: Iterable[Change], rollups: Rollups) -> Ints:
    """The slots that show what was normal before a change: since the last new normal, and outside incidents."""
    own = inside(rollups, change.scope)
    earlier = [each for each in others if each.metric == change.metric and each.onset < change.onset]
    earlier = [each for each in earlier if each.scope in (None, change.scope) or change.scope is None]
    since = max((each.onset for each in earlier if each.accepted), default=rollups.slots[0])
    unusual = rollups.slots[masked((each for each in earlier if each.ended and not each.accepted), rollups)]
    usable = (rollups.slots >= since) & (rollups.slots < change.onset) & ~np.isin(rollups.slots, unusual)
    calls = rollups.of(column_of(change))[N] * usable
    calls = calls * own if calls[own].sum() >= KNOWN_CALLS else calls
    wanted = (np.cumsum(calls[::-1])[::-1] - calls < _CALLS_BEFORE) | (rollups.slots >= change.onset - DAY)
    return np.unique(rollups.slots[usable & wanted])


def last_slot(change: Change, metric: Metric, rollups: Rollups, through: int) -> int:
    """Where a change ended. It is known to have recovered only some time after that."""
    if change.ended is None or change.accepted or change.metric != metric.name:
        return min(through, change.ended or through)
    own, sums = change.cells(rollups), rollups.of(metric.name)[[N, TOTAL]]
    cells = own & (rollups.slots > change.reported)
    (n, total), (n_before, total_before) = sums[:, cells], sums[:, own & ~cells].sum(axis=1)
    expected = np.log(change.deviation.expected) if metric.unit else change.deviation.expected
    shift = change.deviation.shift(metric)
    # One that got much worse may fall back to its first level, and then it has not ended.
    if change.reported > change.opened and n_before:
        shift = min(shift, total_before / n_before - expected, key=abs)
    excess = (total - n * (expected + shift / 3)) * change.sign
    gains = np.bincount(rollups.slots[cells] - change.reported, excess, 1)
    return change.reported + int(np.cumsum(gains).argmax())


def within(calls: MetricFrame, segment: TrafficSegment | None) -> MetricFrame:
    """The calls of a segment. A model includes its dated snapshots."""
    if segment is None:
        return calls
    labels = calls.labels[segment.field]
    if segment.field == "request_model" and None in labels.values:
        labels = with_requested_models(calls.labels)[segment.field]
    return calls.take((labels.mapped(undated) if segment.field == MODEL else labels).having(segment.value))


def split(calls: MetricFrame, metric: Metric, segments: Iterable[TrafficSegment], onset: int) -> Sides:
    """The calls before and from an onset. A segment that is new is set against all the calls before it."""
    calls = calls.take(trials(metric, calls) > 0)
    before, after = calls.take(calls.started_at < onset), calls.take(calls.started_at >= onset)
    for segment in segments:
        own = within(before, segment)
        before, after = own if len(own) >= min(KNOWN_CALLS, len(before)) else before, within(after, segment)
    return before, after


def sudden_onset(calls: MetricFrame, metric: Metric) -> int | None:
    """Where a rate jumped among these calls, for an outage that no whole slot precedes."""
    calls = calls.take(np.lexsort((calls.rows, calls.started_at)))
    n, hits = trials(metric, calls), Rate(metric).hits(calls, 0)
    found = find_onset(calls.started_at, n, hits, True, 1) if len(calls) else None
    if found and hits[: found.at].sum() < n[: found.at].sum() / 4 and found.at >= _CALLS_A_POINT:
        return int(calls.started_at[found.at])
    return None


def counted(change: Change, metric: Metric, sides: Sides) -> tuple[Cell, Rate]:
    """The sides' cell. A measure is counted in the tail that it moved toward, unless only the other shows it."""
    counter, found = UnitCounter(*sides), []
    for rate in rates_of([metric]):
        measure = (
            rate.measure(*(spread_of(side.column(metric.name)) for side in sides)) if rate.tail else None
        )
        if measure and rate.tail == HIGH and change.metric == SLOW_CALLS.name:
            measure = replace(
                measure, threshold=max(_VERY_SLOW * measure.reference.median, measure.reference.p95)
            )
        found.append((tested_cell(rate, None, counter.sums(rate, measure), measure), rate))
    toward = HIGH if change.rose else LOW
    return max(found, key=lambda each: (shows(each[0], each[1], change.rose), each[1].tail == toward))


def shows(cell: Cell, rate: Rate, rose: bool) -> bool:
    """Whether the cell's counts moved in the direction of a change."""
    return cell.effect != 0 and rate.metric_rose(cell.effect > 0) == rose


def median_rose(cell: Cell) -> bool:
    measure = cell.measure
    return bool(
        measure and measure.current.median >= (1 + MINIMUM_PERCENTILE_SHIFT) * measure.reference.median
    )


def uncounted(change: Change, metric: Metric, after: MetricFrame) -> Cell:
    """The cell of a change with no stored calls before it. Its reference is empty, and holds what was expected."""
    deviation, n, hits = change.deviation, change.deviation.calls, 0
    value = deviation.observed
    if len(after) and not metric.unit:
        n, hits = int(trials(metric, after).sum()), int(Rate(metric).hits(after, 0).sum())
        value = hits / n
    elif not metric.unit:
        hits = round(n * value)
    interval = (value, value) if metric.unit or not n else statistics.wilson_interval(value, n)
    return Cell(
        *(metric.name, metric.label, None, 0, n, 0, hits, deviation.expected, value),
        reference_interval=(deviation.expected, deviation.expected),
        current_interval=interval,
        effect=value - deviation.expected,
        effect_interval=(interval[0] - deviation.expected, interval[1] - deviation.expected),
        cohens_h=0.0 if metric.unit or metric is TRAFFIC else statistics.cohens_h(deviation.expected, value),
        design_effect=1.0,
        p_value=1.0,
        p_adjusted=1.0,
        alert=True,
        direction=change.direction,
    )


def with_figures(why: Explanation, cell: Cell, change: Change, metric: Metric, after: MetricFrame) -> Cell:
    """The cell, with an explanation that gives the cell's own figures."""
    movement, lately = _movement(cell, change, metric), _lately(cell, change, metric, after)
    why = replace(with_figures_of(cell, why), movement=movement, lately=lately)
    cell = replace(cell, alert=True, direction=change.direction, severity=change.severity)
    return replace(cell, explanation=replace(why, summary=wording.summary(cell, why)))


def _movement(cell: Cell, change: Change, metric: Metric) -> str | None:
    """What to say where the calls before a change are missing, or were of another kind."""
    rate = Rate(metric, cell.metric.removeprefix(metric.name))
    if cell.measure and change.metric == SLOW_CALLS.name:
        moved = f"{'rose' if cell.effect > 0 else 'fell'} from {percent(cell.reference_value)}"
        subject = wording.named(wording.rate_name(cell), cell.group_id, cell.group_name)
        return f"{subject} {moved} to {percent(cell.current_value)} of calls"
    if cell.reference_n and shows(cell, rate, change.rose):
        return None
    expected = change.deviation.expected
    if metric is TRAFFIC:
        return f"Earlier days had about {expected:,.0f} calls by now, and there has been none"
    label = wording.named(metric.label, cell.group_id, cell.group_name)
    subject = f"Typical {wording.lowered(label)}" if metric.unit else label
    now = shown(metric, change.deviation.observed if metric.unit else cell.current_value)
    if not expected:
        return f"{subject} reached {now} of {count(cell.current_n, 'call')}"
    return (
        f"{subject} {'rose' if change.rose else 'fell'} from an expected {shown(metric, expected)} to {now}"
    )


def _lately(cell: Cell, change: Change, metric: Metric, after: MetricFrame) -> str | None:
    """How a change got much worse, if its calls bear that out. Its first estimate may only have been too low."""
    if change.reported == change.opened:
        return None
    after = after.take(np.argsort(after.started_at, kind="stable"))
    step = (
        int(np.searchsorted(after.started_at, (change.reported + 1) * SLOT_MICROS)) - change.deviation.calls
    )
    if not _FEWEST_BEFORE_A_STEP <= step < len(after):
        return None
    is_median = bool(metric.unit) and change.metric != SLOW_CALLS.name
    rate, edge = Rate(metric, HIGH if metric.unit else ""), cell.measure.threshold if cell.measure else 0

    def level(calls: MetricFrame) -> float:
        if is_median:
            return spread_of(calls.column(metric.name)).median
        return float(rate.hits(calls, edge).sum() / trials(metric, calls).sum())

    def effect(value: float) -> float:
        usual = change.deviation.expected
        return abs(np.log(max(value, 1e-9) / usual) if is_median else statistics.cohens_h(usual, value))

    newest = after.take(slice(step, None))
    if effect(level(newest)) < _MUCH_WORSE * effect(level(after.take(slice(step)))):
        return None
    said = f"a median of {shown(metric, level(newest))}" if is_median else percent(level(newest))
    return (
        f"It got much worse: {said} in the latest {count(len(newest), 'run' if metric.out_of else 'call')}."
    )


def chart_span(incident: Incident, newest: datetime) -> range:
    """The microseconds that an incident's chart covers: its own time, with some before and after."""
    onset = to_micros(incident.began_at)
    last = incident.counted.last if incident.counted and incident.resolved_at else incident.resolved_at
    end = max(to_micros(last or newest), onset)
    margin = min(max(end - onset, 3 * HOUR * SLOT_MICROS), WEEK * SLOT_MICROS)
    return range(onset - margin, end + 1 + (margin // 2 if last else 0))


def points(incident: Incident, metric: Metric, calls: MetricFrame, span: range) -> list[Point]:
    """The incident's calls over time. One point begins at the onset, so that none mixes before and after."""
    cell, onset = incident.cell, to_micros(incident.began_at)
    if metric is not TRAFFIC:
        calls = calls.take(trials(metric, calls) > 0)
        span = range(calls.started_at.min(initial=span.stop), calls.started_at.max(initial=span.start) + 1)
    wanted = len(span) / np.clip(len(calls) // _CALLS_A_POINT, 6, _POINTS)
    step = next((each for each in _STEPS if each >= wanted), _STEPS[-1])
    rate = Rate(metric, cell.metric.removeprefix(metric.name))

    def figures(own: MetricFrame) -> tuple[int, int, float | None, float | None]:
        if metric is TRAFFIC:
            return len(own), len(own), len(own), None
        n = int(trials(metric, own).sum())
        typical = spread_of(own.column(metric.name)).median if metric.unit and n else None
        if metric.unit and not cell.measure:
            return 0, n, None, typical
        hits = int(rate.hits(own, cell.measure.threshold if cell.measure else 0).sum())
        return hits, n, hits / n if n else None, typical

    steps, found = (calls.started_at - onset) // step, list[Point]()
    for number in range((span.start - onset) // step, (span.stop - 1 - onset) // step + 1) if span else ():
        begins = onset + number * step
        period = Period(from_micros(begins), from_micros(begins + step - 1))
        found.append(Point(len(found) + 1, period, *figures(calls.take(steps == number))))
    return found
