"""Reading what explains a change: the calls' attributes, their requests, prompts' edits and the judge's health."""

import asyncio
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from verdict.app.prompts import Prompts
from verdict.domain.drift.explain import Evidence, RequestCalls, explain
from verdict.domain.drift.frame import Ints
from verdict.domain.drift.model import Cell, Explanation
from verdict.domain.ports.aggregates import AggregateRepository, RowRange
from verdict.domain.ports.clusters import ClusterRepository
from verdict.domain.ports.scores import ScoreRepository
from verdict.domain.scores.calibration import HealthStatus
from verdict.domain.traces.filters import JUDGE_PREFIX, ROWS_FIELD, SCORE_PREFIX, where

# Of the scored requests' calls, no more than this are read to explain a change.
_MOST_REQUEST_CALLS = 200_000


class Explainer:
    """Reads the attributes of the calls behind a change, and explains it by them."""

    def __init__(
        self,
        aggregates: AggregateRepository,
        scores: ScoreRepository,
        clusters: ClusterRepository,
        prompts: Prompts,
    ) -> None:
        self._prompts = prompts
        self._aggregates = aggregates
        self._scores = scores
        self._clusters = clusters

    async def explain(
        self, tenant_id: str, cases: Sequence[tuple[Cell, Evidence | None]], evaluator_fingerprint: str | None
    ) -> list[Cell]:
        """The cells that have no evidence as they are, and then the others, each with its explanation."""
        explained = [cell for cell, evidence in cases if not evidence]
        if not (changed := [(cell, evidence) for cell, evidence in cases if evidence]):
            return explained
        rows = np.unique(np.concatenate([evidence.rows for _, evidence in changed]))
        names = await self._clusters.names(tenant_id)
        attributes = replace(await self._aggregates.attributes(tenant_id, rows), names=names)
        judge_warning = (
            await self._judge_warning(tenant_id, evaluator_fingerprint) if evaluator_fingerprint else None
        )
        for cell, evidence in changed:
            named = replace(cell, group_name=names.get(cell.group_id or ""))
            warning = judge_warning if cell.metric.startswith(JUDGE_PREFIX) else None
            is_score = evidence.dated and cell.metric.startswith(SCORE_PREFIX)
            requests = await self._request_calls(tenant_id, evidence.rows) if is_score else None
            explanation = await asyncio.to_thread(explain, named, evidence, attributes, warning, requests)
            explained.append(replace(named, explanation=await self.with_diffs(tenant_id, explanation)))
        return explained

    async def with_diffs(self, tenant_id: str, why: Explanation) -> Explanation:
        coincided = [await self._prompts.with_diff(tenant_id, each) for each in why.coincided]
        return replace(why, coincided=coincided)

    async def _request_calls(self, tenant_id: str, rows: Ints) -> RequestCalls | None:
        """None if no request of these calls has another."""
        own = await self._aggregates.trace_metrics(
            tenant_id, where(ROWS_FIELD, "=", *rows.tolist()), ["request_id"]
        )
        scored = {request: own.rows[at[0]] for request, at in own.labels["request_id"].positions() if request}
        if not scored:
            return None
        calls = await self._aggregates.trace_metrics(
            tenant_id,
            where("request_id", "=", *scored).for_application(),
            ["request_id"],
            RowRange(0, 2**62, _MOST_REQUEST_CALLS),
        )
        if not len(scored) < len(calls) < _MOST_REQUEST_CALLS:
            return None
        attributes = await self._aggregates.attributes(tenant_id, np.sort(calls.rows))
        order = np.argsort(calls.rows)
        requests = calls.labels["request_id"].take(order[np.isin(calls.rows[order], attributes.rows)])
        return RequestCalls(
            np.array([scored[requests.values[code] or ""] for code in requests.codes]), attributes
        )

    async def _judge_warning(self, tenant_id: str, fingerprint: str) -> str | None:
        """A warning if the judge's latest check of its own health failed."""
        for latest in await self._scores.health(tenant_id, fingerprint, 1):
            if latest.status == HealthStatus.DEGRADED:
                return f"The judge itself may have changed: evaluator {fingerprint[:12]} is {latest.summary}."
        return None
