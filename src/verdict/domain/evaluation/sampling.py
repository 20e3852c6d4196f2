"""Which traces are judged.

A trace's ID fixes its position between 0 and 1, and the uniform sample at rate r is every trace below r.
So all workers agree on it, a larger sample holds every smaller one, and any prefix is itself uniform.
"""

from msgspec import Struct

from verdict.domain.filters import Filter, where
from verdict.domain.ids import sample_position

FULL_SAMPLE = 1.0

JUDGEABLE = where("judge_eligible", "=", 1)


def in_uniform_sample(trace_id: str, rate: float) -> bool:
    return sample_position(trace_id) < rate


def uniform_sample(rate: float) -> Filter:
    """The traces that an evaluator with this sampling rate is due to judge."""
    return JUDGEABLE & where("sample_position", "<", rate)


class Stratum(Struct, frozen=True):
    """One cluster in one window: how many judgeable traces it has, and the first of them by position."""

    cluster_id: str
    size: int
    first_trace_ids: list[str]
