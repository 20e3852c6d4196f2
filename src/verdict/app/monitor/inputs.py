"""What a policy needs of the store: its traffic, and the judgments and assignments that go with it."""

import sys

import numpy as np

from verdict.app.clusters.projection import Projection
from verdict.domain.cohorts.facts import Facts, Ints
from verdict.domain.cohorts.results import Coverage
from verdict.domain.evaluation.sampling import uniform_sample
from verdict.domain.filters import EVALUATOR_FIELD, parse_filter, where
from verdict.domain.judgment import IMPORTED_FINGERPRINT
from verdict.domain.monitor.intake import Intake
from verdict.domain.monitor.policy import Settings
from verdict.domain.ports.evaluators import EvaluatorState
from verdict.domain.ports.facts import FactReads, Stretch

PROJECTED_AT_ONCE = 50_000


class Inputs:
    def __init__(self, facts: FactReads, evaluators: EvaluatorState, projection: Projection) -> None:
        self._facts = facts
        self._evaluators = evaluators
        self._projection = projection

    async def project(self, tenant_id: str, settings: Settings) -> str | None:
        """Assigns new traces to the clusters that the policy goes by. Returns what is left, if anything."""
        versions: list[str | None] = (
            [settings.cluster_registry_version_id] if settings.cluster_registry_version_id else []
        )
        if any(term.field == "cluster_id" for term in parse_filter(settings.where).terms):
            versions.append(None)  # A filter follows the active version.
        for version in versions:
            projected = await self._projection.run(tenant_id, version, limit=PROJECTED_AT_ONCE)
            if projected.pending:
                return (
                    f"{projected.assigned:,} traces were just assigned to clusters, and more are waiting. Run "
                    f"this again, or finish them with: verdict cluster assign --version {projected.version_id}"
                )
        return None

    async def intake(self, tenant_id: str, settings: Settings, after: int, through: int) -> Intake:
        scope, labels = parse_filter(settings.where), [settings.group_by] if settings.group_by else []
        stretch = Stretch(after, through, settings.prospective_target)
        traces = await self._facts.facts(tenant_id, scope.for_application(), labels, stretch)
        runs, revisions = await self._facts.run_facts(tenant_id, scope, labels, stretch)
        return Intake.of(traces, runs, revisions, settings.prospective_target, through)

    async def unjudged(
        self,
        tenant_id: str,
        settings: Settings,
        after: int,
        through: int = sys.maxsize,
        limit: int = sys.maxsize,
    ) -> Ints:
        """The rows in the evaluator's uniform sample that have no result. Imported scores are never awaited."""
        fingerprint = settings.evaluator_fingerprint
        if fingerprint is None or fingerprint == IMPORTED_FINGERPRINT:
            return np.empty(0, np.int64)
        due = uniform_sample(await self._evaluators.sample_rate(tenant_id, fingerprint))
        wanted = (
            parse_filter(settings.where).for_application() & due & where(EVALUATOR_FIELD, "!=", fingerprint)
        )
        return (await self._facts.facts(tenant_id, wanted, stretch=Stretch(after, through, limit))).rows

    async def judged(self, tenant_id: str, settings: Settings, cohort: Facts) -> tuple[Facts, list[Coverage]]:
        coverage = []
        for dimension in settings.evaluator_dimensions:
            verdicts = await self._facts.verdicts(
                tenant_id, settings.evaluator_fingerprint or "", dimension, top_ups=False, rows=cohort.rows
            )
            cohort = verdicts.added_to(cohort)
            coverage.append(verdicts.coverage("current", cohort))
        return cohort, coverage
