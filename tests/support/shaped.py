"""Seeded calls with a time, labels and every default metric, for tests of the normal range."""

from datetime import UTC, datetime

import numpy as np

from verdict.domain.drift.frame import LabelColumn, MetricFrame
from verdict.domain.drift.model import TRACE_METRICS
from verdict.domain.drift.rollups import DAY, MODEL, SLOT_MICROS, roll_up
from verdict.domain.values import DAY_MICROS, to_micros

MONDAY = to_micros(datetime(2026, 11, 2, tzinfo=UTC))


def slot(day):
    return MONDAY // SLOT_MICROS + round(day * DAY)


class Calls:
    """Evenly spaced calls. A test changes the arrays, by `day`, before it asks for the facts."""

    def __init__(self, days, per_day=1440, seed=0):
        count = round(days * per_day)
        self.seed, self.random = seed, np.random.default_rng([seed, 1])
        self.day = (np.arange(count) + 0.5) / per_day
        self.errors, self.refusals = np.full(count, 0.008), np.full(count, 0.02)
        self.slow, self.output, self.price = np.ones(count), np.full(count, 150.0), np.ones(count)
        self.units, self.kept = np.arange(count), np.ones(count, bool)
        self.labels = {MODEL: np.full(count, "openai/small", object)}

    def during(self, first, last=np.inf):
        return (self.day >= first) & (self.day < last)

    def some(self, share):
        return self.random.random(len(self.day)) < share

    def label(self, field, where, value, otherwise=None):
        self.labels[field] = np.where(where, value, self.labels.get(field, otherwise)).astype(object)

    def facts(self):
        random, count = np.random.default_rng(self.seed), len(self.day)
        failed = random.random(count) < self.errors
        sent, received = (np.ceil(size * random.lognormal(0, 0.3, count)) for size in (600, self.output))
        answered = {
            "refusal_signature": random.random(count) < self.refusals,
            "latency_ms": (300 + 4 * received) * self.slow * random.lognormal(0, 0.25, count),
            "input_tokens": sent,
            "output_tokens": received,
            "cost_usd": self.price * (sent + 4 * received) / 1e6,
            "response_characters": 4 * received,
        }
        columns = {name: np.where(failed, np.nan, values) for name, values in answered.items()}
        labels = {field: LabelColumn.of(values) for field, values in self.labels.items()}
        times = MONDAY + (self.day * DAY_MICROS).astype(np.int64)
        columns["provider_error"] = failed.astype(float)
        return MetricFrame(np.arange(count), times, self.units, columns, labels).take(self.kept)

    def rollups(self):
        return roll_up(self.facts(), TRACE_METRICS)
