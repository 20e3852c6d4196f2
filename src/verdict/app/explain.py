"""Explaining alerts. Traits are read only now, and only for the rows of the evidence."""

import asyncio
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from verdict.domain.cohorts.evidence import Evidence
from verdict.domain.cohorts.explain import explain
from verdict.domain.cohorts.results import Cell
from verdict.domain.evaluation.health import HealthStatus
from verdict.domain.filters import JUDGE_PREFIX
from verdict.domain.ports.clusters import ClusterDirectory
from verdict.domain.ports.evaluators import EvaluatorState
from verdict.domain.ports.facts import FactReads


class Explainer:
    def __init__(self, facts: FactReads, evaluators: EvaluatorState, clusters: ClusterDirectory) -> None:
        self._facts = facts
        self._evaluators = evaluators
        self._clusters = clusters

    async def explain(
        self, tenant_id: str, cases: Sequence[tuple[Cell, Evidence]], evaluator_fingerprint: str | None
    ) -> list[Cell]:
        """The cells, each with its explanation."""
        rows = np.unique(np.concatenate([evidence.rows for _, evidence in cases]))
        names = await self._clusters.names(tenant_id)
        traits = replace(await self._facts.traits(tenant_id, rows), names=names)
        doubt = await self._doubt(tenant_id, evaluator_fingerprint) if evaluator_fingerprint else None
        explained = []
        for cell, evidence in cases:
            named = replace(cell, group_name=names.get(cell.group_id or ""))
            warning = doubt if cell.metric.startswith(JUDGE_PREFIX) else None
            explanation = await asyncio.to_thread(explain, named, evidence, traits, warning)
            explained.append(replace(named, explanation=explanation))
        return explained

    async def _doubt(self, tenant_id: str, fingerprint: str) -> str | None:
        for latest in await self._evaluators.health(tenant_id, fingerprint, 1):
            if latest.status == HealthStatus.DEGRADED:
                return f"The judge itself may have changed: evaluator {fingerprint[:12]} is {latest.summary}."
        return None
