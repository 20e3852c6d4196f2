"""From a metric to the rates that are tested, and from facts to each row's trials and hits."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from verdict.domain.cohorts.facts import Facts, Floats
from verdict.domain.cohorts.metrics import Direction, Metric
from verdict.domain.cohorts.results import Measure, Spread

HIGH, LOW = ".high", ".low"

Counts = NDArray[np.int32]


class Rate(Struct, frozen=True):
    """A metric, or one tail of a numeric measure."""

    metric: Metric
    tail: str = ""

    @property
    def name(self) -> str:
        return self.metric.name + self.tail

    def direction(self, rose: bool) -> Direction:
        return self.metric.direction(self.metric_rose(rose))

    def metric_rose(self, rate_rose: bool) -> bool:
        return rate_rose != (self.tail == LOW)

    def edge(self, reference: Spread) -> float:
        return reference.p90 if self.tail == HIGH else reference.p10

    def measure(self, reference: Spread, current: Spread) -> Measure:
        return Measure(self.metric.name, self.metric.unit or "", self.edge(reference), reference, current)

    def hits(self, facts: Facts, edge: float | Floats) -> Counts:
        values = facts.column(self.metric.name)
        if self.tail:
            return (values > edge if self.tail == HIGH else values < edge).astype(np.int32)
        return np.fmax(values, 0).astype(np.int32)


def rates_of(metrics: Iterable[Metric]) -> list[Rate]:
    return [Rate(metric, tail) for metric in metrics for tail in ((HIGH, LOW) if metric.unit else ("",))]


def trials(metric: Metric, facts: Facts) -> Counts:
    """What each row adds to the metric's denominator."""
    if metric.out_of:
        return np.fmax(facts.column(metric.out_of), 0).astype(np.int32)
    return (~np.isnan(facts.column(metric.name))).astype(np.int32)


def spread_of(values: Floats) -> Spread:
    known = values[~np.isnan(values)]
    # Rounded to the digits that facts hold, so that a threshold equals the values that it was read from.
    return Spread(*(float(str(np.float32(each))) for each in np.percentile(known, (10, 50, 90, 95))))
