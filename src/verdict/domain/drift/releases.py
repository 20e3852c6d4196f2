"""Release checks: a new value's calls against those of what it replaced, until there is a verdict."""

import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import geometric_mean
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.drift import wording
from verdict.domain.drift.changes import SAME_ONSET, Change, Event, MonitorState
from verdict.domain.drift.compare import (
    Thresholds,
    compare,
    counting_unreadable,
    mostly_unreadable,
    trials,
    unless_refusals_rose,
)
from verdict.domain.drift.explain import Evidence, find_onset
from verdict.domain.drift.frame import MetricFrame, Sides, undated
from verdict.domain.drift.model import Cell, Difference, Metric, Period, TrafficSegment
from verdict.domain.drift.normal_range import Deviation
from verdict.domain.drift.policy import Incident
from verdict.domain.drift.rollouts import MODEL_NAME, PROMPT_VERSION, RELEASE, Rollout
from verdict.domain.drift.rollups import HOUR, MODEL, REFUSALS, SLOT_MICROS, WEEK, Rollups, slot_of
from verdict.domain.drift.sides import judge_sides, ran_together, shows_range
from verdict.domain.drift.strata import KNOWN_CALLS
from verdict.domain.traces.filters import TAG_PREFIX, parse_filter, term_text
from verdict.domain.values import count, from_micros, percent

Result = Literal["regression", "no_regression", "inconclusive"]

# A verdict on this many of a release's first calls is final, so that later trouble is not put down to it.
STAGES = (1_000, 4_000, 16_000, 64_000)
# A stage lasts at least this long, so that a burst cannot fill it.
SHORTEST_STAGE = HOUR // 2
HISTORY = 2 * WEEK
# A test at this level may be repeated after every call up to the last stage, and still errs less than 1 time in 20.
THRESHOLDS = Thresholds(p_threshold=0.002)
# `no_regression` rules out a loss of this much in each rate.
MARGIN = 0.05
# A rate that fewer of the reference's calls have, such as a rare score, can show a regression but is not awaited.
_AWAITED_SHARE = 0.05
# Two values ran side by side if the old one had calls in the hours of this share of the new one's.
_SIDE_BY_SIDE = 0.6
# A model or prompt is new only if its share of the calls before it would have been this many.
_MISSED_CALLS = 10

_NOUNS = {RELEASE: "Release", PROMPT_VERSION: "Prompt version", MODEL_NAME: "Model"}
_NOTHING_BEFORE = "Too little ran before it to compare it with."


class ReleaseCheck(Struct, frozen=True):
    """The verdict on one release, prompt version or model. These field names are public JSON.

    `where` is a filter for the services and steps that it reached. In `replaced`, None is calls without a value.
    `needed` says why it is inconclusive. A `final` result stays, unless its calls or their scores change.
    """

    field: str
    value: str
    first_seen: datetime
    last_seen: datetime
    calls: int
    result: Result = "inconclusive"
    cells: list[Cell] = []
    where: str = ""
    replaced: list[str | None] = []
    needed: str | None = _NOTHING_BEFORE
    final: bool = True
    side_by_side: bool = False
    reference_traces: int = 0
    current_traces: int = 0
    reference_period: Period | None = None
    current_period: Period | None = None
    incident_id: str | None = None
    # None where the answers were not read.
    differences: list[Difference] | None = None

    @classmethod
    def of(cls, rollout: Rollout, calls: MetricFrame, rollups: Rollups) -> "ReleaseCheck":
        """Before any comparison. `calls` include its first, unless they are a sample."""
        times = calls.started_at[rollout.marks(calls)[1]]
        first = min(int(times.min(initial=rollout.newest)), (rollout.start + 1) * SLOT_MICROS - 1)
        terms = (
            term_text(field, values[0]) + "".join("|" + term_text("", each)[1:] for each in values[1:])
            for field, values in rollout.reach.items()
            if set(rollups.values(field)) - set(values)
        )
        seen = from_micros(first), from_micros(rollout.newest)
        return cls(rollout.field, rollout.value, *seen, int(rollout.calls.sum()), where=" ".join(terms))

    @property
    def name(self) -> str:
        return f"{_NOUNS[self.field]} {self.value}"

    @property
    def place(self) -> str:
        """`where` in words, such as: where step is answer or not set."""
        said = []
        for term in parse_filter(self.where).terms:
            values = sorted(str(each) for each in term.values if each is not None)
            values += ["not set"] if None in term.values else []
            said.append(
                f"{term.field.removeprefix(TAG_PREFIX).removesuffix('_name')} is {' or '.join(values)}"
            )
        return self.where and f"where {' and '.join(said)}"

    @property
    def basis(self) -> str:
        """What was compared with what, in a sentence."""
        old = ", ".join(each or "calls without a release" for each in self.replaced)
        how = "at the same time" if self.side_by_side else "before it"
        sizes = f"{count(self.current_traces, 'call')} of its own against {self.reference_traces:,} {how}"
        return f"It replaced {old}. Compared: {sizes}."

    @property
    def findings(self) -> list[str]:
        """A sentence for each regression."""
        return [wording.sentences(each, each.explanation)[0] for each in self.regressions if each.explanation]

    def incident_among(self, incidents: Iterable[Incident]) -> str | None:
        """The alert that tells of its regression: one that began with it, best of all in the same metric."""
        if self.result != "regression" or not self.current_period:
            return None
        metrics = {each.change[0] for each in self.regressions}
        earliest = self.first_seen - timedelta(microseconds=SAME_ONSET * SLOT_MICROS)

        def fit(incident: Incident) -> tuple[bool, bool]:
            why = incident.explanation
            named = any(each and each.value == self.value for each in (why.segment, *why.coincided))
            return named, any(each.change[0] in metrics for each in incident.cells)

        found = [
            each
            for each in incidents
            if each.severity == "alert"
            and any(fit(each))
            and each.opened_at >= self.first_seen
            and earliest <= each.began_at <= self.current_period.last
        ]
        return max(found, key=fit).incident_id if found else None

    @property
    def regressions(self) -> list[Cell]:
        """One cell for each metric that got worse."""
        first = {each.change: each for each in reversed(self.cells) if each.severity == "alert"}
        return list(first.values())[::-1]


class StageResult(NamedTuple):
    """The result on one stage's calls. `cases` are the cells, with the evidence of those that got worse.

    `doubt` says why it is inconclusive, and `more` calls would likely settle that.
    """

    result: Result
    cases: list[tuple[Cell, Evidence | None]]
    doubt: str | None = None
    more: int | None = None

    def needed(self, *, is_growing: bool) -> str | None:
        if self.doubt is None or self.more is None:
            return self.doubt
        if is_growing:
            return f"About {count(int(float(f'{self.more:.2g}')), 'more call')}, {self.doubt}."
        return f"It had too few calls {self.doubt}, and no more are counted."


def stages(rollout: Rollout) -> Iterator[tuple[int, bool]]:
    """The slot at which each stage ends, and whether it is complete."""
    totals, last = np.cumsum(rollout.calls), int(rollout.slots[-1])
    for size in STAGES:
        at = int(np.searchsorted(totals, size))
        end = max(int(rollout.slots[min(at, len(totals) - 1)]) + 1, rollout.start + SHORTEST_STAGE)
        yield min(end, last + 1), end <= last
        if end > last:
            return


def sides_of(rollout: Rollout, calls: MetricFrame) -> tuple[Sides | None, bool]:
    """The reference and the release's own calls, if enough ran before it, and whether they ran side by side.

    `calls` reach from `HISTORY` before it to the end of a stage.
    """
    inside, own, replaced = rollout.marks(calls)
    times, current = calls.started_at, calls.take(own)
    if not len(current):
        return None, False
    first, last = current.started_at.min(), current.started_at.max()
    earlier, during = inside & (times < first), inside & (times >= first) & (times <= last)
    # Two models or prompts that were both there from the start do different work, and neither is a release.
    missed = earlier.sum() * own.sum() / during.sum()
    if earlier.sum() < KNOWN_CALLS or (rollout.field != RELEASE and missed < _MISSED_CALLS):
        return None, False
    hours = times // (HOUR * SLOT_MICROS)
    beside = calls.take(replaced & during & np.isin(hours, hours[own]))
    accompanied = np.isin(hours[own], beside.started_at // (HOUR * SLOT_MICROS)).mean() >= _SIDE_BY_SIDE
    if accompanied and len(beside) >= max(len(current) / 5, KNOWN_CALLS) and ran_together(beside, current):
        return (beside, current), True
    before = calls.take(replaced & earlier)
    # A short-lived release shows no normal range, so those before it stand in. Other prompts may be other steps.
    if not shows_range(before) and rollout.field == RELEASE:
        before = calls.take(earlier)
    return (before, current), False


def judge_release(sides: Sides, metrics: Sequence[Metric]) -> StageResult:
    if blind := mostly_unreadable(sides):
        sides = counting_unreadable(sides[0]), counting_unreadable(sides[1])
    comparison = compare(*sides, metrics, THRESHOLDS)
    comparison = unless_refusals_rose(comparison) if blind else comparison
    if not comparison.cells:
        return _too_few(sides, comparison.reference_units, comparison.current_units, "for any test")
    cases, doubts = [], []
    for cell, evidence in next(judge_sides(comparison.cells, [sides], metrics, THRESHOLDS)):
        if cell.severity == "alert" and evidence and (why := _other_cause(cell, evidence)):
            doubts.append(f"{cell.label} got worse, but {why}.")
            cell = replace(cell, usual=True)
        cases.append((cell, evidence if cell.severity == "alert" and not cell.usual else None))
    if any(evidence for _, evidence in cases):
        return StageResult("regression", cases)
    if doubts:
        return StageResult("inconclusive", cases, doubts[0])
    awaited = {
        each.name: each
        for each in metrics
        if each.worse
        and not (blind and each.name == REFUSALS)
        and np.count_nonzero(trials(each, sides[0])) >= max(KNOWN_CALLS, _AWAITED_SHARE * len(sides[0]))
    }
    gaps = [
        _still_needed(cell, awaited[cell.change[0]], len(sides[1]))
        for cell, _ in cases
        if cell.change[0] in awaited
    ]
    for each in comparison.untested:
        if metric := awaited.get(each.metric):
            before, after = (side.take(trials(metric, side) > 0).unit_count() for side in sides)
            gaps.append(_too_few(sides, before, after, f"to test {wording.lowered(metric.label)}"))
    if found := list(filter(None, gaps)):
        return max(found, key=lambda each: each.more or math.inf)._replace(cases=cases)
    return StageResult("no_regression", cases)


def _too_few(sides: Sides, before: int, after: int, purpose: str) -> StageResult:
    if before < THRESHOLDS.minimum_reference:
        return StageResult("inconclusive", [], f"What it replaced had too few conversations {purpose}.")
    if not after:
        return StageResult("inconclusive", [], f"None of its calls has what is needed {purpose}.")
    more = math.ceil(len(sides[1]) * (THRESHOLDS.minimum_current / after - 1))
    return StageResult("inconclusive", [], purpose, max(more, 1))


def _still_needed(cell: Cell, metric: Metric, calls: int) -> StageResult | None:
    """What it would take to rule out a loss in this cell, or None if that is done."""
    sign = 1 if metric.worse == "up" else -1
    loss, (least, most) = sign * cell.effect, sorted(sign * each for each in cell.effect_interval)
    what = f"to tell whether {wording.lowered(metric.label)} got worse"
    is_suspect = cell.direction == "worse" and THRESHOLDS.is_large(cell) and not cell.usual
    if cell.measure:
        # The tails of a measure follow the hour, so only a shift that is not `usual` holds it up.
        return StageResult("inconclusive", [], what, calls) if is_suspect and cell.p_value < 0.05 else None
    if most <= MARGIN and not (is_suspect and least > 0):
        return None
    if loss >= MARGIN or least > 0:
        figures = f"{percent(cell.reference_value)} → {percent(cell.current_value)}"
        return StageResult("inconclusive", [], f"{what} ({figures})", calls)
    what = f"to rule out a loss of {100 * MARGIN:g} points in {wording.lowered(metric.label)}"
    # Of the interval's width, more calls narrow only the release's own part.
    own = cell.current_interval[sign > 0] - cell.current_value
    room = (MARGIN - loss) ** 2 - ((most - loss) ** 2 - own**2)
    if room <= 0:
        return StageResult("inconclusive", [], f"What it replaced had too few calls {what}.")
    return StageResult("inconclusive", [], what, max(1, math.ceil(calls * (own**2 / room - 1))))


def _other_cause(cell: Cell, evidence: Evidence) -> str | None:
    """Why a change is not the release's, if it clearly began at another time or did not last."""
    if not evidence.dated:
        return None
    calls, start, end = evidence.calls, evidence.boundary, len(evidence.rows)
    values = np.log(np.maximum(evidence.values, 1e-7)) if cell.measure else evidence.hits

    def level(first: int, last: int) -> float:
        return float(values[first:last].sum() / max(calls[first:last].sum(), 1))

    def shows(first: int, last: int, normal: float, part: float) -> bool:
        """Whether these calls have gone this part of the way from the normal level to the release's."""
        way = level(start, end) - normal
        return (level(first, last) - normal) * way >= part * way**2

    rose = bool(
        evidence.hits[start:].sum() / calls[start:].sum() > evidence.hits[:start].sum() / calls[:start].sum()
    )
    onset = find_onset(evidence.started_at, calls, evidence.hits, rose, cell.design_effect)
    if onset and onset.latest < start and shows(onset.at, start, level(0, onset.at), 2 / 3):
        return "that began before it"
    if onset and onset.earliest > start + KNOWN_CALLS and not shows(start, onset.at, level(0, start), 1 / 4):
        return "that began later"
    thirds = np.linspace(start, end, 4).astype(int)
    if not all(shows(first, last, level(0, start), 1 / 5) for first, last in pairwise(thirds)):
        return "only for a part of its time"
    return None


def with_regression(
    state: MonitorState, rollups: Rollups, rollout: Rollout, check: ReleaseCheck
) -> tuple[MonitorState, list[Event]]:
    """Opens a regression as the monitor's own changes, unless it has an alert for it or learned from those calls."""
    assert check.current_period
    look, end = state.next_look - 1, slot_of(check.current_period.last)
    own = rollout.cells(rollups) & (rollups.slots >= rollout.start) & (rollups.slots <= end)
    metrics = {each.change[0] for each in check.regressions}
    is_known = any(
        each.severity == "alert"
        and (each.metric in metrics or each.onset >= rollout.start - SAME_ONSET)
        and (each.cells(rollups) & own).any()
        for each in state.changes
    )
    if is_known or end < state.started:
        return state, []
    cause, events = _segment(rollout, rollups), []
    for cell in check.regressions:
        why = cell.explanation
        assert why
        spreads = filter(None, (why.before_spread, why.after_spread))
        levels = [
            geometric_mean(max(each, 1e-7) for each in (one.p10, one.median, one.p90)) for one in spreads
        ]
        before, after = levels or (why.before_value, why.after_value)
        is_narrow = why.segment and why.kind == "within" and why.segment.field in rollups.fields
        change = Change(
            metric=cell.change[0],
            scope=why.segment if is_narrow else cause,
            rose=after > before,
            direction="worse",
            severity="alert",
            onset=rollout.start,
            opened=look,
            opened_at=int(rollups.newest.max()),
            reported=look,
            deviation=Deviation(cell.current_n, before, after),
            cause=cause,
        )
        state, event = state.with_change(change, look)
        events.append(event)
    return state, events


def _segment(rollout: Rollout, rollups: Rollups) -> TrafficSegment | None:
    """Its calls in a monitor's sums. Those cannot tell one snapshot of a model from another."""
    if rollout.field != MODEL_NAME:
        return TrafficSegment(rollout.field, rollout.value) if rollout.field in rollups.fields else None
    family = undated(rollout.value)
    if any(undated(each or "") == family for each in rollout.replaced.values()):
        return None
    names = (each for each in rollups.values(MODEL) if each and f"/{each}".endswith(f"/{family}"))
    return next((TrafficSegment(MODEL, each) for each in names), None)


def gate_result(checks: Sequence[ReleaseCheck], *, named: bool) -> Result:
    """The worst result of the checks, or unless they were `named`, of those that came with the newest."""
    compared = [each for each in checks if each.replaced]
    if compared and not named:
        since = max(each.first_seen for each in compared) - timedelta(microseconds=SLOT_MICROS)
        compared = [each for each in compared if each.first_seen >= since]
    results = {each.result for each in compared}
    if "regression" in results:
        return "regression"
    return "no_regression" if results == {"no_regression"} else "inconclusive"
