"""The overview and the report: what the application's calls came to over a period."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from itertools import chain

from verdict.app.scores.scores import Scores
from verdict.domain.aggregates import (
    DEFAULT_DAYS,
    Days,
    DayUsage,
    Latency,
    ModelUsage,
    Overview,
    PeriodUsage,
    Report,
    ServiceUsage,
    Usage,
    UsageSums,
)
from verdict.domain.drift.frame import undated
from verdict.domain.ports.aggregates import AggregateRepository
from verdict.domain.ports.runs import RunRepository
from verdict.domain.runs.views import RunFilter
from verdict.domain.traces.model import AGENT_WORKLOAD, INTERNAL_WORKLOADS, UNKNOWN_SERVICE
from verdict.domain.values import utc_now

_MAX_STEPS = 92
_MAX_RELEASES = 30


class Reports:
    """Builds the report and the overview. `days` counts UTC calendar days, today included, and None is all time."""

    def __init__(
        self,
        aggregates: AggregateRepository,
        runs: RunRepository,
        scores: Scores,
        clock: Callable[[], datetime] = utc_now,
    ) -> None:
        self._aggregates = aggregates
        self._runs = runs
        self._scores = scores
        self._clock = clock

    async def report(self, tenant_id: str, days: int | None = DEFAULT_DAYS) -> Report:
        recent = self._recent(days)
        period = recent or await self._aggregates.extent(tenant_id)
        workloads = await self._aggregates.by_workload(tenant_id, recent)
        excluded = _usage_of(workloads, INTERNAL_WORKLOADS)
        if period is None:
            return Report(days, None, self._clock(), Usage.of(()), Latency.of({}), [], [], [], excluded)
        daily = await self._aggregates.by_step(tenant_id, period, 1)
        latencies = await self._aggregates.latencies(tenant_id, period, len(period))
        return Report(
            days=days,
            period=period,
            generated_at=self._clock(),
            total=Usage.of(daily.values()),
            latency=Latency.of(latencies.get(period.first, {})),
            daily=[DayUsage(day, Usage.of([sums])) for day, sums in daily.items()],
            services=await self._services(tenant_id, period),
            models=await self._models(tenant_id, period),
            excluded=excluded,
            scores=[each for each in await self._scores.summaries(tenant_id, period=period) if each.count],
        )

    async def overview(self, tenant_id: str, days: int | None = DEFAULT_DAYS) -> Overview:
        recent, extent = self._recent(days), await self._aggregates.extent(tenant_id)
        period = recent or extent
        ever = await self._aggregates.by_workload(tenant_id, None)
        workloads = await self._aggregates.by_workload(tenant_id, recent) if recent else ever
        # Days before the first call were not watched, so they are not drawn as days without calls.
        drawn = _overlap(period, Days(extent.first, date.max)) if period and extent else None
        steps, latency = await self._steps(tenant_id, drawn) if drawn else ([], Latency.of({}))
        releases = await self._aggregates.releases(tenant_id, drawn, _MAX_RELEASES) if drawn else []
        judge, replay = INTERNAL_WORKLOADS
        return Overview(
            days=days,
            period=period,
            stored_traces=UsageSums.of(ever.values()).calls,
            total=_usage_of(workloads, workloads.keys() - {judge, replay}),
            latency=latency,
            steps=steps,
            releases=releases,
            agent=_usage_of(workloads, [AGENT_WORKLOAD]),
            unclassified=_usage_of(workloads, workloads.keys() - {AGENT_WORKLOAD, judge, replay}),
            judge=_usage_of(workloads, [judge]),
            replay=_usage_of(workloads, [replay]),
            judge_runs=await self._aggregates.judge_spend(tenant_id, recent),
            runs=await self._runs.totals(tenant_id, _runs_in(recent)),
        )

    async def fitting_days(self, tenant_id: str) -> int | None:
        """The usual period, unless all of the calls lie outside it."""
        extent = await self._aggregates.extent(tenant_id)
        usual = Days.ending(self._clock().date(), DEFAULT_DAYS)
        return DEFAULT_DAYS if extent and _overlap(extent, usual) else None

    def _recent(self, days: int | None) -> Days | None:
        return None if days is None else Days.ending(self._clock().date(), days)

    async def _steps(self, tenant_id: str, period: Days) -> tuple[list[PeriodUsage], Latency]:
        length = 1 if len(period) <= _MAX_STEPS else 7 * math.ceil(len(period) / 7 / _MAX_STEPS)
        sums = await self._aggregates.by_step(tenant_id, period, length)
        latencies = await self._aggregates.latencies(tenant_id, period, length)
        steps = [
            PeriodUsage(
                each, Usage.of([sums.get(each.first, UsageSums())]), Latency.of(latencies.get(each.first, {}))
            )
            for each in period.split(length)
        ]
        overall: Counter[int] = Counter()
        for buckets in latencies.values():
            overall.update(buckets)
        return steps, Latency.of(overall)

    async def _services(self, tenant_id: str, period: Days) -> list[ServiceUsage]:
        found = await self._aggregates.by_labels(tenant_id, period, "service_name", "environment", "model")
        merged: dict[tuple[str, str], dict[str, list[UsageSums]]] = defaultdict(lambda: defaultdict(list))
        listed = _listed_names(found)
        for (service, environment, name), sums in sorted(found.items(), key=lambda each: -each[1].cost_usd):
            model = listed[name]
            merged["" if service == UNKNOWN_SERVICE else service, environment][model or "unknown"].append(
                sums
            )
        rows = (
            ServiceUsage(
                service or None,
                environment or None,
                Usage.of(chain.from_iterable(models.values())),
                {model: Usage.of(parts).cost_usd for model, parts in models.items()},
            )
            for (service, environment), models in sorted(merged.items())
        )
        return sorted(rows, key=lambda row: -row.usage.calls)

    async def _models(self, tenant_id: str, period: Days) -> list[ModelUsage]:
        found = await self._aggregates.by_labels(tenant_id, period, "provider", "model")
        listed = _listed_names(found)
        merged: dict[tuple[str, str], dict[str, UsageSums]] = defaultdict(dict)
        for (provider, name), sums in sorted(found.items()):
            merged[provider, listed[name]][name] = sums
        rows = (
            ModelUsage(
                provider or None,
                model or None,
                Usage.of(parts.values()),
                tuple(sorted(parts.keys() - {model})),
            )
            for (provider, model), parts in merged.items()
        )
        return sorted(rows, key=lambda row: -row.usage.calls)


def _listed_names(found: Mapping[tuple[str, ...], UsageSums]) -> dict[str, str]:
    """What to list each model (the last label) as. A name that only failed calls have joins its snapshots."""
    listed = {labels[-1]: labels[-1] for labels in found}
    answered = {labels[-1] for labels, sums in found.items() if sums.failed_calls < sums.calls}
    for name in listed.keys() - answered:
        snapshots = [each for each in answered if undated(each) == name]
        # With several snapshots, nothing says which of them failed.
        listed |= dict.fromkeys([name, *snapshots], snapshots[0] if len(snapshots) == 1 else name)
    return listed


def _usage_of(workloads: Mapping[str, UsageSums], names: Iterable[str]) -> Usage:
    return Usage.of(workloads.get(name, UsageSums()) for name in names)


def _overlap(one: Days, other: Days) -> Days | None:
    first, last = max(one.first, other.first), min(one.last, other.last)
    return Days(first, last) if first <= last else None


def _runs_in(period: Days | None) -> RunFilter:
    if period is None:
        return RunFilter()
    since = datetime.combine(period.first, time(), UTC)
    return RunFilter(since=since, until=since + timedelta(len(period)))
