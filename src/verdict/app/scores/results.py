"""Reading what judges found, and how far they can be trusted. Nothing is called or written."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from verdict.domain.errors import InputError
from verdict.domain.paging import PAGE_SIZE, checked_page_size
from verdict.domain.ports.clusters import ClusterRepository
from verdict.domain.ports.scores import ScoreRepository
from verdict.domain.scores.calibration import (
    Calibration,
    ClusterRates,
    EvaluatorHealthRecord,
    EvaluatorRates,
    PassRate,
    ScoreCounts,
    calibrate,
    disagreeing,
    pass_rate,
)
from verdict.domain.scores.judging import Questions
from verdict.domain.scores.model import Evaluator, LabelledVerdict, choose_evaluator, find_evaluator, is_named
from verdict.domain.scores.planning import JudgeRun, KeptEvaluator, kept_filter
from verdict.domain.traces.filters import parse_filter
from verdict.domain.values import is_id, utc_now


class EvaluationResults:
    """Reads pass rates, calibration and judge runs. An `evaluator` is a name, a fingerprint or its start."""

    def __init__(self, scores: ScoreRepository, clusters: ClusterRepository) -> None:
        self._scores = scores
        self._clusters = clusters

    async def pass_rates(
        self, tenant_id: str, evaluator: str | None = None, where: str = "", *, by_cluster: bool = False
    ) -> list[EvaluatorRates]:
        """The pass rates of each evaluator, or of the one that is named."""
        known = await self._scores.evaluators(tenant_id)
        chosen = [find_evaluator(known, evaluator)] if evaluator else known
        return [await self._rates_of(tenant_id, each, where, by_cluster) for each in chosen]

    async def calibration(self, tenant_id: str, evaluator: str | None = None, where: str = "") -> Calibration:
        """An evaluator's agreement with every label, whether or not its trace was drawn at random."""
        chosen = choose_evaluator(await self._scores.evaluators(tenant_id), evaluator)
        labelled = await self.labelled(tenant_id, chosen.fingerprint, where)
        disputed = {each.label.trace_id for name in chosen.dimensions for each in disagreeing(labelled, name)}
        judged = await self._scores.judgments_of(tenant_id, list(disputed), chosen.unit)
        reasoning = {
            (trace_id, score.name): score.reasoning
            for trace_id, judgments in judged.items()
            for judgment in reversed(judgments)
            if judgment.evaluator_fingerprint == chosen.fingerprint
            for score in judgment.dimensions
        }
        found = await asyncio.to_thread(calibrate, chosen, labelled, reasoning)
        return replace(found, questions=(await self.questions(tenant_id)).wording(chosen.fingerprint))

    async def labelled(self, tenant_id: str, fingerprint: str, where: str = "") -> list[LabelledVerdict]:
        return await self._scores.labelled_verdicts(
            tenant_id, fingerprint, parse_filter(where).for_application()
        )

    async def health(
        self, tenant_id: str, fingerprint: str | None = None, limit: int = PAGE_SIZE
    ) -> list[EvaluatorHealthRecord]:
        """Sentinel results, newest first. They include judges that failed the test and judged nothing."""
        if fingerprint and not is_id(fingerprint):
            return []
        return await self._scores.health(tenant_id, fingerprint, checked_page_size(limit))

    async def questions(self, tenant_id: str) -> Questions:
        return await self._scores.questions(tenant_id)

    async def kept(self, tenant_id: str) -> list[KeptEvaluator]:
        """The evaluators that can be run again. The one that was last run comes first."""
        return await self._scores.kept_evaluators(tenant_id)

    async def kept_as(self, tenant_id: str, wanted: str) -> KeptEvaluator:
        """Of several with this name, the one that was last run."""
        kept = await self.kept(tenant_id)
        for each in kept:
            if is_named(wanted, each.judge.rubric.name, each.fingerprint):
                return each
        names = ", ".join(dict.fromkeys(each.judge.rubric.name for each in kept))
        raise InputError(
            f"No evaluator is kept as {wanted!r}. One is kept once it has run. Kept: {names or 'none'}"
        )

    async def runs(self, tenant_id: str, limit: int = PAGE_SIZE) -> list[JudgeRun]:
        """Judge runs, newest first. A running one shows its progress, whichever process runs it."""
        return await self._scores.recent_runs(tenant_id, checked_page_size(limit), utc_now())

    async def _rates_of(
        self, tenant_id: str, evaluator: Evaluator, where: str, by_cluster: bool
    ) -> EvaluatorRates:
        scope = parse_filter(where).for_application()
        rate = await self._scores.sample_rate(tenant_id, evaluator.fingerprint)
        labelled = await self._scores.labelled_verdicts(tenant_id, evaluator.fingerprint, scope)
        by_row = sorted(labelled, key=lambda each: each.row)
        newest = {each.label.dimension: each.row for each in by_row if each.is_random}
        own = kept_filter(await self.kept(tenant_id), evaluator.fingerprint)
        asked = tenant_id, evaluator, scope, rate, parse_filter(own), newest
        overall = await self._scores.score_counts(*asked, by_cluster=False)
        clustered = await self._scores.score_counts(*asked, by_cluster=True) if by_cluster else {}
        names = await self._clusters.names(tenant_id) if by_cluster else {}
        labelled_in = defaultdict(list)
        for each in labelled:
            labelled_in[each.cluster_id].append(each)

        def clusters() -> list[ClusterRates]:
            found = [
                ClusterRates(key, names.get(key, key), _rates(evaluator, clustered, key, labelled_in[key]))
                for key in {cluster_id for cluster_id, _ in clustered}
                if key is not None
            ]
            return sorted(found, key=lambda cluster: (cluster.name, cluster.cluster_id))

        return EvaluatorRates(
            evaluator=evaluator,
            synthetic=evaluator.synthetic,
            sample_rate=rate,
            health=next(iter(await self._scores.health(tenant_id, evaluator.fingerprint, 1)), None),
            dimensions=await asyncio.to_thread(_rates, evaluator, overall, None, labelled),
            clusters=await asyncio.to_thread(clusters),
            questions=(await self.questions(tenant_id)).wording(evaluator.fingerprint),
            where=own,
        )


def _rates(
    evaluator: Evaluator,
    counts: dict[tuple[str | None, str], ScoreCounts],
    cluster_id: str | None,
    labelled: Sequence[LabelledVerdict],
) -> list[PassRate]:
    return [
        pass_rate(
            name,
            counts.get((cluster_id, name), ScoreCounts()),
            [each for each in labelled if each.label.dimension == name],
        )
        for name in evaluator.dimensions
    ]
