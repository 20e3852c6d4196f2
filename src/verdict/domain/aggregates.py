"""Totals of traffic, errors, latency and cost over whole UTC days. They hold no prompt and no response."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta
from heapq import nlargest
from typing import Any, Self, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from verdict.domain.errors import InputError
from verdict.domain.runs.views import RunTotals
from verdict.domain.scores.summaries import ScoreSummary, ScoreTotals
from verdict.domain.traces.filters import any_of_text, term_text
from verdict.domain.traces.groups import Label
from verdict.domain.traces.model import UNKNOWN_SERVICE

_GROWTH = 1.02
_ZERO_BUCKET = -2000


def bucket_of(value: float) -> int:
    """A value's bucket in a log-scale histogram. Such counts add up, and give any percentile to within 1%."""
    return max(_ZERO_BUCKET, round(math.log(value, _GROWTH))) if value > 0 else _ZERO_BUCKET


def percentile(counts: Mapping[int, int], share: float) -> float | None:
    """The nearest-rank percentile of the counted values, or None if there are none."""
    remaining = max(1, math.ceil(share * sum(counts.values())))
    for bucket in sorted(counts):
        remaining -= counts[bucket]
        if remaining <= 0:
            return 0.0 if bucket == _ZERO_BUCKET else _GROWTH**bucket
    return None


PERIOD_DAYS = (7, 30, 90)
DEFAULT_DAYS = 30
UNATTRIBUTED = "Unattributed"
TOP_ROWS = 20
CHART_DAYS = 31


class Days(Struct, frozen=True):
    """A range of UTC days. Both ends are included."""

    first: date
    last: date

    @classmethod
    def ending(cls, today: date, days: int) -> Self:
        if days not in PERIOD_DAYS:
            raise InputError(f"A period is {', '.join(map(str, PERIOD_DAYS))} days or all time")
        return cls(today - timedelta(days - 1), today)

    def __len__(self) -> int:
        return (self.last - self.first).days + 1

    @property
    def query(self) -> str:
        if self.first == self.last:
            return f"started_at={self.first}"
        return f"started_at>={self.first} started_at<={self.last}"

    def split(self, step: int) -> list["Days"]:
        starts = (self.first + timedelta(offset) for offset in range(0, len(self), step))
        return [Days(start, start + min(timedelta(step - 1), self.last - start)) for start in starts]


class UsageSums(Struct, frozen=True):
    """Totals that can be added up. Each sum has a count of the calls that reported its value."""

    calls: int = 0
    ended_calls: int = 0
    failed_calls: int = 0
    input_tokens: int = 0
    input_known_calls: int = 0
    output_tokens: int = 0
    output_known_calls: int = 0
    token_complete_calls: int = 0
    cached_input_tokens: int = 0
    uncached_input_tokens: int = 0
    input_breakdown_known_calls: int = 0
    latency_ms: float = 0.0
    latency_known_calls: int = 0
    cost_usd: float = 0.0
    cost_known_calls: int = 0
    cost_estimated_calls: int = 0

    @classmethod
    def of(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*map(astuple, parts), strict=True)))


class Usage(Struct, frozen=True):
    """What some calls used. A figure that none of them reports is None. Rates are of the calls that ended."""

    calls: int
    successful_calls: int
    failed_calls: int
    success_rate: float | None
    error_rate: float | None
    input_tokens: int | None
    uncached_input_tokens: int | None
    cached_input_tokens: int | None
    input_breakdown_known_calls: int
    output_tokens: int | None
    total_tokens: int | None
    token_complete_calls: int
    average_latency_ms: float | None
    latency_known_calls: int
    cost_usd: float | None
    cost_known_calls: int
    cost_estimated_calls: int

    @classmethod
    def of(cls, parts: Iterable[UsageSums], **more: Any) -> Self:
        sums = UsageSums.of(parts)
        ended, timed, split = sums.ended_calls, sums.latency_known_calls, sums.input_breakdown_known_calls
        counted = sums.input_known_calls or sums.output_known_calls
        return cls(
            calls=sums.calls,
            successful_calls=ended - sums.failed_calls,
            failed_calls=sums.failed_calls,
            success_rate=(ended - sums.failed_calls) / ended if ended else None,
            error_rate=sums.failed_calls / ended if ended else None,
            input_tokens=sums.input_tokens if sums.input_known_calls else None,
            uncached_input_tokens=sums.uncached_input_tokens if split else None,
            cached_input_tokens=sums.cached_input_tokens if split else None,
            input_breakdown_known_calls=split,
            output_tokens=sums.output_tokens if sums.output_known_calls else None,
            total_tokens=sums.input_tokens + sums.output_tokens if counted else None,
            token_complete_calls=sums.token_complete_calls,
            # Taking away what was added can leave a sum a rounding error below zero.
            average_latency_ms=max(sums.latency_ms, 0.0) / timed if timed else None,
            latency_known_calls=timed,
            cost_usd=max(round(sums.cost_usd, 12), 0.0) if sums.cost_known_calls else None,
            cost_known_calls=sums.cost_known_calls,
            cost_estimated_calls=sums.cost_estimated_calls,
            **more,
        )

    @property
    def ended_calls(self) -> int:
        return self.successful_calls + self.failed_calls


class Latency(Struct, frozen=True):
    """Percentiles of the known latencies, to within 1%."""

    p50_ms: float | None
    p95_ms: float | None

    @classmethod
    def of(cls, buckets: Mapping[int, int]) -> Self:
        return cls(percentile(buckets, 0.5), percentile(buckets, 0.95))


class ServiceUsage(Struct, frozen=True, omit_defaults=True):
    """What one service used in one environment. `model_costs` is by model, dearest first."""

    service_name: str | None
    environment: str | None
    usage: Usage
    model_costs: dict[str, float | None] = {}
    scores: dict[str, ScoreTotals] | None = None

    @property
    def application(self) -> str:
        return self.service_name or UNATTRIBUTED

    @property
    def query(self) -> str:
        unnamed = "" if self.service_name else f"|{UNKNOWN_SERVICE}"
        service = label_term("service_name", self.service_name) + unnamed
        return f"{service} {label_term('environment', self.environment)}"


class ModelUsage(Struct, frozen=True):
    """What the calls to one model used."""

    provider: str | None
    model: str | None
    usage: Usage
    other_names: tuple[str, ...] = ()

    @property
    def query(self) -> str:
        model = (
            any_of_text("model", [self.model, *self.other_names]) if self.model else label_term("model", None)
        )
        return f"{label_term('provider', self.provider)} {model}"


class DayUsage(Struct, frozen=True):
    """What one day's calls used."""

    day: date
    usage: Usage


class Group(Usage, frozen=True, omit_defaults=True):
    """What the calls with the same value of each field in `key` used. `filter` finds exactly those calls.

    `names` are the values as people know them, in the same order.
    """

    key: dict[str, Label]
    names: list[str | None]
    filter: str
    scores: dict[str, ScoreTotals] | None = None


class Report(Struct, frozen=True):
    """The usage report of the application's calls. `excluded` is Verdict's own judge and replay work.

    Services and models are busiest first, and `daily` has the days with calls. `days` is None for all time and for
    a range of dates, and `period` is None if all time has no calls. `filter` finds the calls that are reported.
    `groups` are by the fields in `by`, dearest first, and those of unknown cost come last.
    """

    days: int | None
    period: Days | None
    generated_at: datetime
    total: Usage
    latency: Latency
    daily: list[DayUsage]
    services: list[ServiceUsage]
    models: list[ModelUsage]
    excluded: Usage
    scores: list[ScoreSummary] = []
    filter: str = ""
    by: list[str] = []
    groups: list[Group] = []


class PeriodUsage(Struct, frozen=True):
    """One point of the overview's chart: a day, or several in a long period."""

    period: Days
    usage: Usage
    latency: Latency


class Release(Struct, frozen=True):
    """A release of the application, and the day of its first call."""

    name: str
    first_day: date


class JudgeSpend(Struct, frozen=True):
    """What judge runs reported spending. `cost_usd` covers only the `priced_calls`."""

    calls: int
    priced_calls: int
    cost_usd: float | None


class Overview(Struct, frozen=True):
    """The figures of the overview page.

    `total` and `steps` cover the application's calls, which are `agent` or `unclassified` by workload.
    `stored_traces` counts all time and all workloads. `releases` first appeared in the period.
    """

    days: int | None
    period: Days | None
    stored_traces: int
    total: Usage
    latency: Latency
    steps: list[PeriodUsage]
    releases: list[Release]
    agent: Usage
    unclassified: Usage
    judge: Usage
    replay: Usage
    judge_runs: JudgeSpend
    runs: RunTotals


_Row = TypeVar("_Row", bound=ServiceUsage | ModelUsage)


def top_rows(rows: Sequence[_Row]) -> list[_Row]:
    """The rows that a table has room for: the busiest, and the dearest as well."""
    priced = (row for row in rows if row.usage.cost_usd)
    dearest = nlargest(TOP_ROWS, priced, key=lambda row: row.usage.cost_usd or 0)
    return [*rows[:TOP_ROWS], *(row for row in rows[TOP_ROWS:] if row in dearest)]


def label_term(field: str, value: str | None) -> str:
    """The filter term for a label. Totals count unknown and empty together, so the term matches both."""
    return term_text(field, value) if value else f'{field}=null|""'
