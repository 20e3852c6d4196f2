"""The overview and the report: what the application's calls came to over a period."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from itertools import chain
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from verdict.app.scores.scores import Scores
from verdict.domain.aggregates import (
    DEFAULT_DAYS,
    Days,
    DayUsage,
    Group,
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
from verdict.domain.errors import InputError
from verdict.domain.ports.aggregates import AggregateRepository
from verdict.domain.ports.clusters import ClusterRepository
from verdict.domain.ports.runs import RunRepository
from verdict.domain.runs.views import RunFilter
from verdict.domain.traces.dates import parse_days
from verdict.domain.traces.filters import Filter, any_of_text, parse_filter
from verdict.domain.traces.groups import GroupField, Label, Labels, group_fields, label_text
from verdict.domain.traces.model import AGENT_WORKLOAD, INTERNAL_WORKLOADS, UNKNOWN_SERVICE
from verdict.domain.values import utc_now

_MAX_STEPS = 92
_MAX_RELEASES = 30
_DAILY = ("started_at", "workload")
_LABELS = ("service_name", "environment", "provider", "model")


class ReportRequest(Struct, frozen=True):
    """What a report covers.

    `since` and `until` are dates as people type them. They are included, and take the place of `days`.
    """

    since: str = ""
    until: str = ""
    where: str = ""
    by: Sequence[str] = ()
    # Whether each group, or else each service, gets its own scores. That reads every score's calls.
    with_row_scores: bool = False


class ValueInUse(Struct, frozen=True):
    """One value of a field, such as a model, with the `filter` that finds its calls and the days that they span."""

    name: str
    filter: str
    calls: int
    first: date
    last: date


_WHOLE = ReportRequest()


class Reports:
    """Builds the report and the overview. `days` counts UTC calendar days, today included, and None is all time."""

    def __init__(
        self,
        aggregates: AggregateRepository,
        runs: RunRepository,
        scores: Scores,
        clusters: ClusterRepository,
        clock: Callable[[], datetime] = utc_now,
    ) -> None:
        self._aggregates = aggregates
        self._runs = runs
        self._scores = scores
        self._clusters = clusters
        self._clock = clock

    async def report(
        self, tenant_id: str, days: int | None = DEFAULT_DAYS, asked: ReportRequest = _WHOLE
    ) -> Report:
        fields, narrowed = group_fields(asked.by), parse_filter(asked.where)
        dates = await self._dates(tenant_id, asked)
        chosen = dates or self._recent(days)
        query = f"{chosen.query if chosen else ''} {asked.where}".strip()
        everything = parse_filter(query)
        where = everything.for_application()
        by_day: dict[date, list[UsageSums]] = defaultdict(list)
        excluded: list[UsageSums] = []
        for (day, workload), sums in (await self._aggregates.usage(tenant_id, everything, _DAILY)).items():
            is_own = workload in INTERNAL_WORKLOADS and where != everything
            (excluded if is_own else by_day[cast(date, day)]).append(sums)
        period = chosen or (Days(min(by_day), max(by_day)) if by_day else None)
        if narrowed != Filter():
            latencies = await self._aggregates.latencies_of(tenant_id, where)
        else:
            latencies = await self._latencies(tenant_id, period) if period else Counter()
        labelled = await self._aggregates.usage(tenant_id, where, _LABELS)
        listed = _listed_names(labelled)
        services = _services(labelled, listed)
        if asked.with_row_scores and not fields:
            scores = await self._aggregates.scores_by(tenant_id, where, _LABELS[:2], _service_of)
            services = [
                replace(row, scores=scores.get((row.service_name, row.environment), {})) for row in services
            ]
        return Report(
            days=None if dates else days,
            period=period,
            generated_at=self._clock(),
            total=Usage.of(chain.from_iterable(by_day.values())),
            latency=Latency.of(latencies),
            daily=[DayUsage(day, Usage.of(by_day[day])) for day in sorted(by_day)],
            services=services,
            models=_models(labelled, listed),
            excluded=Usage.of(excluded),
            scores=[each for each in await self._scores.summaries(tenant_id, query) if each.count],
            filter=query,
            by=[each.name for each in fields],
            groups=await self._groups(tenant_id, query, fields, listed, asked.with_row_scores)
            if fields
            else [],
        )

    async def values_in_use(self, tenant_id: str, field: str) -> list[ValueInUse]:
        """The values that the application's calls have for a field, oldest first."""
        found = await self._aggregates.usage(tenant_id, Filter().for_application(), ("started_at", field))
        listed = _listed_names(found) if field == "model" else {}
        merged: dict[str, list[tuple[date, str, int]]] = defaultdict(list)
        for (day, label), sums in found.items():
            if label:
                merged[str(listed.get(label, label))].append((cast(date, day), str(label), sums.calls))
        values = []
        for name, rows in merged.items():
            days, aliases, calls = zip(*rows, strict=True)
            values.append(
                ValueInUse(name, any_of_text(field, sorted(set(aliases))), sum(calls), min(days), max(days))
            )
        # The length puts r9 before r10, if both came on one day.
        return sorted(values, key=lambda each: (each.first, each.last, len(each.name), each.name))

    async def tag_names(self, tenant_id: str) -> list[str]:
        return await self._aggregates.tag_names(tenant_id)

    async def overview(self, tenant_id: str, days: int | None = DEFAULT_DAYS) -> Overview:
        recent, extent = self._recent(days), await self._aggregates.extent(tenant_id)
        period = recent or extent
        ever = await self._aggregates.by_workload(tenant_id, None)
        workloads = await self._aggregates.by_workload(tenant_id, recent) if recent else ever
        # Days before the first call were not watched, so they are not drawn as days without calls.
        # Nor are days to come, for the sake of a call with a wrong date.
        past = await self._aggregates.extent(tenant_id, Days(date.min, self._clock().date())) or extent
        drawn = past and (_overlap(recent, Days(past.first, date.max)) if recent else past)
        steps = await self._steps(tenant_id, drawn) if drawn else []
        releases = await self._aggregates.releases(tenant_id, drawn, _MAX_RELEASES) if drawn else []
        judge, replay = INTERNAL_WORKLOADS
        return Overview(
            days=days,
            period=period,
            stored_traces=UsageSums.of(ever.values()).calls,
            total=_usage_of(workloads, workloads.keys() - {judge, replay}),
            latency=Latency.of(await self._latencies(tenant_id, period) if period else {}),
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
        return DEFAULT_DAYS if await self._aggregates.extent(tenant_id, self._recent(DEFAULT_DAYS)) else None

    def _recent(self, days: int | None) -> Days | None:
        return None if days is None else Days.ending(self._clock().date(), days)

    async def _dates(self, tenant_id: str, asked: ReportRequest) -> Days | None:
        """An open range ends today, and begins with the first call."""
        since, until, today = asked.since.strip(), asked.until.strip(), self._clock().date()
        if not (since or until):
            return None
        last = parse_days(until, today)[1] if until else today
        if not since:
            earlier = await self._aggregates.extent(tenant_id, Days(date.min, last))
            return Days(earlier.first if earlier else last, last)
        first = parse_days(since, today)[0]
        if first > last:
            raise InputError(
                f"The range begins on {first}, after {'it ends on' if until else 'today,'} {last}"
            )
        return Days(first, last)

    async def _latencies(self, tenant_id: str, period: Days) -> Counter[int]:
        return (await self._aggregates.latencies(tenant_id, period, len(period))).get(period.first, Counter())

    async def _steps(self, tenant_id: str, period: Days) -> list[PeriodUsage]:
        length = 1 if len(period) <= _MAX_STEPS else 7 * math.ceil(len(period) / 7 / _MAX_STEPS)
        sums = await self._aggregates.by_step(tenant_id, period, length)
        latencies = await self._aggregates.latencies(tenant_id, period, length)
        return [
            PeriodUsage(
                each, Usage.of([sums.get(each.first, UsageSums())]), Latency.of(latencies.get(each.first, {}))
            )
            for each in period.split(length)
        ]

    async def _groups(
        self,
        tenant_id: str,
        query: str,
        fields: list[GroupField],
        listed: dict[Label, Label],
        with_scores: bool,
    ) -> list[Group]:
        where, by = parse_filter(query).for_application(), [each.field for each in fields]
        clusters = await self._clusters.names(tenant_id) if "cluster_id" in by else {}
        aliases: dict[Label, list[str]] = defaultdict(list)
        for name, model in listed.items():
            aliases[model].append(str(name))

        def key_of(labels: Labels) -> Labels:
            return tuple(
                listed.get(label, label) if each.field == "model" else each.label(label)
                for each, label in zip(fields, labels, strict=True)
            )

        def term(each: GroupField, label: Label) -> str:
            is_merged = label and each.field == "model" and label in aliases
            return any_of_text("model", sorted(aliases[label])) if is_merged else each.term(label)

        def name_of(each: GroupField, label: Label) -> str | None:
            text = label_text(label)
            return (clusters.get(text, text) if each.field == "cluster_id" else text) or None

        found = await self._aggregates.usage(tenant_id, where, by)
        scores = await self._aggregates.scores_by(tenant_id, where, by, key_of) if with_scores else None

        def build() -> list[Group]:
            merged: dict[Labels, list[UsageSums]] = defaultdict(list)
            for labels, sums in found.items():
                merged[key_of(labels)].append(sums)
            groups = [
                Group.of(
                    parts,
                    key={each.name: label for each, label in zip(fields, key, strict=True)},
                    names=list(map(name_of, fields, key)),
                    filter=" ".join([query, *map(term, fields, key)]).strip(),
                    scores=None if scores is None else scores.get(key, {}),
                )
                for key, parts in merged.items()
            ]
            return sorted(
                groups,
                key=lambda each: (each.cost_usd is None, -(each.cost_usd or 0), -each.calls, each.filter),
            )

        return await asyncio.to_thread(build)


def _service_of(labels: Labels) -> Labels:
    return None if labels[0] == UNKNOWN_SERVICE else labels[0], labels[1]


def _services(found: Mapping[Labels, UsageSums], listed: dict[Label, Label]) -> list[ServiceUsage]:
    merged: dict[tuple[str, ...], dict[str, list[UsageSums]]] = defaultdict(lambda: defaultdict(list))
    for labels, sums in found.items():
        model = label_text(listed[labels[-1]]) or "unknown"
        merged[tuple(map(label_text, _service_of(labels)))][model].append(sums)
    rows = (
        ServiceUsage(
            service or None,
            environment or None,
            Usage.of(chain.from_iterable(models.values())),
            dict(
                sorted(
                    ((model, Usage.of(parts).cost_usd) for model, parts in models.items()),
                    key=lambda each: (-(each[1] or 0), each[0]),
                )
            ),
        )
        for (service, environment), models in sorted(merged.items())
    )
    return sorted(rows, key=lambda row: -row.usage.calls)


def _models(found: Mapping[Labels, UsageSums], listed: dict[Label, Label]) -> list[ModelUsage]:
    merged: dict[tuple[str, str], list[tuple[str, UsageSums]]] = defaultdict(list)
    for (*_, provider, name), sums in found.items():
        merged[label_text(provider), label_text(listed[name])].append((label_text(name), sums))
    rows = (
        ModelUsage(
            provider or None,
            model or None,
            Usage.of(sums for _, sums in parts),
            tuple(sorted({name for name, _ in parts} - {model})),
        )
        for (provider, model), parts in sorted(merged.items())
    )
    return sorted(rows, key=lambda row: -row.usage.calls)


def _listed_names(found: Mapping[Labels, UsageSums]) -> dict[Label, Label]:
    """What to list each model (the last label) as. A name that only failed calls have joins its snapshots."""
    listed = {labels[-1]: labels[-1] for labels in found}
    answered = {labels[-1] for labels, sums in found.items() if sums.failed_calls < sums.calls}
    for name in listed.keys() - answered:
        snapshots = [each for each in answered if each and undated(str(each)) == name]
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
