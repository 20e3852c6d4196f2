"""Fitting a new version. It changes nothing that anyone sees until it is activated."""

import asyncio
from collections import Counter
from datetime import datetime
from itertools import compress

from msgspec import Struct
from msgspec.structs import replace

from verdict.app.clusters.assignment import TraceReader, find_version
from verdict.domain.clusters.assignment import Candidate, Subject
from verdict.domain.clusters.fitting import PreviousClusters, checked_name, fit, within_text_limit
from verdict.domain.clusters.lifecycle import VersionEvent
from verdict.domain.clusters.model import (
    ALGORITHM,
    LOOKBACK_DAYS,
    MAX_FIT_TEXTS,
    MAX_FIT_TRACES,
    ClusterError,
    Definition,
    Limits,
    Reason,
    Selector,
    Strategy,
    Version,
    VersionCounts,
    counts_of,
)
from verdict.domain.clusters.reports import ClusterWarning, disclosures
from verdict.domain.ports.clusters import ClusterRepository
from verdict.domain.traces.context import LABEL
from verdict.domain.traces.model import AGENT_WORKLOAD, INTERNAL_WORKLOADS
from verdict.domain.values import Progress, as_utc, new_id, quietly, utc_now

_MAX_SURVEYED = 10_000
_MAX_LOOKBACK_DAYS = 36_500
_KEYS_LOOKED_FOR = 1000
_VERSIONS_LOOKED_AT = 50


class FitRequest(Struct, frozen=True):
    """What to fit. Without `sampling`, a window that is too large to fit whole is refused."""

    strategy: Strategy
    target_workload: str | None = None
    cutoff: datetime | None = None
    lookback_days: int = LOOKBACK_DAYS
    lexical: bool = False
    sampling: bool = True

    def __post_init__(self) -> None:
        target = self.target_workload
        if target is not None and (not LABEL.fullmatch(target) or target in INTERNAL_WORKLOADS):
            raise ClusterError("invalid_request", f"{target!r} is not the label of an application's workload")
        if not 1 <= self.lookback_days <= _MAX_LOOKBACK_DAYS:
            raise ClusterError("invalid_request", f"The lookback is 1 to {_MAX_LOOKBACK_DAYS:,} days")


class Fitted(Struct, frozen=True):
    """The result of a fit. `kept_count` of the clusters keep the ID and name of an earlier one."""

    version_id: str
    parent_version_id: str | None
    strategy: Strategy
    experimental: bool
    model: str | None
    cluster_count: int
    kept_count: int
    window_count: int
    candidate_count: int
    fit_counts: VersionCounts
    reasons: dict[Reason, int]
    warnings: list[ClusterWarning]


class Eligibility(Struct, frozen=True):
    """How many traces a strategy could use, and why it could not use the others."""

    eligible: int
    ineligible: dict[Reason, int]


class Survey(Struct, frozen=True):
    """Each strategy's eligibility among the newest traces."""

    examined: int
    strategies: dict[Strategy, Eligibility]


class Fitting:
    """Fits new cluster versions."""

    def __init__(self, clusters: ClusterRepository, reader: TraceReader) -> None:
        self._clusters = clusters
        self._reader = reader

    async def survey(self, tenant_id: str, limit: int) -> Survey:
        """How many of the newest traces each strategy could use. Nothing is written."""
        if not 1 <= limit <= _MAX_SURVEYED:
            raise ClusterError("invalid_limit", f"The limit is 1 to {_MAX_SURVEYED:,}")
        traces = await self._clusters.latest(tenant_id, limit)
        strategies = {}
        for strategy in Strategy:
            subjects = await self._reader.subjects(tenant_id, Definition(strategy), traces)
            reasons = Counter(each for each in subjects if isinstance(each, Reason))
            strategies[strategy] = Eligibility(len(traces) - reasons.total(), dict(reasons))
        return Survey(len(traces), strategies)

    async def fit(
        self, tenant_id: str, actor: str, request: FitRequest, progress: Progress = quietly
    ) -> Fitted:
        cutoff = as_utc(request.cutoff or utc_now())
        selector = Selector(request.target_workload, lookback_days=request.lookback_days)
        # An application that labels no workload is the agent: the label only tells it from the judge.
        if selector.target_workload == AGENT_WORKLOAD:
            labelled = await self._clusters.window_count(tenant_id, selector, cutoff)
            selector = replace(selector, with_unlabelled=not labelled)
        model = None
        if request.strategy is not Strategy.EXPLICIT:
            model = await self._reader.model(lexical=request.lexical)
        definition = Definition(request.strategy, selector, model)
        return await self._make(tenant_id, actor, definition, cutoff, None, request.sampling, progress)

    async def refit(
        self, tenant_id: str, actor: str, cutoff: datetime | None = None, progress: Progress = quietly
    ) -> Fitted:
        """Fits again with the active version's strategy, selector and model, and this release's algorithm."""
        parent = await find_version(self._clusters, tenant_id, None)
        definition = replace(parent.definition, algorithm=ALGORITHM, limits=Limits())
        cutoff = as_utc(cutoff or utc_now())
        return await self._make(tenant_id, actor, definition, cutoff, parent.version_id, True, progress)

    async def _make(
        self,
        tenant_id: str,
        actor: str,
        definition: Definition,
        cutoff: datetime,
        parent_id: str | None,
        sampling: bool,
        progress: Progress,
    ) -> Fitted:
        actor = checked_name("The actor", actor)
        progress("reading traces")
        window_count = await self._clusters.window_count(tenant_id, definition.selector, cutoff)
        traces, subjects = await self._sample(tenant_id, definition, cutoff)
        if not sampling and len(traces) < window_count:
            raise ClusterError(
                "fit_candidate_limit",
                f"A fit takes {MAX_FIT_TRACES:,} traces and {MAX_FIT_TEXTS:,} distinct messages, and the window "
                "holds more. Shorten the lookback, or allow sampling",
            )
        vectors = await self._reader.vectors(tenant_id, definition, subjects, progress)
        previous = await self._previous_clusters(tenant_id, definition)
        progress("finding clusters")
        version_id = f"crv_{new_id()[:16]}"
        found = await asyncio.to_thread(
            fit, tenant_id, version_id, subjects, vectors, definition.limits, previous
        )
        reasons = Counter(each.reason for each in found.assignments)
        now = utc_now()
        version = Version(
            version_id=version_id,
            parent_version_id=parent_id,
            definition=definition,
            definition_fingerprint=definition.fingerprint,
            cutoff=cutoff,
            window_count=window_count,
            fit_counts=counts_of(reasons),
            created_at=now,
            created_by=actor,
            clusters=found.clusters,
        )
        decided = list(zip(traces, found.assignments, strict=True))
        event = VersionEvent("refit" if parent_id else "fit", actor, now, version_id)
        await self._clusters.add_version(tenant_id, version, found.names, decided, event)
        return Fitted(
            version_id=version_id,
            parent_version_id=parent_id,
            strategy=definition.strategy,
            experimental=definition.strategy.experimental,
            model=definition.model.label if definition.model else None,
            cluster_count=len(found.clusters),
            kept_count=len(found.names.keys() & previous.names.keys()),
            window_count=window_count,
            candidate_count=len(traces),
            fit_counts=version.fit_counts,
            reasons={reason: count for reason, count in reasons.items() if reason},
            warnings=list(disclosures(version)),
        )

    async def _sample(
        self, tenant_id: str, definition: Definition, cutoff: datetime
    ) -> tuple[list[Candidate], list[Subject]]:
        traces = await self._clusters.sample(tenant_id, definition.selector, cutoff, MAX_FIT_TRACES)
        if len(traces) == MAX_FIT_TRACES and definition.strategy is not Strategy.SEMANTIC:
            # A rare intent key must not be lost to the sampling.
            keyed = await self._clusters.one_of_each_key(
                tenant_id, definition.selector, cutoff, _KEYS_LOOKED_FOR
            )
            traces = list(dict.fromkeys(keyed + traces))[:MAX_FIT_TRACES]
        subjects = await self._reader.subjects(tenant_id, definition, traces)
        kept = within_text_limit(subjects)
        return list(compress(traces, kept)), list(compress(subjects, kept))

    async def _previous_clusters(self, tenant_id: str, definition: Definition) -> PreviousClusters:
        """The clusters to inherit IDs from: the active version's, else the newest's, of those with this model."""
        names = await self._clusters.names(tenant_id)
        active = await self._clusters.active_version_id(tenant_id)
        newest = await self._clusters.newest_versions(tenant_id, _VERSIONS_LOOKED_AT)
        for version_id in [active, *(each.version_id for each in newest if each.definition.model)]:
            version = await self._clusters.version(tenant_id, version_id) if version_id else None
            if version and version.definition.model == definition.model:
                return PreviousClusters(version.clusters, names)
        return PreviousClusters((), names)
