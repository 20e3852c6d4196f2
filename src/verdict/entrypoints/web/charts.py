"""The geometry of a chart, in percentages of its plot, so that it fills any width with text of one size."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal

from msgspec import Struct

from verdict.domain.cohorts import wording

Unit = Literal["count", "percent", "ms", "usd"]
Tone = Literal["accent", "soft", "muted", "worse", "changed", "better"]

_X_LABELS = 5
_Y_STEPS = 4
# The share of the width that a mark's label is given before another may follow.
_LABEL_ROOM = 14


class Slot(Struct, frozen=True):
    """A place on the x axis. `note` is added to its tooltip."""

    label: str
    href: str | None = None
    note: str = ""


class Series(Struct, frozen=True):
    """One value for each slot. None leaves a gap. Bars are stacked in order."""

    name: str
    values: Sequence[float | None]
    kind: Literal["bars", "line"] = "line"
    tone: Tone = "accent"


class Mark(Struct, frozen=True):
    """A moment. `at` counts slots from the left edge, so 2.5 is the middle of the third."""

    at: float
    label: str
    kind: Literal["release", "onset"] = "release"


class Bar(Struct, frozen=True):
    x: float
    y: float
    width: float
    height: float
    tone: Tone


class Chart:
    """`level` is a named value drawn across the plot, such as a reference rate."""

    def __init__(
        self,
        title: str,
        unit: Unit,
        slots: Sequence[Slot],
        series: Sequence[Series],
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
        self._step = _round_step((highest or 1) / _Y_STEPS, whole=unit == "count")
        self._steps = max(1, math.ceil(round((highest or self._step) / self._step, 9)))

    def x(self, at: float) -> float:
        return round(at * self.slot_width, 2)

    def y(self, value: float) -> float:
        return round(100 - 100 * value / (self._step * self._steps), 2)

    def y_ticks(self) -> list[tuple[float, str]]:
        values = (self._step * step for step in range(self._steps + 1))
        return [(self.y(value), _tick(value, self.unit)) for value in values]

    def x_ticks(self) -> list[tuple[float, str]]:
        every = math.ceil(len(self.slots) / _X_LABELS) or 1
        ticks: dict[str, float] = {}
        for index in range(every // 2, len(self.slots), every):
            ticks.setdefault(self.slots[index].label, self.x(index + 0.5))
        return [(x, label) for label, x in ticks.items()]

    def bars(self) -> Iterator[Bar]:
        width = round(min(self.slot_width * 0.72, 8), 2)
        for index in range(len(self.slots)):
            base = 0.0
            for each in self.series:
                if each.kind == "bars" and (value := each.values[index]):
                    top = self.y(base + value)
                    yield Bar(self.x(index + 0.5) - width / 2, top, width, self.y(base) - top, each.tone)
                    base += value

    def lines(self) -> Iterator[tuple[Tone, list[tuple[float, float]]]]:
        """Each unbroken stretch of each line."""
        for each in self.series:
            if each.kind == "line":
                for _, stretch in groupby(enumerate(each.values), lambda pair: pair[1] is None):
                    if points := [(self.x(at + 0.5), self.y(y)) for at, y in stretch if y is not None]:
                        yield each.tone, points

    def marks(self) -> Iterator[tuple[float, Mark, bool]]:
        """With whether there is room to print the label. The latest of each kind has the first claim."""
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
        if self.unit == "count":
            return f"{value:,.0f}"
        return wording.percent(value) if self.unit == "percent" else wording.amount(value, self.unit)


def _round_step(least: float, *, whole: bool) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor >= least)
    return math.ceil(step) if whole else step


def _tick(value: float, unit: Unit) -> str:
    if unit == "percent":
        return f"{100 * value:g}%"
    if unit == "ms":
        return f"{value / 1000:g} s" if value >= 1000 else f"{value:g} ms"
    size, suffix = next(((n, s) for n, s in ((1e9, "B"), (1e6, "M"), (1e4, "k")) if value >= n), (1, ""))
    number = f"{value / (1e3 if suffix == 'k' else size):,.7f}".rstrip("0").rstrip(".") + suffix
    if unit != "usd":
        return number
    return f"${number}0" if number[-2:-1] == "." else f"${number}"
