"""Turning what a normal range found into incidents, with figures and examples from the stored calls."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import chain

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.app.drift.explainer import Explainer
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
from verdict.domain.drift.policy import Incident, IncidentEvent, MonitorSettings, Point, Policy, Resolution
from verdict.domain.drift.rollups import ERRORS, LATENCY, MODEL, SLOT_MICROS, Rollups
from verdict.domain.drift.slow_calls import SLOW_CALLS
from verdict.domain.traces.filters import any_of_text, term_text
from verdict.domain.values import DAY_MICROS, from_micros, to_micros

_EXAMPLES = 5
# A segment with this share of the calls since the onset is all of them, as a release is once it is out.
_NEARLY_ALL = 0.95


class _Run(Struct, frozen=True):
    """What one run of a monitor read and found. `names` are what people call the clusters."""

    tenant_id: str
    settings: MonitorSettings
    rollups: Rollups
    changes: Sequence[Change]
    names: Mapping[str, str]

    def time(self, slot: int) -> datetime:
        """The time of the newest call that the look at this slot had read."""
        newest = self.rollups.newest
        return from_micros(int(newest[self.rollups.slots <= slot].max(initial=newest[0])))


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
        changes = {each.key: each for each in chain(earlier, *(event.changes for event in events))}
        names = await self._sources.names(tenant_id)
        run = _Run(tenant_id, policy.settings, rollups, list(changes.values()), names)
        told: list[IncidentEvent] = []
        described: dict[int, tuple[Change, ...]] = {}
        for phase in incidents.phases(events, int(rollups.slots[-1])):
            event, incident = phase.event, still_open.get(phase.number)
            look, at = look_at(event.slot), run.time(event.slot)
            if incident is None:
                if not phase.may_open:
                    continue
                incident_id = incidents.incident_id(policy, phase.number, *event.changes[0].key)
                cells = await self._cells(run, event.changes, phase.through, [])
                told.append(incidents.opening(policy, incident_id, *cells, look, at))
                incident = told[-1].incident
            else:
                was = incident
                if described.get(phase.number) != event.changes:
                    cells = await self._cells(run, event.changes, phase.through, incident.cells)
                    incident = incidents.renewed(incident, *cells)
                if event.kind == "worsened" and _is_worse(was, incident, event):
                    told.append(incidents.worsening(incident, at))
                    incident = told[-1].incident
            still_open[phase.number], described[phase.number] = incident, event.changes
            if event.kind == "resolved":
                how: Resolution = "new_baseline" if event.changes[0].accepted else "recovered"
                told.append(incidents.resolution(still_open.pop(phase.number), how, look, at))
        return told

    async def series(
        self, tenant_id: str, settings: MonitorSettings, incident: Incident, newest: datetime
    ) -> list[Point]:
        metric = await self._sources.metric(tenant_id, incident.cell.change[0])
        span = figures.chart_span(incident, newest)
        segments = _segments(settings, incident)
        calls = await self._facts(tenant_id, settings, metric, span, segments)
        if metric is MIX:
            own = np.isin(calls.rows, figures.within(calls, incident.explanation.segment).rows)
            calls = replace(calls, columns={MIX.name: own.astype(np.float32)})
        elif metric is not TRAFFIC:
            calls = MetricFrame.joined(figures.split(calls, metric, segments, to_micros(incident.began_at)))
        return await asyncio.to_thread(figures.points, incident, metric, calls, span)

    async def sides(self, tenant_id: str, settings: MonitorSettings, incident: Incident) -> Sides:
        """All the calls of an incident's segment, from before its onset and since."""
        own, metric, segments = _span(incident), metric_named("tool_call"), _segments(settings, incident)
        # A day before holds the same hours. More is read only where that is too few calls.
        for days in (1, 14):
            span = range(own.start - days * DAY_MICROS, own.stop)
            calls = await self._facts(tenant_id, settings, metric, span, segments)
            if len((sides := figures.split(calls, metric, segments, own.start))[0]) >= MOST_ANSWERS:
                break
        return sides

    async def where(self, tenant_id: str, settings: MonitorSettings, incident: Incident) -> str:
        terms = [settings.where]
        for segment in _segments(settings, incident):
            if segment.field == MODEL:
                calls = await self._facts(tenant_id, settings, TRAFFIC, _span(incident), [segment])
                models = {
                    name for name, _ in figures.within(calls, segment).labels[MODEL].positions() if name
                }
                terms.append(any_of_text(MODEL, sorted({segment.value, *models})))
            elif segment.field not in ("agent_name", "configuration_fingerprint"):
                terms.append(term_text(segment.field.partition("@")[0], segment.value))
        return " ".join(filter(None, terms))

    async def _cells(
        self, run: _Run, changes: Sequence[Change], through: int, old: Sequence[Cell]
    ) -> tuple[list[Cell], Period | None]:
        found = [(each, *await self._cell(run, each, through, _earlier(each, old))) for each in changes]
        # Where most calls are slower, it is no news that more are very slow.
        slower = {
            each.scope for each, cell, _ in found if each.metric == LATENCY and figures.median_rose(cell)
        }
        found = [
            one for one in found if one[0].metric != SLOW_CALLS.name or not slower & {None, one[0].scope}
        ]
        return [cell for _, cell, _ in found], found[0][2]

    async def _cell(
        self, run: _Run, change: Change, through: int, old: Explanation | None
    ) -> tuple[Cell, Period | None]:
        """The change's explained cell, and the time of its calls."""
        settings, onset = run.settings, change.onset * SLOT_MICROS
        metric = await self._sources.metric(run.tenant_id, figures.column_of(change))
        none = MetricFrame.of([])
        if metric in (TRAFFIC, MIX):
            since = change.opened_at if metric is TRAFFIC else onset
            place = change.scope and replace(change.scope, name=run.names.get(change.scope.value))
            why = Explanation(from_micros(since), "within", place, [], 0, 0)
            cell = figures.uncounted(change, metric, none)
            return figures.with_figures(why, cell, change, metric, none), None
        group = next(
            (each for each in (change.scope, change.cause) if each and each.field == settings.grouping), None
        )
        scope = None if change.scope == group else change.scope
        before = figures.slots_before(change, run.changes, run.rollups)
        last = figures.last_slot(change, metric, run.rollups, through)
        span = range(int(before.min(initial=change.onset)) * SLOT_MICROS, (last + 1) * SLOT_MICROS)

        async def read(*segments: TrafficSegment | None) -> MetricFrame:
            calls = await self._facts(run.tenant_id, settings, metric, span, list(filter(None, segments)))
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
                if change.metric == SLOW_CALLS.name:
                    own, sides = SLOW_CALLS, (none, none)
                cell = figures.uncounted(change, own, sides[1])
            if group:
                cell = replace(cell, group_id=group.value, group_name=run.names.get(group.value))
            return figures.with_figures(why, cell, change, own, sides[1]), period_of(sides[1])

        calls = await read(group, scope)
        # Once it has got much worse, the calls would date it at the second step.
        if old and change.reported > change.opened:
            # It may have spread beyond the segment in which the explainer first placed it.
            kept = await figured(old if scope or old.kind == "mix" else replace(old, segment=None), calls)
            if _grew(kept[0]):
                return kept
        return await figured(await self._explained(run, change, metric, calls, group, scope, old), calls)

    async def _explained(
        self,
        run: _Run,
        change: Change,
        metric: Metric,
        calls: MetricFrame,
        group: TrafficSegment | None,
        scope: TrafficSegment | None,
        old: Explanation | None,
    ) -> Explanation:
        """Since when, where, what coincided, and examples."""
        onset = change.onset * SLOT_MICROS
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
            evidence = replace(await asyncio.to_thread(Evidence.of, cell, rate, (before, after)), scope=scope)
            fingerprint = run.settings.evaluator_fingerprint
            (cell,) = await self._explainer.explain(run.tenant_id, [(cell, evidence)], fingerprint)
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
            why = replace(why, example_trace_ids=await self._sources.ids(run.tenant_id, telling))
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
        return await self._explainer.with_diffs(run.tenant_id, replace(why, coincided=kept))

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


def _span(incident: Incident) -> range:
    """The microseconds from an incident's onset to the last of its calls."""
    last = incident.counted.last if incident.counted else incident.opened_at
    return range(to_micros(incident.began_at), to_micros(last) + 1)


def _segments(settings: MonitorSettings, incident: Incident) -> list[TrafficSegment]:
    """The conditions that an incident's calls meet, beside its monitor's filter."""
    cell, why = incident.cell, incident.explanation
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
