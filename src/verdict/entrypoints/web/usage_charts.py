"""The charts of the overview, the report and an incident."""

from collections.abc import Callable, Sequence
from datetime import date
from itertools import pairwise

from verdict.domain.cohorts import wording
from verdict.domain.monitor.results import Incident, Point
from verdict.domain.usage import CHART_DAYS, Days, Overview, Report, Usage
from verdict.entrypoints.web.charts import Chart, Mark, Series, Slot

# From the terms of a filter to the address of its traces, where there is one.
Linker = Callable[..., str | None]


def overview_charts(overview: Overview, incidents: Sequence[Incident], traces: Linker) -> list[Chart]:
    steps = overview.steps
    if not steps:
        return []
    drawn = Days(steps[0].period.first, steps[-1].period.last)
    length = len(steps[0].period)
    each = "a day" if length == 1 else f"in {length} days"

    def at(day: date) -> float:
        return (day - drawn.first).days // length + 0.5

    def slots(*terms: str) -> list[Slot]:
        return [Slot(_label(step.period.first, drawn), traces(step.period.query, *terms)) for step in steps]

    released: dict[float, list[str]] = {}
    for release in overview.releases:
        released.setdefault(at(release.first_day), []).append(release.name)
    onsets = {onset.date() for one in incidents if (onset := one.explanation.onset)}
    marks = [
        *(Mark(place, ", ".join(names)) for place, names in released.items()),
        *(Mark(at(day), "onset", "onset") for day in sorted(onsets) if drawn.first <= day <= drawn.last),
    ]
    errors = Series("Error rate", [step.usage.error_rate for step in steps], tone="worse")
    median = Series("median", [step.latency.p50_ms for step in steps])
    tail = Series("p95", [step.latency.p95_ms for step in steps], tone="soft")
    cost = Series("Cost", [step.usage.cost_usd for step in steps], "bars", "soft")
    return [
        Chart(f"Calls {each}", "count", slots(), _calls([step.usage for step in steps]), marks),
        Chart("Provider errors, share of calls", "percent", slots("provider_error=true"), [errors], marks),
        Chart("Latency", "ms", slots(), [median, tail], marks),
        Chart(f"Estimated cost {each}, USD", "usd", slots(), [cost], marks),
    ]


def report_chart(report: Report, traces: Linker) -> Chart:
    daily = report.daily[-CHART_DAYS:]
    drawn = Days(daily[0].day, daily[-1].day)
    slots = [Slot(_label(each.day, drawn), traces(Days(each.day, each.day).query)) for each in daily]
    which = f"the latest {CHART_DAYS} active days" if len(report.daily) > CHART_DAYS else "each active day"
    return Chart(f"Calls on {which}", "count", slots, _calls([each.usage for each in daily]))


def incident_chart(incident: Incident, points: Sequence[Point], link: Callable[[Point], str]) -> Chart:
    cell, onset = incident.cell, incident.explanation.onset
    within_days = bool(points) and (points[-1].period.last - points[0].period.first).days < 4
    slots = []
    for point in points:
        time = point.period.last
        label = f"{time.day} {time:%b %H:%M}" if within_days else f"{time.day} {time:%b}"
        slots.append(Slot(label, link(point), f"{point.hits:,} of {point.n:,} in look {point.look}"))
    marks = [
        Mark(at + 0.5, label)
        for at, point in enumerate(points)
        for label, look in (("opened", incident.look), ("resolved", incident.resolved_look))
        if point.look == look
    ]
    edges = [point.period.first for point in points[:1]] + [point.period.last for point in points]
    for at, (start, end) in enumerate(pairwise(edges)):
        if onset and start < onset <= end:
            marks.append(Mark(at + (onset - start) / (end - start), "onset", "onset"))
            break
    title = wording.named(wording.rate_name(cell), cell.group_id, cell.group_name)
    series = Series("each cohort", [point.value for point in points])
    return Chart(title, "percent", slots, [series], marks, ("reference", cell.reference_value))


def _calls(usages: Sequence[Usage]) -> list[Series]:
    return [
        Series("without error", [each.calls - each.failed_calls for each in usages], "bars", "soft"),
        Series("failed", [each.failed_calls for each in usages], "bars", "worse"),
    ]


def _label(day: date, drawn: Days) -> str:
    return f"{day.day} {day:%b}" if len(drawn) < 365 else f"{day:%b %Y}"
