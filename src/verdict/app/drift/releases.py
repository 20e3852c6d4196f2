"""Checking releases, prompt versions and models. Nothing is stored, so a result is never out of date."""

import asyncio
from collections.abc import Sequence
from datetime import date

import numpy as np
from msgspec.structs import replace

from verdict.app.drift.answers import AnswerReader
from verdict.app.drift.explainer import Explainer
from verdict.app.drift.scores import ScoreMetrics
from verdict.app.drift.sources import during
from verdict.domain.aggregates import Days
from verdict.domain.drift import releases
from verdict.domain.drift.changes import Event
from verdict.domain.drift.checkpoint import Checkpoint
from verdict.domain.drift.compare import period_of
from verdict.domain.drift.frame import MetricFrame, Sides
from verdict.domain.drift.model import RUN_METRICS, TRACE_METRICS, Metric
from verdict.domain.drift.releases import ReleaseCheck
from verdict.domain.drift.rollouts import MODEL_NAME, PLACES, RELEASE, Rollout, failing_models, rollouts
from verdict.domain.drift.rollups import (
    ALL_TIME,
    CALLS,
    DAY,
    ERRORS,
    SLOT_MICROS,
    WEEK,
    Rollups,
    slot_of,
    without_strays,
)
from verdict.domain.drift.scores import with_scores
from verdict.domain.drift.sides import settled
from verdict.domain.errors import InputError
from verdict.domain.ports.aggregates import AggregateRepository, RowRange
from verdict.domain.ports.monitors import MonitorRepository
from verdict.domain.ports.scores import ScoreRepository
from verdict.domain.traces.filters import Filter, parse_filter, where
from verdict.domain.values import stable_id, utc_now

# Of more calls than this, before a release or since, a sample is read.
_MOST_BEFORE, _MOST_SINCE = 40_000, 250_000
# A monitor checks a release again each time that its calls have grown by this factor.
_GROWTH = 1.2
_ANY_DAY = Days(date.min, date.max)
_INCIDENTS_SEARCHED = 1_000


class Releases:
    def __init__(
        self,
        aggregates: AggregateRepository,
        scores: ScoreRepository,
        monitors: MonitorRepository,
        explainer: Explainer,
        answers: AnswerReader,
    ) -> None:
        self._aggregates = aggregates
        self._scores = ScoreMetrics(aggregates, scores)
        self._monitors = monitors
        self._explainer = explainer
        self._answers = answers

    async def checks(
        self,
        tenant_id: str,
        value: str | None = None,
        filter: str = "",
        limit: int | None = None,
        offset: int = 0,
    ) -> list[ReleaseCheck]:
        """Newest first. With a `value`, only those of that name, and also how their answers changed."""
        if limit is not None and limit < 1:
            raise InputError("The limit must be at least 1")
        scope = parse_filter(filter)
        rollups, found = await self.rollouts(tenant_id, scope)
        if value is not None and not (found := [each for each in found if each.value == value]):
            raise InputError(
                f"No release, prompt version or model is named {value!r}. List them with: verdict releases"
            )
        incidents = await self._monitors.incidents(tenant_id, None, None, _INCIDENTS_SEARCHED, 0)
        checks = []
        for rollout in found[max(offset, 0) :][:limit]:
            check, sides = await self.check(tenant_id, scope, rollups, rollout)
            if sides and value is not None:
                check = replace(check, differences=await self._answers.differences(tenant_id, sides))
            checks.append(replace(check, incident_id=check.incident_among(incidents)))
        return checks

    async def watched(
        self, tenant_id: str, scope: Filter, slots: range, checkpoint: Checkpoint, sums: Rollups
    ) -> tuple[Checkpoint, list[Event]]:
        """Checks the recent releases among a monitor's calls, and opens their regressions as its own changes."""
        assert checkpoint.state
        state, events, checked = checkpoint.state, [], dict[str, int | None]()
        rollups, found = await self.rollouts(tenant_id, scope, slots)
        for rollout in reversed(found):
            age = state.next_look - rollout.start
            if not (rollout.replaced and releases.SHORTEST_STAGE <= age <= releases.HISTORY):
                continue
            key, calls = stable_id(rollout.field, rollout.value, rollout.start), int(rollout.calls.sum())
            checked[key] = seen = checkpoint.releases.get(key, 0)
            if seen is None or calls < _GROWTH * seen or rollout.slots[-1] < state.started:
                continue
            check, _ = await self.check(tenant_id, scope, rollups, rollout)
            checked[key] = None if check.final or check.result == "regression" else calls
            if check.result == "regression":
                state, news = releases.with_regression(state, sums, rollout, check)
                events += news
        return replace(checkpoint, state=state, releases=checked), events

    async def rollouts(
        self, tenant_id: str, scope: Filter, slots: range = ALL_TIME
    ) -> tuple[Rollups, list[Rollout]]:
        """The sums of the matching calls, and the rollouts in them."""
        rollups = await self._aggregates.rollups(
            tenant_id, scope.for_application(), slots, MODEL_NAME, with_pruned=False, only=(CALLS, ERRORS)
        )
        rollups = without_strays(rollups, slot_of(utc_now())) if rollups else rollups
        aliases = [
            name
            for name, has_snapshots in failing_models(rollups).items()
            if has_snapshots or await self._has_answered(tenant_id, name)
        ]
        by_release = None
        if RELEASE not in rollups.fields and await self._aggregates.releases(tenant_id, _ANY_DAY, 1):
            # The stored sums leave out a tag with hundreds of values at once, or with very long ones.
            by_release = await self._aggregates.rollups(
                tenant_id, scope.for_application(), slots, RELEASE, only=[CALLS]
            )
        return rollups, await asyncio.to_thread(rollouts, rollups, aliases, by_release)

    async def check(
        self, tenant_id: str, scope: Filter, rollups: Rollups, rollout: Rollout
    ) -> tuple[ReleaseCheck, Sides | None]:
        """The verdict of the first stage that has one, and the calls that it compared."""
        for field, values in rollout.reach.items():
            scope &= where(field, "=", *values)
        reached = rollups.take(rollout.cells(rollups))
        labels = [*PLACES[rollout.field], rollout.field, "request_model", *rollups.fields]
        history = range(rollout.earlier - releases.HISTORY, rollout.start)
        before = await self._calls(
            tenant_id, scope, reached, history, labels, _MOST_BEFORE * bool(rollout.replaced)
        )
        for end, is_complete in releases.stages(rollout):
            span = range(rollout.start, end if rollout.replaced else rollout.start + 1)
            since = await self._calls(tenant_id, scope, reached, span, labels, _MOST_SINCE)
            calls = MetricFrame.joined([before, since])
            check = ReleaseCheck.of(rollout, since, rollups)
            found, side_by_side = await asyncio.to_thread(releases.sides_of, rollout, calls)
            if not found:
                return check, None
            sides, metrics = await self._measured(tenant_id, scope, rollout.field, found)
            finding = await asyncio.to_thread(releases.judge_release, sides, metrics)
            is_final = is_complete
            if finding.result != "inconclusive":
                break
        return replace(
            check,
            result=finding.result,
            cells=settled(await self._explainer.explain(tenant_id, finding.cases, None)),
            replaced=list(dict.fromkeys(rollout.replaced.values())),
            needed=finding.needed(is_growing=not is_final and rollout.is_in_use(rollups)),
            final=is_final,
            side_by_side=side_by_side,
            reference_traces=int(np.count_nonzero(~sides[0].runs())),
            current_traces=int(np.count_nonzero(~sides[1].runs())),
            reference_period=period_of(sides[0]),
            current_period=period_of(sides[1]),
        ), sides

    async def _has_answered(self, tenant_id: str, request_model: str) -> bool:
        answered = where("request_model", "=", request_model) & where(MODEL_NAME, "!=", request_model)
        return (
            len(await self._aggregates.trace_metrics(tenant_id, answered, stretch=RowRange(0, 2**62, 1))) > 0
        )

    async def _calls(
        self, tenant_id: str, scope: Filter, rollups: Rollups, slots: range, labels: Sequence[str], most: int
    ) -> MetricFrame:
        """The calls and runs of these slots in order of time, or about `most` of them."""
        labels = list(dict.fromkeys(labels))
        scope &= during(range(slots.start * SLOT_MICROS, slots.stop * SLOT_MICROS if most else 0))
        if (count := rollups.between(slots.start, slots.stop).calls.sum()) > most:
            scope &= where("sample_position", "<", most / float(count))
        calls = await self._aggregates.trace_metrics(tenant_id, scope.for_application(), labels)
        runs, _ = await self._aggregates.run_metrics(tenant_id, scope, labels)
        both = MetricFrame.joined([calls, runs])
        return both.take(np.argsort(both.started_at, kind="stable"))

    async def _measured(
        self, tenant_id: str, scope: Filter, field: str, sides: Sides
    ) -> tuple[Sides, list[Metric]]:
        """The sides with their scores, and all that is measured on them."""
        times = np.concatenate([side.started_at for side in sides])
        # With the week after, so that scores which have had time to come are not taken to be early.
        # With the day before, since a request or session may have begun before its first call among these.
        span = during(range(int(times.min()) - DAY * SLOT_MICROS, int(times.max()) + WEEK * SLOT_MICROS))
        # A request's score counts with its first matching call, which must not be one of another prompt or model.
        compared = {value for side in sides for value, _ in side.labels[field].positions()}
        scope &= span & where(field, "=", *compared)
        rates = await self._scores.rates(tenant_id, await self._scores.watched(tenant_id), scope)
        reference, current = (with_scores(side, rates) for side in sides)
        runs = RUN_METRICS.values() if reference.runs().any() else ()
        return (reference, current), [*TRACE_METRICS, *runs, *(each.metric for each in rates)]
