"""The dashboard's charts. Their geometry is in percentages of the plot, so that they fill any width."""

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime
from itertools import groupby
from typing import Literal

from msgspec import Struct

from verdict.app.drift.sources import metric_named
from verdict.domain.aggregates import CHART_DAYS, Days, Overview, Report, Usage
from verdict.domain.drift import wording
from verdict.domain.drift.changes import TRAFFIC
from verdict.domain.drift.model import Period
from verdict.domain.drift.policy import Incident, Point
from verdict.domain.scores.summaries import number_text
from verdict.domain.values import amount, count, percent

ChartUnit = Literal["count", "percent", "ms", "usd", "number"]
Tone = Literal["accent", "soft", "muted", "worse", "changed", "better"]

# For several series in one chart, the most prominent first.
TONES: tuple[Tone, ...] = ("accent", "changed", "soft", "muted")
_X_LABELS = 5
_Y_STEPS = 4
# The share of the width that a mark's label is given before another may follow.
_LABEL_ROOM = 14


class Slot(Struct, frozen=True):
    """A place on the x axis. `note` is added to its tooltip."""

    label: str
    href: str | None = None
    note: str = ""


class Plot(Struct, frozen=True):
    """One line or set of bars, with a value for each slot. None leaves a gap. Bars are stacked in order."""

    name: str
    values: Sequence[float | None]
    kind: Literal["bars", "line"] = "line"
    tone: Tone = "accent"


class Mark(Struct, frozen=True):
    """A moment marked on the x axis. `at` counts slots from the left edge, so 2.5 is the middle of the third."""

    at: float
    label: str
    kind: Literal["release", "onset"] = "release"


class Rectangle(Struct, frozen=True):
    """One rectangle of a bar chart."""

    x: float
    y: float
    width: float
    height: float
    tone: Tone


class Chart:
    """A chart's data and geometry. `level` is a named value drawn across the plot, such as a reference rate."""

    def __init__(
        self,
        title: str,
        unit: ChartUnit,
        slots: Sequence[Slot],
        series: Sequence[Plot],
        marks: Sequence[Mark] = (),
        level: tuple[str, float] | None = None,
    ) -> None:
        self.title, self.unit, self.slots, self.series, self.level = title, unit, slots, series, level
        self.slot_width = 100 / max(len(slots), 1)
        self._marks = marks
        stacks = zip(*(each.values for each in series if each.kind == "bars"), strict=True)
        known = [value for each in series for value in each.values if value is not None]
        self.is_empty = not known
        highest = max(*known, *(sum(filter(None, stack)) for stack in stacks), level[1] if level else 0, 0)
        lowest = min([*known, 0])
        self._step = _round_step((highest - lowest or 1) / _Y_STEPS, whole=unit == "count")
        self._floor = self._step * math.floor(lowest / self._step)
        highest -= self._floor
        self._steps = max(1, math.ceil(round((highest or self._step) / self._step, 9)))

    def x(self, at: float) -> float:
        return round(at * self.slot_width, 2)

    def y(self, value: float) -> float:
        return round(100 - 100 * (value - self._floor) / (self._step * self._steps), 2)

    def y_ticks(self) -> list[tuple[float, str]]:
        values = (self._floor + self._step * step for step in range(self._steps + 1))
        return [(self.y(value), _tick(value, self.unit)) for value in values]

    def x_ticks(self) -> list[tuple[float, str]]:
        every = math.ceil(len(self.slots) / _X_LABELS) or 1
        labels = [each.label for each in self.slots]
        ticks: dict[str, float] = {}
        for index in range(every // 2, len(self.slots), every):
            # A day of several slots is labelled where it begins.
            ticks[labels[index]] = self.x(labels.index(labels[index]) + 0.5)
        return [(x, label) for label, x in ticks.items()]

    def bars(self) -> Iterator[Rectangle]:
        width = round(min(self.slot_width * 0.72, 8), 2)
        for index in range(len(self.slots)):
            base = 0.0
            for each in self.series:
                if each.kind == "bars" and (value := each.values[index]):
                    top = self.y(base + value)
                    yield Rectangle(
                        self.x(index + 0.5) - width / 2, top, width, self.y(base) - top, each.tone
                    )
                    base += value

    def lines(self) -> Iterator[tuple[Tone, list[tuple[float, float]]]]:
        """Each unbroken stretch of each line."""
        for each in self.series:
            if each.kind == "line":
                for _, stretch in groupby(enumerate(each.values), lambda pair: pair[1] is None):
                    if points := [(self.x(at + 0.5), self.y(y)) for at, y in stretch if y is not None]:
                        yield each.tone, points

    def marks(self) -> Iterator[tuple[float, Mark, bool]]:
        """Each mark, with whether there is room for its label. The latest of each kind is labelled first."""
        printed: dict[str, float] = {}
        for mark in sorted(self._marks, key=lambda mark: -mark.at):
            x = self.x(mark.at)
            if has_room := printed.get(mark.kind, math.inf) - x >= _LABEL_ROOM:
                printed[mark.kind] = x
            yield x, mark, has_room

    def tooltip(self, index: int) -> str:
        slot = self.slots[index]
        values = (f"{each.name}: {self.text(each.values[index])}" for each in self.series)
        return "\n".join(filter(None, (slot.label, *values, slot.note)))

    def text(self, value: float | None) -> str:
        if value is None:
            return "unknown"
        if self.unit == "number":
            return number_text(value)
        if self.unit == "count":
            return f"{value:,.0f}"
        return percent(value) if self.unit == "percent" else amount(value, self.unit)


# From the terms of a filter to the address of its traces, where there is one.
Linker = Callable[..., str | None]


def overview_charts(overview: Overview, incidents: Sequence[Incident], traces: Linker) -> list[Chart]:
    steps = overview.steps
    if not steps:
        return []
    drawn = Days(steps[0].period.first, steps[-1].period.last)
    length = len(steps[0].period)
    each = "a day" if length == 1 else f"in {length} days"

    def at(day: date) -> float:
        return (day - drawn.first).days // length + 0.5

    def slots(*terms: str) -> list[Slot]:
        return [Slot(_label(step.period.first, drawn), traces(step.period.query, *terms)) for step in steps]

    released: dict[float, list[str]] = {}
    for release in overview.releases:
        released.setdefault(at(release.first_day), []).append(release.name)
    onsets = {onset.date() for one in incidents if (onset := one.explanation.onset)}
    marks = [
        *(Mark(place, ", ".join(names)) for place, names in released.items()),
        *(Mark(at(day), "onset", "onset") for day in sorted(onsets) if drawn.first <= day <= drawn.last),
    ]
    errors = Plot("Error rate", [step.usage.error_rate for step in steps], tone="worse")
    median = Plot("median", [step.latency.p50_ms for step in steps])
    tail = Plot("p95", [step.latency.p95_ms for step in steps], tone="soft")
    cost = Plot("Cost", [step.usage.cost_usd for step in steps], "bars", "soft")
    return [
        Chart(f"Calls {each}", "count", slots(), _calls([step.usage for step in steps]), marks),
        Chart("Provider errors, share of calls", "percent", slots("provider_error=true"), [errors], marks),
        Chart("Latency", "ms", slots(), [median, tail], marks),
        Chart(f"Estimated cost {each}, USD", "usd", slots(), [cost], marks),
    ]


def report_charts(report: Report, traces: Linker) -> list[Chart]:
    """Calls and cost by day. Future days, which only a call with a wrong date can have, are left out."""
    past = [each for each in report.daily if each.day <= report.generated_at.date()] or report.daily
    if not (daily := past[-CHART_DAYS:]):
        return []
    drawn = Days(daily[0].day, daily[-1].day)
    slots = [Slot(_label(each.day, drawn), traces(report.filter, f"started_at={each.day}")) for each in daily]
    which = f"the latest {CHART_DAYS} active days" if len(past) > CHART_DAYS else "each active day"
    cost = Plot("Cost", [each.usage.cost_usd for each in daily], "bars", "soft")
    return [
        Chart(f"Calls on {which}", "count", slots, _calls([each.usage for each in daily])),
        Chart(f"Cost on {which}", "usd", slots, [cost]),
    ]


def incident_chart(
    incident: Incident, points: Sequence[Point], link: Callable[[Period], str | None]
) -> Chart:
    """The figure that the incident's headline gives, over time: a rate, a median, or the number of calls."""
    cell, why, metric = incident.cell, incident.explanation, metric_named(incident.cell.change[0])
    within_days = bool(points) and (points[-1].period.last - points[0].period.first).days < 4
    slots = []
    for point in points:
        time = point.period.first
        label = f"{time.day} {time:%b %H:%M}" if within_days else f"{time.day} {time:%b}"
        note = count(point.n, "call") if metric.unit else f"{point.hits:,} of {point.n:,}"
        note = ("" if metric is TRAFFIC else f"{note} ") + f"from {wording.moment(time)}"
        slots.append(Slot(label, link(point.period), note))
    moments: list[tuple[str, datetime | None, Literal["release", "onset"]]] = [
        ("onset", why.onset, "onset"),
        ("opened", incident.opened_at, "release"),
        ("resolved", incident.resolved_at, "release"),
    ]
    marks = [
        Mark(at + (time - period.first) / (period.last - period.first), label, kind)
        for at, period in enumerate(point.period for point in points)
        for label, time, kind in moments
        if time and period.first <= time < period.last
    ]
    where = f", within {wording.segment_name(why.segment)}" if why.segment and why.kind == "within" else ""

    def chart(name: str, unit: ChartUnit, series: Plot, level: float | None) -> Chart:
        title = wording.named(name, cell.group_id, cell.group_name) + where
        before = "before" if cell.reference_n else "expected"
        return Chart(title, unit, slots, [series], marks, None if level is None else (before, level))

    if metric is TRAFFIC:
        return chart("Calls", "count", Plot("calls", [each.value for each in points], "bars", "soft"), None)
    if metric.unit and (not cell.measure or wording.sentences(cell, why)[0].startswith("Median")):
        medians = Plot("median", [each.typical for each in points])
        unit = metric.unit if metric.unit in ("ms", "usd") else "count"
        level = cell.measure.reference.median if cell.measure else cell.reference_value
        return chart(f"Median {metric.label.lower()}", unit, medians, level)
    rates = Plot("rate", [each.value for each in points])
    return chart(wording.rate_name(cell), "percent", rates, cell.reference_value)


def _round_step(least: float, *, whole: bool) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor >= least)
    return math.ceil(step) if whole else step


def _tick(value: float, unit: ChartUnit) -> str:
    if unit == "percent":
        return f"{100 * value:g}%"
    if unit == "ms":
        return f"{value / 1000:g} s" if value >= 1000 else f"{value:g} ms"
    size, suffix = next(((n, s) for n, s in ((1e9, "B"), (1e6, "M"), (1e4, "k")) if value >= n), (1, ""))
    number = f"{value / (1e3 if suffix == 'k' else size):,.7f}".rstrip("0").rstrip(".") + suffix
    if unit != "usd":
        return number
    return f"${number}0" if number[-2:-1] == "." else f"${number}"


def _calls(usages: Sequence[Usage]) -> list[Plot]:
    return [
        Plot("without error", [each.calls - each.failed_calls for each in usages], "bars", "soft"),
        Plot("failed", [each.failed_calls for each in usages], "bars", "worse"),
    ]


def _label(day: date, drawn: Days) -> str:
    return f"{day.day} {day:%b}" if len(drawn) < 365 else f"{day:%b %Y}"
