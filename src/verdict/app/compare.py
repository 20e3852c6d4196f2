"""Comparing two cohorts of stored traces and agent runs. Nothing is written."""

import asyncio

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from verdict.app.evaluation.meaning import Meaning
from verdict.app.explain import Explainer
from verdict.domain.cohorts import unreadable
from verdict.domain.cohorts.compare import Thresholds, compare
from verdict.domain.cohorts.evidence import Evidence
from verdict.domain.cohorts.facts import Facts
from verdict.domain.cohorts.grouping import grouping_field
from verdict.domain.cohorts.metrics import Metric, metrics_for, run_metrics
from verdict.domain.cohorts.model_names import for_any_model, left_out_warnings, named_models
from verdict.domain.cohorts.rates import rates_of
from verdict.domain.cohorts.results import Cell, Comparison, Coverage
from verdict.domain.cohorts.wording import count
from verdict.domain.errors import InputError
from verdict.domain.filters import Filter, parse_filter
from verdict.domain.judgment import Evaluator, find_evaluator
from verdict.domain.ports.clusters import ClusterDirectory
from verdict.domain.ports.facts import FactReads
from verdict.domain.ports.judgments import JudgmentReads
from verdict.domain.times import to_micros, utc_now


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


class Cohorts(Struct, frozen=True):
    """The two sides of a comparison, and what is measured on them. `group_by` names their labels."""

    sides: tuple[Facts, Facts]
    metrics: tuple[Metric, ...]
    group_by: str | None
    evaluator: Evaluator | None
    coverage: list[Coverage]
    misdated: int = 0

    def cases(self, cells: list[Cell]) -> list[tuple[Cell, Evidence]]:
        rates = {rate.name: rate for rate in rates_of(self.metrics)}
        return [(cell, Evidence.of(cell, rates[cell.metric], self.sides, self.group_by)) for cell in cells]


class Compare:
    def __init__(
        self,
        facts: FactReads,
        judgments: JudgmentReads,
        clusters: ClusterDirectory,
        explainer: Explainer,
        meaning: Meaning | None = None,
    ) -> None:
        """With `meaning`, what the responses say is compared too."""
        self._meaning = meaning
        self._facts = facts
        self._judgments = judgments
        self._clusters = clusters
        self._explainer = explainer

    async def run(self, tenant_id: str, request: CompareRequest) -> Comparison:
        cohorts = await self.cohorts(tenant_id, request, grouping_field(request.group_by))
        comparison = await self.test(tenant_id, cohorts, request.thresholds)
        if self._meaning:
            level = request.thresholds.p_threshold
            semantic = await self._meaning.compare(tenant_id, cohorts.sides, cohorts.group_by, level)
            comparison = replace(
                comparison, semantic=semantic, status="alert" if semantic.changes else comparison.status
            )
        warnings = await self._models_left_out(tenant_id, request, cohorts.sides)
        version = cohorts.group_by == "cluster_id" and await self._clusters.active_version_id(tenant_id)
        if version and (waiting := await self._clusters.unassigned_count(tenant_id, version)):
            warnings.append(f"Not yet in any cluster: {count(waiting, 'trace')}. Run: verdict cluster assign")
        return replace(comparison, warnings=[*comparison.warnings, *warnings])

    async def cohorts(self, tenant_id: str, request: CompareRequest, group_by: str | None) -> Cohorts:
        evaluator = None
        if request.evaluator:
            evaluator = find_evaluator(await self._judgments.evaluators(tenant_id), request.evaluator)
        reference, current, misdated = await self._sides(tenant_id, request, [group_by] if group_by else [])
        coverage: list[Coverage] = []
        dimensions = _dimensions(evaluator, request.dimensions)
        fingerprint = evaluator.fingerprint if evaluator else ""
        for dimension in dimensions:
            verdicts = await self._facts.verdicts(
                tenant_id, fingerprint, dimension, top_ups=group_by == "cluster_id"
            )
            reference, current = verdicts.added_to(reference), verdicts.added_to(current)
            coverage += verdicts.coverage("reference", reference), verdicts.coverage("current", current)
        runs = np.concatenate((reference.runs(), current.runs()))
        metrics = () if runs.any() and runs.all() else metrics_for(dimensions)
        if runs.any():
            metrics += run_metrics({*reference.columns, *current.columns})
        return Cohorts((reference, current), metrics, group_by, evaluator, coverage, misdated)

    async def test(self, tenant_id: str, cohorts: Cohorts, thresholds: Thresholds) -> Comparison:
        if blind := unreadable.mostly_unreadable(cohorts.sides):
            reference, current = map(unreadable.counting_unreadable, cohorts.sides)
            cohorts = replace(cohorts, sides=(reference, current))
        result = await asyncio.to_thread(
            compare, *cohorts.sides, cohorts.metrics, thresholds, cohorts.group_by
        )
        if blind:
            result = unreadable.unless_refusals_rose(result)
        if cohorts.misdated:
            result = replace(
                result, warnings=[f"Left out: {count(cohorts.misdated, 'call')} dated in the future"]
            )
        result = result.with_group_names(await self._clusters.names(tenant_id))
        fingerprint = cohorts.evaluator.fingerprint if cohorts.evaluator else None
        explained: dict[Cell, Cell] = {}
        # Each group's sample is read once, and let go before the next.
        for group_id in {cell.group_id for cell in result.cells if cell.alert}:
            alerts = [cell for cell in result.cells if cell.alert and cell.group_id == group_id]
            cases = await asyncio.to_thread(cohorts.cases, alerts)
            explanations = await self._explainer.explain(tenant_id, cases, fingerprint)
            explained.update(zip(alerts, explanations, strict=True))
        cells = [explained.get(cell, cell) for cell in result.cells]
        return replace(result, cells=cells, evaluator=cohorts.evaluator, coverage=cohorts.coverage)

    async def _sides(
        self, tenant_id: str, request: CompareRequest, labels: list[str]
    ) -> tuple[Facts, Facts, int]:
        """The reference, the current side, and how many calls were left out for their dates."""
        scope = parse_filter(request.where)
        if not (request.reference and request.current):
            facts = await self._matching(tenant_id, scope, labels)
            misdated = unreadable.misdated(facts, to_micros(utc_now()))
            facts = facts.take(~misdated) if misdated.any() else facts
            return *await asyncio.to_thread(facts.split, request.reference_ratio), int(misdated.sum())
        reference, current = [
            await self._matching(tenant_id, scope & parse_filter(side), labels)
            for side in (request.reference, request.current)
        ]
        shared = np.isin(current.rows, reference.rows)
        if traces := np.count_nonzero(shared & ~current.runs()):
            raise InputError(f"{traces:,} traces match both the reference and the current filter. Narrow one")
        if shared.any():
            raise InputError("Some agent runs match both the reference and the current filter. Narrow one")
        return reference, current, 0

    async def _models_left_out(
        self, tenant_id: str, request: CompareRequest, sides: tuple[Facts, Facts]
    ) -> list[str]:
        compared = np.concatenate([side.rows for side in sides])
        warnings: list[str] = []
        for side in dict.fromkeys((request.reference, request.current)):
            where = parse_filter(request.where) & parse_filter(side or "")
            if named := named_models(where):
                calls = await self._facts.facts(tenant_id, for_any_model(where).for_application(), ["model"])
                warnings += left_out_warnings(
                    named, calls.labels["model"].take(~np.isin(calls.rows, compared))
                )
        return list(dict.fromkeys(warnings))

    async def _matching(self, tenant_id: str, where: Filter, labels: list[str]) -> Facts:
        traces = await self._facts.facts(tenant_id, where.for_application(), labels)
        runs, _ = await self._facts.run_facts(tenant_id, where, labels)
        return await asyncio.to_thread(Facts.joined, [traces, runs])


def _dimensions(evaluator: Evaluator | None, wanted: tuple[str, ...]) -> tuple[str, ...]:
    known = evaluator.dimensions if evaluator else ()
    if unknown := [name for name in wanted if name not in known]:
        raise InputError(
            f"The evaluator has no dimension {unknown[0]!r}. It has: {', '.join(known) or 'none'}"
        )
    return wanted or known
