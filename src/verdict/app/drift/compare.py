"""Comparing two sets of stored calls and runs. No result is stored."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

import numpy as np
from msgspec import Struct, field
from msgspec.structs import astuple, replace

from verdict.app.drift.answers import AnswerReader, SemanticComparer
from verdict.app.drift.explainer import Explainer
from verdict.app.drift.scores import ScoreMetrics
from verdict.domain.drift.compare import (
    Thresholds,
    compare_parts,
    counting_unreadable,
    mostly_unreadable,
    status_of,
    unless_refusals_rose,
)
from verdict.domain.drift.frame import (
    LabelColumn,
    MetricFrame,
    Sides,
    first_newer,
    for_any_model,
    grouping_field,
    left_out_warnings,
    named_models,
    with_snapshots_joined,
)
from verdict.domain.drift.model import RUN_METRICS, TRACE_METRICS, Cell, Comparison, JudgeCoverage, Metric
from verdict.domain.drift.parts import MOST_HELD, Dealer, Parts, Spill, first_misdated, mapped, sample
from verdict.domain.drift.scores import (
    ScoreRate,
    asked,
    coverage,
    parts_with_scores,
    positions_in,
    without_score_metrics,
)
from verdict.domain.drift.sides import judge_sides, settled
from verdict.domain.errors import InputError
from verdict.domain.ports.aggregates import AggregateRepository
from verdict.domain.ports.clusters import ClusterRepository
from verdict.domain.ports.scores import ScoreRepository
from verdict.domain.scores.model import Evaluator, find_evaluator
from verdict.domain.traces.filters import PROVIDER_MODEL, Filter, parse_filter
from verdict.domain.values import Progress, count, quietly, to_micros, utc_now

T = TypeVar("T")

_SIDE_NAMES: tuple[Literal["reference", "current"], ...] = "reference", "current"


class CompareRequest(Struct, frozen=True):
    """Without `reference` and `current`, the older `reference_ratio` of the traces is the reference."""

    reference: str | None = None
    current: str | None = None
    where: str = ""
    group_by: str | None = None
    evaluator: str | None = None
    reference_ratio: float = 0.8
    thresholds: Thresholds = field(default_factory=Thresholds)
    # Of the evaluator. By default, all of them.
    dimensions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.reference) != bool(self.current):
            raise InputError(
                "Give both a reference and a current filter, or neither to compare older with newer"
            )
        if not 0.5 <= self.reference_ratio < 1:
            raise InputError("reference_ratio must be at least 0.5 and below 1")

    @property
    def filters(self) -> list[Filter]:
        """One for each side, or one for both if they are split by time."""
        sides = [self.reference, self.current] if self.reference else [""]
        return [parse_filter(self.where) & parse_filter(side or "") for side in sides]


class ComparedCalls(Struct, frozen=True):
    """The two sides of a comparison, and what is measured on them. Their labels are the strata and `group_by`.

    `parts` hold every call. `sample` is all of them too if they are one part, and else a random sample.
    """

    parts: Parts[Sides]
    sample: Sides
    metrics: tuple[Metric, ...]
    group_by: str | None
    evaluator: Evaluator | None
    coverage: list[JudgeCoverage]
    warnings: list[str]


class Compare:
    def __init__(
        self,
        aggregates: AggregateRepository,
        scores: ScoreRepository,
        clusters: ClusterRepository,
        explainer: Explainer,
        answers: AnswerReader,
        spill: Spill,
        meaning: SemanticComparer | None = None,
    ) -> None:
        """With `meaning`, what the responses say is compared too."""
        self._meaning = meaning
        self._spill = spill
        self._answers = answers
        self._aggregates = aggregates
        self._scores = scores
        self._clusters = clusters
        self._explainer = explainer

    async def run(self, tenant_id: str, request: CompareRequest, progress: Progress = quietly) -> Comparison:
        for text in filter(None, (request.where, request.reference, request.current)):
            await self._scores.check_filter(tenant_id, parse_filter(text))
        calls = await self.read(tenant_id, request, grouping_field(request.group_by), progress)
        comparison = await self.test(tenant_id, calls, request.thresholds)
        sides = calls.sample
        comparison = replace(comparison, differences=await self._answers.differences(tenant_id, sides) or [])
        if self._meaning:
            level = request.thresholds.p_threshold
            semantic = await self._meaning.compare(tenant_id, sides, calls.group_by, level)
            comparison = replace(
                comparison, semantic=semantic, status="alert" if semantic.changes else comparison.status
            )
        warnings = await self._models_left_out(tenant_id, request, calls.parts)
        version = calls.group_by == "cluster_id" and await self._clusters.active_version_id(tenant_id)
        if version and (waiting := await self._clusters.unassigned_count(tenant_id, version)):
            warnings.append(f"Not yet in any cluster: {count(waiting, 'trace')}. Run: verdict cluster assign")
        return replace(comparison, warnings=[*comparison.warnings, *warnings])

    async def read(
        self,
        tenant_id: str,
        request: CompareRequest,
        group_by: str | None,
        progress: Progress = quietly,
        *,
        every_score: bool = True,
    ) -> ComparedCalls:
        """Without `every_score`, there is no metric `score.*`."""
        evaluator = None
        if request.evaluator:
            evaluator = find_evaluator(await self._scores.evaluators(tenant_id), request.evaluator)
        parts, misdated = await self._sides(tenant_id, request, group_by, progress)
        if group_by == PROVIDER_MODEL:
            parts = await self._with_snapshots_joined(parts)
        metrics = await asyncio.to_thread(_metrics_of, parts)
        scores, scope = ScoreMetrics(self._aggregates, self._scores), parse_filter(request.where)
        fingerprint = evaluator.fingerprint if evaluator else ""
        dimensions = checked_dimensions(evaluator, request.dimensions)
        named = asked(fingerprint, dimensions, top_ups=group_by == "cluster_id")
        named |= await scores.watched(tenant_id, fingerprint)
        named = named if every_score else without_score_metrics(named)
        rates = await scores.rates(tenant_id, named, *request.filters)
        judged = await asyncio.to_thread(_coverage, parts, rates)
        metrics += tuple(each.metric for each in rates)
        # Only a monitor gets this far with a score that has not arrived.
        warnings = list(map(str, await self._scores.filter_problems(tenant_id, scope)))
        if misdated:
            warnings.append(f"Left out: {count(misdated, 'call')} dated in the future")
        if rates:
            scored = parts_with_scores(parts, rates)
            parts = await asyncio.to_thread(self._spill if len(parts) > 1 else list, scored)
        some, _ = await asyncio.to_thread(sample, parts, lambda side: np.ones(len(side), bool))
        return ComparedCalls(parts, some, metrics, group_by, evaluator, judged, warnings)

    async def test(self, tenant_id: str, calls: ComparedCalls, thresholds: Thresholds) -> Comparison:
        if blind := mostly_unreadable(calls.sample):
            calls = replace(calls, parts=await self._on_each_side(calls.parts, counting_unreadable))
        result = await asyncio.to_thread(
            compare_parts, calls.parts, calls.metrics, thresholds, calls.group_by
        )
        if blind:
            result = unless_refusals_rose(result)
        fingerprint = calls.evaluator.fingerprint if calls.evaluator else None
        groups = judge_sides(result.cells, calls.parts, calls.metrics, thresholds, calls.group_by)
        judged: list[Cell] = []
        # Each group's sample is read once, and let go before the next.
        while group := await asyncio.to_thread(next, groups, None):
            judged += await self._explainer.explain(tenant_id, group, fingerprint)
        cells = settled(judged)
        return replace(
            result,
            status=status_of(cells),
            cells=cells,
            evaluator=calls.evaluator,
            coverage=calls.coverage,
            warnings=calls.warnings,
        ).with_group_names(await self._clusters.names(tenant_id))

    async def _sides(
        self, tenant_id: str, request: CompareRequest, group_by: str | None, progress: Progress
    ) -> tuple[Parts[Sides], int]:
        """The reference and the current side, and how many calls were left out for their dates."""
        filters, labels = request.filters, [group_by] if group_by else []
        for each in filters:
            labels += await self._aggregates.dividing_fields(tenant_id, each.for_application())
        parts = await self._matching(tenant_id, filters, list(dict.fromkeys(labels)), progress)
        if request.reference:
            await asyncio.to_thread(_check_apart, parts)
            return await self._mapped(parts, lambda both: (both[0], both[1])), 0
        strays = await asyncio.to_thread(
            first_misdated, lambda: (calls for (calls,) in parts), to_micros(utc_now())
        )

        def dated(part: list[MetricFrame]) -> MetricFrame:
            return part[0].take(part[0].started_at < strays[0]) if strays else part[0]

        first = await asyncio.to_thread(first_newer, lambda: map(dated, parts), request.reference_ratio)
        return await self._mapped(parts, lambda part: dated(part).split_at(first)), strays[1] if strays else 0

    async def _matching(
        self, tenant_id: str, filters: list[Filter], labels: list[str], progress: Progress
    ) -> Parts[list[MetricFrame]]:
        """The calls and runs of each filter."""
        dealer = Dealer(len(filters), self._spill)
        for side, each in enumerate(filters):
            async for calls in self._aggregates.trace_batches(
                tenant_id,
                each.for_application(),
                labels,
                MOST_HELD,
                by_time=len(filters) == 1,
                progress=progress,
            ):
                await asyncio.to_thread(dealer.add, side, calls)
                del calls
            runs, _ = await self._aggregates.run_metrics(tenant_id, each, labels)
            await asyncio.to_thread(dealer.add, side, runs)
        return await asyncio.to_thread(dealer.parts)

    async def _models_left_out(
        self, tenant_id: str, request: CompareRequest, parts: Parts[Sides]
    ) -> list[str]:
        warnings: list[str] = []
        for side in request.filters:
            if named := named_models(side):
                any_model = for_any_model(side).for_application()
                batches = self._aggregates.trace_batches(tenant_id, any_model, ["model"], MOST_HELD)
                left_out = [
                    await asyncio.to_thread(_on_neither_side, calls, parts) async for calls in batches
                ]
                warnings += left_out_warnings(named, LabelColumn.joined(left_out))
        return list(dict.fromkeys(warnings))

    async def _with_snapshots_joined(self, parts: Parts[Sides]) -> Parts[Sides]:
        """Without this, a model's failed calls could be one group, always at 100%, and its answers another."""
        models = {name for sides in parts for side in sides for name in side.labels[PROVIDER_MODEL].values}
        listed = with_snapshots_joined(set(filter(None, models)))

        def joined(side: MetricFrame) -> MetricFrame:
            names = side.labels[PROVIDER_MODEL].mapped(listed.get)
            return replace(side, labels={**side.labels, PROVIDER_MODEL: names})

        return await self._on_each_side(parts, joined)

    async def _mapped(self, parts: Parts[T], change: Callable[[T], Sides]) -> Parts[Sides]:
        return await asyncio.to_thread(mapped, parts, change, self._spill)

    async def _on_each_side(
        self, parts: Parts[Sides], change: Callable[[MetricFrame], MetricFrame]
    ) -> Parts[Sides]:
        return await self._mapped(parts, lambda sides: (change(sides[0]), change(sides[1])))


def _check_apart(parts: Parts[list[MetricFrame]]) -> None:
    shared = np.concatenate([now.runs()[np.isin(now.rows, before.rows)] for before, now in parts])
    if traces := np.count_nonzero(~shared):
        raise InputError(f"{traces:,} traces match both the reference and the current filter. Narrow one")
    if len(shared):
        raise InputError("Some agent runs match both the reference and the current filter. Narrow one")


def _metrics_of(parts: Parts[Sides]) -> tuple[Metric, ...]:
    runs, size = np.sum([(side.runs().sum(), len(side)) for sides in parts for side in sides], axis=0)
    return (*(() if 0 < runs == size else TRACE_METRICS), *(RUN_METRICS.values() if runs else ()))


def _coverage(parts: Parts[Sides], rates: Sequence[ScoreRate]) -> list[JudgeCoverage]:
    judged = [rate for rate in rates if rate.question]
    by_part = (
        [
            each
            for rate in judged
            for side in zip(_SIDE_NAMES, sides, strict=True)
            for each in coverage([rate], *side)
        ]
        for sides in (parts if judged else ())
    )
    return [
        JudgeCoverage(*astuple(same[0])[:2], *np.sum([astuple(each)[2:] for each in same], axis=0).tolist())
        for same in zip(*by_part, strict=True)
    ]


def _on_neither_side(calls: MetricFrame, parts: Parts[Sides]) -> LabelColumn:
    """The models of those calls that are not compared."""
    left = np.ones(len(calls), bool)
    for side in (side for sides in parts for side in sides):
        left[positions_in(calls, side.rows)[1]] = False
    return calls.labels["model"].take(left)


def checked_dimensions(evaluator: Evaluator | None, wanted: tuple[str, ...]) -> tuple[str, ...]:
    """The wanted dimensions, or else all that the evaluator has."""
    known = evaluator.call_dimensions if evaluator else ()
    if unknown := [name for name in wanted if name not in known]:
        raise InputError(
            f"The evaluator has no dimension {unknown[0]!r}. It has: {', '.join(known) or 'none'}"
        )
    return wanted or known
