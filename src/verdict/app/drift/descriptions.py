"""Turning what a normal range found into incidents, with figures and examples from the stored calls."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.app.drift.compare import Explainer
from verdict.app.drift.sources import Sources, metric_named
from verdict.domain.drift import figures, incidents, wording
from verdict.domain.drift.changes import TRAFFIC, Change, Event
from verdict.domain.drift.compare import Rate, period_of
from verdict.domain.drift.differences import MOST_ANSWERS
from verdict.domain.drift.explain import Evidence
from verdict.domain.drift.frame import MetricFrame, Sides
from verdict.domain.drift.mix import MIX
from verdict.domain.drift.model import Cell, Coincidence, Explanation, Metric, Period, TrafficSegment
from verdict.domain.drift.outages import OUTAGE_RATE
from verdict.domain.drift.policy import Incident, IncidentEvent, MonitorSettings, Point, Policy
from verdict.domain.drift.rollups import ERRORS, LATENCY, MODEL, SLOT_MICROS, Rollups
from verdict.domain.drift.slow_calls import SLOW_CALLS
from verdict.domain.traces.filters import any_of_text, term_text
from verdict.domain.values import DAY_MICROS, from_micros, to_micros

_EXAMPLES = 5
# A segment with this share of the calls since the onset is all of them, as a release is once it is out.
_NEARLY_ALL = 0.95


class _Case(Struct, frozen=True):
    """What the changes of one run were found in."""

    tenant_id: str
    settings: MonitorSettings
    rollups: Rollups
    changes: Sequence[Change]
    names: Mapping[str, str]

    def time(self, slot: int) -> datetime:
        """The time of the newest call that the look at this slot had read."""
        return from_micros(
            int(self.rollups.newest[self.rollups.slots <= slot].max(initial=self.rollups.newest[0]))
        )


class Describer:
    """Describes incidents. A headline, its counts, its examples and its chart cover the same calls."""

    def __init__(self, sources: Sources, explainer: Explainer) -> None:
        self._sources = sources
        self._explainer = explainer

    async def tell(
        self,
        tenant_id: str,
        policy: Policy,
        rollups: Rollups,
        events: Sequence[Event],
        earlier: Iterable[Change],
        still_open: dict[int, Incident],
        look_at: Callable[[int], int],
    ) -> list[IncidentEvent]:
        """Applies the events to the incidents that are `still_open`, by their numbers, and returns the news.

        `earlier` are the changes from before the events, and `look_at` numbers the look at a slot.
        """
        changes = {
            each.key: each for each in (*earlier, *(each for event in events for each in event.changes))
        }
        case = _Case(
            tenant_id, policy.settings, rollups, list(changes.values()), await self._sources.names(tenant_id)
        )
        told: list[IncidentEvent] = []
        described: dict[int, tuple[Change, ...]] = {}
        for phase in incidents.phases(events, int(rollups.slots[-1])):
            event, incident = phase.event, still_open.get(phase.number)
            story, look, at = event.changes, look_at(event.slot), case.time(event.slot)
            if incident is None:
                if not phase.is_news:
                    continue
                incident_id = incidents.incident_id(policy, phase.number, *story[0].key)
                cells = await self._cells(case, story, phase.through, [])
                told.append(incidents.opening(policy, incident_id, *cells, look, at))
                incident = told[-1].incident
            else:
                was = incident
                if described.get(phase.number) != story:
                    cells = await self._cells(case, story, phase.through, incident.cells)
                    incident = incidents.renewed(incident, *cells)
                if event.kind == "worsened" and _is_worse(was, incident, event):
                    told.append(incidents.worsening(incident, at))
                    incident = told[-1].incident
            still_open[phase.number], described[phase.number] = incident, story
            if event.kind == "resolved":
                ended = still_open.pop(phase.number)
                told.append(
                    incidents.resolution(
                        ended, "new_baseline" if story[0].accepted else "recovered", look, at
                    )
                )
        return told

    async def series(
        self, tenant_id: str, settings: MonitorSettings, incident: Incident, newest: datetime
    ) -> list[Point]:
        metric = await self._sources.metric(tenant_id, incident.cell.change[0])
        span = figures.chart_span(incident, newest)
        segments = _segments(settings, incident.cell, incident.explanation)
        calls = await self._facts(tenant_id, settings, metric, span, segments)
        if metric is MIX:
            own = np.isin(calls.rows, figures.within(calls, incident.explanation.segment).rows)
            calls = replace(calls, columns={MIX.name: own.astype(np.float32)})
        elif metric is not TRAFFIC:
            onset = to_micros(incident.explanation.onset or incident.opened_at)
            calls = MetricFrame.joined(figures.split(calls, metric, segments, onset))
        return await asyncio.to_thread(figures.points, incident, metric, calls, span)

    async def sides(self, tenant_id: str, settings: MonitorSettings, incident: Incident) -> Sides:
        """All the calls of an incident's segment, from before its onset and since."""
        onset = to_micros(incident.explanation.onset or incident.opened_at)
        last = to_micros(incident.counted.last if incident.counted else incident.opened_at)
        # A day before holds the same hours. More is read only where that is too few calls.
        for days in (1, 14):
            span, metric = range(onset - days * DAY_MICROS, last + 1), metric_named("tool_call")
            segments = _segments(settings, incident.cell, incident.explanation)
            calls = await self._facts(tenant_id, settings, metric, span, segments)
            if len((sides := figures.split(calls, metric, segments, onset))[0]) >= MOST_ANSWERS:
                break
        return sides

    async def where(self, tenant_id: str, settings: MonitorSettings, incident: Incident) -> str:
        terms, since = [settings.where], to_micros(incident.explanation.onset or incident.opened_at)
        for segment in _segments(settings, incident.cell, incident.explanation):
            if segment.field == MODEL:
                span = range(
                    since, to_micros(incident.counted.last if incident.counted else incident.opened_at) + 1
                )
                calls = await self._facts(tenant_id, settings, TRAFFIC, span, [segment])
                models = figures.within(calls, segment).labels[MODEL].positions()
                terms.append(
                    any_of_text(MODEL, sorted({segment.value, *(name for name, _ in models if name)}))
                )
            elif segment.field not in ("agent_name", "configuration_fingerprint"):
                terms.append(term_text(segment.field.partition("@")[0], segment.value))
        return " ".join(filter(None, terms))

    async def _cells(
        self, case: _Case, story: Sequence[Change], through: int, old: Sequence[Cell]
    ) -> tuple[list[Cell], Period | None]:
        found = [(each, *await self._cell(case, each, through, _earlier(each, old))) for each in story]
        # Where most calls are slower, it is no news that more are very slow.
        slower = {
            each.scope for each, cell, _ in found if each.metric == LATENCY and figures.median_rose(cell)
        }
        found = [
            one for one in found if one[0].metric != SLOW_CALLS.name or not slower & {None, one[0].scope}
        ]
        return [cell for _, cell, _ in found], found[0][2]

    async def _cell(
        self, case: _Case, change: Change, through: int, old: Explanation | None
    ) -> tuple[Cell, Period | None]:
        """The change's explained cell, and the time of its calls."""
        settings, onset = case.settings, change.onset * SLOT_MICROS
        metric, none = (
            await self._sources.metric(case.tenant_id, figures.column_of(change)),
            MetricFrame.of([]),
        )
        if metric in (TRAFFIC, MIX):
            since = change.opened_at if metric is TRAFFIC else onset
            place = change.scope and replace(change.scope, name=case.names.get(change.scope.value))
            why = Explanation(from_micros(since), "within", place, [], 0, 0)
            return figures.with_figures(
                why, figures.uncounted(change, metric, none), change, metric, none
            ), None
        group = next(
            (each for each in (change.scope, change.cause) if each and each.field == settings.grouping), None
        )
        scope = None if change.scope == group else change.scope
        before = figures.slots_before(change, case.changes, case.rollups)
        last = figures.last_slot(change, metric, case.rollups, through)
        span = range(int(before.min(initial=change.onset)) * SLOT_MICROS, (last + 1) * SLOT_MICROS)

        async def read(*segments: TrafficSegment | None) -> MetricFrame:
            calls = await self._facts(case.tenant_id, settings, metric, span, list(filter(None, segments)))
            return calls.take((calls.started_at >= onset) | np.isin(calls.started_at // SLOT_MICROS, before))

        async def figured(why: Explanation, calls: MetricFrame) -> tuple[Cell, Period | None]:
            segment, own = why.segment if why.kind == "within" else None, metric
            if segment and segment.field not in calls.labels:
                calls = await read(group, segment)
            since = to_micros(why.onset) if why.onset else onset
            sides = figures.split(calls, metric, filter(None, (group, segment)), since)
            if all(map(len, sides)):
                cell, _ = await asyncio.to_thread(figures.counted, change, metric, sides)
            else:
                own, sides = (
                    (SLOW_CALLS, (none, none)) if change.metric == SLOW_CALLS.name else (metric, sides)
                )
                cell = figures.uncounted(change, own, sides[1])
            if group:
                cell = replace(cell, group_id=group.value, group_name=case.names.get(group.value))
            return figures.with_figures(why, cell, change, own, sides[1]), period_of(sides[1])

        calls = await read(group, scope)
        # Once it has got much worse, the calls would date it at the second step.
        if old and change.reported > change.opened:
            # It may have spread beyond the segment in which the explainer first placed it.
            kept = await figured(old if scope or old.kind == "mix" else replace(old, segment=None), calls)
            if _grew(kept[0]):
                return kept
        return await figured(await self._explained(case, change, calls, group, scope, old), calls)

    async def _explained(
        self,
        case: _Case,
        change: Change,
        calls: MetricFrame,
        group: TrafficSegment | None,
        scope: TrafficSegment | None,
        old: Explanation | None,
    ) -> Explanation:
        """Since when, where, what coincided, and examples."""
        metric, onset = (
            await self._sources.metric(case.tenant_id, figures.column_of(change)),
            change.onset * SLOT_MICROS,
        )
        since = figures.within(calls.take(calls.started_at >= onset), group)
        if len(figures.within(since, scope)) >= _NEARLY_ALL * len(since) > 0:
            scope = None
        segments = list(filter(None, (group, scope)))
        before, after = figures.split(calls, metric, segments, onset)
        if change.outage and not len(before) and (jump := figures.sudden_onset(after, metric)):
            before, after = figures.split(calls, metric, segments, jump)
        first = from_micros(int(after.started_at.min()) if len(after) else onset)
        why = Explanation(first, "within", scope, [], 0, 0)
        if len(before) and len(after):
            cell, rate = await asyncio.to_thread(figures.counted, change, metric, (before, after))
            evidence = replace(
                await asyncio.to_thread(Evidence.of, cell, rate, (before, after), None), scope=scope
            )
            fingerprint = case.settings.evaluator_fingerprint
            (cell,) = await self._explainer.explain(case.tenant_id, [(cell, evidence)], fingerprint)
            found = cell.explanation or why
            if figures.shows(cell, rate, change.rose) and found.onset:
                # A change did not begin after it was seen, however it has grown since.
                is_sound = to_micros(found.onset) <= change.opened_at
                why = found if is_sound else old or replace(found, onset=first, coincided=[])
            why = replace(why, judge_warning=found.judge_warning)
        elif old:
            why = old
        elif change.metric in calls.columns and not (metric.unit or metric.out_of):
            telling = after.rows[(Rate(metric).hits(after, 0) > 0) == change.rose][-_EXAMPLES:]
            why = replace(why, example_trace_ids=await self._sources.ids(case.tenant_id, telling))
        # Among the calls of one release, that release always seems to have taken over.
        own = {wording.field_name(each.field) for each in segments}
        kept = [
            each
            for each in why.coincided
            if each.how == "appeared" or wording.field_name(each.field) not in own
        ]
        named = {wording.field_name(each.field) for each in kept}
        if (cause := change.cause) and wording.field_name(cause.field) not in named:
            kept.insert(0, Coincidence(cause.field, cause.value))
        return await self._explainer.with_diffs(case.tenant_id, replace(why, coincided=kept))

    async def _facts(
        self,
        tenant_id: str,
        settings: MonitorSettings,
        metric: Metric,
        span: range,
        segments: Sequence[TrafficSegment],
    ) -> MetricFrame:
        fields = {each.field for each in segments}
        fields |= {"response_model"} if "request_model" in fields else set()
        return await self._sources.facts(tenant_id, settings, metric, span, sorted(fields))


def _is_worse(was: Incident, now: Incident, event: Event) -> bool:
    """Whether there is more to tell than people already know."""
    was_down = any(each.metric == ERRORS and each.current_value >= OUTAGE_RATE for each in was.cells)
    goes_down = any(
        each.outage and event.slot == (each.opened if was_down else each.reported) for each in event.changes
    )
    return now.severity != was.severity or goes_down or any(map(_grew, now.cells))


def _grew(cell: Cell) -> bool:
    return bool(cell.explanation and cell.explanation.lately)


def _segments(settings: MonitorSettings, cell: Cell, why: Explanation) -> list[TrafficSegment]:
    """The conditions that an incident's calls meet, beside its monitor's filter."""
    group = [TrafficSegment(settings.grouping, cell.group_id)] if settings.grouping and cell.group_id else []
    return group + ([why.segment] if why.segment and why.kind == "within" else [])


def _earlier(change: Change, cells: Sequence[Cell]) -> Explanation | None:
    """How the change was last explained."""
    for cell in cells:
        why = cell.explanation
        places = {cell.group_id, why.segment.value if why and why.segment else None} - {None}
        if cell.change[0] == figures.column_of(change) and (
            not (change.scope and places) or change.scope.value in places
        ):
            return why
    return None
