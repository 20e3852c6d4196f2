"""Seeded traffic as columns of facts, for the simulations of the monitor and of its explanations."""

import numpy as np

from verdict.domain.drift.frame import MetricFrame
from verdict.domain.drift.model import TRACE_METRICS

MINUTE = 60_000_000
START = 1_796_000_000_000_000

SIX_RATES = {
    "refusal_signature": 0.05,
    "provider_error": 0.01,
    "response_empty": 0.02,
    "truncated": 0.03,
    "code_fence": 0.10,
    "tool_call": 0.20,
}
MEDIANS = {"latency_ms": 900, "input_tokens": 600, "output_tokens": 150, "cost_usd": 0.003}
SIX_METRICS = tuple(metric for metric in TRACE_METRICS if metric.name in SIX_RATES)


def hashed(units):
    """Conversations' numbers in no order, as the store's are."""
    return np.random.default_rng(0).integers(2**62, size=units.max() + 1)[units]


class Traffic:
    """Conversations of geometric length, of which some `interleaved` are under way at any moment.

    Each has a rate of its own, drawn from a Beta distribution that gives its calls this `correlation`.
    """

    def __init__(self, seed, calls, mean_length=1, correlation=0.0, interleaved=1):
        self.random = np.random.default_rng(seed)
        self.correlation = correlation
        lengths = self.random.geometric(1 / mean_length, 2 * calls // mean_length + 4 * interleaved + 100)
        units = np.repeat(np.arange(len(lengths)), lengths)
        if interleaved > 1:
            waits = np.cumsum(self.random.exponential(interleaved / mean_length, len(units)))
            begun = np.repeat(waits[np.cumsum(lengths) - lengths], lengths)
            units = units[np.argsort(units + waits - begun, kind="stable")][interleaved * mean_length :]
        self.units = units[:calls]
        self.conversations = len(lengths)

    def flags(self, rates):
        """`rates` is one rate, or one for each call."""
        rates = np.broadcast_to(rates, len(self.units)).astype(float)
        if self.correlation:
            spread = 1 / self.correlation - 1
            for rate in np.unique(planned := rates):
                own = self.random.beta(rate * spread, (1 - rate) * spread, self.conversations)
                rates = np.where(planned == rate, own[self.units], rates)
        return (self.random.random(len(self.units)) < rates).astype(np.float32)

    def measure(self, median):
        """Log-normal, with the same correlation on the log scale."""
        shared = self.random.standard_normal(self.conversations)[self.units]
        own = self.random.standard_normal(len(self.units))
        score = self.correlation**0.5 * shared + (1 - self.correlation) ** 0.5 * own
        return (median * np.exp(0.6 * score)).astype(np.float32)

    def choice(self, shares):
        """For each call, the choice of its conversation."""
        return self.random.choice(len(shares), self.conversations, p=shares)[self.units].astype(np.int32)

    def facts(self, *, full=False, labels=None, **columns):
        """The six rates, or if `full` every default metric. `columns` replace those of their names."""
        made = {name: self.flags(rate) for name, rate in SIX_RATES.items()}
        if full:
            made |= {name: self.measure(median) for name, median in MEDIANS.items()}
            made |= {name: made[name].round() for name in ("input_tokens", "output_tokens")}
            made["response_characters"] = (made["output_tokens"] * self.measure(4) ** 0.2 * 3).round()
            made["valid_json"] = self.flags(0.3)
        rows = np.arange(1, len(self.units) + 1)
        return MetricFrame(rows, START + rows * MINUTE, hashed(self.units), made | columns, labels or {})
